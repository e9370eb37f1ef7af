//! Microscaler exactly as printed, and the searches that its paper compares it with.
//!
//! It has none of the corrections or safety rules of the `microscaler` strategy that can run live.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use meshscale_core::parts::{Prior, regress};
use meshscale_report::Latencies;

use crate::Scenario;
use crate::clock::SECOND;
use crate::strategy::Autoscaler;
use crate::world::{Delivery, DeploymentView, Sender};

const WINDOW: u32 = 30;
const CHECK_PERIOD: u32 = 10;
const DETECTION_WINDOW: u32 = 300;
const ITERATIONS: usize = 4;
const OMEGA: f64 = 10.0;
/// The paper gives no value. This is the usual one for a 99% bound.
const KAPPA: f64 = 2.576;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Search {
    /// Bayesian optimisation, and then step-down: Microscaler itself.
    Both,
    Bayesian,
    /// Go to the most replicas, and take one away at a time.
    Stepwise,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Printed {
    pub search: Search,
    /// The lower bound on latency, as a share of the SLO's.
    pub floor: f64,
}

/// The search for one service's count.
struct Trial {
    service: usize,
    range: RangeInclusive<u32>,
    /// Counts tried by Bayesian optimisation, with their costs.
    costs: Vec<(u32, f64)>,
    is_stepping_down: bool,
}

enum Next {
    Try(u32),
    Settle(u32),
}

impl Trial {
    /// Takes the entry's latency in seconds at `count` replicas.
    fn next(&mut self, search: Search, count: u32, latency: f64, band: &RangeInclusive<f64>) -> Next {
        let (&fewest, &most) = (self.range.start(), self.range.end());
        if self.is_stepping_down {
            return match latency < *band.end() {
                true if count > fewest => Next::Try(count - 1),
                true => Next::Settle(count),
                false => Next::Settle((count + 1).min(most)),
            };
        }
        let omega = if band.contains(&latency) { -OMEGA } else { OMEGA };
        self.costs.push((count, (f64::from(count) + omega) * latency));
        if search != Search::Stepwise && self.costs.len() <= ITERATIONS {
            return Next::Try(self.most_promising());
        }
        self.is_stepping_down = true;
        let best =
            self.costs.iter().min_by(|first, second| first.1.total_cmp(&second.1)).map_or(count, |it| it.0);
        match search {
            Search::Both => Next::Try(best),
            Search::Bayesian => Next::Settle(best),
            Search::Stepwise => Next::Try(most),
        }
    }

    /// The untried count with the lowest confidence bound on cost.
    fn most_promising(&self) -> u32 {
        let place = |count: u32| f64::from(count) / f64::from(*self.range.end());
        let points: Vec<_> = self.costs.iter().map(|&(count, cost)| (place(count), cost)).collect();
        let mean = points.iter().map(|point| point.1).sum::<f64>() / points.len() as f64;
        let deviation = points.iter().map(|point| (point.1 - mean).abs()).fold(1e-3, f64::max);
        let untried: Vec<u32> =
            self.range.clone().filter(|count| self.costs.iter().all(|it| it.0 != *count)).collect();
        let places: Vec<f64> = untried.iter().map(|&count| place(count)).collect();
        let beliefs = regress(Prior { mean, deviation, noise: 0.0, length_scale: 0.25 }, &points, &places);
        let bounds = untried
            .iter()
            .zip(beliefs)
            .map(|(&count, belief)| (count, belief.mean - KAPPA * belief.deviation));
        bounds.min_by(|first, second| first.1.total_cmp(&second.1)).map_or(self.costs[0].0, |it| it.0)
    }
}

pub(super) struct Microscaler<'a> {
    scenario: &'a Scenario,
    scaled: Vec<usize>,
    settings: Printed,
    /// By service: each report's second and latencies, over the last window.
    latencies: Vec<VecDeque<(u32, Latencies)>>,
    /// Services are searched one at a time, from the front.
    trials: VecDeque<Trial>,
    /// When latency is next read.
    next_look: u32,
    next_detection: u32,
}

impl<'a> Microscaler<'a> {
    pub fn new(scenario: &'a Scenario, scaled: Vec<usize>, settings: Printed) -> Self {
        let latencies = vec![VecDeque::new(); scenario.services.len()];
        Self {
            scenario,
            scaled,
            settings,
            latencies,
            trials: VecDeque::new(),
            next_look: WINDOW,
            next_detection: 0,
        }
    }

    /// The paper's P50 and P90: the mean seconds of the slowest half, and of the slowest tenth.
    fn tail_means(&self, service: usize) -> Option<[f64; 2]> {
        let all = Latencies::sum(self.latencies[service].iter().map(|(_, latencies)| latencies));
        let buckets: Vec<_> = all.iter().collect();
        let mean_of_slowest = |share: f64| {
            let wanted = share * all.count() as f64;
            let add = |(total, left): (f64, f64), &(micros, count): &(u64, u64)| {
                let taken = left.min(count as f64);
                (total + taken * micros as f64, left - taken)
            };
            buckets.iter().rev().fold((0.0, wanted), add).0 / wanted / 1e6
        };
        (!buckets.is_empty()).then(|| [0.5, 0.1].map(mean_of_slowest))
    }

    /// Algorithm 1. A service on either of its lists is searched in the same way.
    fn services_to_scale(&self) -> VecDeque<Trial> {
        let is_listed = |&&service: &&usize| {
            self.tail_means(service).is_some_and(|[p50, p90]| 2.0 * p50 < p90 || 1.2 * p50 > p90)
        };
        let trial = |&service: &usize| {
            let written = &self.scenario.services[service];
            Trial {
                service,
                range: written.min_replicas..=written.max_replicas,
                costs: Vec::new(),
                is_stepping_down: false,
            }
        };
        self.scaled.iter().filter(is_listed).map(trial).collect()
    }
}

impl Autoscaler for Microscaler<'_> {
    fn decide(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<(usize, u32)> {
        for window in &mut self.latencies {
            while window.pop_front_if(|report| report.0 + WINDOW < second).is_some() {}
        }
        if second < self.next_look {
            return Vec::new();
        }
        self.next_look = second + CHECK_PERIOD;
        let entry = &self.scenario.entries[0];
        let Some([_, latency]) = self.tail_means(entry.service) else { return Vec::new() };
        let band = self.settings.floor * entry.slo.latency.as_secs_f64()..=entry.slo.latency.as_secs_f64();
        if self.trials.is_empty() && second >= self.next_detection && !band.contains(&latency) {
            self.next_detection = second + DETECTION_WINDOW;
            self.trials = self.services_to_scale();
        }
        let Some(trial) = self.trials.front_mut() else { return Vec::new() };
        let service = trial.service;
        let replicas = match trial.next(self.settings.search, deployments[service].replicas, latency, &band) {
            Next::Try(replicas) => replicas,
            Next::Settle(replicas) => {
                self.trials.pop_front();
                self.next_detection = second + DETECTION_WINDOW;
                replicas
            }
        };
        // New pods must start and an old queue must time out before a window can judge the count.
        let settling = self.scenario.services[service].startup + self.scenario.timeout;
        self.next_look = second + settling.as_secs() as u32 + WINDOW;
        vec![(service, replicas)]
    }

    fn receive(&mut self, Delivery { at, sender, report }: Delivery) {
        if let Sender::Service(service) = sender {
            self.latencies[service].push_back(((at / SECOND) as u32, report.inbound.latencies));
        }
    }
}
