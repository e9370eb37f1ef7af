//! One round's call graph: every workload with its state, and the calls that may count as demand.

use std::collections::BTreeSet;

use meshscale_report::Traffic;

use crate::diagnose::Health;
use crate::learn::Estimate;
use crate::observe::{FAILING_SHARE, Round};
use crate::size::PodResize;
use crate::state::State;
use crate::{
    AdviceOnly, Cluster, Finding, Mode, PodState, Reason, Slo, Strategy, Time, Workload, WorkloadId,
};

pub(crate) struct Edge {
    pub to: usize,
    /// Calls for each request served, and those of them that the request waits for.
    pub per_request: f64,
    pub awaited: f64,
    /// Calls each second now. Absent while the caller is silent.
    pub rate: Option<f64>,
}

/// What a strategy asks for.
pub(crate) struct Proposal {
    pub wanted: u32,
    pub reason: Reason,
    pub planned_rate: Option<f64>,
    /// The load now, had no queue upstream held it back.
    pub rate: Option<f64>,
}

pub(crate) struct Node<'a> {
    pub id: &'a WorkloadId,
    pub workload: &'a Workload,
    pub state: &'a mut State,
    pub round: Round,
    /// Its count, allowing for a write that the cluster's view does not show yet.
    pub replicas: u32,
    pub estimate: Option<Estimate>,
    pub edges: Vec<Edge>,
    /// Seconds that a request waits for callees outside the graph.
    pub outside_delay: f64,
    /// Calls to it each second, and those that failed, as its callers saw them.
    called: f64,
    failed_calls: f64,
    /// Its share of the traffic of a Service that other workloads also stand behind.
    pub service_share: Option<f64>,
    /// The strategy of the SLO above it, if there is one.
    pub strategy: Option<Strategy>,
    pub proposal: Proposal,
    pub resizes: Vec<PodResize>,
    pub findings: Vec<Finding>,
}

impl<'a> Node<'a> {
    pub fn new(
        id: &'a WorkloadId,
        workload: &'a Workload,
        state: &'a mut State,
        round: Round,
        replicas: u32,
    ) -> Self {
        Self {
            id,
            workload,
            estimate: state.learned.estimate(),
            state,
            round,
            replicas,
            edges: Vec::new(),
            outside_delay: 0.0,
            called: 0.0,
            failed_calls: 0.0,
            service_share: None,
            strategy: None,
            proposal: Proposal { wanted: replicas, reason: Reason::NoSlo, planned_rate: None, rate: None },
            resizes: Vec::new(),
            findings: Vec::new(),
        }
    }

    pub fn cores_per_pod(&self) -> f64 {
        self.state.size.cores_per_pod(self.workload)
    }

    /// A new pod starts at its original size, and is then brought to that of the others.
    pub fn cores_per_new_pod(&self) -> f64 {
        self.cores_per_pod().max(self.workload.cores_per_pod)
    }

    pub fn slos(&self) -> &'a [Slo] {
        let policy = &self.workload.policy;
        if policy.mode == Mode::Off { &[] } else { &policy.slos }
    }

    /// Nothing shows that pods added now would be useless.
    pub fn would_more_pods_help(&self) -> bool {
        let is_held_up =
            self.state.surroundings.callee_is_overloaded && self.estimate.is_some_and(|it| it.holds_workers);
        !matches!(self.state.diagnosis.now.health, Health::Skewed | Health::Waiting)
            && !is_held_up
            && self.workload.count(PodState::Unschedulable) == 0
    }

    /// Requests each second that it was asked to serve, those that never reached a pod included.
    pub fn offered(&self, now: Time) -> Option<f64> {
        if self.is_switched_off() {
            return Some(0.0);
        }
        let Some(arrived) = self.round.inbound(Traffic::demand) else {
            return if self.called > 0.0 {
                Some(self.called)
            } else {
                self.state
                    .learned
                    .rate_from_cpu(self.workload)
                    .filter(|&rate| rate > self.state.observer.arrivals.rate())
            };
        };
        let level = self.state.observer.arrivals.rate();
        let arrived = match (self.round.is_shifting, self.called > level / 2.0) {
            (false, _) => arrived,
            (true, false) => arrived.max(level),
            (true, true) => arrived.min(self.called).max(level),
        };
        // Calls to departing pods fail until the endpoints catch up, and are then retried.
        if self.state.guard.has_just_shrunk(now) && self.round.ready >= self.replicas {
            return Some(arrived);
        }
        Some(arrived.max((arrived + self.lost_calls()).min(self.called)))
    }

    /// It was scaled to zero, so its silence means that it serves and calls nothing.
    pub fn is_switched_off(&self) -> bool {
        self.replicas == 0 && !self.round.has_data()
    }

    fn lost_calls(&self) -> f64 {
        (self.failed_calls - self.round.inbound(|traffic| traffic.errors).unwrap_or(0.0)).max(0.0)
    }

    pub fn is_failing(&self) -> bool {
        let errors = self.round.inbound(|traffic| traffic.errors).unwrap_or(0.0) + self.lost_calls();
        errors > FAILING_SHARE * (errors + self.round.inbound(Traffic::successes).unwrap_or(0.0)) + 0.5
    }

    /// Why the scaler may not resize it, if it may not.
    pub fn advice_only(&self) -> Option<AdviceOnly> {
        let (workload, policy) = (self.workload, &self.workload.policy);
        if policy.mode != Mode::Auto {
            Some(AdviceOnly::RecommendMode)
        } else if let Some(name) = &workload.rival {
            Some(AdviceOnly::Rival { name: name.clone() })
        } else if policy.opted_in_itself {
            None
        } else if workload.is_stateful {
            Some(AdviceOnly::Stateful)
        } else {
            (self.strategy.is_none() || !self.state.learned.has_served).then_some(AdviceOnly::NotUnderSlo)
        }
    }
}

