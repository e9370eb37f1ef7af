//! Capacity bought to work off a queue, where that is cheaper than staying late.

use super::application::Application;
use super::demand::Demand;
use crate::forecast::LONGEST_QUEUE;
use crate::graph::Node;
use crate::{PodState, Time};

/// A queue shorter than this many seconds of load drains by itself.
const SHORTEST_QUEUE: f64 = 0.5;
/// So does one that takes less than this share of the seconds that the SLOs have to spare.
const HARMLESS_SHARE: f64 = 0.3;
/// A queue is drained at most this many times as fast as it built up.
const FASTEST_DRAIN: f64 = 3.0;
/// And with at most this share of the load on top.
const MOST_EXTRA: f64 = 0.65;

/// For each member, the rate that it must be able to serve on top of its load.
pub(super) fn extra_rates(
    now: Time,
    application: &Application,
    nodes: &[Node],
    drain_shares: Vec<&mut f64>,
    demand: &Demand,
    price: f64,
    spare_seconds: f64,
) -> Vec<f64> {
    let mut own = Vec::with_capacity(application.members.len());
    for (member, held) in drain_shares.into_iter().enumerate() {
        let node = &nodes[application.members[member]];
        let level = demand.level[member];
        let share = drain_share(now, node, level, f64::from(demand.lead[member]), price, spare_seconds);
        // Held until the queue is gone: the pods that it asked for make the queue look short.
        *held = share.map_or(0.0, |share| share.max(*held));
        own.push(*held * level);
    }
    let room: Vec<f64> =
        demand.passes.iter().zip(&demand.level).map(|(most, level)| (most - level).max(0.0)).collect();
    application.spread(&room, |member, passed| passed.max(own[member]))
}

/// The share of its load to add, or `None` if it has no queue to drain and none is coming.
fn drain_share(now: Time, node: &Node, level: f64, lead: f64, price: f64, spare_seconds: f64) -> Option<f64> {
    let (estimate, learned) = (node.estimate?, &node.state.learned);
    let condition = &learned.condition;
    let capacity = estimate.pod.capacity();
    let deficit = level - f64::from(node.round.ready) * capacity;
    let more_pods_help = condition.skew.is_none()
        && condition.futile_above().is_none()
        && !estimate.is_delayed
        && !(estimate.holds_workers && learned.surroundings.callee_is_saturated)
        && node.workload.count(PodState::Unschedulable) == 0;
    if !more_pods_help || level <= 0.0 || deficit <= 0.0 && !condition.is_overloaded {
        return None;
    }
    let starting = node.workload.pods.iter().filter(|pod| pod.state == PodState::Starting);
    let head_start: f64 = starting.map(|pod| now.since(pod.created).as_secs_f64().min(lead)).sum();
    let queue_seconds = (condition.queued + deficit * lead - head_start * capacity) / level;
    if queue_seconds < SHORTEST_QUEUE.max(HARMLESS_SHARE * spare_seconds) || condition.has_cold_pods {
        return Some(0.0);
    }
    // An extra share x costs x for the lead, and cuts the time spent late to queue / x.
    let cheapest = (price * queue_seconds.min(LONGEST_QUEUE) / lead).sqrt();
    Some(cheapest.min(FASTEST_DRAIN * queue_seconds / lead).min(MOST_EXTRA))
}
