//! What one container should have of one resource, before the rules for its whole pod.

use super::bounds::Bounds;
use super::sizing::{Sizer, sized_pods};
use super::turn::Turn;
use super::{Allotment, Container, Qos, Resource, SizeFinding, SizeReason};
use crate::Finding;
use crate::graph::Node;

#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub to: Allotment,
    pub reason: SizeReason,
    /// The limit that it should have, whether or not it can.
    pub needed_limit: Option<u64>,
}

pub(super) fn wish(node: &mut Node, turn: Turn, container: &Container, resource: Resource) -> Option<Wish> {
    let (policy, sizing, name) = (&node.workload.policy, &node.state.size, &container.name);
    let (from, original) = (container.wanted[resource], container.original[resource]);
    let (sizer, record) = (sizing.containers.get(name)?, sizing.pods.get(&turn.pod.name)?);
    if !(policy.resize[resource] || sizing.has_resized[resource]) || from == Allotment::default() {
        return None;
    }
    let mut say = |finding| {
        let finding = Finding::Size { finding };
        if !node.findings.contains(&finding) {
            node.findings.push(finding);
        }
    };
    let barrier = record.containers.get(name)?.barriers[resource];
    if container.restarts_on_resize[resource] {
        if policy.resize[resource] {
            say(SizeFinding::WouldRestart { container: name.clone(), resource });
        }
        let quota = sizer.cpu.quota.map(|held| millicores(held.cores)).filter(|_| resource == Resource::Cpu);
        return Some(Wish { to: from, reason: SizeReason::Bounds, needed_limit: quota });
    }

    let bounds = Bounds::of(policy, turn.range.container[resource], name, resource, original);
    let mut may_shrink = turn.may_shrink;
    let (mut to, mut reason) = match resource {
        _ if !policy.resize[resource] => {
            // Memory that a container was given may be in use.
            may_shrink = turn.is_calm && resource == Resource::Cpu;
            (from.with(original, |_, original| original), SizeReason::Restored)
        }
        Resource::Cpu => cpu(sizer, from, original).unwrap_or((from, SizeReason::Bounds)),
        Resource::Memory => {
            may_shrink &= sizer.memory.may_lower(turn.now);
            memory(sizer, container, turn.size.qos, policy.min_size.memory.of(name).is_some())
        }
    };
    if policy.resize[resource] {
        if record.is_silent(turn.now) && to.with(original, u64::max) != to {
            (to, reason) = (to.with(original, u64::max), SizeReason::Restored);
        }
        let is_short = match resource {
            Resource::Cpu => sizer.cpu.is_starved(),
            Resource::Memory => from.limit.is_some_and(|limit| sizer.memory.outgrows(limit)),
        };
        if is_short && from.limit >= Some(bounds.most) {
            say(SizeFinding::AtCeiling { container: name.clone(), resource, ceiling: bounds.most });
        }
        let unbounded = to;
        to = bounds.clamp(to);
        if resource == Resource::Memory && to.limit < from.limit && to.limit < unbounded.limit {
            // A ceiling below what it needs would kill it.
            to = from;
        }
        if bounds.clamp(from) != from && to != unbounded {
            reason = SizeReason::Bounds;
        }
    }
    if !may_shrink {
        to = to.with(from, u64::max);
    }
    let needed_limit = to.limit;
    if let Some(barrier) = barrier {
        let (nearer, further): (fn(_, _) -> _, fn(_, _) -> _) =
            if barrier.bars_growth { (u64::min, u64::max) } else { (u64::max, u64::min) };
        to = to.with(barrier.furthest.with(from, further), nearer);
    }
    let mut others = sized_pods(node.workload).flat_map(|(_, size)| &size.containers);
    let is_new = from == original && others.any(|other| other.name == *name && other.wanted[resource] == to);
    Some(Wish {
        to,
        reason: if is_new && reason != SizeReason::Restored { SizeReason::NewPod } else { reason },
        needed_limit,
    })
}

fn millicores(cores: f64) -> u64 {
    (cores * 1e3).round() as u64
}

/// A request that equals its limit moves with it. A higher limit costs nothing, so it is never below the original.
fn cpu(sizer: &Sizer, from: Allotment, original: Allotment) -> Option<(Allotment, SizeReason)> {
    let (quota, request) = (sizer.cpu.quota, sizer.cpu.request?);
    if original.is_tied() {
        return quota.map(|quota| (from.map(|_| millicores(quota.cores)), quota.reason));
    }
    let limit = from
        .limit
        .map(|limit| quota.map_or(limit, |it| millicores(it.cores)).max(original.limit.unwrap_or(0)));
    let reason = quota.filter(|_| limit != from.limit).unwrap_or(request).reason;
    Some((Allotment { request: from.request.map(|_| millicores(request.cores)), limit }, reason))
}

/// A limit goes below the original only in a Guaranteed pod whose owner set a floor.
fn memory(sizer: &Sizer, container: &Container, qos: Qos, has_floor: bool) -> (Allotment, SizeReason) {
    let (from, is_guaranteed) = (container.wanted.memory, qos == Qos::Guaranteed);
    let (mut to, reason) = sizer.memory.size(from, container.has_fixed_heap);
    let kept = container.original.memory.limit.filter(|_| !(is_guaranteed && has_floor));
    let safe = from.limit.map(|limit| limit.min(sizer.memory.safe_limit()));
    to.limit = to.limit.map(|limit| limit.max(kept.max(safe).unwrap_or(0)));
    if is_guaranteed {
        to.request = to.limit;
    }
    (to, reason)
}
