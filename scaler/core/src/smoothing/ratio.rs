//! A running ratio that is steady while the truth is, and follows a real change within seconds.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

const RECENT_SAMPLES: usize = 32;

/// How a ratio's samples scatter, and what counts as a change.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// One unit's variance is the mean to this power: 1 for counts, 2 for times.
    pub variance_power: i32,
    /// A rise or a fall must be this many standard errors, and this share of the mean.
    pub rise_threshold: f64,
    pub fall_threshold: f64,
    pub least_change: f64,
    /// The least scatter to assume, as a multiple of one unit's variance.
    pub least_dispersion: f64,
}

/// `amount` per `unit`, from the samples since the last change. A generalised likelihood-ratio test sets
/// each recent run of samples against the rest; one that differs becomes the whole memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ratio {
    amount: f64,
    units: f64,
    dispersion: Option<f64>,
    /// Amount and units, newest first.
    #[serde(skip)]
    recent: VecDeque<(f64, f64)>,
}

impl Ratio {
    pub fn mean(&self) -> Option<f64> {
        (self.units > 1e-9).then(|| self.amount / self.units)
    }

    /// The scatter seen, as a multiple of one unit's assumed variance.
    pub fn dispersion(&self, tuning: Tuning) -> f64 {
        self.dispersion.unwrap_or(1.0).max(tuning.least_dispersion)
    }

    /// Adds a sample, after fading the old ones by one part in `memory`. Returns whether the ratio changed.
    pub fn add(&mut self, amount: f64, units: f64, memory: f64, tuning: Tuning) -> bool {
        self.learn_dispersion(amount, units, tuning);
        self.recent.push_front((amount, units));
        self.recent.truncate(RECENT_SAMPLES);
        let keep = 1.0 - 1.0 / memory.max(1.0);
        self.amount = self.amount * keep + amount;
        self.units = self.units * keep + units;
        let Some((length, amount, units)) = self.likeliest_change(tuning) else { return false };
        self.recent.truncate(length);
        (self.amount, self.units) = (amount, units);
        true
    }

    fn likeliest_change(&self, tuning: Tuning) -> Option<(usize, f64, f64)> {
        let mean = self.mean()?;
        let dispersion = self.dispersion(tuning);
        let (mut amount, mut units, mut strongest, mut change) = (0.0, 0.0, 0.0, None);
        for (index, sample) in self.recent.iter().enumerate() {
            (amount, units) = (amount + sample.0, units + sample.1);
            if units <= 0.0 {
                continue;
            }
            let gap = (amount / units - mean).abs();
            // The larger mean sets the scatter, so that one rare event is no change.
            let variance = dispersion * mean.max(amount / units / 2.0).powi(tuning.variance_power) / units;
            let score = gap / variance.max(f64::MIN_POSITIVE).sqrt();
            // Acting on a false fall costs far more than waiting a second for the next sample.
            let threshold = if amount / units > mean {
                tuning.rise_threshold
            } else if index > 0 {
                tuning.fall_threshold
            } else {
                2.0 * tuning.fall_threshold
            };
            if score > threshold.max(strongest) && gap > tuning.least_change * mean {
                (strongest, change) = (score, Some((index + 1, amount, units)));
            }
        }
        change
    }

    /// From second differences, which a ramp does not disturb; clipped, so that a step hardly does.
    fn learn_dispersion(&mut self, amount: f64, units: f64, tuning: Tuning) {
        let (Some(mean), Some(&last), Some(&earlier)) =
            (self.mean(), self.recent.front(), self.recent.get(1))
        else {
            return;
        };
        if mean <= 0.0 || units.min(last.1).min(earlier.1) <= 0.0 {
            return;
        }
        let bend = amount / units - 2.0 * last.0 / last.1 + earlier.0 / earlier.1;
        let expected = mean.powi(tuning.variance_power) * (1.0 / units + 4.0 / last.1 + 1.0 / earlier.1);
        let known = self.dispersion.unwrap_or(1.0).max(tuning.least_dispersion / 2.0);
        self.dispersion = Some(known + ((bend * bend / expected).min(9.0 * known) - known) / 120.0);
    }
}
