//! The Autothrottle paper's baselines: the quota is the highest recent use over a target utilisation.

use std::collections::{BTreeMap, VecDeque};

use super::for_each_pod;
use crate::Scenario;
use crate::strategy::Autoscaler;
use crate::world::{DeploymentView, Resize};

pub(super) struct K8sCpu<'a> {
    scenario: &'a Scenario,
    target: f64,
    /// The paper's m and s, in seconds.
    period: u32,
    window: u32,
    pods: BTreeMap<u64, Readings>,
}

/// Microseconds of CPU so far at each of the last measurements, oldest first.
type Readings = VecDeque<f64>;

impl<'a> K8sCpu<'a> {
    pub fn new(scenario: &'a Scenario, target: f64, is_fast: bool) -> Self {
        let (period, window) = if is_fast { (1, 20) } else { (15, 300) };
        Self { scenario, target, period, window, pods: BTreeMap::new() }
    }
}

impl Autoscaler for K8sCpu<'_> {
    fn resizes(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<Resize> {
        if !second.is_multiple_of(self.period) {
            return Vec::new();
        }
        for_each_pod(&mut self.pods, self.scenario, deployments, |readings, _, container| {
            readings.push_back(container.cpu.micros);
            readings.drain(..readings.len().saturating_sub(1 + (self.window / self.period) as usize));
            let used = readings.iter().zip(readings.iter().skip(1)).map(|(before, after)| after - before);
            Some(used.reduce(f64::max)? / 1e6 / f64::from(self.period) / self.target)
        })
    }
}
