//! The one state value: reports and cluster state go in, and decisions come out.

use std::collections::BTreeMap;

use meshscale_report::{Report, Traffic};
use serde::{Deserialize, Serialize};

use crate::diagnose::Diagnosis;
use crate::graph::{self, Node};
use crate::learn::Learned;
use crate::observe::{Observer, RepeatedReport};
use crate::safety::guard::Guard;
use crate::safety::{self, Allowed};
use crate::size::sizing::Sizing;
use crate::size::{self, PodResize, Usage};
use crate::state::State;
use crate::{
    CallEvidence, CalleeEvidence, Cluster, Decision, Evidence, Mode, Settings, SloStatus, Stage, Time,
    WorkloadId,
};
use crate::{auto, microscaler};

/// Rounds for which a workload's state outlives it, so that a slow watch or a re-creation loses nothing.
const KEPT_ROUNDS: u32 = 600;

/// Everything that is remembered of one workload.
#[derive(Default)]
struct Remembered {
    state: State,
    auto: auto::Memory,
    microscaler: microscaler::Memory,
    absent_rounds: u32,
}

impl Remembered {
    /// It counts as absent until a cluster view lists it.
    fn of(workload: &WorkloadId) -> Self {
        let state = State { observer: Observer::of(workload), ..State::default() };
        Self { state, absent_rounds: 1, ..Self::default() }
    }
}

/// What was learned, to outlive the process. It holds no recent reports, so a restored engine shrinks
/// nothing until it has a full window of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: u32,
    pub workloads: Vec<(WorkloadId, SavedWorkload)>,
}

impl Checkpoint {
    pub const VERSION: u32 = 1;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedWorkload {
    #[serde(default)]
    diagnosis: Diagnosis,
    learned: Learned,
    guard: Guard,
    auto: auto::Memory,
    #[serde(default)]
    size: Sizing,
}

/// What a checkpoint that is too large can do without, in the order in which it is given up. The safety rules'
/// holds and the record of resizes never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expendable {
    OldLoadHistory,
    LoadHistory,
    Callees,
    Models,
}

impl Expendable {
    pub const IN_ORDER: [Self; 4] = [Self::OldLoadHistory, Self::LoadHistory, Self::Callees, Self::Models];
}

impl SavedWorkload {
    /// Returns whether it had any of that part.
    pub fn give_up(&mut self, part: Expendable) -> bool {
        match part {
            Expendable::OldLoadHistory => self.auto.source.forget_old_load(),
            Expendable::LoadHistory => self.auto.source.forget_load(),
            Expendable::Callees => !std::mem::take(&mut self.learned.calls.by_callee).is_empty(),
            Expendable::Models => {
                self.auto = auto::Memory::default();
                std::mem::take(&mut self.learned).has_served
            }
        }
    }
}

