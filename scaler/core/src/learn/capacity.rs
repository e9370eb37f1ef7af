//! The rate that saturates a pod, from every kind of evidence that there is.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use super::pool::Pool;
use super::workers::Workers;
use crate::Time;

/// Pods that show no limit are taken to have been this busy at the highest rate that they have carried.
const ASSUMED_UTILISATION: f64 = 0.55;
/// Idle CPU suggests at most this multiple of that capacity, since a pool of threads may run out first.
const FURTHEST_FROM_TRIED: f64 = 2.5;
/// CPU is the more exact witness. It is believed while the workers give within this share of its capacity.
const AGREEMENT: f64 = 0.2;
/// A quota that runs out looks like too few workers, so under a limit they must fall short by this share.
const AGREEMENT_UNDER_A_LIMIT: f64 = 0.35;
/// What a full pod served is relaxed by this factor in each period, in case the pods have changed. Each time
/// that it is met again, the period is four times as long.
const RELAXED: f64 = 1.1;
const FIRST_PERIOD: Duration = Duration::from_secs(900);
const LONGEST_PERIOD: Duration = Duration::from_secs(6 * 3_600);

#[derive(Clone, Copy, Debug)]
pub(super) struct Capacity {
    pub rate_per_pod: f64,
    pub is_lower_bound: bool,
    /// Requests that a pod works on at once, where that is its limit.
    pub workers: Option<u32>,
    pub holds_workers: bool,
}

/// What a pod served when it was last full.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Saturation {
    rate_per_pod: f64,
    seen: Time,
    period: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Limits {
    pub cpu: Cpu,
    pub workers: Workers,
    pub pool: Pool,
    pub saturation: Option<Saturation>,
}

impl Limits {
    pub fn saturated_at(&mut self, now: Time, rate_per_pod: f64) {
        let period = match self.saturation {
            Some(old) if now.is_within(old.period / 4, old.seen) => old.period,
            Some(old) => (old.period * 4).min(LONGEST_PERIOD),
            None => FIRST_PERIOD,
        };
        self.saturation = Some(Saturation { rate_per_pod, seen: now, period });
    }

    /// Pods have carried this rate with no overload, so no lower one is their limit.
    pub fn carried(&mut self, now: Time, rate_per_pod: f64) {
        self.saturation.take_if(|it| rate_per_pod > RELAXED * it.relaxed(now));
    }

    pub fn rescale(&mut self, cost: f64) {
        self.cpu.rescale(cost);
        self.workers.rescale(cost);
        self.pool.rescale(cost);
        self.saturation.iter_mut().for_each(|it| it.rate_per_pod /= cost);
    }

    /// `tried` is the highest rate that a pod has carried with no overload.
    pub fn capacity(&self, now: Time, tried: f64) -> Option<Capacity> {
        let capacity = self.foreseen(tried);
        let Some(full) = self.saturation.map(|it| it.relaxed(now)) else { return capacity };
        let seen =
            Capacity { rate_per_pod: full, is_lower_bound: false, workers: None, holds_workers: false };
        Some(match capacity {
            Some(it) if it.rate_per_pod < full => it,
            Some(it) if it.holds_workers => Capacity { rate_per_pod: full, ..it },
            _ => seen,
        })
    }

    fn foreseen(&self, tried: f64) -> Option<Capacity> {
        let plain = |rate_per_pod, is_lower_bound| Capacity {
            rate_per_pod,
            is_lower_bound,
            workers: None,
            holds_workers: false,
        };
        let (limit, request) =
            (self.cpu.rate_at_limit(), self.cpu.rate_at_request().filter(|&rate| rate > tried));
        if let Some(pool) = self.pool.capacity() {
            return Some(Capacity { rate_per_pod: pool.rate_per_pod.min(limit.unwrap_or(f64::MAX)), ..pool });
        }
        let workers = self.workers.capacity();
        if let Some(workers) = workers.filter(|it| !it.is_lower_bound) {
            let share_of = |rate: f64| workers.rate_per_pod / rate;
            return Some(match (limit, request) {
                (Some(rate), _) if share_of(rate) > 1.0 - AGREEMENT_UNDER_A_LIMIT => plain(rate, false),
                (_, Some(rate)) if (share_of(rate) - 1.0).abs() < AGREEMENT => {
                    Capacity { rate_per_pod: rate, ..workers }
                }
                _ => workers,
            });
        }
        let at_least = workers.map_or(0.0, |it| it.rate_per_pod);
        let assumed = at_least.max(tried / ASSUMED_UTILISATION);
        let furthest = FURTHEST_FROM_TRIED * assumed;
        (assumed > 0.0).then(|| match (limit, request) {
            (Some(rate), _) => plain(rate.min(furthest), rate > furthest),
            (_, Some(rate)) => plain(rate.clamp(at_least, furthest), true),
            _ => plain(assumed, true),
        })
    }
}

impl Saturation {
    fn relaxed(self, now: Time) -> f64 {
        self.rate_per_pod * RELAXED.powf(now.since(self.seen).div_duration_f64(self.period).min(50.0))
    }
}
