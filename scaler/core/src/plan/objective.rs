//! One SLO as the search sees it: from the delays in its services to the latency at its percentile.

use statrs::distribution::{ContinuousCDF, Normal};

use super::service::Delay;
use crate::Slo;
use crate::application::Application;
use crate::graph::Node;

/// A call that a parallel one usually outlasts still delays this share of the slow requests.
const OFF_PATH_WEIGHT: f64 = 0.3;
/// Of a request's latency.
const SKEWNESS: f64 = 1.5;

#[derive(Clone, Debug)]
pub(super) struct Objective {
    /// By member: how many times a request waits for it.
    pub visits: Vec<f64>,
    /// Seconds that a request waits for callees outside the application.
    outside: f64,
    /// The percentile, in standard deviations above the mean.
    deviations: f64,
    /// Observed latency over the model's.
    pub correction: f64,
    /// The latency to plan for, margins included.
    pub target: f64,
}

impl Objective {
    pub fn new(application: &Application, nodes: &[&Node], entry: usize, slo: Slo) -> Self {
        let visits = application
            .visits_from(entry, |link| link.awaited + OFF_PATH_WEIGHT * (link.per_request - link.awaited));
        let normal = Normal::standard().inverse_cdf(slo.quantile().clamp(0.5, 0.9999));
        Self {
            outside: nodes.iter().zip(&visits).map(|(node, visits)| node.outside_delay * visits).sum(),
            visits,
            // Cornish and Fisher's first correction.
            deviations: normal + (normal * normal - 1.0) * SKEWNESS / 6.0,
            correction: 1.0,
            target: slo.latency.as_secs_f64(),
        }
    }

    /// One member's part of a request's latency. A call that only some requests make adds variance of its own.
    pub fn part(&self, member: usize, delay: Delay) -> Delay {
        let visits = self.visits[member];
        let by_chance = visits.fract() * (1.0 - visits.fract()) * delay.mean.powi(2);
        Delay { mean: visits * delay.mean, variance: visits * delay.variance + by_chance }
    }

    /// `delay_of` is by member.
    pub fn total(&self, delay_of: impl Fn(usize) -> Delay) -> Delay {
        let visited = (0..self.visits.len()).filter(|&member| self.visits[member] > 0.0);
        visited.map(|member| self.part(member, delay_of(member))).fold(Delay::default(), |total, part| {
            Delay { mean: total.mean + part.mean, variance: total.variance + part.variance }
        })
    }

    pub fn latency(&self, total: Delay) -> f64 {
        self.correction
            * (self.outside + total.mean + self.deviations * total.variance.max(0.0).sqrt()).max(1e-6)
    }
}