pub struct Engine {
    settings: Settings,
    workloads: BTreeMap<WorkloadId, Remembered>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self { settings, workloads: BTreeMap::new() }
    }

    pub fn restore(settings: Settings, checkpoint: Checkpoint) -> Self {
        let restore =
            |(id, SavedWorkload { diagnosis, learned, guard, auto, size }): (WorkloadId, SavedWorkload)| {
                let fresh = Remembered::of(&id);
                let state = State {
                    diagnosis,
                    learned,
                    guard: guard.after_restart(),
                    size: size.after_restart(),
                    ..fresh.state
                };
                (id, Remembered { state, auto, ..fresh })
            };
        Self { settings, workloads: checkpoint.workloads.into_iter().map(restore).collect() }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let save = |(id, Remembered { state, auto, .. }): (&WorkloadId, &Remembered)| {
            let saved = || SavedWorkload {
                diagnosis: state.diagnosis.clone(),
                learned: state.learned.clone(),
                guard: state.guard.clone(),
                auto: auto.clone(),
                size: state.size.clone(),
            };
            (state.learned.has_served || state.size.is_active() || state.guard.writers.is_acting())
                .then(|| (id.clone(), saved()))
        };
        Checkpoint {
            version: Checkpoint::VERSION,
            workloads: self.workloads.iter().filter_map(save).collect(),
        }
    }

    /// Takes a report from a pod of this workload. The caller vouches for whose it is.
    pub fn ingest(&mut self, now: Time, workload: &WorkloadId, report: Report) -> Result<(), RepeatedReport> {
        self.state_of(workload).observer.ingest(now, report)
    }

    /// The history of the load that a workload takes from outside its application, newest first.
    pub fn outside_load(&self, workload: &WorkloadId) -> Vec<(Time, f64)> {
        self.workloads.get(workload).map(|remembered| remembered.auto.source.history()).unwrap_or_default()
    }

    /// Records that a decision's change was written.
    pub fn applied(&mut self, now: Time, workload: &WorkloadId, replicas: u32) {
        self.state_of(workload).guard.applied(now, replicas);
    }

    /// Records that the cluster's view is believed again, though it does not show a write yet.
    pub(crate) fn still_unseen(&mut self, now: Time, workload: &WorkloadId, shown: u32, written: u32) {
        self.state_of(workload).guard.writers.still_unseen(now, shown, written);
    }

    /// Takes what the containers of a pod of this workload used. The caller vouches for whose it is.
    pub fn ingest_usage(&mut self, now: Time, workload: &WorkloadId, pod: &str, usage: &[Usage]) {
        self.state_of(workload).size.ingest(now, pod, usage);
    }

    /// Records that a resize is being written, so that it is not asked for again while the cluster's view catches up.
    pub fn resize_sent(&mut self, now: Time, workload: &WorkloadId, resize: &PodResize) {
        self.state_of(workload).size.sent(now, resize);
    }

    /// Records that the API server will not have a resize.
    pub fn resize_refused(&mut self, now: Time, workload: &WorkloadId, resize: &PodResize) {
        self.state_of(workload).size.refused(now, resize);
    }

    /// Runs one round; call it once a second. Gives a decision for each workload whose mode is not `off`.
    pub fn decide(&mut self, now: Time, cluster: &Cluster) -> Vec<Decision> {
        cluster.workloads.keys().for_each(|id| self.remembered(id).absent_rounds = 0);
        self.workloads.retain(|_, remembered| {
            remembered.absent_rounds += 1;
            remembered.absent_rounds <= KEPT_ROUNDS
        });
        let settings = &self.settings;
        let present = self.workloads.values_mut().filter(|remembered| remembered.absent_rounds == 1);
        let mut nodes: Vec<Node> = Vec::with_capacity(cluster.workloads.len());
        let (mut of_auto, mut of_microscaler) = (Vec::new(), Vec::new());
        for ((id, workload), Remembered { state, auto, microscaler, .. }) in
            cluster.workloads.iter().zip(present)
        {
            of_auto.push(auto);
            of_microscaler.push(microscaler);
            let replicas = state.guard.writers.observe(now, workload);
            let round = state.observer.close_round(now, workload, settings.microscaler_window);
            state.size.observe(now, workload, &round);
            state.surroundings.is_throttled = state.size.is_throttled();
            let State { observer, diagnosis, learned, surroundings, .. } = state;
            diagnosis.update(
                now,
                workload,
                &round,
                &observer.recent,
                observer.arrivals.rate(),
                learned.normal(&round),
            );
            learned.add(
                now,
                workload,
                &round,
                diagnosis,
                *surroundings,
                settings.uses(Stage::GaussianProcess),
            );
            nodes.push(Node::new(id, workload, state, round, replicas));
        }

        graph::connect(&mut nodes, cluster);
        size::axes::widen(now, &mut nodes, cluster);
        auto::propose(now, settings, &mut nodes, &mut of_auto);
        microscaler::propose(now, settings, &mut nodes, &mut of_microscaler);
        size::axes::order(&mut nodes);
        let allowed = safety::apply(now, settings, &mut nodes, cluster);
        size::resize(now, &mut nodes, &allowed, cluster);
        let ids: Vec<&WorkloadId> = cluster.workloads.keys().collect();
        let decided =
            nodes.into_iter().zip(allowed).filter(|(node, _)| node.workload.policy.mode != Mode::Off);
        decided.map(|(node, allowed)| decision(now, node, allowed, &ids)).collect()
    }

    fn state_of(&mut self, workload: &WorkloadId) -> &mut State {
        &mut self.remembered(workload).state
    }

    fn remembered(&mut self, workload: &WorkloadId) -> &mut Remembered {
        self.workloads.entry(workload.clone()).or_insert_with(|| Remembered::of(workload))
    }
}

fn decision(now: Time, node: Node, allowed: Allowed, ids: &[&WorkloadId]) -> Decision {
    let decision = Decision {
        workload: node.id.clone(),
        strategy: node.strategy.unwrap_or(node.workload.policy.strategy),
        replicas: node.replicas,
        wanted: node.proposal.wanted,
        target: allowed.target,
        reason: node.proposal.reason,
        hold: allowed.hold,
        advice_only: node.advice_only(),
        evidence: evidence(&node, ids),
        resizes: node.resizes,
        findings: node.findings,
    };
    node.state.guard.writers.decided(now, decision.advice_only.is_none(), decision.change());
    decision
}

fn evidence(node: &Node, ids: &[&WorkloadId]) -> Evidence {
    let State { observer, diagnosis, learned, .. } = &*node.state;
    let (recent, rates) = (&observer.recent, node.round.calls());
    let slos = node.slos().iter().enumerate();
    let callees = learned.calls.by_callee.iter().map(|(name, call)| CalleeEvidence {
        name: name.clone(),
        rate: rates.get(name.as_str()).map_or(0.0, |rates| rates.calls),
        calls_per_request: call.per_request(),
    });
    let calls = node.edges.iter().map(|edge| CallEvidence {
        to: ids[edge.to].clone(),
        per_request: edge.per_request,
        awaited: edge.awaited,
    });
    Evidence {
        slos: slos.map(|(index, &slo)| SloStatus { slo, observed: recent.at_slo(index) }).collect(),
        ready: node.round.ready,
        default_max_replicas: safety::default_max_replicas(node),
        cores_per_pod: node.cores_per_pod(),
        rate: node.round.inbound(Traffic::demand),
        error_rate: node.round.inbound(|traffic| traffic.errors),
        p50: recent.p50,
        p90: recent.p90,
        service_power: recent.service_power(),
        unloaded_service_power: diagnosis.unloaded_power(),
        planned_rate: node.proposal.planned_rate,
        capacity_per_pod: node.estimate.map(|estimate| estimate.pod.capacity()),
        capacity_is_lower_bound: node.estimate.is_some_and(|estimate| estimate.is_lower_bound),
        workers: node.estimate.map(|estimate| estimate.pod.workers),
        own_time: node.estimate.map(|estimate| estimate.own_time),
        holds_workers: node.estimate.is_some_and(|estimate| estimate.holds_workers),
        startup: learned.startup.known(),
        cold_start: learned.warmup.cold_start(),
        cpu_limit: learned.cpu_limit(),
        callees: callees.collect(),
        calls: calls.collect(),
        outside_delay: node.outside_delay,
        containers: node.state.size.evidence(),
    }
}
