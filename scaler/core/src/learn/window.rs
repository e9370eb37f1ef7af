//! The reports of warm pods, pooled until they say something of the load that they were under.

use meshscale_report::DepthTable;

use crate::observe::{Sample, Work, seconds_at_work};

/// A window has at least this many rounds and requests. The first is shorter, so that there is soon an estimate.
const ROUNDS: u32 = 10;
const REQUESTS: f64 = 50.0;
const FIRST_ROUNDS: u32 = 3;
const FIRST_REQUESTS: f64 = 20.0;
/// Over a short time a long queue wanders so little that it looks like no queue at all. So a window spans this
/// multiple of a request's time, or else the most rounds.
const REQUEST_TIMES: f64 = 25.0;
const MOST_ROUNDS: u32 = 120;
/// Pods that serve less than this share of what arrives are falling behind.
const SERVED_SHARE: f64 = 0.9;

#[derive(Clone, Debug, Default)]
pub(super) struct Window {
    pub work: Work,
    pub by_own_depth: DepthTable,
    pub by_requests_in_hand: DepthTable,
    rounds: u32,
    overloaded_rounds: u32,
    /// Too many parallel calls were lost track of for depths to mean anything.
    is_blurred: bool,
    /// Of the successes' latencies: their count, sum, and sum of squares.
    moments: [f64; 3],
}

impl Window {
    pub fn add(&mut self, samples: &[&Sample], is_overloaded: bool) {
        self.rounds += 1;
        self.overloaded_rounds += u32::from(is_overloaded);
        for sample in samples {
            self.work.add(&sample.work, 1.0);
            self.by_own_depth.add(&sample.report.by_own_depth);
            self.by_requests_in_hand.add(sample.report.in_hand_table());
            self.is_blurred |= sample.is_blurred();
            for (micros, count) in sample.report.inbound.latencies.iter() {
                let (seconds, count) = (micros as f64 / 1e6, count as f64);
                self.moments[0] += count;
                self.moments[1] += count * seconds;
                self.moments[2] += count * seconds * seconds;
            }
        }
    }

    pub fn is_full(&self, is_first: bool) -> bool {
        if is_first {
            return self.rounds >= FIRST_ROUNDS && self.work.served >= FIRST_REQUESTS;
        }
        self.rounds >= ROUNDS && self.work.served >= REQUESTS && self.is_long()
    }

    pub fn was_overloaded(&self) -> bool {
        2 * self.overloaded_rounds > self.rounds
    }

    pub fn is_behind(&self) -> bool {
        self.work.served < SERVED_SHARE * self.work.arrivals
    }

    /// The requests that ended are, near enough, those that the depth tables timed.
    pub fn shows_depths(&self) -> bool {
        let in_hand = seconds_at_work(&self.by_requests_in_hand, u32::MAX);
        let obeys_littles_law = (self.mean_latency() * self.work.ended - in_hand).abs() < 0.1 * in_hand;
        obeys_littles_law && self.is_long() && !self.is_blurred
    }

    pub fn mean_latency(&self) -> f64 {
        self.moments[1] / self.moments[0].max(1.0)
    }

    pub fn latency_variance(&self) -> f64 {
        let mean = self.mean_latency();
        // Even the most even work has some jitter.
        (self.moments[2] / self.moments[0].max(1.0) - mean * mean).max((0.1 * mean).powi(2)).max(1e-12)
    }

    fn is_long(&self) -> bool {
        self.rounds >= MOST_ROUNDS || f64::from(self.rounds) >= REQUEST_TIMES * self.mean_latency()
    }
}
