//! The safety rules. Every strategy's count passes through here, and nowhere else is one overridden.

mod callers;
mod core_budget;
mod crashes;
pub(crate) mod guard;
mod long_holds;
mod signs;
mod writers;

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use self::signs::Signs;
use crate::graph::Node;
use crate::{AdviceOnly, Cluster, Finding, Hold, Pause, PodState, Policy, Settings, Time};

/// One step buys at most this multiple of the Ready pods, or of those that would carry the load as usual.
const UNEXPLAINED_GROWTH: f64 = 4.0;
/// An overload buys at most this multiple of the pods that would carry the load as they did when it began.
const OVERLOAD_GROWTH: f64 = 2.5;
/// Fewer new pods than this that fail every request may be one bad node.
const FAILING_NEWCOMERS: u32 = 3;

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
    let most = policy.max_replicas.unwrap_or(default_max_replicas(node).max(least)).max(1);
    least.min(most)..=most
}

/// Its ceiling where no `max-replicas` is set.
pub(crate) fn default_max_replicas(node: &Node) -> u32 {
    let set_by_others = node.state.guard.writers.highest_foreign_count();
    Policy::DEFAULT_MAX_REPLICAS.max(set_by_others.saturating_mul(2)).max(node.replicas)
}

/// What each node's proposal may become.
pub(crate) fn apply(now: Time, settings: &Settings, nodes: &mut [Node], cluster: &Cluster) -> Vec<Allowed> {
    let signs: Vec<Signs> = nodes.iter().map(Signs::of).collect();
    for (node, signs) in nodes.iter_mut().zip(&signs) {
        node.state.guard.update(now, node.workload, signs);
        add_findings(node, signs);
    }
    let mut allowed: Vec<Allowed> = (nodes.iter().zip(&signs).zip(callers::holds(nodes, &signs)))
        .map(|((node, signs), failing_caller)| allow(now, node, signs, failing_caller))
        .collect();
    core_budget::share(nodes, &mut allowed, cluster);
    nodes.iter_mut().zip(&allowed).for_each(|(node, allowed)| time_hold(settings, node, allowed));
    allowed
}

fn add_findings(node: &mut Node, signs: &Signs) {
    let (round, workload, writers) = (&node.round, node.workload, &node.state.guard.writers);
    let some = |state| Some(workload.count(state)).filter(|&pods| pods > 0);
    // A full window gives its callers time to show, after a start with no checkpoint.
    let is_left = workload.scaler_set_replicas && node.state.guard.has_full_window();
    let findings = [
        (is_left && node.advice_only() == Some(AdviceOnly::NotUnderSlo)).then_some(Finding::SloGone),
        (round.silent > 0)
            .then(|| Finding::StaleData { reporting: round.ready - round.silent, ready: round.ready }),
        some(PodState::Unschedulable).map(|pods| Finding::Unschedulable { pods }),
        some(PodState::Crashing).map(|pods| Finding::Crashing { pods }),
        signs.skew.map(|share| Finding::Skew { share }),
        signs.is_futile.then_some(Finding::UnseenDownstream),
        writers.has_rival().then(|| Finding::RivalWriter { name: writers.last_foreign_writer.clone() }),
        (workload.policy.max_replicas)
            .filter(|&max| floor_set_by_hand(node) > max)
            .map(|max_replicas| Finding::ScaledAboveMax { replicas: node.replicas, max_replicas }),
    ];
    node.findings.extend(findings.into_iter().flatten());
}

fn floor_set_by_hand(node: &Node) -> u32 {
    node.state.guard.writers.floor_set_by_hand().min(node.replicas)
}

