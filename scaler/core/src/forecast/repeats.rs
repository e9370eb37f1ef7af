//! Finds the period at which load repeats, by the YIN method of pitch detection.

use serde::{Deserialize, Serialize};

use super::series::Series;
use crate::Time;

/// A shorter period is no use: pods could not start and stop within it.
const SHORTEST_PERIOD: usize = 8;
/// A lag repeats the load if its error is under this share of that of the shorter lags.
const REPEATS_BELOW: f64 = 0.3;
const CYCLES_AVERAGED: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Repeats<const SLOT_SECONDS: u64, const SLOTS: usize> {
    pub series: Series<SLOT_SECONDS, SLOTS>,
    /// For each lag from 1, the mean squared difference between a slot and the one that far before it.
    errors: Vec<f32>,
    period: Option<usize>,
}

impl<const SLOT_SECONDS: u64, const SLOTS: usize> Repeats<SLOT_SECONDS, SLOTS> {
    pub fn add(&mut self, now: Time, rate: f64) -> Option<(u64, f64)> {
        let closed = self.series.add(now, rate)?;
        let length = self.series.len();
        self.errors.resize((length - 1).min(SLOTS / 2), 0.0);
        for ((lag, error), earlier) in (1..).zip(&mut self.errors).zip(self.series.back(1)) {
            let memory = (length - lag).min(SLOTS / 2) as f32;
            *error += ((closed.1 - earlier).powi(2) as f32 - *error) / memory;
        }
        self.period = self.best_period();
        Some(closed)
    }

    fn best_period(&self) -> Option<usize> {
        let mut total = 0.0;
        // A lag needs most of a cycle to have been compared.
        let scores: Vec<(usize, f64)> = (1..=self.series.len() * 3 / 5)
            .zip(&self.errors)
            .map(|(lag, &error)| {
                total += f64::from(error);
                (lag, f64::from(error) * lag as f64 / total)
            })
            .filter(|&(lag, score)| lag >= SHORTEST_PERIOD && score < REPEATS_BELOW)
            .collect();
        let best = scores.iter().map(|&(_, score)| score).reduce(f64::min)?;
        // Multiples of the period do as well as it does, so take the bottom of the first good dip.
        let first = scores.iter().position(|&(_, score)| score <= 1.5 * best + 0.02)?;
        let dip = scores[first..].iter().take_while(|(lag, _)| *lag < scores[first].0 * 5 / 4);
        dip.min_by(|a, b| a.1.total_cmp(&b.1)).map(|&(lag, _)| lag)
    }

    /// The highest rate in the next `lead` seconds, if it goes as the last cycles did.
    pub fn peak(&self, now: Time, lead: u32) -> Option<f64> {
        let period = self.period.filter(|&period| period > 0)?;
        let cycles = (self.series.len() / period).min(CYCLES_AVERAGED);
        let back = |offset: usize| {
            let rates = (1..=cycles).filter_map(|cycle| self.series.back(cycle * period - 1 - offset).next());
            rates.sum::<f64>() / cycles.max(1) as f64
        };
        let ahead = Series::<SLOT_SECONDS, SLOTS>::slots_ahead(now, lead).min(period - 1);
        let span = period.min(self.series.len().saturating_sub(period));
        let growth = self.series.mean(0, span)? / self.series.mean(period, span)?.max(f64::MIN_POSITIVE);
        Some((0..=ahead).map(back).fold(0.0, f64::max) * growth.clamp(0.5, 1.5))
    }
}
