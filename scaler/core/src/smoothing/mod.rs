//! Running means, for every stage.

mod ratio;

use serde::{Deserialize, Serialize};

pub(crate) use self::ratio::{Ratio, Tuning};

/// A mean in which a sample's weight fades as later ones come. Until its memory is full it is a plain mean.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mean {
    value: f64,
    weight: f64,
}

impl Mean {
    /// As if samples of this weight had already given this value.
    pub const fn assumed(value: f64, weight: f64) -> Self {
        Self { value, weight }
    }

    /// `memory` is in samples.
    pub fn add(&mut self, value: f64, memory: f64) {
        self.add_weighted(value, 1.0, memory);
    }

    pub fn add_weighted(&mut self, value: f64, weight: f64, memory: f64) {
        if value.is_finite() && weight > 0.0 {
            self.weight = (self.weight + weight).min(memory.max(weight));
            self.value += (value - self.value) * weight / self.weight;
        }
    }

    pub fn get(self) -> Option<f64> {
        (self.weight > 0.0).then_some(self.value)
    }

    /// Zero before any sample.
    pub fn value(self) -> f64 {
        self.value
    }

    pub fn weight(self) -> f64 {
        self.weight
    }
}

/// A request rate, smoothed as far as its noise calls for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Level(Ratio);

impl Level {
    const TUNING: Tuning = Tuning {
        variance_power: 1,
        rise_threshold: 3.8,
        fall_threshold: 4.8,
        least_change: 0.03,
        least_dispersion: 0.9,
    };
    /// Enough requests for about 1.5% of noise.
    const MEMORY_REQUESTS: f64 = 2_500.0;

    pub fn add(&mut self, rate: f64) {
        // A trickle needs minutes to show its rate at all.
        let longest = (200.0 / self.rate()).clamp(60.0, 300.0);
        self.0.add(rate, 1.0, (Self::MEMORY_REQUESTS / self.rate()).clamp(3.0, longest), Self::TUNING);
    }

    /// A second's variance over its mean: 1 for Poisson arrivals.
    pub fn dispersion(&self) -> f64 {
        self.0.dispersion(Self::TUNING)
    }

    pub fn rate(&self) -> f64 {
        self.0.mean().unwrap_or(0.0).max(0.0)
    }
}
