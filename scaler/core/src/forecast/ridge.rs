//! Bayesian ridge regression of the coming change in load on the recent changes, learned as it runs.

use nalgebra::{SMatrix, SVector};
use serde::{Deserialize, Serialize};

pub(super) const FEATURES: usize = 5;
pub(super) type Features = [f64; FEATURES];
/// In samples.
const MEMORY: f64 = 500.0;
const FEWEST_SAMPLES: f64 = 12.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ridge {
    gram: [Features; FEATURES],
    moments: Features,
    squares: f64,
    samples: f64,
    weights: Features,
}

impl Ridge {
    pub fn add(&mut self, features: &Features, target: f64) {
        let keep = 1.0 - 1.0 / MEMORY;
        for ((row, moment), feature) in self.gram.iter_mut().zip(&mut self.moments).zip(features) {
            row.iter_mut().zip(features).for_each(|(cell, other)| *cell = *cell * keep + feature * other);
            *moment = *moment * keep + feature * target;
        }
        self.squares = self.squares * keep + target * target;
        self.samples = self.samples * keep + 1.0;
        if self.samples >= FEWEST_SAMPLES {
            self.weights = self.fit().unwrap_or_default();
        }
    }

    pub fn predict(&self, features: &Features) -> f64 {
        self.weights.iter().zip(features).map(|(weight, feature)| weight * feature).sum()
    }

    /// The posterior mean, with the penalty chosen by MacKay's evidence updates.
    fn fit(&self) -> Option<Features> {
        let gram = SMatrix::<f64, FEATURES, FEATURES>::from(self.gram);
        let moments = SVector::from(self.moments);
        let mut penalty = gram.trace() / self.samples + 1e-9;
        let mut weights = SVector::zeros();
        for _ in 0..4 {
            let inverse = (gram + SMatrix::identity() * penalty).cholesky()?.inverse();
            weights = inverse * moments;
            let determined = FEATURES as f64 - penalty * inverse.trace();
            let residual = self.squares - 2.0 * weights.dot(&moments) + weights.dot(&(gram * weights));
            let noise = residual.max(0.0) / (self.samples - determined);
            penalty = (noise * determined / (weights.norm_squared() + 1e-9)).max(1e-9);
        }
        weights.iter().all(|weight| weight.is_finite()).then(|| weights.into())
    }
}
