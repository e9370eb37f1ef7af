//! Sizes a mesh to keep its SLOs at a flat rate.
//!
//! `auto`'s queueing model ranks the pods that could be added, by the waiting that each saves for its
//! cores. Short simulations then say how far down that ranking to go, as observed latency does for `auto`.

use std::collections::VecDeque;

use meshscale_core::parts::PodModel;

use super::{Prediction, Sizing, cores, table_of};
use crate::{Scenario, Score, Setup, Simulation};

const BUSIEST: f64 = 0.95;
/// Of the time between an SLO's target and its latency with no queueing, a trial of one window must leave
/// this share spare. A longer trial sees more of chance for itself, and leaves less.
const MARGIN: f64 = 0.3;
/// Requests to all services in one trial, unless its seconds would then be outside these bounds.
const TRIAL_REQUESTS: f64 = 1.2e6;
const TRIAL_SECONDS: (f64, f64) = (4.0, 2_400.0);
const MOST_REQUESTS_A_SECOND: f64 = 1e6;
const MOST_PODS: f64 = 100_000.0;
/// The ranking is tried at steps of this much more cores, and ends at this many times the least.
const STEP: f64 = 1.02;
const MOST_CORES: f64 = 12.0;
/// Step-down tries to remove this many of the dearest pods, where one is over a step of the cores.
const STEP_DOWN_TRIALS: usize = 8;

pub(super) struct Planner<'a> {
    scenario: &'a Scenario,
    pub services: Vec<Sizing>,
    models: Vec<PodModel>,
    /// By service: how much one second of its waiting costs all the SLOs together.
    weights: Vec<f64>,
}

/// What an allocation must do at one rate.
struct Bar {
    /// The scenario at that rate, with its targets moved in by the margin.
    trial: Scenario,
    attainable: Vec<bool>,
    /// Windows that chance alone breaks, which no size can prevent.
    unavoidable_seconds: u32,
}

impl Bar {
    /// Whether these replicas clear it, and their score.
    fn judge(&self, replicas: &[u32]) -> (bool, Score) {
        let mut trial = self.trial.clone();
        trial.services.iter_mut().zip(replicas).for_each(|(service, &pods)| {
            (service.initial_replicas, service.room) = (pods, u32::MAX);
        });
        let score = simulate(&trial);
        let allowed = self.unavoidable_seconds + self.unavoidable_seconds / 2 + score.scored_seconds / 40;
        (score.violation_seconds <= allowed, score)
    }
}

fn simulate(scenario: &Scenario) -> Score {
    Simulation::new(scenario, &Setup::Fixed).finish().score
}

impl<'a> Planner<'a> {
    pub fn new(scenario: &'a Scenario, highest_rate: f64) -> Result<Self, String> {
        let model = |service: &crate::Service| PodModel {
            workers: service.workers,
            hold_time: service.mean_work() + service.blocked_seconds,
            wait_factor: (1.0 + service.cv.powi(2)) / 2.0,
        };
        let models: Vec<_> = scenario.services.iter().map(model).collect();
        let services = table_of(scenario);
        let total = |part: &dyn Fn(&Sizing) -> f64| services.iter().map(part).sum::<f64>();
        if total(&|it| it.calls_per_request * highest_rate) > MOST_REQUESTS_A_SECOND
            || total(&|it| it.utilisation(1, highest_rate)) > MOST_PODS
        {
            return Err(format!(
                "{highest_rate} rps makes over {MOST_REQUESTS_A_SECOND} requests a second in all, or needs over \
                 {MOST_PODS} pods: plan for a fraction of it and multiply, or use `--model mcl`"
            ));
        }
        let weight = |service: usize| -> f64 {
            let entries = scenario.entries.iter().zip(scenario.demand.as_written().visits.iter());
            entries.map(|(entry, visits)| visits[service] / entry.slo.latency.as_secs_f64()).sum()
        };
        Ok(Self { scenario, weights: (0..services.len()).map(weight).collect(), services, models })
    }

