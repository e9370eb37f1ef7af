//! The latency model of one SLO: from the waits in its services to the risk of missing it.

use crate::correction::Correction;
use crate::forecast::LONGEST_QUEUE;

/// The variance of a wait over its squared mean.
const WAIT_VARIANCE: f64 = 1.5;
pub(super) const QUEUE_DRIFT: f64 = 0.22;
/// Makes a logistic curve match a normal one, but for its heavier tail.
const LOGISTIC_SCALE: f64 = 1.7;

/// The sum of the waits that a slow request meets, and of their squares.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Waits {
    total: f64,
    squares: f64,
}

impl Waits {
    pub fn replacing(self, visits: f64, old: f64, new: f64) -> Self {
        Self {
            total: self.total + visits * (new - old),
            squares: self.squares + visits * (new * new - old * old),
        }
    }
}

#[derive(Clone)]
pub(super) struct Objective {
    /// Members, and how many of their queues a slow request waits in.
    pub visits: Vec<(usize, f64)>,
    /// The percentile with no queueing, and how far that is above the mean.
    pub unloaded: f64,
    pub unloaded_spread: f64,
    /// The percentile in standard deviations.
    pub deviations: f64,
    pub tail_requests: f64,
    pub target: f64,
    /// What a second out of the SLO costs, in core-seconds.
    pub price: f64,
    pub correction: Correction,
}

impl Objective {
    pub fn waits(&self, wait_of: impl Fn(usize) -> f64) -> Waits {
        self.visits
            .iter()
            .fold(Waits::default(), |waits, &(member, visits)| waits.replacing(visits, 0.0, wait_of(member)))
    }

    /// The queueing model's percentile, and the share of it that is queueing.
    pub fn modelled(&self, waits: Waits) -> (f64, f64) {
        let wait_spread = self.deviations * (WAIT_VARIANCE * waits.squares.max(0.0)).sqrt();
        let queueing = waits.total.max(0.0) + self.unloaded_spread.hypot(wait_spread) - self.unloaded_spread;
        let latency = (self.unloaded + queueing).max(1e-6);
        (latency, queueing / latency)
    }

    /// The chance that a window misses the SLO. The process's own doubt widens the scatter, so a count is
    /// judged by an upper confidence bound, as in GP-UCB. Past even odds it keeps rising, to guide the search.
    pub fn risk(&self, waits: Waits) -> f64 {
        let (latency, queue_share) = self.modelled(waits);
        let belief = self.correction.at(queue_share);
        let scatter =
            self.correction.noise(queue_share, self.tail_requests, QUEUE_DRIFT).hypot(belief.deviation);
        let gap = (latency / self.target).ln() + belief.mean;
        if gap < 0.0 { 1.0 / (1.0 + (-LOGISTIC_SCALE * gap / scatter).exp()) } else { 0.5 + 2.0 * gap }
    }
}

/// Seconds of queue that all of these SLOs have room for, up to as long as callers wait.
pub(super) fn spare_seconds(objectives: &[Objective]) -> f64 {
    objectives.iter().map(|it| it.target - it.unloaded).fold(LONGEST_QUEUE, f64::min).max(0.0)
}
