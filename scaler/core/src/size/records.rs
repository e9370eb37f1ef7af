//! What is remembered of one pod: its latest usage, its OOM kills, and the fate of its last resize.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Allotment, Change, Container, PerResource, PodResize, PodSize, Resources, Usage};
use crate::{Pod, PodState, Time};

/// A sample stands for its container this long.
const FRESH_FOR: Duration = Duration::from_secs(3);
/// A pod is silent once this has passed without a sample.
const SILENT_AFTER: Duration = Duration::from_secs(10);
/// A size that was refused is not asked for again for this long.
pub(super) const BARRED_FOR: Duration = Duration::from_secs(300);
/// Pod status dates an OOM kill to the second, by the node's clock.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
/// A runtime is still starting for this long after it is Ready.
const WARMING_UP: Duration = Duration::from_secs(60);
/// In samples.
const USE_MEMORY: f64 = 10.0;

#[derive(Clone, Debug)]
pub(super) struct PodRecord {
    pub containers: BTreeMap<Arc<str>, ContainerRecord>,
    pub sent: Option<(Time, PodResize)>,
    /// Since when its spec has asked for something that it does not have.
    pub waiting_since: Option<Time>,
    pub heard: Time,
    pub refused: Option<Time>,
    pub withdrawn: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct ContainerRecord {
    latest: Option<(Time, Usage)>,
    has_unread: bool,
    /// `latest` came since the last round.
    pub is_new: bool,
    /// Cores, smoothed, and their change from the sample before.
    pub mean_use: f64,
    pub step_in_use: Option<f64>,
    pub barriers: PerResource<Option<Barrier>>,
    applied: Resources,
    /// Its memory limit before the last change, and when that was.
    earlier_limit: Option<(Option<u64>, Time)>,
    last_oom_kill: Option<Time>,
    /// The limit under which it was killed in this round, or its working set if it has none.
    pub killed_at: Option<u64>,
    pub is_starting: bool,
    pub is_ready: bool,
}

/// A change that did not go through. It is not repeated, and neither is a larger one in its direction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Barrier {
    pub furthest: Allotment,
    pub bars_growth: bool,
    set: Time,
}

impl Usage {
    pub(super) fn cores(&self) -> f64 {
        self.cpu_time.as_secs_f64() / self.interval.as_secs_f64()
    }
}

impl PodRecord {
    pub fn new(now: Time) -> Self {
        let containers = BTreeMap::new();
        Self { containers, sent: None, waiting_since: None, heard: now, refused: None, withdrawn: None }
    }

    pub fn is_silent(&self, now: Time) -> bool {
        !now.is_within(SILENT_AFTER, self.heard)
    }

    pub fn ingest(&mut self, now: Time, usage: &[Usage]) {
        for sample in usage.iter().filter(|sample| !sample.interval.is_zero()) {
            let Some(record) = self.containers.get_mut(&sample.container) else { continue };
            self.heard = now;
            record.ingest(now, sample);
        }
    }

    pub fn update(&mut self, now: Time, pod: &Pod, size: &PodSize) {
        let mut has_moved = false;
        for container in &size.containers {
            let record = self.containers.entry(container.name.clone());
            let record = record.or_insert_with(|| ContainerRecord::new(container));
            has_moved |= record.applied != container.applied;
            record.update(now, pod, container);
        }
        let is_waiting = size.containers.iter().any(|container| container.wanted != container.applied);
        self.waiting_since = is_waiting.then(|| self.waiting_since.filter(|_| !has_moved).unwrap_or(now));
    }

    pub fn refuse(&mut self, now: Time, resize: &PodResize) {
        (self.sent, self.refused) = (None, Some(now));
        // Quotas refuse growth, which should not cost the shrinks that went with it.
        for change in resize.changes.iter().filter(|change| change.grows() == resize.grows()) {
            self.bar(now, change, change.from);
        }
    }

    pub fn bar(&mut self, now: Time, change: &Change, furthest: Allotment) {
        if let Some(record) = self.containers.get_mut(&change.container) {
            record.barriers[change.resource] =
                Some(Barrier { furthest, bars_growth: change.grows(), set: now });
        }
    }
}

impl ContainerRecord {
    fn new(container: &Container) -> Self {
        // An OOM kill from before it was watched has been answered if the limit is above the original.
        let earlier_limit = container.last_oom_kill.map(|killed| {
            let halved = container.applied.memory.limit.map(|limit| limit / 2);
            (halved.max(container.original.memory.limit), killed)
        });
        Self { applied: container.applied, earlier_limit, ..Self::default() }
    }

    pub fn fresh(&self, now: Time) -> Option<&Usage> {
        self.latest.as_ref().filter(|(at, _)| now.is_within(FRESH_FOR, *at)).map(|(_, usage)| usage)
    }

    fn ingest(&mut self, now: Time, sample: &Usage) {
        let mut sample = sample.clone();
        self.step_in_use = self.fresh(now).map(|last| sample.cores() - last.cores());
        let weight = if self.step_in_use.is_some() { 1.0 / USE_MEMORY } else { 1.0 };
        self.mean_use += weight * (sample.cores() - self.mean_use);
        if let Some((_, unread)) = self.latest.as_ref().filter(|_| self.has_unread) {
            sample.working_set = sample.working_set.max(unread.working_set);
            sample.oom_kills = sample.oom_kills.saturating_add(unread.oom_kills);
        }
        (self.latest, self.has_unread) = (Some((now, sample)), true);
    }

    fn update(&mut self, now: Time, pod: &Pod, container: &Container) {
        self.is_new = std::mem::take(&mut self.has_unread);
        self.is_ready = pod.state == PodState::Ready;
        self.is_starting = pod.state == PodState::Starting
            || pod.ready_since.is_some_and(|since| now.is_within(WARMING_UP, since));
        let limit = container.applied.memory.limit;
        if limit != self.applied.memory.limit {
            self.earlier_limit = Some((self.applied.memory.limit, now));
        }
        self.applied = container.applied;

        // The cgroup's counter and the pod's status tell of one kill at different times.
        let is_counted = self.is_new && self.fresh(now).is_some_and(|usage| usage.oom_kills > 0);
        let in_status = container.last_oom_kill.filter(|&at| Some(at) != self.last_oom_kill);
        self.last_oom_kill = container.last_oom_kill;
        self.killed_at = is_counted.then_some(now).or(in_status).and_then(|at| {
            let earlier = self.earlier_limit.filter(|(_, changed)| at <= *changed + CLOCK_SLACK);
            let working_set = self.latest.as_ref().map(|(_, usage)| usage.working_set);
            earlier.map_or(limit, |(earlier, _)| earlier).or(working_set)
        });
        for barrier in [&mut self.barriers.cpu, &mut self.barriers.memory] {
            barrier.take_if(|barrier| !now.is_within(BARRED_FOR, barrier.set));
        }
    }
}
