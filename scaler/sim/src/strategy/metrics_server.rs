//! CPU use as the metrics API gives it: a mean over 15 s, a little off, and already some seconds old.

use std::collections::BTreeMap;

use meshscale_core::Time;
use rand::{RngExt, SeedableRng};

use crate::Random;
use crate::clock::SECOND;
use crate::world::{DeploymentView, wall_clock};

const RESOLUTION: u32 = 15;
/// Half a period out of step with the HPA's ticks, as it is on average.
const PHASE: u32 = 8;
/// A container's counter and its time are not read together, so a figure is off by up to this share.
const NOISE: f64 = 0.05;

/// For the pods of one service, by serial.
#[derive(Clone, Default)]
pub(super) struct MetricsServer {
    busy_seconds: BTreeMap<u64, f64>,
    usage: BTreeMap<u64, f64>,
    window_began: Time,
}

impl MetricsServer {
    pub fn watch(&mut self, second: u32, deployment: &DeploymentView) {
        if second % RESOLUTION != PHASE {
            return;
        }
        let latest = deployment.pods.iter().map(|pod| (pod.serial, pod.busy_seconds)).collect();
        let earlier = std::mem::replace(&mut self.busy_seconds, latest);
        let usage = |(&pod, busy): (&u64, &f64)| {
            let error = Random::seed_from_u64(pod << 32 | u64::from(second)).random_range(-NOISE..NOISE);
            Some((pod, (1.0 + error) * (busy - earlier.get(&pod)?) / f64::from(RESOLUTION)))
        };
        self.usage = self.busy_seconds.iter().filter_map(usage).collect();
        self.window_began = wall_clock(u64::from(second.saturating_sub(RESOLUTION)) * SECOND);
    }

    /// The share of its reservation that a pod used. It takes two scrapes to have one.
    pub fn usage(&self, pod: u64) -> Option<f64> {
        self.usage.get(&pod).copied()
    }

    pub fn window_began(&self) -> Time {
        self.window_began
    }
}
