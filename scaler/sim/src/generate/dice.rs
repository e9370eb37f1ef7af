//! Random draws.

use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::Random;

pub(super) struct Dice(pub Random);

impl Dice {
    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn between(&mut self, lowest: f64, highest: f64) -> f64 {
        self.0.random_range(lowest..highest)
    }

    /// As likely to fall in one doubling as in another.
    pub fn spread(&mut self, lowest: f64, highest: f64) -> f64 {
        self.between(lowest.ln(), highest.ln()).exp()
    }

    pub fn pick<T: Copy + Default>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).copied().unwrap_or_default()
    }
}
