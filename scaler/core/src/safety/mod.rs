//! The safety rules. Every strategy's count passes through here, and nowhere else is one overridden.

pub(crate) mod guard;
mod writers;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use meshscale_report::Traffic;

use self::guard::Signs;
use crate::graph::{self, Node};
use crate::{Cluster, Finding, Hold, Pause, PodState, Policy, Time};

/// One step buys at most this multiple of the Ready pods, or of those that would carry the load as usual.
const UNEXPLAINED_GROWTH: f64 = 4.0;
/// An overload buys at most this multiple of the pods that would carry the load as they did when it began.
const OVERLOAD_GROWTH: f64 = 2.5;

/// A count, and the rule that last moved it.
pub(crate) struct Allowed {
    pub target: u32,
    pub hold: Option<Hold>,
    /// Nothing speaks against making its pods smaller.
    pub may_shrink_pods: bool,
}

impl Allowed {
    fn at_least(&mut self, floor: u32, hold: Hold) {
        if self.target < floor {
            (self.target, self.hold) = (floor, Some(hold));
        }
    }

    fn at_most(&mut self, ceiling: u32, hold: Hold) {
        if self.target > ceiling {
            (self.target, self.hold) = (ceiling, Some(hold));
        }
    }
}

/// The counts that a workload's policy allows. The default bounds never move a count that is outside them.
pub(crate) fn bounds(node: &Node) -> RangeInclusive<u32> {
    let policy = &node.workload.policy;
    let least = policy.min_replicas.unwrap_or(Policy::DEFAULT_MIN_REPLICAS.min(node.replicas)).max(1);
    let most =
        policy.max_replicas.unwrap_or(Policy::DEFAULT_MAX_REPLICAS.max(node.replicas).max(least)).max(1);
    least.min(most)..=most
}

/// What each node's proposal may become.
pub(crate) fn apply(now: Time, nodes: &mut [Node], cluster: &Cluster) -> Vec<Allowed> {
    nodes.iter_mut().for_each(|node| watch(now, node));
    let failing_callers = failing_callers(nodes);
    let mut allowed: Vec<Allowed> = nodes
        .iter()
        .zip(failing_callers)
        .map(|(node, caller)| {
            allow(node, caller.map(|index| Hold::CallerFailing { caller: nodes[index].id.clone() }))
        })
        .collect();
    share_core_budgets(nodes, &mut allowed, cluster);
    allowed
}

fn watch(now: Time, node: &mut Node) {
    let (round, workload, condition) = (&node.round, node.workload, &node.state.learned.condition);
    let signs = Signs {
        is_complete: round.is_complete(),
        is_overloaded: condition.is_overloaded,
        is_failing: node.is_failing(),
        serving: round.ready.min(node.replicas),
        service_share: node.service_share,
        busy_workers: condition.busy,
        rate: node.state.learned.arrivals.rate(),
    };
    let some = |state| Some(workload.count(state)).filter(|&pods| pods > 0);
    let findings = [
        (round.silent > 0)
            .then(|| Finding::StaleData { reporting: round.ready - round.silent, ready: round.ready }),
        some(PodState::Unschedulable).map(|pods| Finding::Unschedulable { pods }),
        some(PodState::Crashing).map(|pods| Finding::Crashing { pods }),
        condition.lasting_skew().map(|share| Finding::Skew { share }),
        (condition.futile_above().is_some() || node.estimate.is_some_and(|estimate| estimate.is_delayed))
            .then_some(Finding::UnseenDownstream),
        node.state
            .guard
            .writers
            .has_rival()
            .then(|| Finding::RivalWriter { name: node.state.guard.writers.last_foreign_writer.clone() }),
    ];
    node.findings.extend(findings.into_iter().flatten());
    node.state.guard.update(now, &signs);
}

/// For each node, a failing or overloaded workload upstream whose load will come back when it recovers.
fn failing_callers(nodes: &[Node]) -> Vec<Option<usize>> {
    let mut callers = vec![None; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        let is_down = node.replicas > 0 && node.round.ready == 0;
        if node.state.guard.is_failing() || node.state.guard.is_overloaded() || is_down {
            let callees: Vec<usize> =
                node.edges.iter().map(|edge| edge.to).filter(|&to| callers[to].is_none()).collect();
            graph::reach(nodes, &callees).into_iter().for_each(|callee| callers[callee] = Some(index));
        }
    }
    callers
}

