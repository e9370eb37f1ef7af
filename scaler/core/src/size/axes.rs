//! Both axes: pods grow in place before replicas are added, and replicas go before pods shrink.

use std::time::Duration;

use super::bounds::Bounds;
use super::records::BARRED_FOR;
use super::sizing::Sizer;
use super::{LimitRange, Resource};
use crate::graph::Node;
use crate::learn::{Estimate, PodModel};
use crate::{Cluster, Reason, Strategy, Time};

/// Replicas are removed until pods of the original size would be this busy.
const BUSY_AT_HOME: f64 = 0.8;
const MOST_CORES_A_REQUEST: f64 = 3.0;
/// A server that has never queued is taken to have workers to spare, if it computes for this share of a request,
const COMPUTING_SHARE: f64 = 0.6;
/// and has not in this long been overloaded for this many rounds with CPU to spare.
const WORKERS_BOUND_FOR: Duration = Duration::from_secs(3_600);
const STUCK_ROUNDS: u32 = 3;

pub(super) fn limit_range(cluster: &Cluster, node: &Node) -> LimitRange {
    cluster.limit_ranges.get(&*node.id.namespace).copied().unwrap_or_default()
}

pub(super) fn cpu_bounds(node: &Node, range: &LimitRange, name: &str, sizer: &Sizer) -> Bounds {
    Bounds::of(&node.workload.policy, range.container.cpu, name, Resource::Cpu, sizer.original.cpu)
}

/// Requests a second that the tightest container can serve with the quota, in cores, that `quota` gives it.
fn capacity(node: &Node, quota: impl Fn(&str, &Sizer, f64) -> f64) -> Option<(f64, f64)> {
    let limited = node.state.size.containers.iter().filter_map(|(name, sizer)| {
        let cores = quota(name, sizer, sizer.original.cpu.limit? as f64 / 1e3);
        // With few requests, most of the cost is background work, which does not grow with them.
        let held = node.estimate.filter(|_| !sizer.cpu.is_starved()).map(|estimate| estimate.own_time);
        let cost = sizer.cpu.cost()?.min(held.map_or(f64::MAX, |seconds| MOST_CORES_A_REQUEST * seconds));
        Some((cores / cost, cores)).filter(|_| cost > 0.0)
    });
    limited.min_by(|a, b| a.0.total_cmp(&b.0))
}

fn acts(node: &Node) -> bool {
    node.workload.policy.resize.cpu && node.advice_only().is_none() && node.state.size.is_active()
}

/// Requests a second that a pod's workers can serve with any quota, unless CPU is all that is known to limit them.
/// Nothing is learned of the workers while pods are throttled.
fn worker_capacity(now: Time, node: &mut Node) -> Option<f64> {
    let (diagnosis, sizing) = (&node.state.diagnosis, &mut node.state.size);
    let is_stuck = diagnosis.is_overloaded() && diagnosis.now.is_growing && !sizing.is_throttled();
    sizing.stuck_rounds = if is_stuck { sizing.stuck_rounds.saturating_add(1) } else { 0 };
    if sizing.stuck_rounds >= STUCK_ROUNDS {
        sizing.workers_bound = Some(now);
    }
    let estimate = node.estimate?;
    let cost: f64 = sizing.containers.values().filter_map(|sizer| sizer.cpu.cost()).sum();
    let has_spare_workers = estimate.is_lower_bound
        && cost > COMPUTING_SHARE * estimate.own_time
        && !sizing.workers_bound.is_some_and(|at| now.is_within(WORKERS_BOUND_FOR, at));
    (!has_spare_workers).then(|| estimate.pod.capacity())
}

/// Has the strategy plan with pods as large as they can usefully grow.
pub(crate) fn widen(now: Time, nodes: &mut [Node], cluster: &Cluster) {
    for node in nodes.iter_mut().filter(|node| acts(node)) {
        let by_workers = worker_capacity(now, node);
        for sizer in node.state.size.containers.values_mut() {
            sizer.cpu.learn_reach(by_workers, sizer.original.cpu.limit.unwrap_or(0) as f64 / 1e3);
            sizer.cpu.cramped.take_if(|(_, since)| !now.is_within(BARRED_FOR, *since));
        }
        let range = limit_range(cluster, node);
        let ceiling = |name: &str, sizer: &Sizer, _| {
            let most = cpu_bounds(node, &range, name, sizer).most as f64 / 1e3;
            sizer.cpu.cramped.map_or(most, |(cores, _)| cores.min(most))
        };
        let Some((by_quota, cores)) = capacity(node, ceiling) else { continue };
        if by_workers.is_some_and(|by_workers| by_workers <= by_quota) {
            continue;
        }
        let workers = cores.ceil().max(1.0);
        let pod = PodModel { workers: workers as u32, hold_time: workers / by_quota, wait_factor: 1.0 };
        let mut widened =
            Estimate::of(pod, node.estimate.map_or(cores / by_quota, |learned| learned.own_time));
        widened.tried_rate = by_quota;
        node.estimate = Some(widened);
    }
}

/// Keeps the replicas that pods of the original size would need, since they are the room to grow in place.
pub(crate) fn order(nodes: &mut [Node]) {
    for node in nodes.iter_mut().filter(|node| acts(node) && node.strategy == Some(Strategy::Auto)) {
        let (Some((at_home, _)), Some(rate)) =
            (capacity(node, |_, _, original| original), node.proposal.planned_rate)
        else {
            continue;
        };
        let kept = ((rate / (BUSY_AT_HOME * at_home)).ceil() as u32).min(node.replicas);
        if kept > node.proposal.wanted {
            (node.proposal.wanted, node.proposal.reason) = (kept, Reason::RoomToGrow);
        }
    }
}
