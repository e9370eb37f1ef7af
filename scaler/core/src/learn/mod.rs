//! Learn: what one workload's reports show of its capacity, its calls and its start-up time.

mod calls;
mod capacity;
mod condition;
mod cpu_limit;
mod delay;
mod evidence;
mod growth;
mod lightest;
mod queueing;
mod ratio;
mod sample;
mod saturation;
mod startup;
mod workers;

use meshscale_report::Traffic;
use serde::{Deserialize, Serialize};

use self::calls::Calls;
pub(crate) use self::capacity::Estimate;
use self::capacity::{Capacity, Conditions};
use self::condition::Condition;
pub use self::queueing::PodModel;
use self::ratio::{Ratio, Tuning};
use self::sample::WarmSample;
pub(crate) use self::sample::{FAILING_SHARE, busy_and_queued};
use self::startup::Startup;
use self::workers::Probe;
use crate::observe::{Round, Summary};
use crate::{Time, Workload};

/// In rounds: long beside the lag of the metrics API.
const CPU_MEMORY: f64 = 180.0;

/// A request rate, smoothed as far as its noise calls for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Level(Ratio);

impl Level {
    const TUNING: Tuning = Tuning {
        variance_power: 1,
        rise_threshold: 3.8,
        fall_threshold: 4.8,
        least_change: 0.03,
        least_dispersion: 0.9,
    };
    /// Enough requests for about 1.5% of noise.
    const MEMORY_REQUESTS: f64 = 2_500.0;

    pub fn add(&mut self, rate: f64) {
        let memory = (Self::MEMORY_REQUESTS / self.rate().max(1.0)).clamp(3.0, 60.0);
        self.0.add(rate, 1.0, memory, Self::TUNING);
    }

    /// A second's variance over its mean: 1 for Poisson arrivals.
    pub fn dispersion(&self) -> f64 {
        self.0.dispersion(Self::TUNING)
    }

    pub fn rate(&self) -> f64 {
        self.0.mean().unwrap_or(0.0).max(0.0)
    }
}

/// What the rest of the mesh shows, from the last round.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Surroundings {
    pub callee_is_saturated: bool,
    /// An SLO above it is being missed, and requests spend long enough in it for it to be the cause.
    pub may_be_short: bool,
    /// Seconds that a request loses in its callees' queues for each request just ahead of it.
    pub delay_behind: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Learned {
    capacity: Capacity,
    pub calls: Calls,
    pub startup: Startup,
    /// It has answered HTTP or gRPC.
    pub has_served: bool,
    /// Means over the same rounds, with the cores from the metrics API.
    rate_and_cores: (f64, f64),
    /// Service power with little queueing, and the queue for each busy worker at which it was seen.
    unloaded_power: Option<(f64, f64)>,
    #[serde(skip)]
    pub arrivals: Level,
    pub condition: Condition,
    #[serde(skip)]
    pub surroundings: Surroundings,
    /// Its CPU quota is being resized, and holds it back now. So its queues say nothing of its workers.
    #[serde(skip)]
    pub is_throttled: bool,
    /// Requests at work and queued, summed over the rounds since the window slid.
    #[serde(skip)]
    block_work: (f64, f64),
    /// Requests queued for each busy worker, in the last block of the window.
    #[serde(skip)]
    pub queue_ratio: f64,
}

impl Learned {
    pub fn estimate(&self) -> Option<Estimate> {
        self.capacity.estimate()
    }

    /// What each pod served when it was last calm.
    pub fn usual_rate_per_pod(&self) -> Option<f64> {
        self.capacity.usual_rate_per_pod()
    }

    /// While its proxies are silent, the load that its use of CPU shows, if that is more than the last seen.
    pub fn rate_from_cpu(&self, workload: &Workload) -> Option<f64> {
        let rate = workload.cores_used? * self.rate_and_cores.0 / self.rate_and_cores.1;
        (rate.is_finite() && rate > self.arrivals.rate()).then_some(rate)
    }

    /// The metrics API trails a surge by up to a minute, and would make busy pods seem to have CPU to spare.
    fn cores_used_now(&self, workload: &Workload) -> Option<f64> {
        let (rate, cores) = self.rate_and_cores;
        Some(workload.cores_used?.max(self.arrivals.rate() * cores / rate.max(f64::MIN_POSITIVE)))
    }

    pub fn unloaded_power(&self) -> Option<f64> {
        self.unloaded_power.map(|(power, _)| power)
    }

    pub fn add(&mut self, now: Time, workload: &Workload, round: &Round, recent: &Summary, probes: bool) {
        self.startup.add(now, workload);
        if let Some(rate) = round.inbound(Traffic::demand) {
            self.arrivals.add(if round.is_shifting { rate.max(self.arrivals.rate()) } else { rate });
            if let Some(cores) = workload.cores_used {
                let (mean_rate, mean_cores) = &mut self.rate_and_cores;
                *mean_rate += (rate - *mean_rate) / CPU_MEMORY;
                *mean_cores += (cores - *mean_cores) / CPU_MEMORY;
            }
            self.has_served |= round.inbound(|traffic| traffic.successes() + traffic.streams) > Some(0.0);
        }
        let sample = WarmSample::of(round);
        // The metrics API is a second witness: pods that use nearly all their CPU have no more workers to find.
        let probe = match self
            .cores_used_now(workload)
            .map(|used| used / (workload.cores_per_pod * f64::from(round.ready)))
        {
            _ if !probes => Probe::Off,
            Some(0.85..) => Probe::Off,
            Some(cpu_used @ ..0.5) => Probe::Bold { cpu_used },
            _ => Probe::Careful,
        };
        let conditions = Conditions {
            ready: round.ready,
            probe,
            may_be_short: self.surroundings.may_be_short,
            delay_behind: self.surroundings.delay_behind,
            is_disturbed: self.condition.is_disturbed(),
            is_full: self.condition.is_full(),
            callee_is_saturated: self.surroundings.callee_is_saturated,
        };
        self.capacity.cpu_limit.add(&sample, workload, round.ready);
        if !self.is_throttled {
            self.capacity.add(now, &sample, conditions);
        }
        self.calls.add(now, &sample);
        self.condition.update(now, round, self.capacity.shape(), self.estimate());

        self.block_work =
            (self.block_work.0 + self.condition.busy, self.block_work.1 + self.condition.queued);
        if round.slid {
            let (busy, queued) = std::mem::take(&mut self.block_work);
            let earlier = std::mem::replace(&mut self.queue_ratio, queued / busy.max(f64::MIN_POSITIVE));
            self.learn_unloaded_power(recent, earlier.max(self.queue_ratio));
        }
    }

    fn learn_unloaded_power(&mut self, recent: &Summary, queue_ratio: f64) {
        /// Queueing below this share of the work hardly moves the percentiles.
        const UNLOADED: f64 = 0.15;
        let Some(power) = recent.service_power().filter(|_| recent.successes >= 30) else { return };
        let (known, lightest) = self.unloaded_power.unwrap_or((power, f64::MAX));
        if queue_ratio <= UNLOADED.max(1.2 * lightest.min(1e9)) {
            let weight = if queue_ratio < lightest / 2.0 && lightest > UNLOADED { 1.0 } else { 0.1 };
            self.unloaded_power = Some((known + weight * (power - known), lightest.min(queue_ratio)));
        }
    }
}
