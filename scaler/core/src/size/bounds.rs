//! The sizes that a container may have: its owner's bounds, its namespace's LimitRange, and its pod's QoS class.

use super::{Allotment, PerResource, Qos, Range, Resource, Resources};
use crate::Policy;

/// Unless its owner says otherwise, a container grows to this many times its original size.
const DEFAULT_GROWTH: u64 = 4;
/// And keeps this share of its CPU quota, so that an idle one can still answer a probe or collect garbage.
const DEFAULT_QUOTA_DIVISOR: u64 = 10;
const LEAST: PerResource<u64> = PerResource { cpu: 10, memory: 16 << 20 };

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub least: u64,
    pub most: u64,
    max_ratio: Option<f64>,
}

impl Bounds {
    /// The defaults never move a container from its original size. A ceiling outranks a floor, and a LimitRange both.
    pub fn of(policy: &Policy, range: Range, name: &str, resource: Resource, original: Allotment) -> Self {
        let size = original.limit.or(original.request).unwrap_or(0);
        let share =
            if resource == Resource::Cpu && original.is_tied() { size / DEFAULT_QUOTA_DIVISOR } else { 0 };
        let usual_least = LEAST[resource].max(share).min(original.request.unwrap_or(size));
        let least = policy.min_size[resource].of(name).unwrap_or(usual_least);
        let most =
            policy.max_size[resource].of(name).unwrap_or(size.saturating_mul(DEFAULT_GROWTH).max(least));
        let within = |amount: u64| amount.max(range.min.unwrap_or(0)).min(range.max.unwrap_or(u64::MAX));
        Self { least: within(least.min(most)), most: within(most), max_ratio: range.max_ratio }
    }

    pub fn clamp(self, allotment: Allotment) -> Allotment {
        let Allotment { request, limit } = allotment.map(|amount| amount.min(self.most).max(self.least));
        // The API server compares in floating point.
        let by_ratio =
            limit.zip(self.max_ratio).map_or(0, |(limit, ratio)| (limit as f64 / ratio).ceil() as u64);
        Allotment {
            request: request.map(|request| request.max(by_ratio).min(limit.unwrap_or(u64::MAX))),
            limit,
        }
    }
}

impl Range {
    /// Whether a pod with these containers is within a LimitRange of type `Pod`.
    pub(super) fn admits(self, containers: impl Iterator<Item = Allotment> + Clone) -> bool {
        let requests = containers.clone().filter_map(|it| it.request).fold(0, u64::saturating_add);
        let limits = containers.filter_map(|it| it.limit).fold(0, u64::saturating_add);
        self.min.is_none_or(|min| requests >= min)
            && self.max.is_none_or(|max| requests.max(limits) <= max)
            && self.max_ratio.is_none_or(|ratio| limits as f64 <= ratio * requests as f64)
    }
}

/// A Burstable pod would turn Guaranteed if each request met its limit, so one that was below stays just below.
pub(super) fn keep_qos(qos: Qos, from: &[Resources], to: &mut [Resources]) {
    let is_tied = |resources: &Resources| resources.cpu.is_tied() && resources.memory.is_tied();
    if qos != Qos::Burstable || !to.iter().all(is_tied) {
        return;
    }
    let mut places = (0..from.len()).flat_map(|index| Resource::ALL.map(|resource| (index, resource)));
    if let Some((index, resource)) = places.find(|&(index, resource)| !from[index][resource].is_tied()) {
        let unit = PerResource { cpu: 1, memory: 1 << 20 }[resource];
        let request = &mut to[index][resource].request;
        let lowered = request.map(|request| request.saturating_sub(unit));
        *request = lowered.max(from[index][resource].request.filter(|&before| Some(before) < *request));
    }
}
