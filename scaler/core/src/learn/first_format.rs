//! Reads the capacity in a checkpoint of the first release, which had no curve.

use serde::Deserialize;

use super::capacity::{Limits, Saturation};
use super::cpu::Cpu;
use super::pool::Pool;
use super::workers::Workers;
use crate::smoothing::Ratio;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct FirstCapacity {
    fit: Fit,
    hold_time: Ratio,
    cpu_limit: CpuLimit,
    saturation: Saturated,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Fit {
    shape: Shape,
    is_bounded: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Shape {
    workers: u32,
    holds_workers: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct CpuLimit {
    rate: f64,
    share: f64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Saturated {
    limit: Option<Saturation>,
}

impl From<FirstCapacity> for Limits {
    fn from(FirstCapacity { fit, hold_time, cpu_limit, saturation }: FirstCapacity) -> Self {
        let mut limits = Self { saturation: saturation.limit, ..Self::default() };
        match hold_time.mean() {
            Some(time) if fit.shape.holds_workers && fit.is_bounded => {
                limits.pool = Pool::known(fit.shape.workers, time)
            }
            Some(time) => limits.workers = Workers::known(fit.shape.workers, time, fit.is_bounded),
            None => {}
        }
        if cpu_limit.share > 0.0 {
            limits.cpu = Cpu::with_limit_at(cpu_limit.rate / cpu_limit.share);
        }
        limits
    }
}
