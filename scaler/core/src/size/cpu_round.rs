//! One second of CPU use, beside the traffic that caused it.

use meshscale_report::Traffic;

use super::Container;
use super::records::ContainerRecord;
use super::throttling::PERIOD;
use crate::Time;
use crate::observe::{FAILING_SHARE, Round};

/// What the mesh saw of a mean Ready pod in one second.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PodTraffic {
    pub served: f64,
    /// Requests that it works on or queues.
    pub in_hand: f64,
    /// Reports came, and few requests failed: one that fails may have cost nothing, or in full.
    pub shows_cost: bool,
}

impl PodTraffic {
    pub fn of(round: &Round) -> Self {
        let pods = f64::from(round.ready.max(1));
        let served = round.inbound(Traffic::successes).unwrap_or(0.0);
        let errors = round.inbound(|traffic| traffic.errors).unwrap_or(0.0);
        let in_hand = round.per_second(|sample| sample.work.own_seconds);
        let shows_cost = round.has_data() && errors <= FAILING_SHARE * (errors + served);
        Self { served: served / pods, in_hand: in_hand / pods, shows_cost }
    }
}

/// One second of the containers of one name, in the Ready pods that reported.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CpuRound {
    /// Means over the pods.
    pub cores: f64,
    pub quota: Option<f64>,
    pub request: f64,
    pub traffic: PodTraffic,
    /// The busiest pod's smoothed use, less the mean.
    pub excess: f64,
    /// Sums over new samples.
    pub elapsed_periods: f64,
    pub periods: f64,
    pub throttled: f64,
    pub steps: f64,
    pub squared_steps: f64,
}

impl CpuRound {
    pub fn of<'a>(
        now: Time,
        containers: impl Iterator<Item = (&'a Container, &'a ContainerRecord)>,
        traffic: PodTraffic,
    ) -> Option<Self> {
        let (mut sum, mut pods, mut smoothed, mut hottest) = (Self::default(), 0.0, 0.0, 0.0f64);
        for (container, record) in containers {
            let Some(usage) = record.fresh(now) else { continue };
            let cores = |millicores: u64| millicores as f64 / 1e3;
            pods += 1.0;
            sum.cores += usage.cores();
            sum.quota = container.applied.cpu.limit.map(|limit| cores(limit) + sum.quota.unwrap_or(0.0));
            sum.request += container.applied.cpu.request.map_or(0.0, cores);
            (smoothed, hottest) = (smoothed + record.mean_use, hottest.max(record.mean_use));
            if record.is_new {
                sum.elapsed_periods += (usage.interval.as_secs_f64() / PERIOD).max(usage.periods.into());
                sum.periods += f64::from(usage.periods);
                sum.throttled += f64::from(usage.throttled_periods.min(usage.periods));
                sum.steps += f64::from(u8::from(record.step_in_use.is_some()));
                sum.squared_steps += record.step_in_use.unwrap_or(0.0).powi(2);
            }
        }
        (pods > 0.0).then(|| Self {
            cores: sum.cores / pods,
            quota: sum.quota.map(|quota| quota / pods),
            request: sum.request / pods,
            traffic,
            excess: hottest - smoothed / pods,
            ..sum
        })
    }
}
