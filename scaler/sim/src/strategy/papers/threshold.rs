//! The Pre-HVPA paper's threshold baseline, and the horizontal half of its own method.

use std::collections::VecDeque;
use std::time::Duration;

use meshscale_core::parts::Ridge;

use crate::strategy::{Arrivals, ControlLaw};
use crate::world::DeploymentView;

const PERIOD: u32 = 5;
const TOLERANCE: f64 = 0.1;
/// The forecast's features are the means of this many of the latest values.
const SPANS: [usize; 5] = [2, 3, 6, 12, 24];
/// Ratios are bounded, as in `auto`, so that one spike does not rule the regression.
const FURTHEST: f64 = 1.5;

/// Forecasts a series some steps ahead with `auto`'s Bayesian ridge, learning as it goes.
pub struct RidgeForecast {
    ridge: Ridge,
    steps: usize,
    /// Newest first.
    values: VecDeque<f64>,
}

impl RidgeForecast {
    pub fn new(steps: usize) -> Self {
        Self { ridge: Ridge::default(), steps, values: VecDeque::new() }
    }

    /// Takes the next value, and returns the forecast.
    pub fn advance(&mut self, value: f64) -> f64 {
        self.values.push_front(value);
        self.values.truncate(self.steps + SPANS[SPANS.len() - 1]);
        if let Some(then) = self.values.get(self.steps) {
            self.ridge.add(&self.features(self.steps), log_ratio(value, *then));
        }
        value * self.ridge.predict(&self.features(0)).exp().clamp(1.0 / FURTHEST, FURTHEST)
    }

    fn features(&self, steps_ago: usize) -> [f64; SPANS.len()] {
        SPANS.map(|span| {
            let values = self.values.iter().skip(steps_ago).take(span);
            log_ratio(values.clone().sum::<f64>() / values.len() as f64, self.values[steps_ago])
        })
    }
}

fn log_ratio(value: f64, base: f64) -> f64 {
    ((value + 1.0) / (base + 1.0)).clamp(1.0 / FURTHEST, FURTHEST).ln()
}

pub(super) struct Threshold {
    target: f64,
    capacity: f64,
    arrivals: Arrivals,
    forecast: Option<RidgeForecast>,
}

impl Threshold {
    /// With a `lead` it acts on the load that is forecast for then.
    pub fn new(target: f64, capacity: f64, lead: Option<Duration>) -> Self {
        let forecast = lead.map(|lead| RidgeForecast::new(1 + (lead.as_secs() / u64::from(PERIOD)) as usize));
        Self { target, capacity, arrivals: Arrivals::default(), forecast }
    }
}

impl ControlLaw for Threshold {
    fn replicas(&mut self, second: u32, deployment: &DeploymentView) -> Option<u32> {
        let rate = second.is_multiple_of(PERIOD).then(|| self.arrivals.since_last_look(deployment))??
            / f64::from(PERIOD);
        let rate = self.forecast.as_mut().map_or(rate, |forecast| forecast.advance(rate));
        let excess = rate / (f64::from(deployment.replicas) * self.capacity) - self.target;
        Some(deployment.replicas + u32::from(excess > TOLERANCE) - u32::from(excess < -TOLERANCE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forecast_learns_to_carry_on_a_wave() {
        let wave = |step: u32| 100.0 + 20.0 * (f64::from(step) / 10.0).sin();
        let mut forecast = RidgeForecast::new(3);
        let errors: Vec<_> =
            (0..400).map(|step| (forecast.advance(wave(step)) - wave(step + 3)).abs()).collect();
        assert!(errors[300..].iter().all(|&error| error < 1.5), "{errors:?}");
    }
}
