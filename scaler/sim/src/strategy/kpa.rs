//! Knative's pod autoscaler on request rate, after `pkg/autoscaler/scaling`. There is no activator.

use std::collections::VecDeque;

use super::{Arrivals, ControlLaw};
use crate::world::DeploymentView;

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
    rate_per_pod: f64,
    panic_threshold: f64,
    arrivals: Arrivals,
    /// The service's arrivals in each second, newest first.
    buckets: VecDeque<f64>,
    panic: Option<Panic>,
}

impl Kpa {
    pub fn new(rate_per_pod: f64, panic_threshold: f64) -> Self {
        Self {
            rate_per_pod,
            panic_threshold,
            arrivals: Arrivals::default(),
            buckets: VecDeque::new(),
            panic: None,
        }
    }

    fn pods_needed(&self, window: u32) -> f64 {
        let seconds = self.buckets.len().min(window as usize);
        (self.buckets.iter().take(seconds).sum::<f64>() / seconds as f64 / self.rate_per_pod).ceil()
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
        self.panic.as_mut().map_or(stable, |panic| {
            panic.replicas = panic.replicas.max(stable).max(urgent);
            panic.replicas
        })
    }
}

impl ControlLaw for Kpa {
    fn replicas(&mut self, second: u32, deployment: &DeploymentView) -> Option<u32> {
        let Some(arrivals) = self.arrivals.since_last_look(deployment) else {
            // With no history it begins in panic, so that it cannot shrink at once.
            self.panic = (deployment.ready() > 1)
                .then(|| Panic { last_crossing: second, replicas: deployment.ready() });
            return None;
        };
        self.buckets.push_front(arrivals);
        self.buckets.truncate(STABLE_WINDOW as usize);
        second.is_multiple_of(TICK).then(|| self.tick(second, deployment.ready()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(rates: &[(usize, f64)]) -> VecDeque<f64> {
        rates.iter().rev().flat_map(|&(seconds, rate)| vec![rate; seconds]).collect()
    }

    #[test]
    fn twice_the_ready_pods_panic_until_a_minute_after_the_last_crossing() {
        let mut kpa = Kpa { buckets: after(&[(54, 250.0), (6, 500.0)]), ..Kpa::new(70.0, 2.0) };
        assert_eq!(kpa.tick(100, 4), 8);
        kpa.buckets = after(&[(60, 280.0)]);
        assert_eq!([102, 160, 162].map(|second| kpa.tick(second, 8)), [8, 8, 4]);
    }

    #[test]
    fn below_the_threshold_the_minutes_mean_rules_with_no_tolerance() {
        let mut kpa = Kpa { buckets: after(&[(54, 260.0), (6, 490.0)]), ..Kpa::new(70.0, 2.0) };
        assert_eq!(kpa.tick(100, 4), 5);
    }

    #[test]
    fn it_at_most_halves_in_a_tick() {
        let mut kpa = Kpa { buckets: after(&[(60, 10.0)]), ..Kpa::new(70.0, 2.0) };
        assert_eq!(kpa.tick(100, 21), 10);
    }
}