/// `nodes` are sorted by id.
pub(crate) fn find(nodes: &[Node], id: &WorkloadId) -> Option<usize> {
    nodes.binary_search_by(|node| node.id.cmp(id)).ok()
}

/// Fills in the edges, and which strategy each node falls under.
pub(crate) fn connect(nodes: &mut [Node], cluster: &Cluster) {
    for behind in cluster.services.values().filter(|behind| behind.len() > 1) {
        for (index, share) in shares(nodes, behind) {
            nodes[index].service_share =
                Some(nodes[index].service_share.map_or(share, |other| other.min(share)));
        }
    }
    for from in 0..nodes.len() {
        add_edges(nodes, from, cluster);
    }
    // `auto` comes last, and so takes the services that both strategies reach.
    for strategy in [Strategy::Microscaler, Strategy::Auto] {
        let is_entry = |node: &Node| !node.slos().is_empty() && node.workload.policy.strategy == strategy;
        let entries: Vec<usize> = (0..nodes.len()).filter(|&index| is_entry(&nodes[index])).collect();
        for index in reach(nodes, &entries) {
            nodes[index].strategy = Some(strategy);
        }
    }
    note_surroundings(nodes);
}

/// Tells each service what its neighbours show, for the next round's learning.
fn note_surroundings(nodes: &mut [Node]) {
    for index in 0..nodes.len() {
        let edges = || nodes[index].edges.iter();
        let callee_is_overloaded = edges().any(|edge| nodes[edge.to].state.diagnosis.is_overloaded());
        let delay_behind = edges().map(|edge| edge.awaited * delay_behind(&nodes[edge.to])).sum();
        let surroundings = &mut nodes[index].state.surroundings;
        (surroundings.callee_is_overloaded, surroundings.delay_behind) = (callee_is_overloaded, delay_behind);
    }
}

/// Seconds that a request loses in this service for each request that comes just before it: a turn, if all
/// of its workers are busy.
fn delay_behind(node: &Node) -> f64 {
    let Some(Estimate { pod, .. }) = node.estimate else { return 0.0 };
    let pods = f64::from(node.round.ready.max(1));
    let busy = (node.state.observer.arrivals.rate() / (pods * pod.capacity())).min(1.0);
    busy.powf((pods * f64::from(pod.workers)).sqrt()) / (pods * pod.capacity())
}

/// How a Service's traffic is split over the workloads behind it.
fn shares(nodes: &[Node], behind: &[WorkloadId]) -> Vec<(usize, f64)> {
    let found: Vec<usize> = behind.iter().filter_map(|id| find(nodes, id)).collect();
    let weight = |index: usize| {
        nodes[index].state.observer.arrivals.rate() + 1e-9 * f64::from(nodes[index].replicas.max(1))
    };
    let total: f64 = found.iter().map(|&index| weight(index)).sum();
    found.iter().map(|&index| (index, weight(index) / total)).collect()
}

fn add_edges(nodes: &mut [Node], from: usize, cluster: &Cluster) {
    let caller = &nodes[from];
    let (rates, is_off) = (caller.round.calls(), caller.is_switched_off());
    let (mut edges, mut failures, mut outside_delay) = (Vec::new(), Vec::new(), 0.0);
    for (name, call) in &caller.state.learned.calls.by_callee {
        // The edge stays, so that the callee is still under the caller's SLO.
        let per_request = call.per_request().filter(|_| !is_off).unwrap_or(0.0).max(0.0);
        let now = rates.get(name.as_str()).copied().unwrap_or_default();
        let mut outside = 1.0;
        for (to, share) in shares(nodes, cluster.services.get(name).map_or(&[], Vec::as_slice)) {
            // What a proxy says of another namespace cannot by itself resize anything there.
            if nodes[to].id.namespace != caller.id.namespace && !caller.workload.speaks_for_others {
                continue;
            }
            let is_modelled = nodes[to].estimate.is_some();
            outside -= if is_modelled { share } else { 0.0 };
            edges.push(Edge {
                to,
                per_request: per_request * share,
                awaited: if is_modelled { per_request * share * call.awaited_share() } else { 0.0 },
                rate: (caller.round.has_data() || is_off).then_some(now.calls * share),
            });
            failures.push(now.errors * share);
        }
        outside_delay += f64::max(outside, 0.0) * per_request * call.awaited_share() * call.mean_latency();
    }
    for (edge, failed) in edges.iter().zip(failures) {
        nodes[edge.to].called += edge.rate.unwrap_or(0.0);
        nodes[edge.to].failed_calls += failed;
    }
    (nodes[from].edges, nodes[from].outside_delay) = (edges, outside_delay);
}

/// `starts` and everything that they call, callers before their callees as far as cycles allow.
pub(crate) fn reach(nodes: &[Node], starts: &[usize]) -> Vec<usize> {
    let (mut seen, mut finished) = (BTreeSet::new(), Vec::new());
    for &start in starts {
        let mut path = Vec::from_iter(seen.insert(start).then_some((start, 0)));
        while let Some((index, next)) = path.pop() {
            let Some(edge) = nodes[index].edges.get(next) else {
                finished.push(index);
                continue;
            };
            path.push((index, next + 1));
            path.extend(seen.insert(edge.to).then_some((edge.to, 0)));
        }
    }
    finished.reverse();
    finished
}
