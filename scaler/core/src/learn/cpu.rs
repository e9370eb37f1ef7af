//! The rate at which a pod would use up its CPU limit, or else its request.
//!
//! Under a limit, threads run at full speed until the quota is gone. So a pod looks roomy until it is full,
//! and only the metrics API can warn of it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::observe::Work;
use crate::smoothing::Mean;
use crate::{CpuLimit, Workload};

/// The metrics API gives a mean over some of the rounds between these two numbers of rounds ago.
const LAG: (usize, usize) = (5, 40);
const FEWEST_ROUNDS: usize = 12;
const FEWEST_REQUESTS: f64 = 10.0;
/// A figure counts half if the load varied by this share, since which of the rounds it covers is not known.
const STEADY: f64 = 0.05;
/// In rounds of steady load.
const MEMORY: f64 = 90.0;
/// CPU beyond this many cores for each request in hand is spent on something else.
const CORES_PER_REQUEST: f64 = 2.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Cpu {
    /// A pod's rate, and the share of its limit or request that requests used at that rate.
    rate: Mean,
    share: Mean,
    has_limit: bool,
    limit_cores: Option<f64>,
    /// Since its pods or their cost last changed, newest first.
    #[serde(skip)]
    rounds: VecDeque<Work>,
    #[serde(skip)]
    pods: u32,
}

impl Cpu {
    pub fn with_limit_at(rate_per_pod: f64) -> Self {
        let [rate, share] = [rate_per_pod, 1.0].map(|value| Mean::assumed(value, 1.0));
        Self { rate, share, has_limit: true, ..Self::default() }
    }

    pub fn limit(&self) -> Option<CpuLimit> {
        Some(CpuLimit { cores: self.limit_cores?, rate: self.rate_at_limit()? })
    }

    pub fn rate_at_limit(&self) -> Option<f64> {
        self.rate_when_full().filter(|_| self.has_limit)
    }

    pub fn rate_at_request(&self) -> Option<f64> {
        self.rate_when_full().filter(|_| !self.has_limit)
    }

    fn rate_when_full(&self) -> Option<f64> {
        (self.share.value() > 0.0).then(|| self.rate.value() / self.share.value())
    }

    /// The figures that follow the change soon outweigh this guess.
    pub fn rescale(&mut self, cost: f64) {
        if let Some((rate, share)) = self.rate.get().zip(self.share.get()) {
            (self.rate, self.share) = (Mean::assumed(rate / cost, 3.0), Mean::assumed(share, 3.0));
        }
        self.rounds.clear();
    }

    /// Some pods are new or of another revision, and their CPU is mixed into the figures.
    pub fn skip(&mut self) {
        self.rounds.clear();
    }

    /// `work` is that of all its `pods`.
    pub fn add(&mut self, workload: &Workload, pods: u32, work: &Work) {
        let limit_used = workload.cpu_limit_used.filter(|&share| share > 0.0);
        // The Size stage moves the limit itself.
        if workload.policy.resize.cpu
            || workload.cores_used.is_some() && self.has_limit != limit_used.is_some()
        {
            (self.rate, self.share, self.has_limit) =
                (Mean::default(), Mean::default(), limit_used.is_some());
        }
        if std::mem::replace(&mut self.pods, pods) != pods {
            self.rounds.clear();
        }
        self.rounds.push_front(*work);
        self.rounds.truncate(LAG.1);
        let needed = if self.rate.get().is_some() { LAG.1 } else { FEWEST_ROUNDS };
        let is_whole =
            self.rounds.len() >= needed && !workload.usage_is_partial && !workload.policy.resize.cpu;
        let Some(cores) = workload.cores_used.filter(|&cores| is_whole && cores > 0.0) else { return };

        let rounds = &self.rounds.make_contiguous()[LAG.0..];
        let (all, newer) = (Work::sum(rounds), Work::sum(&rounds[..rounds.len() / 2]));
        if all.served < FEWEST_REQUESTS {
            return;
        }
        let cores = cores / f64::from(pods.max(1));
        self.limit_cores = limit_used.map(|share| cores / share);
        let on_requests = (CORES_PER_REQUEST * all.own_seconds / all.pod_seconds / cores).min(1.0);
        let share = limit_used.unwrap_or(cores / workload.cores_per_pod.max(1e-3)) * on_requests;
        let variation = (newer.rate_per_pod() / all.rate_per_pod() - 1.0).abs() - all.served.powf(-0.5);
        // A first figure may cover time before the pods or the reports began.
        let weight = ((LAG.0 + rounds.len()) as f64 / LAG.1 as f64).powi(4)
            / (1.0 + (variation.max(0.0) / STEADY).powi(2));
        let memory = MEMORY.max(1_000.0 * rounds.len() as f64 / all.served);
        self.rate.add_weighted(all.rate_per_pod(), weight, memory);
        self.share.add_weighted(share, weight, memory);
    }
}
