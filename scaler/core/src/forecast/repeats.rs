//! Finds the period at which load repeats, by the YIN method of pitch detection.

use nalgebra::DVectorView;
use serde::{Deserialize, Serialize};

use super::series::Series;
use crate::Time;

/// A shorter period is no use: pods could not start and stop within it.
const SHORTEST_PERIOD: usize = 8;
/// A lag repeats the load if its error is under this share of chance's, for each cycle compared.
const REPEATS_BELOW: f64 = 0.13;
/// In slots, on average.
const SEARCH_EVERY: u64 = 4;
const CYCLES_AVERAGED: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Repeats<const SLOT_SECONDS: u64, const SLOTS: usize> {
    pub series: Series<SLOT_SECONDS, SLOTS>,
    period: Option<usize>,
}

impl<const SLOT_SECONDS: u64, const SLOTS: usize> Repeats<SLOT_SECONDS, SLOTS> {
    pub fn add(&mut self, now: Time, rate: f64) -> Option<(u64, f64)> {
        let closed = self.series.add(now, rate)?;
        // The rate serves as a die, so that the searches of many services fall in different rounds.
        if ((closed.1 * 1e3) as u64 ^ closed.0).is_multiple_of(SEARCH_EVERY) {
            self.period = best_period(&self.series.back(0).collect::<Vec<_>>(), SLOTS / 2);
        }
        Some(closed)
    }

    pub fn has_period(&self) -> bool {
        self.period.is_some()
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

/// `rates` are newest first, and at most `span` of them are set against those one lag earlier.
fn best_period(rates: &[f64], span: usize) -> Option<usize> {
    let running = |power: i32| -> Vec<f64> {
        let totals = rates.iter().scan(0.0, |total, rate| {
            *total += rate.powi(power);
            Some(*total)
        });
        [0.0].into_iter().chain(totals).collect()
    };
    let (sums, squares) = (running(1), running(2));
    let mut total_error = 0.0;
    let score = |lag: usize| {
        let count = (rates.len() - lag).min(span);
        let view = |start: usize| DVectorView::from_slice(&rates[start..start + count], count);
        let mean = |totals: &[f64], start: usize| (totals[start + count] - totals[start]) / count as f64;
        let variance = |start: usize| mean(&squares, start) - mean(&sums, start).powi(2);
        let error = mean(&squares, 0) + mean(&squares, lag) - 2.0 * view(0).dot(&view(lag)) / count as f64;
        total_error += error;
        // Short lags fit any smooth load, and any lag fits a flat stretch.
        let score = (error * lag as f64 / total_error).max(error / (variance(0) + variance(lag) + 1e-6));
        // One cycle can match by chance, so it must match more closely.
        let cycles = (count as f64 / lag as f64).min(CYCLES_AVERAGED as f64);
        (lag >= SHORTEST_PERIOD && score < REPEATS_BELOW * cycles).then_some((lag, score))
    };
    let scores: Vec<(usize, f64)> = (1..=rates.len() / 2).filter_map(score).collect();
    let best = scores.iter().map(|&(_, score)| score).reduce(f64::min)?;
    // Multiples of the period do as well as it does, so take the bottom of the first good dip.
    let first = scores.iter().position(|&(_, score)| score <= 1.5 * best + 0.02)?;
    let dip = scores[first..].iter().take_while(|(lag, _)| *lag < scores[first].0 * 5 / 4);
    dip.min_by(|a, b| a.1.total_cmp(&b.1)).map(|&(lag, _)| lag)
}
