//! The fewest pods that a service needs to keep up, however little it matters to the percentile.

use super::slos::Goals;
use crate::Priority;
use crate::graph::Node;
use crate::learn::Estimate;

pub(super) const MOST_REPLICAS: u32 = 100_000;
/// No pod is planned busier than this.
const MOST_BUSY: f64 = 0.94;
/// For what no forecast foretells, a service has this many spare pods for each deviation of the budget's margin,
/// times the square root of its busy ones.
const SPARE_PODS: f64 = 0.6;
/// This share of the forecast's own margin counts towards them.
const SHARED_MARGIN: f64 = 0.5;
/// A lost node takes this share of a service's pods, rounded up.
const LOST_SHARE: f64 = 0.1;
/// A queue may take this share of the seconds that the SLOs have to spare.
pub(super) const HARMLESS_QUEUE: f64 = 0.5;
/// Pods are kept so idle that a new one, which gets an equal share at first, is asked for at most this multiple of
/// what it can do, at a budget of 1%. It goes with the budget to the power that follows.
const COLD_OVERLOAD: f64 = 1.37;
const COLD_OVERLOAD_POWER: f64 = 0.14;
const LEAST_BUSY_FOR_COLD: f64 = 0.38;
/// Idle pods save none of the requests of a cold pod whose slowness alone is this multiple of the SLO's room.
const TOO_COLD: f64 = 2.0;

pub(crate) fn pods_for(rate: f64, rate_per_pod: f64) -> u32 {
    ((rate / rate_per_pod).ceil() as u32).clamp(1, MOST_REPLICAS)
}

/// The pods that carry the forecast with some to spare, and the present load with a node lost.
pub(super) fn for_load(node: &Node, estimate: &Estimate, level: f64, planned: f64, goals: &Goals) -> u32 {
    let capacity = estimate.pod.capacity();
    let may_queue =
        (HARMLESS_QUEUE * goals.spare_seconds / node.state.learned.startup.seconds().max(1.0)).min(1.0);
    let for_forecast = pods_for(level.min(planned).max(planned * (1.0 - may_queue)), MOST_BUSY * capacity);
    let busy = (planned - SHARED_MARGIN * (planned - level).max(0.0)) * (1.0 - may_queue) / capacity;
    // Spare pods that are added with a rise in load begin as cold ones.
    let spare = if is_too_cold(node, goals.spare_seconds) {
        0.0
    } else {
        SPARE_PODS * goals.deviations * busy.sqrt()
    };
    let with_spare = pods_for(busy + spare, 1.0);
    let survivors = pods_for(level.min(planned) * (1.0 - may_queue), capacity);
    let for_a_loss = (survivors + 1).max(pods_for(survivors.into(), 1.0 - LOST_SHARE));
    // Whether a load that one pod carries gets a second is for min-replicas to say.
    let survives_a_loss = for_forecast > 1 && goals.priority != Priority::Cost;
    for_forecast.max(with_spare).max(if survives_a_loss { for_a_loss } else { 0 })
}

pub(super) fn is_too_cold(node: &Node, spare_seconds: f64) -> bool {
    let cold = node.state.learned.warmup.cold_start().zip(node.estimate);
    cold.is_some_and(|(cold, estimate)| (cold.cost - 1.0) * estimate.own_time > TOO_COLD * spare_seconds)
}

/// The pods among which a new one can carry its share while it is cold. It does not follow the budget that has been
/// spent: cold pods are what spends it, and a higher floor would add more.
pub(super) fn for_cold_pods(node: &Node, planned: f64, goals: &Goals) -> u32 {
    let warmup = &node.state.learned.warmup;
    let would_help = !is_too_cold(node, goals.spare_seconds) && !warmup.is_eased_in();
    let Some((cold, estimate)) = warmup.cold_start().zip(node.estimate).filter(|_| would_help) else {
        return 0;
    };
    let overload = COLD_OVERLOAD * (goals.priority.allowed_share() / 0.01).powf(COLD_OVERLOAD_POWER);
    pods_for(planned, (overload / cold.cost).max(LEAST_BUSY_FOR_COLD) * estimate.pod.capacity())
}
