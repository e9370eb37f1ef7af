//! The `auto` strategy: takes each application through Forecast, Plan and Step down.

use serde::{Deserialize, Serialize};

use crate::application::Application;
use crate::forecast::demand::{self, Source};
use crate::graph::{Node, Proposal};
use crate::plan::{self, Goals, Request, Slos};
use crate::step_down::{Situation, StepDown};
use crate::{PodState, Reason, Settings, Stage, Time, safety};

/// Where pods take this many seconds to start, a rollout is too late to find out that they start cold.
const SLOW_STARTUP: f64 = 25.0;

/// A new pod is set against an estimate that has had this many rounds to settle.
const SETTLING_ROUNDS: u32 = 45;

/// What `auto` remembers of one workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    pub source: Source,
    slos: Slos,
    #[serde(rename = "trim")]
    step_down: StepDown,
    /// A pod was asked for so as to see a new pod at work.
    has_probed: bool,
    #[serde(skip)]
    rounds_learned: u32,
    /// In the last round: its steady need, and the count that was proposed.
    #[serde(skip)]
    last: Option<(u32, u32)>,
}

/// `memories` are by node.
pub(crate) fn propose(now: Time, settings: &Settings, nodes: &mut [Node], memories: &mut [&mut Memory]) {
    let mut memories: Vec<Option<&mut Memory>> =
        memories.iter_mut().map(|memory| Some(&mut **memory)).collect();
    for application in Application::all(nodes, settings.uses(Stage::CallGraph)) {
        // No node is a member of two applications.
        let mut memories: Vec<&mut Memory> =
            application.members.iter().filter_map(|&index| memories[index].take()).collect();
        let members: Vec<&Node> = application.members.iter().map(|&index| &nodes[index]).collect();
        let goals = Goals::of(&application, &members, memories.iter_mut().map(|it| &mut it.slos).collect());
        let proposals = propose_for(now, settings, &application, &members, &goals, &mut memories);
        for (&index, proposal) in application.members.iter().zip(proposals) {
            nodes[index].proposal = proposal;
        }
        for (member, finding) in goals.findings {
            let findings = &mut nodes[application.members[member]].findings;
            if !findings.contains(&finding) {
                findings.push(finding);
            }
        }
    }
}

/// From here on, all is by member.
fn propose_for(
    now: Time,
    settings: &Settings,
    application: &Application,
    nodes: &[&Node],
    goals: &Goals,
    memories: &mut [&mut Memory],
) -> Vec<Proposal> {
    let acts = |node: &Node| node.advice_only().is_none();
    // If no member is resized, the advice is what would be done with no bounds.
    let is_all_advice = !nodes.iter().any(|node| acts(node));
    let most_pods = |node: &&Node| match acts(node) {
        true => *safety::bounds(node).end(),
        false => {
            if is_all_advice {
                u32::MAX
            } else {
                node.replicas
            }
        }
    };
    let most_pods: Vec<u32> = nodes.iter().map(most_pods).collect();
    let sources = memories.iter_mut().map(|memory| &mut memory.source).collect();
    let exceeded_share = settings.uses(Stage::Forecast).then_some(goals.exceeded_share);
    let demand = demand::estimate(now, application, nodes, sources, &most_pods, exceeded_share);

    let request = |(node, memory): (&&Node, &&mut Memory)| Request {
        count: if acts(node) {
            node.replicas.saturating_sub(node.workload.lost_pods())
        } else {
            memory.last.map_or(node.replicas, |it| it.1)
        }
        .max(1),
        min_replicas: *safety::bounds(node).start(),
        last_need: memory.last.map(|it| it.0),
    };
    let requests: Vec<Request> = nodes.iter().zip(memories.iter()).map(request).collect();
    let needs = plan::needs(now, application, nodes, goals, &demand, &requests);

    let propose = |(member, memory): (usize, &mut &mut Memory)| {
        let (node, need, level) = (nodes[member], needs[member], demand.level[member]);
        let count = if acts(node) { node.replicas } else { requests[member].count };
        let situation = Situation {
            node,
            count,
            need,
            level,
            priority: goals.priority,
            is_slo_missed: goals.is_missed[member],
        };
        let (mut wanted, mut reason) = memory.step_down.count(now, settings, &situation);
        if let Some(pods) = memory.probe(node).filter(|&pods| pods > wanted) {
            (wanted, reason) = (pods, Reason::MeasuringWarmup);
        }
        memory.last = node.estimate.map(|_| (need.steady, wanted));
        Proposal { wanted, reason, planned_rate: Some(demand.planned[member]), rate: Some(level) }
    };
    memories.iter_mut().enumerate().map(propose).collect()
}

impl Memory {
    /// Asks once for one more pod, where pods are slow to start and no new one has been seen at work.
    fn probe(&mut self, node: &Node) -> Option<u32> {
        let (learned, workload) = (&node.state.learned, node.workload);
        self.rounds_learned = node.estimate.map_or(0, |_| self.rounds_learned.saturating_add(1));
        let is_due = !self.has_probed
            && !learned.warmup.is_known()
            && learned.startup.known() >= Some(SLOW_STARTUP)
            && self.rounds_learned >= SETTLING_ROUNDS
            && node.advice_only().is_none()
            && workload.pause.is_none()
            && !workload.policy.resize.cpu
            && (2..*safety::bounds(node).end()).contains(&node.replicas)
            && workload.count(PodState::Ready) == node.replicas;
        self.has_probed |= is_due;
        is_due.then_some(node.replicas + 1)
    }
}