fn allow(now: Time, node: &Node, signs: &Signs, failing_caller: Option<Hold>) -> Allowed {
    let (workload, replicas, guard) = (node.workload, node.replicas, &node.state.guard);
    let (bounds, reason_not_to_shrink) = (bounds(node), reason_not_to_shrink(node, signs, failing_caller));
    // The agent measures the work that the mesh cannot see.
    let may_shrink_pods = node.state.size.is_active()
        && !workload.policy_is_broken
        && workload.pause.is_none()
        && matches!(reason_not_to_shrink, None | Some(Hold::OpenStreams | Hold::UnseenWork));
    let mut allowed = Allowed { target: node.proposal.wanted, hold: None, may_shrink_pods };

    if allowed.target < replicas {
        if node.advice_only().is_none() {
            // Pods that did not help leave no untried load behind.
            let rate = if signs.is_futile { 0.0 } else { signs.rate };
            allowed.at_least(guard.step_floor(rate).min(replicas), Hold::ShrinkingInSteps);
        }
        // Pods that no node has room for serve nothing, so giving them up is no loss.
        let placed = replicas.saturating_sub(workload.count(PodState::Unschedulable));
        if let Some(hold) = reason_not_to_shrink {
            // Nor is giving up the newest pods, which go first, where only they fail.
            let of_use =
                placed.saturating_sub(if hold == Hold::Failing { signs.failing_newcomers } else { 0 });
            let floor = if guard.has_full_window() { of_use } else { replicas };
            // Where a step would stop at the same count, this is still the reason.
            if floor > node.proposal.wanted && floor >= allowed.target {
                (allowed.target, allowed.hold) = (floor, Some(hold));
            }
        }
    }
    allowed.at_most(step_ceiling(node, signs), Hold::GrowingInSteps);
    if allowed.target > replicas && crashes::new_pods_crash(now, workload) {
        allowed.at_most(replicas, Hold::PodsCrash);
    }
    if signs.failing_newcomers >= FAILING_NEWCOMERS && !workload.is_rolling_out {
        allowed.at_most(signs.serving.saturating_sub(signs.failing_newcomers), Hold::NewPodsFail);
    }
    allowed.at_least(workload.scheduled_floor, Hold::Schedule);
    allowed.at_least(*bounds.start(), Hold::MinReplicas);
    // A floor that the bound only trims is still the reason for the count.
    let floor = allowed.hold.clone().filter(|_| node.proposal.wanted < *bounds.end());
    allowed.at_most(*bounds.end(), floor.unwrap_or(Hold::MaxReplicas));

    // These outrank the bounds.
    allowed.at_least(floor_set_by_hand(node), Hold::ScaledUpByHand);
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
/// Lost pods use up none of a step.
fn step_ceiling(node: &Node, signs: &Signs) -> u32 {
    let rate = node.proposal.planned_rate.unwrap_or(0.0).max(signs.rate);
    let ready = f64::from(node.round.ready.max(1));
    let ceilings = [
        signs.usual_rate_per_pod.map(|usual| UNEXPLAINED_GROWTH * ready.max(rate / usual)),
        signs.overloaded_rate_per_pod.map(|served| OVERLOAD_GROWTH * rate / served),
    ];
    let serving = ceilings.into_iter().flatten().fold(f64::MAX, f64::min).ceil() as u32;
    serving.saturating_add(node.workload.lost_pods().min(serving)).max(node.replicas)
}

fn reason_not_to_shrink(node: &Node, signs: &Signs, failing_caller: Option<Hold>) -> Option<Hold> {
    let guard = &node.state.guard;
    // Replicas that did not help are given up, though the trouble that they were bought for goes on.
    let pods_help = !signs.is_futile;
    [
        (!guard.has_full_window()).then_some(Hold::IncompleteData),
        node.workload.is_rolling_out.then_some(Hold::RollingOut),
        (guard.is_overloaded() && pods_help).then_some(Hold::Overloaded),
        (guard.is_failing() && pods_help).then_some(Hold::Failing),
        failing_caller.filter(|_| pods_help),
        guard.is_drained().then_some(Hold::Drained),
        signs.is_streaming.then_some(Hold::OpenStreams),
        guard.has_unseen_work().then_some(Hold::UnseenWork),
    ]
    .into_iter()
    .flatten()
    .next()
}

/// Every hold is timed, but for the floors that its owner chose and those with an end of their own.
fn time_hold(settings: &Settings, node: &mut Node, allowed: &Allowed) {
    let (workload, wanted) = (node.workload, node.proposal.wanted);
    // A budget that allows no eviction at this size keeps whatever count it finds.
    let for_evictions = Some(workload.disruption_floor).filter(|&floor| floor <= node.replicas).unwrap_or(0);
    let chosen = workload.scheduled_floor.max(*bounds(node).start()).max(for_evictions);
    let is_untimed =
        node.advice_only().is_some() || matches!(allowed.hold, Some(Hold::Drained | Hold::ScaledToZero));
    let held = match allowed.target.cmp(&wanted) {
        _ if is_untimed => Ordering::Equal,
        Ordering::Greater if allowed.target <= chosen.max(floor_set_by_hand(node)) => Ordering::Equal,
        held => held,
    };
    let outlasted = node.state.guard.held_rounds.add(node.replicas, held, settings.hold_warning_after);
    if let Some((limit, hold)) = outlasted.zip(allowed.hold.clone()) {
        let (replicas, seconds) = (allowed.target, limit.as_secs());
        node.findings.push(Finding::LongHold { hold, replicas, wanted, seconds });
    }
}
