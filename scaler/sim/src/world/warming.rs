//! A new pod is slow at first: for a fixed time, or until its JIT compiler has done enough work.

use std::time::Duration;

use super::World;
use super::pods::Pod;
use crate::clock::{Instant, micros};
use crate::scenario::Cold;

/// HotSpot has at least two, C1 and C2. Beside eight busy workers they were measured to get a fifth of the quota.
const COMPILER_THREADS: u64 = 2;

impl Pod {
    /// On the work of a request that begins now.
    pub(super) fn cold_factor(&mut self, now: Instant, cold: &Cold) -> f64 {
        match self.warm_at.saturating_sub(self.warming_clock(now, cold)) {
            0 => 1.0,
            left => cold.work_factor_with(Duration::from_micros(left)),
        }
    }

    fn warming_clock(&mut self, now: Instant, cold: &Cold) -> Instant {
        match &mut self.container {
            Some(container) if cold.compiling.is_some() => COMPILER_THREADS * container.cfs.thread_time(now),
            _ => now,
        }
    }
}

impl World<'_> {
    pub(super) fn begin_warming(&mut self, slot: usize) {
        let pod = &mut self.pods[slot];
        let cold = &self.scenario.services[pod.service].runtime.cold;
        pod.warm_at = pod.warming_clock(self.now, cold) + micros(cold.lasting);
        if let Some((container, work)) = pod.container.as_mut().zip(cold.compiling) {
            container.cfs.begin_in_background(self.now, COMPILER_THREADS, micros(work));
            self.set_alarm(slot);
        }
    }
}
