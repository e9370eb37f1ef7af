//! What the core is told about the size of pods, and about what they use.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;

/// Amounts of CPU are in millicores, and amounts of memory in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerResource<T> {
    pub cpu: T,
    pub memory: T,
}

impl<T> Index<Resource> for PerResource<T> {
    type Output = T;

    fn index(&self, resource: Resource) -> &T {
        match resource {
            Resource::Cpu => &self.cpu,
            Resource::Memory => &self.memory,
        }
    }
}

impl<T> IndexMut<Resource> for PerResource<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
        }
    }
}

/// A container's request and limit for one resource. A quantity of zero counts as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allotment {
    pub request: Option<u64>,
    pub limit: Option<u64>,
}

impl Allotment {
    /// Its request is its limit.
    pub fn is_tied(self) -> bool {
        self.limit.is_some() && self.request == self.limit
    }

    pub fn map(self, change: impl Fn(u64) -> u64) -> Self {
        Self { request: self.request.map(&change), limit: self.limit.map(&change) }
    }

    /// Combines the parts that both have, and keeps its own others.
    pub(super) fn with(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let part =
            |own: Option<u64>, other: Option<u64>| own.map(|own| other.map_or(own, |it| combine(own, it)));
        Self { request: part(self.request, other.request), limit: part(self.limit, other.limit) }
    }

    /// This share of the way to `other`.
    pub(super) fn towards(self, other: Self, share: f64) -> Self {
        self.with(other, |own, other| own.saturating_add_signed(((other as f64 - own as f64) * share) as i64))
    }

    pub(super) fn is_within(self, share: f64, other: Self) -> bool {
        self.with(other, |own, other| u64::from(own.abs_diff(other) as f64 > share * own as f64))
            == self.map(|_| 0)
    }
}

pub type Resources = PerResource<Allotment>;

#[derive(Clone, Debug, PartialEq)]
pub struct PodSize {
    pub qos: Qos,
    pub resize: ResizeState,
    /// Its containers and native sidecars.
    pub containers: Vec<Container>,
}

impl PodSize {
    /// The cores that its spec requests.
    pub(super) fn cores(&self) -> f64 {
        let requests = self.containers.iter().filter_map(|container| container.wanted.cpu.request);
        requests.map(|millicores| millicores as f64 / 1e3).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qos {
    Guaranteed,
    Burstable,
    BestEffort,
}

/// What the kubelet says of the last resize.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResizeState {
    Settled,
    InProgress,
    /// Its node has too little free now.
    Deferred,
    /// Its node could never hold it.
    Infeasible,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub name: Arc<str>,
    /// In the pod's spec.
    pub wanted: Resources,
    /// In the pod's status.
    pub applied: Resources,
    /// What the pod was created with.
    pub original: Resources,
    /// Its `resizePolicy` is `RestartContainer`.
    pub restarts_on_resize: PerResource<bool>,
    /// When it last ended as `OOMKilled`.
    pub last_oom_kill: Option<Time>,
    /// Its runtime sets the size of its heap at start, as a JVM does.
    pub has_fixed_heap: bool,
}

/// The tightest of a namespace's LimitRanges.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LimitRange {
    pub container: PerResource<Range>,
    pub pod: PerResource<Range>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Range {
    pub min: Option<u64>,
    pub max: Option<u64>,
    /// `maxLimitRequestRatio`.
    pub max_ratio: Option<f64>,
}

/// What one container did since its last sample, about a second ago.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub container: Arc<str>,
    pub interval: Duration,
    pub cpu_time: Duration,
    /// CFS periods in which it ran, and those in which it used up its quota. Zero without a limit.
    pub periods: u32,
    pub throttled_periods: u32,
    /// Bytes in use now, less inactive file pages.
    pub working_set: u64,
    /// The kernel's high-water mark since the container began, where it keeps one.
    pub peak_memory: Option<u64>,
    pub oom_kills: u32,
}
