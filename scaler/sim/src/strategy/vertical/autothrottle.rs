//! Autothrottle's Captains, as in Algorithms 1 and 2 of the AutoLimit paper, with the constants of its authors' code.
//! They read the cgroup in each period and write it at once.

use std::collections::{BTreeMap, VecDeque};

use meshscale_core::parts::two_means;

use super::for_each_pod;
use crate::Scenario;
use crate::strategy::Autoscaler;
use crate::world::{ContainerView, CpuCounters, DeploymentView, PERIOD, Resize};

/// The paper's N and M, in periods.
const DECISION_PERIODS: u32 = 10;
const HISTORY_PERIODS: usize = 50;
const ALPHA: f64 = 3.0;
const BETA_MAX: f64 = 0.9;
const BETA_MIN: f64 = 0.5;
const FIRST_MARGIN: f64 = 3.0;

pub(super) struct Captains<'a> {
    scenario: &'a Scenario,
    /// For the services that use less CPU, and for those that use more.
    pub targets: [f64; 2],
    is_heavy: Vec<bool>,
    captains: BTreeMap<u64, Captain>,
}

#[derive(Default)]
struct Captain {
    counters: Option<CpuCounters>,
    /// Cores used in each period.
    history: VecDeque<f64>,
    periods: u32,
    throttled: u32,
    margin: Option<f64>,
    /// The quota before a scale-down that may still be rolled back.
    last_quota: Option<f64>,
}

impl<'a> Captains<'a> {
    /// It is told each service's mean use, as after profiling.
    pub fn new(scenario: &'a Scenario, targets: [f64; 2]) -> Self {
        let work = scenario.services.iter().map(|it| it.work.as_secs_f64() * it.sizes.worker_cores);
        let uses: Vec<f64> =
            work.zip(scenario.calls_per_request()).map(|(work, calls)| work * calls).collect();
        let border = two_means(uses.clone());
        let is_heavy = uses.iter().map(|&used| used >= border).collect();
        Self { scenario, targets, is_heavy, captains: BTreeMap::new() }
    }
}

impl Autoscaler for Captains<'_> {
    fn each_period(&mut self, deployments: &[DeploymentView]) -> Vec<Resize> {
        for_each_pod(&mut self.captains, self.scenario, deployments, |captain, service, container| {
            captain.step(container, self.targets[usize::from(self.is_heavy[service])])
        })
    }
}

impl Captain {
    fn step(&mut self, container: &ContainerView, target: f64) -> Option<f64> {
        let before = self.counters.replace(container.cpu)?;
        let quota = container.applied.cpu.limit? as f64 / 1e3;
        self.history.push_front((container.cpu.micros - before.micros) / PERIOD as f64);
        self.history.truncate(HISTORY_PERIODS);
        self.throttled += container.cpu.throttled_periods - before.throttled_periods;
        self.periods += 1;

        let ratio = f64::from(self.throttled) / f64::from(DECISION_PERIODS);
        let is_throttled = ratio > ALPHA * target;
        let rollback = self.last_quota.take_if(|_| is_throttled);
        if rollback.is_none() && self.periods < DECISION_PERIODS {
            return None;
        }
        let margin = (self.margin.unwrap_or(FIRST_MARGIN) + ratio - target).max(0.0);
        (self.margin, self.throttled, self.last_quota) = (Some(margin), 0, None);
        self.periods %= DECISION_PERIODS;
        if let Some(last_quota) = rollback {
            return Some(2.0 * last_quota - quota);
        }
        if is_throttled {
            return Some(quota * (1.0 + ratio - ALPHA * target));
        }
        let count = self.history.len() as f64;
        let mean = self.history.iter().sum::<f64>() / count;
        let deviation =
            (self.history.iter().map(|used| (used - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
        let proposed = self.history.iter().copied().fold(0.0, f64::max) + margin * deviation;
        self.last_quota = (proposed <= BETA_MAX * quota).then_some(quota);
        self.last_quota.map(|_| proposed.max(BETA_MIN * quota))
    }
}
