//! Both axes: pods grow in place before replicas are added, and replicas go before pods shrink.

use super::bounds::Bounds;
use super::records::BARRED_FOR;
use super::{LimitRange, Resource, Sizer};
use crate::graph::Node;
use crate::learn::{Estimate, PodModel};
use crate::{Cluster, Reason, Strategy, Time};

/// Replicas are removed until pods of the original size would be this busy.
const BUSY_AT_HOME: f64 = 0.8;
/// The workers' reach is learned to within this factor. So near the original size, it is that size.
const USEFUL_ERROR: f64 = 1.15;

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
        Some((cores / sizer.cpu.cost()?, cores))
    });
    limited.min_by(|a, b| a.0.total_cmp(&b.0))
}

fn acts(node: &Node) -> bool {
    node.workload.policy.resize.cpu && node.advice_only().is_none() && node.state.size.is_active()
}

/// Has the strategy plan with pods as large as they can usefully grow.
pub(crate) fn widen(now: Time, nodes: &mut [Node], cluster: &Cluster) {
    for node in nodes.iter_mut().filter(|node| acts(node)) {
        // Learned only while nothing was throttled, so this is what the workers can do with any quota.
        let by_workers = node.estimate.filter(|it| !it.is_lower_bound).map(|it| it.pod.capacity());
        for sizer in node.state.size.containers.values_mut() {
            let original = sizer.original.cpu.limit.unwrap_or(0) as f64 / 1e3;
            let useful = by_workers.zip(sizer.cpu.cost()).map(|(capacity, cost)| capacity * cost);
            let is_near = |cores: f64| (original / USEFUL_ERROR..original * USEFUL_ERROR).contains(&cores);
            sizer.cpu.useful =
                useful.map(|cores| if is_near(cores) { original } else { cores * USEFUL_ERROR });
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
        let own_time = cores / by_quota;
        let unlearned =
            Estimate { pod, holds_workers: false, is_lower_bound: false, own_time, is_delayed: false };
        node.estimate = Some(Estimate { pod, is_lower_bound: false, ..node.estimate.unwrap_or(unlearned) });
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
