//! KEDA on Istio's Prometheus metrics: the HPA, with a request rate and optionally a latency as its metrics.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use meshscale_core::Slo;

use super::ControlLaw;
use super::hpa::{Controller, is_within_tolerance};
use crate::world::{Counters, DeploymentView, LATENCY_BUCKETS_MS};

const SCRAPE_INTERVAL: u32 = 15;
const RATE_WINDOW: u32 = 60;
/// Envoy's counters are live, but its histograms are as of its last flush.
const FLUSH_INTERVAL: u32 = 5;

/// One pod's scrapes within the window.
#[derive(Default)]
struct Series {
    flushed: Counters,
    scrapes: VecDeque<(u32, Counters)>,
}

impl Series {
    /// Prometheus's `rate()`, which extends the samples towards the window's edges.
    fn rate(&self, second: u32, counter: impl Fn(&Counters) -> f64) -> f64 {
        let (Some(first), Some(last), 2..) = (self.scrapes.front(), self.scrapes.back(), self.scrapes.len())
        else {
            return 0.0;
        };
        let (increase, sampled) = (counter(&last.1) - counter(&first.1), f64::from(last.0 - first.0));
        if increase == 0.0 {
            return 0.0;
        }
        let interval = f64::from(SCRAPE_INTERVAL);
        let reach = |gap: u32| if f64::from(gap) < 1.1 * interval { f64::from(gap) } else { interval / 2.0 };
        let back_to_zero = sampled * counter(&first.1) / increase;
        let extended =
            sampled + reach(first.0 + RATE_WINDOW - second).min(back_to_zero) + reach(second - last.0);
        increase * extended / sampled / f64::from(RATE_WINDOW)
    }
}

pub(super) struct Keda {
    rate_per_pod: f64,
    latency_trigger: Option<Slo>,
    series: BTreeMap<u64, Series>,
    controller: Controller,
}

impl Keda {
    pub fn new(rate_per_pod: f64, latency_trigger: Option<Slo>, hold: Duration) -> Self {
        Self { rate_per_pod, latency_trigger, series: BTreeMap::new(), controller: Controller::new(hold) }
    }

    fn scrape(&mut self, second: u32, deployment: &DeploymentView) {
        for pod in deployment.pods.iter().filter(|pod| pod.ready_since.is_some()) {
            // Prometheus spreads its targets over the interval. These strides do, being coprime to it.
            let [is_scraped, is_flushed] =
                [(7, SCRAPE_INTERVAL), (3, FLUSH_INTERVAL)].map(|(stride, interval)| {
                    (u64::from(second) + stride * pod.serial).is_multiple_of(interval.into())
                });
            if is_flushed {
                self.series.entry(pod.serial).or_default().flushed = pod.counters;
            }
            if is_scraped {
                let series = self.series.entry(pod.serial).or_default();
                series
                    .scrapes
                    .push_back((second, Counters { latencies: series.flushed.latencies, ..pod.counters }));
            }
        }
        self.series.retain(|_, series| {
            let is_expired = series.scrapes.pop_front_if(|scrape| scrape.0 + RATE_WINDOW <= second).is_some();
            !(is_expired && series.scrapes.is_empty())
        });
    }
}

impl ControlLaw for Keda {
    fn replicas(&mut self, second: u32, deployment: &DeploymentView) -> Option<u32> {
        self.scrape(second, deployment);
        let total = |counter: &dyn Fn(&Counters) -> f64| -> f64 {
            self.series.values().map(|series| series.rate(second, counter)).sum()
        };
        self.controller.tick(second, deployment.replicas, || {
            // Requests are counted as they end, so at saturation this is throughput and not demand.
            let rate = total(&|counters| counters.completions as f64);
            let by_latency = self.latency_trigger.map_or(0, |trigger| {
                let buckets =
                    std::array::from_fn(|bucket| total(&|counters| counters.latencies[bucket].into()));
                let ratio = quantile_ms(&buckets, trigger.quantile()) / (trigger.latency.as_secs_f64() * 1e3);
                propose_by_latency(deployment.replicas, deployment.ready(), ratio)
            });
            Some(propose_by_rate(deployment.replicas, rate / self.rate_per_pod).max(by_latency))
        })
    }
}

fn propose_by_rate(replicas: u32, pods_needed: f64) -> u32 {
    if is_within_tolerance(pods_needed / f64::from(replicas)) { replicas } else { pods_needed.ceil() as u32 }
}

fn propose_by_latency(replicas: u32, ready: u32, ratio: f64) -> u32 {
    if is_within_tolerance(ratio) { replicas } else { (ratio * f64::from(ready)).ceil() as u32 }
}

/// Prometheus's `histogram_quantile()`. With no requests it is NaN, which KEDA reads as 0.
fn quantile_ms(rates: &[f64; LATENCY_BUCKETS_MS.len()], quantile: f64) -> f64 {
    let mut rank = quantile * rates.iter().sum::<f64>();
    let mut lower = 0.0;
    for (&rate, upper) in rates.iter().zip(LATENCY_BUCKETS_MS) {
        if rate > 0.0 && rank <= rate {
            return lower + (upper - lower) * rank / rate;
        }
        (rank, lower) = (rank - rate, upper);
    }
    0.0
}

#[cfg(test)]
mod tests {
    use super::super::hpa::DEFAULT_HOLD;
    use super::*;

    #[test]
    fn a_rate_of_950_at_100_a_pod_gives_ten_from_five_and_holds_at_nine() {
        assert_eq!([5, 9].map(|replicas| propose_by_rate(replicas, 950.0 / 100.0)), [10, 9]);
    }

    #[test]
    fn six_pods_at_450_ms_against_200_propose_fourteen_and_get_twelve() {
        let proposal = propose_by_latency(6, 6, 450.0 / 200.0);
        assert_eq!((proposal, Controller::new(DEFAULT_HOLD).tick(0, 6, || Some(proposal))), (14, Some(12)));
    }

    #[test]
    fn a_quantile_is_interpolated_within_envoys_wide_buckets_and_none_reads_as_zero() {
        let mut rates = [0.0; LATENCY_BUCKETS_MS.len()];
        assert_eq!(quantile_ms(&rates, 0.9), 0.0);
        (rates[6], rates[7]) = (80.0, 20.0);
        assert_eq!(quantile_ms(&rates, 0.9), 175.0);
    }

    #[test]
    fn a_steady_counter_gives_its_rate_and_a_new_pod_needs_two_scrapes() {
        let scrape = |&at: &u32| (at, Counters { completions: (10 * at).into(), ..Counters::default() });
        let series =
            |seconds: &[u32]| Series { scrapes: seconds.iter().map(scrape).collect(), ..Series::default() };
        let rate = |seconds| series(seconds).rate(120, |counters| counters.completions as f64);
        assert_eq!([rate(&[70, 85, 100, 115]), rate(&[115])], [10.0, 0.0]);
    }
}
