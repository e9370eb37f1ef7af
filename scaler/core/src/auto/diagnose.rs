//! Diagnose: who is short when an SLO is missed, by queues and service power.

use super::application::Application;
use super::objective::Objective;
use crate::Finding;
use crate::graph::Node;

/// To be blamed, a service must account for this share of the excess.
const LEAST_BLAME: f64 = 0.25;
/// The requests that break an SLO lose this multiple of a service's usual wait or stall.
const TAIL: f64 = 2.0;
/// Service power falls by this factor by chance.
const POWER_NOISE: f64 = 1.2;

/// The member that accounts for most of this excess latency, if any accounts for much.
pub(super) fn culprit(
    application: &Application,
    nodes: &[Node],
    objective: &Objective,
    excess_seconds: f64,
    uses_power: bool,
) -> Option<usize> {
    let suspects = objective.visits.iter().filter_map(|&(member, visits)| {
        let node = &nodes[application.members[member]];
        let wait = node.state.learned.queue_ratio * node.estimate?.pod.hold_time;
        // A caller's percentiles also move with its callees'.
        let stall = if uses_power && node.edges.is_empty() { lost_power(node) } else { 0.0 };
        Some((TAIL * visits * wait.max(stall), member))
    });
    let (delay, member) = suspects.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (delay >= LEAST_BLAME * excess_seconds).then_some(member)
}

/// Seconds by which P90 is above what its unloaded service power would give. A used-up CPU quota shows here,
/// though it may queue nobody.
fn lost_power(node: &Node) -> f64 {
    let recent = &node.state.observer.recent;
    let usual_p90 = recent.p50.zip(node.state.learned.unloaded_power()).map(|(p50, power)| p50 / power);
    recent.p90.zip(usual_p90).map_or(0.0, |(p90, usual)| (p90 - POWER_NOISE * usual).max(0.0))
}

/// The callee that takes most of a service's time, if that is a large part of the target.
pub(super) fn slow_callee(node: &Node, target: f64) -> Option<Finding> {
    let calls = node.state.learned.calls.by_callee.iter();
    let delays = calls.map(|(name, call)| {
        (call.per_request().unwrap_or(0.0) * call.awaited_share() * call.mean_latency(), name)
    });
    let (delay, callee) = delays.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let own =
        node.estimate.map_or(0.0, |estimate| estimate.own_time) + node.state.learned.condition.queue_seconds;
    (delay > own.max(target / 2.0)).then(|| Finding::SlowCallee { callee: callee.clone() })
}