fn allow(node: &Node, failing_caller: Option<Hold>) -> Allowed {
    let (workload, replicas, guard) = (node.workload, node.replicas, &node.state.guard);
    let bounds = bounds(node);
    // The agent measures the work that the mesh cannot see.
    let may_shrink_pods = node.state.size.is_active()
        && !workload.policy_is_broken
        && workload.pause.is_none()
        && matches!(
            reason_not_to_shrink(node, failing_caller.clone()),
            None | Some(Hold::OpenStreams | Hold::UnseenWork)
        );
    let mut allowed = Allowed { target: node.proposal.wanted, hold: None, may_shrink_pods };

    if allowed.target < replicas {
        if node.advice_only().is_none() {
            // Pods that did not help leave no untried load behind.
            let learned = &node.state.learned;
            let rate = if learned.condition.futile_above().is_some() { 0.0 } else { learned.arrivals.rate() };
            allowed.at_least(guard.step_floor(rate).min(replicas), Hold::ShrinkingInSteps);
        }
        // Pods that no node has room for serve nothing, so giving them up is no loss.
        let placed = replicas.saturating_sub(workload.count(PodState::Unschedulable));
        if let Some(hold) = reason_not_to_shrink(node, failing_caller) {
            allowed.at_least(if guard.has_full_window() { placed } else { replicas }, hold);
        }
    }
    allowed.at_most(step_ceiling(node), Hold::GrowingInSteps);
    let new_pods_crash =
        workload.pods.iter().any(|pod| pod.state == PodState::Crashing && pod.ready_since.is_none());
    if new_pods_crash {
        allowed.at_most(replicas, Hold::PodsCrash);
    }
    allowed.at_least(guard.writers.floor_set_by_hand().min(replicas), Hold::ScaledUpByHand);
    allowed.at_least(workload.scheduled_floor, Hold::Schedule);
    allowed.at_least(*bounds.start(), Hold::MinReplicas);
    // A floor that the bound only trims is still the reason for the count.
    let floor = allowed.hold.clone().filter(|_| node.proposal.wanted < *bounds.end());
    allowed.at_most(*bounds.end(), floor.unwrap_or(Hold::MaxReplicas));

    // These outrank the bounds.
    allowed.at_least(workload.disruption_floor.min(replicas), Hold::DisruptionBudget);
    if workload.policy_is_broken {
        allowed.at_least(replicas, Hold::BrokenPolicy);
    }
    if let Some(scope) = workload.pause.filter(|_| node.advice_only().is_none()) {
        allowed.at_least(replicas, Hold::Paused { scope });
        if scope == Pause::AllChanges {
            allowed.at_most(replicas, Hold::Paused { scope });
        }
    }
    if replicas == 0 {
        return Allowed { target: 0, hold: Some(Hold::ScaledToZero), ..allowed };
    }
    allowed.hold = allowed.hold.filter(|_| allowed.target != node.proposal.wanted);
    allowed
}

/// An estimate can collapse in an incident, and would then ask for every pod that the bounds allow.
fn step_ceiling(node: &Node) -> u32 {
    let learned = &node.state.learned;
    let rate = node.proposal.planned_rate.unwrap_or(0.0).max(learned.arrivals.rate());
    let ready = f64::from(node.round.ready.max(1));
    let ceilings = [
        learned.usual_rate_per_pod().map(|usual| UNEXPLAINED_GROWTH * ready.max(rate / usual)),
        learned.condition.overloaded_rate_per_pod().map(|served| OVERLOAD_GROWTH * rate / served),
    ];
    (ceilings.into_iter().flatten().fold(f64::MAX, f64::min).ceil() as u32).max(node.replicas)
}

fn reason_not_to_shrink(node: &Node, failing_caller: Option<Hold>) -> Option<Hold> {
    let (workload, guard) = (node.workload, &node.state.guard);
    // Replicas that did not help are given up, though the trouble that they were bought for goes on.
    let is_futile = node.state.learned.condition.futile_above().is_some();
    let streams = node.round.inbound(|traffic| traffic.streams).unwrap_or(0.0);
    let unseen_cores = workload.cores_used.map_or(0.0, |used| used - guard.peak_busy_workers);
    [
        (!guard.has_full_window()).then_some(Hold::IncompleteData),
        workload.is_rolling_out.then_some(Hold::RollingOut),
        (guard.is_overloaded() && !is_futile).then_some(Hold::Overloaded),
        (guard.is_failing() && !is_futile).then_some(Hold::Failing),
        failing_caller.filter(|_| !is_futile),
        guard.is_drained().then_some(Hold::Drained),
        (streams >= f64::from(node.round.ready) && Some(streams) > node.round.inbound(Traffic::demand))
            .then_some(Hold::OpenStreams),
        (unseen_cores > 0.5 * workload.cores_per_pod * f64::from(node.round.ready))
            .then_some(Hold::UnseenWork),
    ]
    .into_iter()
    .flatten()
    .next()
}

/// Cuts growth to fit each namespace's `max-cores`, a pod at a time to whoever is furthest from its target.
fn share_core_budgets(nodes: &[Node], allowed: &mut [Allowed], cluster: &Cluster) {
    let mut managed = BTreeMap::<&str, Vec<usize>>::new();
    for (index, node) in nodes.iter().enumerate() {
        if cluster.core_budgets.contains_key(&*node.id.namespace) && node.advice_only().is_none() {
            managed.entry(&node.id.namespace).or_default().push(index);
        }
    }
    for (namespace, members) in managed {
        let cores = |index: usize| nodes[index].cores_per_new_pod();
        let mut granted: BTreeMap<usize, u32> =
            members.iter().map(|&index| (index, allowed[index].target.min(nodes[index].replicas))).collect();
        let used: f64 =
            granted.iter().map(|(&index, &pods)| nodes[index].cores_per_pod() * f64::from(pods)).sum();
        let mut left = cluster.core_budgets[namespace] - used + 1e-9;
        let met = |index: usize, pods: u32| f64::from(pods) / f64::from(allowed[index].target);
        while let Some((&index, pods)) = granted
            .iter_mut()
            .filter(|(index, pods)| **pods < allowed[**index].target && cores(**index) <= left)
            .min_by(|a, b| met(*a.0, *a.1).total_cmp(&met(*b.0, *b.1)))
        {
            *pods += 1;
            left -= cores(index);
        }
        granted.into_iter().for_each(|(index, pods)| allowed[index].at_most(pods, Hold::CoreBudget));
    }
}
