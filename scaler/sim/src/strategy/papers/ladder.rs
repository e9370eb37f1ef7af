//! Local and global scaling, from the global-scaling paper.
//!
//! Both are told each service's MCL and MF. Local scaling watches each service's own arrivals. Global
//! scaling watches the entry, and moves every service at once along a ladder of configurations.

use std::collections::VecDeque;

use crate::Scenario;
use crate::plan::{Sizing, table_of};
use crate::strategy::{Arrivals, Autoscaler};
use crate::world::DeploymentView;

/// A monitor acts this often, on the busiest second since it last did.
const WINDOW: u32 = 10;
/// A prediction that is wrong by this many rungs counts for nothing.
const RUNGS_TO_DISTRUST: f64 = 4.0;
const REMEMBERED_ERRORS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Reactive,
    Proactive,
    Mixed,
}

/// Rates are in entry requests a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ladder {
    pub signal: Signal,
    /// The paper's K: capacity to keep spare.
    pub margin: f64,
    /// The paper's k: how far the load may stray before anything changes.
    pub band: f64,
    /// From one configuration to the next.
    pub step: f64,
    /// The calendar's length.
    pub season_seconds: u32,
}

struct Monitor {
    watches: usize,
    scales: Vec<usize>,
    /// The least capacity that can be added, in entry requests a second.
    step: f64,
    arrivals: Arrivals,
    busiest: f64,
    /// For each window of the season so far: its total load, and how many seasons that is over.
    calendar: Vec<(f64, f64)>,
    errors: VecDeque<f64>,
}

pub(super) struct Monitors<'a> {
    scenario: &'a Scenario,
    ladder: Ladder,
    table: Vec<Sizing>,
    monitors: Vec<Monitor>,
}

impl Monitor {
    fn new(watches: usize, scales: Vec<usize>, step: f64) -> Self {
        Self {
            watches,
            scales,
            step,
            arrivals: Arrivals::default(),
            busiest: 0.0,
            calendar: Vec::new(),
            errors: VecDeque::new(),
        }
    }

    /// The load to size for, as window number `window` ends. It looks `lead` windows ahead.
    fn target_load(&mut self, ladder: &Ladder, window: usize, lead: usize) -> f64 {
        let measured = std::mem::take(&mut self.busiest);
        let season = (ladder.season_seconds / WINDOW) as usize;
        let usual = |calendar: &[(f64, f64)], window: usize| {
            calendar.get(window % season).filter(|it| it.1 > 0.0).map(|it| it.0 / it.1)
        };
        let was_predicted = usual(&self.calendar, window).unwrap_or(measured);
        self.calendar.resize(self.calendar.len().max(window % season + 1), (0.0, 0.0));
        let slot = &mut self.calendar[window % season];
        *slot = (slot.0 + measured, slot.1 + 1.0);
        // Until it has seen a season it can only react.
        let ahead = (1..=lead).filter_map(|ahead| usual(&self.calendar, window + ahead));
        let predicted = ahead.reduce(f64::max).unwrap_or(measured);

        let rung = |load: f64| ((load + ladder.margin) / ladder.step).ceil();
        self.errors.push_front(((rung(was_predicted) - rung(measured)).abs() / RUNGS_TO_DISTRUST).min(1.0));
        self.errors.truncate(REMEMBERED_ERRORS);
        let distance = distance(&self.errors);
        match ladder.signal {
            Signal::Reactive => measured,
            Signal::Proactive => predicted,
            Signal::Mixed => distance * measured + (1.0 - distance) * predicted,
        }
    }
}

/// The mean of the errors, newest first, weighted 3, 2, 1.
fn distance(errors: &VecDeque<f64>) -> f64 {
    let weights = (1..=errors.len()).rev().map(|weight| weight as f64);
    weights.clone().zip(errors).map(|(weight, error)| weight * error).sum::<f64>() / weights.sum::<f64>()
}

impl<'a> Monitors<'a> {
    pub fn local(scenario: &'a Scenario, scaled: Vec<usize>, ladder: Ladder) -> Self {
        let table = table_of(scenario);
        let called = scaled.into_iter().filter(|&service| table[service].calls_per_request > 0.0);
        let monitors = called
            .map(|it| Monitor::new(it, vec![it], table[it].capacity / table[it].calls_per_request))
            .collect();
        Self { scenario, ladder, table, monitors }
    }

    pub fn global(scenario: &'a Scenario, scaled: Vec<usize>, ladder: Ladder) -> Self {
        let monitors = vec![Monitor::new(scenario.entries[0].service, scaled, ladder.step)];
        Self { scenario, ladder, table: table_of(scenario), monitors }
    }
}

impl Autoscaler for Monitors<'_> {
    fn decide(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<(usize, u32)> {
        let (table, ladder, mut writes) = (&self.table, &self.ladder, Vec::new());
        for monitor in &mut self.monitors {
            let arrivals = monitor.arrivals.since_last_look(&deployments[monitor.watches]).unwrap_or(0.0);
            monitor.busiest =
                monitor.busiest.max(arrivals / table[monitor.watches].calls_per_request.max(1e-9));
            if second == 0 || !second.is_multiple_of(WINDOW) {
                continue;
            }
            let startup =
                monitor.scales.iter().map(|&service| table[service].startup).max().unwrap_or_default();
            let lead = 1 + startup.as_secs().div_ceil(WINDOW.into()) as usize;
            let load = monitor.target_load(ladder, (second / WINDOW - 1) as usize, lead);
            let carries = |&it: &usize| {
                f64::from(deployments[it].replicas) * table[it].capacity / table[it].calls_per_request
            };
            let capacity = monitor.scales.iter().map(carries).fold(f64::INFINITY, f64::min);
            if (load - (capacity - ladder.margin)).abs() > ladder.band {
                let rung = ((load + ladder.margin) / monitor.step).ceil() * monitor.step;
                let pods = |&it: &usize| {
                    (it, table[it].pods_for(rung, 1.0).min(self.scenario.services[it].max_replicas))
                };
                writes.extend(monitor.scales.iter().map(pods));
            }
        }
        writes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mix_trusts_the_calendar_less_with_each_wrong_window() {
        let ladder =
            Ladder { signal: Signal::Mixed, margin: 0.0, band: 0.0, step: 100.0, season_seconds: 100 };
        let mut monitor = Monitor::new(0, Vec::new(), 100.0);
        let mut target = |window, measured| {
            monitor.busiest = measured;
            monitor.target_load(&ladder, window, 1).round()
        };
        assert!((0..10).all(|window| target(window, 100.0) == 100.0));
        assert_eq!([10, 11, 12].map(|window| target(window, 700.0)), [400.0, 600.0, 700.0]);
    }
}