    /// The cheapest allocation found that keeps the SLOs and is nowhere below `floor`.
    pub fn size(&self, rate: f64, floor: &[u32]) -> (Vec<u32>, Vec<Prediction>) {
        let bar = self.bar(rate);
        let least: Vec<u32> = self
            .services
            .iter()
            .zip(floor)
            .map(|(it, &floor)| it.pods_for(rate, BUSIEST).max(floor))
            .collect();
        let ranking = self.ranking(rate, least.clone());
        // Most plans are near the start, so the search gallops out from there before it bisects.
        let (mut first, mut best) = (0, None);
        let mut end = ranking.len();
        while first < end {
            let middle = if best.is_some() { first.midpoint(end) } else { (3 * first).min(end - 1) };
            match bar.judge(&ranking[middle]) {
                (true, score) => (end, best) = (middle, Some((ranking[middle].clone(), score))),
                (false, score) if middle + 1 == ranking.len() => {
                    (end, best) = (0, Some((ranking[middle].clone(), score)))
                }
                (false, _) => first = middle + 1,
            }
        }
        let (mut replicas, mut score) =
            best.expect("the ranking is never empty, and its last allocation is taken");

        let step = (STEP - 1.0) * cores(&self.services, &replicas);
        let mut spare: Vec<_> = (0..least.len())
            .filter(|&it| replicas[it] > least[it] && self.services[it].cores > step)
            .collect();
        spare.sort_by(|&first, &second| self.services[second].cores.total_cmp(&self.services[first].cores));
        let mut spare = VecDeque::from(spare);
        for _ in 0..STEP_DOWN_TRIALS {
            let Some(service) = spare.pop_front() else { break };
            replicas[service] -= 1;
            match bar.judge(&replicas) {
                (true, cheaper) => {
                    score = cheaper;
                    spare.extend((replicas[service] > least[service]).then_some(service));
                }
                (false, _) => replicas[service] += 1,
            }
        }
        let entries = self.scenario.entries.iter().zip(score.entries).zip(bar.attainable);
        let predictions = entries.map(|((entry, seen), is_attainable)| Prediction {
            service: seen.service,
            percentile: entry.slo.percentile,
            predicted_ms: seen.slo_percentile_ms,
            target_ms: entry.slo.latency.as_micros() as f64 / 1e3,
            is_attainable,
        });
        (replicas, predictions.collect())
    }

    /// The highest rate at which these replicas keep the SLOs, to within 2% of the rate that saturates them.
    pub fn highest_rate(&self, replicas: &[u32], saturation: f64) -> f64 {
        let calls: f64 = self.services.iter().map(|service| service.calls_per_request).sum();
        let (mut carried, mut too_high) =
            (0.0_f64, (BUSIEST * saturation).min(MOST_REQUESTS_A_SECOND / calls));
        let mut bar = self.bar(too_high);
        if bar.attainable.contains(&false) {
            return 0.0;
        }
        let targets: Vec<_> = bar.trial.entries.iter().map(|entry| entry.slo).collect();
        for _ in 0..6 {
            let rate = carried.midpoint(too_high);
            bar.trial = self.trial(rate);
            bar.trial.entries.iter_mut().zip(&targets).for_each(|(entry, &slo)| entry.slo = slo);
            if bar.judge(replicas).0 { carried = rate } else { too_high = rate }
        }
        carried
    }

    fn trial(&self, rate: f64) -> Scenario {
        let requests = rate * self.services.iter().map(|service| service.calls_per_request).sum::<f64>();
        let seconds = (TRIAL_REQUESTS / requests).clamp(TRIAL_SECONDS.0, TRIAL_SECONDS.1) as u32;
        self.scenario.at_flat_rate(rate, (seconds / 4).min(30), seconds)
    }

    fn bar(&self, rate: f64) -> Bar {
        let mut trial = self.trial(rate);
        let unloaded = simulate(&trial.clone().without_queues());
        let margin = MARGIN / (f64::from(trial.scored_seconds()) / 10.0).max(1.0).sqrt();
        let mut attainable = Vec::new();
        for (entry, seen) in trial.entries.iter_mut().zip(&unloaded.entries) {
            let (best, target) = (seen.slo_percentile_ms / 1e3, entry.slo.latency.as_secs_f64());
            attainable.push(best < target);
            // A target that no size can meet buys no replicas: the service is only kept clear of long queues.
            let aim = if best < target { target - margin * (target - best) } else { 1.5 * best };
            entry.slo.latency = std::time::Duration::from_secs_f64(aim);
        }
        let unavoidable_seconds = simulate(&trial.clone().without_queues()).violation_seconds;
        Bar { trial, attainable, unavoidable_seconds }
    }

    /// Ever larger allocations, each the model's best for its cores.
    fn ranking(&self, rate: f64, mut replicas: Vec<u32>) -> Vec<Vec<u32>> {
        let gain = |service: usize, pods: u32| {
            let wait =
                |pods| self.models[service].wait(pods, rate * self.services[service].calls_per_request);
            self.weights[service] * (wait(pods) - wait(pods + 1)) / self.services[service].cores
        };
        let mut gains: Vec<f64> =
            replicas.iter().enumerate().map(|(service, &pods)| gain(service, pods)).collect();
        let least = cores(&self.services, &replicas);
        let (mut ranking, mut listed, mut total) = (vec![replicas.clone()], least, least);
        while total < MOST_CORES * least {
            let best =
                (0..gains.len()).fold(0, |best, next| if gains[next] > gains[best] { next } else { best });
            // Waiting of under a thousandth of the SLO, for a doubling of the cores, is not worth buying off.
            if gains[best] * total < 1e-3 {
                break;
            }
            replicas[best] += 1;
            gains[best] = gain(best, replicas[best]);
            total += self.services[best].cores;
            if total >= STEP * listed {
                ranking.push(replicas.clone());
                listed = total;
            }
        }
        ranking
    }
}
