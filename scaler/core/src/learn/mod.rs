//! Learn: what one workload's reports show of its latency under load, its calls, and its new pods.

mod calls;
mod capacity;
mod cpu;
mod curve;
mod estimate;
mod first_format;
mod pool;
mod queueing;
mod revision;
mod startup;
mod surprise;
mod warmup;
mod window;
mod workers;

use std::time::Duration;

use meshscale_report::Traffic;
use serde::{Deserialize, Serialize};

use self::calls::Calls;
pub(crate) use self::estimate::Estimate;
use self::first_format::FirstCapacity;
pub use self::queueing::PodModel;
use self::revision::{Context, Revision};
use self::startup::Startup;
use self::warmup::Warmup;
use crate::diagnose::{Diagnosis, Health, Normal};
use crate::observe::{Round, Sample, Work};
use crate::{CpuLimit, PodState, Time, Workload};

/// In rounds: long beside the lag of the metrics API.
const CPU_MEMORY: f64 = 180.0;
/// A pod teaches nothing of warm pods until it has been Ready for the first time, or for the second while no new
/// pod has been seen at work.
const YOUNGEST: Duration = Duration::from_secs(20);
const ASSUMED_WARMUP: Duration = Duration::from_secs(120);

/// What the other stages showed of it in the last round.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Surroundings {
    pub callee_is_overloaded: bool,
    /// Seconds that a request loses in its callees' queues for each request just ahead of it.
    pub delay_behind: f64,
    /// Its CPU quota is being resized, and holds it back now.
    pub is_throttled: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Learned {
    revision: Revision,
    pub calls: Calls,
    pub startup: Startup,
    pub warmup: Warmup,
    /// It has answered HTTP or gRPC.
    pub has_served: bool,
    /// Until then all its pods were new, and the older half had to do.
    has_had_warm_pods: bool,
    /// Means over the same rounds, with the cores from the metrics API.
    rate_and_cores: (f64, f64),
    #[serde(rename = "capacity", skip_serializing)]
    first_format: Option<FirstCapacity>,
}

impl Learned {
    pub fn estimate(&self) -> Option<Estimate> {
        self.revision.estimate
    }

    pub fn cpu_limit(&self) -> Option<CpuLimit> {
        self.revision.evidence.limits.cpu.limit()
    }

    /// What each pod served when it was last calm.
    pub fn usual_rate_per_pod(&self) -> Option<f64> {
        self.revision.usual_rate.get().filter(|&rate| rate > 0.0)
    }

    /// The load that its use of CPU shows, for when its proxies are silent.
    pub fn rate_from_cpu(&self, workload: &Workload) -> Option<f64> {
        Some(workload.cores_used? * self.rate_and_cores.0 / self.rate_and_cores.1)
            .filter(|rate| rate.is_finite())
    }

    /// How long a pod stays cold after it turns Ready.
    pub fn warmup_time(&self) -> Duration {
        self.warmup.cold_start().map_or(Duration::ZERO, |cold| Duration::from_secs(cold.seconds))
    }

    pub fn normal(&self, round: &Round) -> Option<Normal> {
        let (estimate, warm_after) = (self.estimate()?, self.warmup_time());
        let has_cold_pods = round.samples.iter().any(|sample| sample.age.is_some_and(|age| age < warm_after));
        Some(Normal {
            own_time: estimate.own_time,
            capacity_per_pod: estimate.pod.capacity(),
            has_cold_pods,
            has_been_calm: self.revision.timed_estimate().is_some(),
        })
    }

    pub fn add(
        &mut self,
        now: Time,
        workload: &Workload,
        round: &Round,
        diagnosis: &Diagnosis,
        surroundings: Surroundings,
        uses_gaussian_process: bool,
    ) {
        self.startup.add(now, workload);
        self.has_served |= round.inbound(|traffic| traffic.successes() + traffic.streams) > Some(0.0);
        if let Some((rate, cores)) = round.inbound(Traffic::demand).zip(workload.cores_used) {
            let (mean_rate, mean_cores) = &mut self.rate_and_cores;
            *mean_rate += (rate - *mean_rate) / CPU_MEMORY;
            *mean_cores += (cores - *mean_cores) / CPU_MEMORY;
        }
        let (pods, startup, delay_behind) = (round.ready, self.startup.seconds(), surroundings.delay_behind);
        let context = Context { now, pods, diagnosis, startup, delay_behind, uses_gaussian_process };
        if let Some(capacity) = self.first_format.take() {
            self.revision.evidence.limits = capacity.into();
        }
        if self.estimate().is_none() {
            self.revision.refit(context);
        }
        let samples: Vec<&Sample> = round.samples.iter().filter(|it| it.is_new && it.is_whole).collect();
        self.calls.add(now, &samples);

        // A worker that waits for a drowning callee says nothing of what this service needs.
        let is_held_up =
            surroundings.callee_is_overloaded && self.estimate().is_some_and(|it| it.holds_workers);
        let is_misleading = matches!(diagnosis.now.health, Health::Skewed | Health::Waiting);
        if is_held_up || is_misleading || surroundings.is_throttled {
            return self.revision.skip(context);
        }
        let (mut warm, others) = self.split_by_warmth(&samples);
        let warm_work = Work::sum(warm.iter().map(|it| &it.work));
        // While every pod is swamped, a new one is slow for that reason.
        let is_warm_calm = !diagnosis.now.is_behind;
        if let Some(estimate) =
            self.revision.timed_estimate().filter(|_| !diagnosis.is_on_trial() || is_warm_calm)
        {
            self.warmup.add(&estimate, pods, &warm_work, others.iter().copied());
        }
        // Pods are full for only part of the time in which their queues empty.
        let is_draining = diagnosis.now.health == Health::Queueing && !diagnosis.now.is_growing;
        if diagnosis.is_on_trial() || is_draining || warm.is_empty() {
            return self.revision.skip(context);
        }
        let is_uniform = warm.len() == samples.len() && workload.count(PodState::Starting) == 0;
        let cpu = &mut self.revision.evidence.limits.cpu;
        if is_uniform {
            cpu.add(workload, pods, &warm_work)
        } else {
            cpu.skip()
        }
        if diagnosis.now.health == Health::Queueing {
            // Only pods that hold the queue show what a full pod does. Those that have just joined them are idle.
            let mean_in_hand = warm_work.own_seconds / warm_work.pod_seconds;
            warm.retain(|it| it.work.own_seconds >= mean_in_hand / 2.0 * it.work.pod_seconds);
        }
        if self.revision.add(context, &warm) {
            self.warmup.forget_if_never_warm();
        }
    }

    /// The warm pods of the newest revision that has any, and the rest.
    fn split_by_warmth<'a>(&mut self, samples: &[&'a Sample]) -> (Vec<&'a Sample>, Vec<&'a Sample>) {
        let mut warm_after =
            if self.warmup.is_known() { self.warmup_time().max(YOUNGEST) } else { ASSUMED_WARMUP };
        let oldest = samples.iter().filter_map(|sample| sample.age).max().unwrap_or_default();
        self.has_had_warm_pods |= oldest >= warm_after;
        if !self.has_had_warm_pods || self.estimate().is_none() {
            warm_after = warm_after.min(oldest / 2);
        }
        let is_warm = |sample: &&&Sample| sample.age >= Some(warm_after);
        let newest =
            samples.iter().filter(is_warm).min_by_key(|sample| sample.age).map(|sample| &sample.revision);
        samples.iter().partition(|sample| is_warm(sample) && Some(&sample.revision) == newest)
    }
}
