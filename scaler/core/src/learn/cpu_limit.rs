//! The rate at which a pod would use up its CPU limit.
//!
//! Under a limit, threads run at full speed until the quota is gone. So a pod looks roomy until it is full,
//! and only the metrics API can warn of it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::sample::{WarmSample, busy_and_queued};
use crate::Workload;

/// The metrics API gives a mean over this many rounds, which ended up to twice as long ago.
const METRIC_ROUNDS: usize = 15;
const FEWEST_ROUNDS: usize = 10;
const FEWEST_REQUESTS: f64 = 30.0;
/// A figure is set against the load only if that has varied by less than this share, beyond chance.
const STEADY: f64 = 0.12;
/// In figures.
const MEMORY: f64 = 5.0;
/// CPU beyond this many cores for each request in hand is spent on something else.
const CORES_PER_REQUEST: f64 = 2.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CpuLimit {
    /// Fading sums of a pod's rate, and of the share of its limit that it used at that rate.
    rate: f64,
    share: f64,
    /// Requests served and seconds of pods, newest first.
    #[serde(skip)]
    rounds: VecDeque<(f64, f64)>,
    #[serde(skip)]
    in_hand_per_pod: f64,
    #[serde(skip)]
    rounds_since_figure: usize,
}

impl CpuLimit {
    pub fn rate_per_pod(&self) -> Option<f64> {
        (self.share > 0.0).then(|| self.rate / self.share)
    }

    pub fn add(&mut self, sample: &WarmSample, workload: &Workload, ready: u32) {
        // The Size stage moves the limit itself.
        if workload.policy.resize.cpu || workload.cpu_limit_used == Some(0.0) {
            *self = Self::default();
            return;
        }
        if sample.pod_seconds == 0.0 {
            return self.rounds.clear();
        }
        self.rounds.push_front((sample.tally.served(false), sample.pod_seconds));
        self.rounds.truncate(3 * METRIC_ROUNDS);
        let in_hand = busy_and_queued(sample.tally.rows(true), u32::MAX).0 / sample.pod_seconds;
        self.in_hand_per_pod += (in_hand - self.in_hand_per_pod) / self.rounds.len() as f64;
        self.rounds_since_figure += 1;

        let is_due = self.share == 0.0 || self.rounds_since_figure >= METRIC_ROUNDS;
        let figures = workload.cpu_limit_used.zip(workload.cores_used).filter(|_| is_due);
        let Some(((share, cores), rate)) = figures.and_then(|it| Some((it, self.steady_rate()?))) else {
            return;
        };
        let on_requests = (CORES_PER_REQUEST * self.in_hand_per_pod * f64::from(ready) / cores).min(1.0);
        let keep = 1.0 - 1.0 / MEMORY;
        (self.rate, self.share) = (self.rate * keep + rate, self.share * keep + share * on_requests);
        self.rounds_since_figure = 0;
    }

    fn steady_rate(&mut self) -> Option<f64> {
        let sum =
            |rounds: &[(f64, f64)]| rounds.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let rounds = &*self.rounds.make_contiguous();
        let (served, pod_seconds) = sum(rounds);
        let rate = served / pod_seconds;
        let is_usual = |(served, pod_seconds): (f64, f64)| {
            let usual = rate * pod_seconds;
            (served - usual).abs() <= STEADY * usual + 2.0 * usual.sqrt()
        };
        let is_steady = rounds.chunks(METRIC_ROUNDS / 2).map(sum).all(is_usual);
        (rounds.len() >= FEWEST_ROUNDS && served >= FEWEST_REQUESTS && is_steady).then_some(rate)
    }
}
