//! Knative's pod autoscaler on request rate or concurrency, after `pkg/autoscaler/scaling`. There is no activator.

use std::collections::VecDeque;
use std::time::Duration;

use super::{ControlLaw, Increase, KpaMetric};
use crate::clock::SECOND;
use crate::world::{Counters, DeploymentView};

const TICK: u32 = 2;
const STABLE_WINDOW: u32 = 60;
const PANIC_WINDOW: u32 = 6;
const FASTEST_GROWTH: f64 = 1_000.0;

#[derive(Clone, Copy)]
struct Panic {
    last_crossing: u32,
    replicas: u32,
}

pub(super) struct Kpa {
    metric: KpaMetric,
    target_per_pod: f64,
    panic_threshold: f64,
    delay: Duration,
    total: Increase,
    /// The service's arrivals or mean concurrency in each second, newest first.
    buckets: VecDeque<f64>,
    panic: Option<Panic>,
    /// When each count within the delay was wanted, without those that a later one equals or passes.
    wanted: VecDeque<(u32, u32)>,
}

impl Kpa {
    pub fn new(metric: KpaMetric, target_per_pod: f64, panic_threshold: f64, delay: Duration) -> Self {
        Self {
            metric,
            target_per_pod,
            panic_threshold,
            delay,
            total: Increase::default(),
            buckets: VecDeque::new(),
            panic: None,
            wanted: VecDeque::new(),
        }
    }

    /// The scale-down delay: a rolling maximum.
    fn delayed(&mut self, second: u32, replicas: u32) -> u32 {
        let delay = self.delay.as_secs();
        self.wanted.retain(|&(when, count)| count > replicas && u64::from(second - when) < delay);
        self.wanted.push_back((second, replicas));
        self.wanted[0].1
    }

    fn pods_needed(&self, window: u32) -> f64 {
        let seconds = self.buckets.len().min(window as usize);
        (self.buckets.iter().take(seconds).sum::<f64>() / seconds as f64 / self.target_per_pod).ceil()
    }

    fn tick(&mut self, second: u32, ready: u32) -> u32 {
        let ready = f64::from(ready.max(1));
        let needed = [STABLE_WINDOW, PANIC_WINDOW].map(|window| self.pods_needed(window));
        let [stable, urgent] =
            needed.map(|pods| pods.clamp((ready / 2.0).floor(), FASTEST_GROWTH * ready) as u32);
        if needed[1] / ready >= self.panic_threshold {
            self.panic =
                Some(Panic { last_crossing: second, replicas: self.panic.map_or(0, |it| it.replicas) });
        }
        self.panic.take_if(|panic| second - panic.last_crossing > STABLE_WINDOW);
        let replicas = self.panic.as_mut().map_or(stable, |panic| {
            panic.replicas = panic.replicas.max(stable).max(urgent);
            panic.replicas
        });
        self.delayed(second, replicas)
    }
}

impl ControlLaw for Kpa {
    fn replicas(&mut self, second: u32, deployment: &DeploymentView) -> Option<u32> {
        let counter = |counters: &Counters| match self.metric {
            KpaMetric::Rate => counters.arrivals as f64,
            KpaMetric::Concurrency => counters.request_seconds(u64::from(second) * SECOND),
        };
        let Some(bucket) = self.total.since_last_look(deployment, counter) else {
            // With no history it begins in panic, so that it cannot shrink at once.
            self.panic = (deployment.ready() > 1)
                .then(|| Panic { last_crossing: second, replicas: deployment.ready() });
            return None;
        };
        self.buckets.push_front(bucket);
        self.buckets.truncate(STABLE_WINDOW as usize);
        second.is_multiple_of(TICK).then(|| self.tick(second, deployment.ready()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kpa() -> Kpa {
        Kpa::new(KpaMetric::Rate, 70.0, 2.0, Duration::ZERO)
    }

    fn after(rates: &[(usize, f64)]) -> VecDeque<f64> {
        rates.iter().rev().flat_map(|&(seconds, rate)| vec![rate; seconds]).collect()
    }

    #[test]
    fn twice_the_ready_pods_panic_until_a_minute_after_the_last_crossing() {
        let mut kpa = Kpa { buckets: after(&[(54, 250.0), (6, 500.0)]), ..kpa() };
        assert_eq!(kpa.tick(100, 4), 8);
        kpa.buckets = after(&[(60, 280.0)]);
        assert_eq!([102, 160, 162].map(|second| kpa.tick(second, 8)), [8, 8, 4]);
    }

    #[test]
    fn below_the_threshold_the_minutes_mean_rules_with_no_tolerance() {
        let mut kpa = Kpa { buckets: after(&[(54, 260.0), (6, 490.0)]), ..kpa() };
        assert_eq!(kpa.tick(100, 4), 5);
    }

    #[test]
    fn a_delay_keeps_the_highest_count_of_that_time() {
        let mut kpa = Kpa { delay: Duration::from_secs(300), ..kpa() };
        let wanted = [(100, 9), (200, 4), (300, 6), (398, 2), (400, 2), (600, 2)];
        assert_eq!(wanted.map(|(second, count)| kpa.delayed(second, count)), [9, 9, 9, 9, 6, 2]);
    }

    #[test]
    fn it_at_most_halves_in_a_tick() {
        let mut kpa = Kpa { buckets: after(&[(60, 10.0)]), ..kpa() };
        assert_eq!(kpa.tick(100, 21), 10);
    }
}
