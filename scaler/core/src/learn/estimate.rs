//! What is believed of a service's pods: their time for a request against their load, with a spread.

use super::queueing::PodModel;
use crate::gaussian::Belief;
use crate::observe::Work;

/// The model's error is kept at this many even steps of utilisation, from 0 to 1.
pub(super) const STEPS: usize = 11;
/// No cost is sought beyond this factor either way.
const WIDEST_COST: f64 = 100.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    /// The queueing curve that is the prior.
    pub pod: PodModel,
    /// Seconds of a request's latency that are neither queueing nor waiting for callees.
    pub own_time: f64,
    /// A request keeps its worker while it waits for callees.
    pub holds_workers: bool,
    /// No limit has been seen, so the true capacity may be higher.
    pub is_lower_bound: bool,
    /// The highest rate that a pod has carried without an overload.
    pub tried_rate: f64,
    /// The Gaussian process's belief about the log of the true time over the prior's.
    pub(super) errors: [Belief; STEPS],
}

impl Estimate {
    /// The queueing curve alone.
    pub fn of(pod: PodModel, own_time: f64) -> Self {
        let errors = [Belief { mean: 0.0, deviation: 0.0 }; STEPS];
        Self { pod, own_time, holds_workers: false, is_lower_bound: false, tried_rate: 0.0, errors }
    }

    /// Mean seconds in one of `pods` pods, whose requests cost `cost` times the usual. The time is taken this many
    /// `deviations` above the belief's mean: an upper confidence bound, as in GP-UCB.
    pub fn time_at(&self, pods: u32, rate_per_pod: f64, cost: f64, deviations: f64) -> f64 {
        let error = self.error_at(cost * rate_per_pod);
        let wait = self.pod.wait(pods, cost * rate_per_pod * f64::from(pods.max(1)));
        cost * (self.own_time + wait) * (error.mean + deviations * error.deviation).exp()
    }

    pub(super) fn error_at(&self, rate_per_pod: f64) -> Belief {
        let position = (rate_per_pod / self.pod.capacity()).clamp(0.0, 1.0) * (STEPS - 1) as f64;
        let step = (position as usize).min(STEPS - 2);
        let (low, high, part) = (self.errors[step], self.errors[step + 1], position - step as f64);
        Belief {
            mean: low.mean + part * (high.mean - low.mean),
            deviation: low.deviation + part * (high.deviation - low.deviation),
        }
    }

    /// The factor on a request's cost that explains what some of `pods` pods did. They served what they served,
    /// so no factor is so high that they could not have.
    pub(super) fn cost_of(&self, pods: u32, work: &Work) -> f64 {
        let (rate, time) = (work.rate_per_pod(), work.own_time());
        let most = (self.pod.capacity() / rate).clamp(1.0 / WIDEST_COST, WIDEST_COST);
        let is_too_high = |log_cost: f64| self.time_at(pods, rate, log_cost.exp(), 0.0) > time;
        crate::bisect(-WIDEST_COST.ln()..most.ln(), is_too_high).exp()
    }
}
