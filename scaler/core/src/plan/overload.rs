//! What an overload changes in a plan: pods for its backlog, and bounds while those pods are on trial.

use super::counts::Need;
use super::floors::{HARMLESS_QUEUE, pods_for};
use crate::graph::Node;
use crate::learn::Estimate;
use crate::{PodState, Reason, Time};

/// A backlog is worked off in about this many seconds, with at most this share of the load on top.
const DRAIN_SECONDS: f64 = 10.0;
const MOST_DRAIN: f64 = 0.4;
/// A queue that outlasts this many start-ups and drains is being fed by retries, and ends only once they are served.
const STORM_AFTER: f64 = 2.0;
/// Pods added to an overload must be enough to show an effect, and are at most the second multiple of the pods that
/// it had, times the rise in load. A rise below the factor that follows is chance.
const TRIAL_STEP: (f64, f64) = (1.4, 2.4);
const LEAST_RISE: f64 = 1.15;

/// The rate to add so as to work off the queue that it will have once new pods are Ready. A queue that will be gone
/// by then buys nothing.
pub(super) fn backlog_rate(now: Time, node: &Node, level: f64, spare_seconds: f64) -> f64 {
    let (Some(estimate), symptoms) = (node.estimate, &node.state.diagnosis.now) else { return 0.0 };
    let (capacity, startup) = (estimate.pod.capacity(), node.state.learned.startup.seconds());
    let starting = node.workload.pods.iter().filter(|pod| pod.state == PodState::Starting);
    let head_start: f64 = starting.map(|pod| now.since(pod.created).as_secs_f64().min(startup)).sum();
    let deficit = level - f64::from(node.round.ready) * capacity;
    let backlog = symptoms.queued + deficit * startup - head_start * capacity;
    let has_just_grown =
        node.round.samples.iter().filter_map(|it| it.age).any(|age| age.as_secs_f64() < DRAIN_SECONDS);
    if !node.would_more_pods_help() || has_just_grown || backlog <= HARMLESS_QUEUE * spare_seconds * level {
        return 0.0;
    }
    let is_storm = symptoms.is_growing
        && f64::from(symptoms.overloaded_rounds) > STORM_AFTER * (startup + DRAIN_SECONDS);
    let retries = if is_storm { node.state.observer.arrivals.rate() - level } else { 0.0 };
    (backlog / DRAIN_SECONDS).min(MOST_DRAIN * level + retries.max(0.0))
}

/// Turns what the load needs into what to have now.
pub(super) fn allow_for(node: &Node, mut need: Need, level: f64, backlog_rate: f64) -> Need {
    let diagnosis = &node.state.diagnosis;
    let Some(estimate) = node.estimate.filter(|_| diagnosis.now.is_judged) else {
        return Need { now: node.replicas, reason: Reason::Learning, steady: node.replicas };
    };
    if let Some(pods) = diagnosis.futile_above() {
        return Need { now: pods, reason: Reason::PodsDidNotHelp, steady: pods };
    }
    let draining = pods_for(level + backlog_rate, estimate.pod.capacity());
    if backlog_rate > 0.0 && draining > need.now {
        (need.now, need.reason) = (draining, Reason::Backlog);
    }
    if need.now > node.replicas && diagnosis.was_overloaded_lately() {
        let (least, mut most) = trial_step(node, &estimate, level);
        // An overload shows a pod's capacity, but nothing of its latency.
        if need.reason == Reason::Load {
            most = most.min(pods_for((1.0 + MOST_DRAIN) * level, estimate.pod.capacity()).max(least));
        }
        most = if diagnosis.is_on_trial() { node.replicas } else { most.max(node.replicas) };
        (need.now, need.steady) = (need.now.max(least).min(most), need.steady.min(most));
    }
    // Only Ready pods are capacity. The cap stops a fault that makes every pod unready from running away.
    need.now += node.workload.lost_pods().min(need.now);
    need
}

/// The fewest and the most pods to try on this overload.
fn trial_step(node: &Node, estimate: &Estimate, level: f64) -> (u32, u32) {
    let diagnosis = &node.state.diagnosis;
    let Some(before) = diagnosis.pods_before_trial().map(f64::from) else { return (0, u32::MAX) };
    let rise = match node.state.learned.usual_rate_per_pod() {
        Some(usual) => level / (usual * before),
        None if diagnosis.now.has_idle_cpu == Some(false) => f64::MAX,
        None => 1.0,
    };
    // A queue that came from upstream, or that is left from before pods were added, needs no trial.
    let is_short = diagnosis.now.is_behind && level > before * estimate.pod.capacity();
    let least = if is_short { pods_for(TRIAL_STEP.0 * before, 1.0) } else { 0 };
    (least, (TRIAL_STEP.1 * before * if rise > LEAST_RISE { rise } else { 1.0 }) as u32)
}
