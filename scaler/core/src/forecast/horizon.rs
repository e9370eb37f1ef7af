//! The forecast for one lead time, with a margin from its own past errors.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::ridge::{Features, Ridge};
use crate::smoothing::Mean;

/// Errors are counted in this many steps of this width in logs, from the lowest one up.
const ERROR_STEPS: usize = 80;
const ERROR_STEP: f64 = 0.02;
const LOWEST_ERROR: f64 = -0.1;
/// In slots: two hours.
const MEMORY: f64 = 1_440.0;
/// Before any error has been seen the margin is this, in logs. It counts as this many slots.
const FIRST_MARGIN: f64 = 0.15;
const FIRST_MARGIN_SLOTS: f64 = 30.0;
/// No regression is followed further than this factor.
const FURTHEST_TREND: f64 = 1.5;
/// The feature that shows the present pace, with the mean age of its load in seconds. This much of a rise, in logs,
/// may hide in its noise.
const PACE: (usize, f64) = (1, 10.0);
const UNSEEN_RISE: f64 = 0.08;
/// The expected load is averaged over this share of the lead, and at least this many rounds.
const SMOOTHING: f64 = 0.3;
const LEAST_SMOOTHING: f64 = 15.0;
/// Load that is this factor above the plan, and this many deviations of chance, is a surge for this many rounds.
const SURGE: f64 = 1.12;
const SURGE_DEVIATIONS: f64 = 3.0;
const SURGE_ROUNDS: u32 = 10;

/// A forecast, kept until the time that it was for has passed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Issued {
    pub features: Features,
    pub level: f64,
    pub expected: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Horizon {
    pub lead: u32,
    ridge: Ridge,
    /// How often the highest load within the lead was each step above what was expected.
    errors: Vec<f32>,
    /// One for each slot, newest first. `None` where it is not to be judged.
    #[serde(skip)]
    issued: VecDeque<Option<Issued>>,
    #[serde(skip)]
    expected: Mean,
    #[serde(skip)]
    rounds_above: f64,
    #[serde(skip)]
    surge_rounds: u32,
    /// The rate last planned for.
    pub planned: f64,
}

impl Horizon {
    /// It starts from what another lead has learned.
    pub fn for_lead(self, lead: u32) -> Self {
        Self { lead, ..self }
    }

    /// Whether load has just left the range that was planned for, or has been on a ramp ever since.
    pub fn watch_for_surge(&mut self, level: f64, is_on_a_ramp: bool) -> bool {
        let excess = level - SURGE * self.planned;
        self.rounds_above = if excess > 0.0 { self.rounds_above + 1.0 } else { 0.0 };
        let has_left = excess > SURGE_DEVIATIONS * (level / self.rounds_above).sqrt();
        self.surge_rounds = if has_left || is_on_a_ramp && self.surge_rounds > 0 {
            SURGE_ROUNDS
        } else {
            self.surge_rounds.saturating_sub(1)
        };
        self.surge_rounds > 0
    }

    /// The load that the recent changes point to. It moves no faster than pods could follow, unless load surges.
    pub fn expect(&mut self, level: f64, features: &Features, is_surging: bool) -> f64 {
        // A step leaves its mark on the features for minutes, but only load that is still rising goes on rising.
        let at_this_pace = (-features[PACE.0]).max(0.0) * f64::from(self.lead) / PACE.1;
        let rise = self.ridge.predict(features).min(at_this_pace + UNSEEN_RISE);
        let trend = level * rise.exp().clamp(1.0 / FURTHEST_TREND, FURTHEST_TREND);
        let memory = (SMOOTHING * f64::from(self.lead)).max(LEAST_SMOOTHING);
        if is_surging {
            // The regression has seen nothing like it.
            self.expected = Mean::assumed(level, memory);
        } else {
            self.expected.add(trend, memory);
        }
        self.expected.value()
    }

    /// Records a slot's forecast, and judges that of `slots` ago by the highest load since.
    pub fn close_slot(&mut self, issued: Option<Issued>, slots: usize, highest: f64) {
        self.issued.push_front(issued);
        self.issued.truncate(slots + 1);
        let Some(&Some(Issued { features, level, expected })) = self.issued.get(slots) else { return };
        self.ridge.add(&features, log_ratio(highest, level));
        self.errors.resize(ERROR_STEPS, 0.0);
        self.errors.iter_mut().for_each(|count| *count *= 1.0 - 1.0 / MEMORY as f32);
        let step = (((highest + 1.0) / (expected + 1.0)).ln() - LOWEST_ERROR) / ERROR_STEP;
        self.errors[(step.round() as usize).min(ERROR_STEPS - 1)] += 1.0;
    }

    /// A period has just been found, so the surges that were missed would not be missed now.
    pub fn forgive(&mut self) {
        self.errors.clear();
    }

    /// The factor on the expected load that past load has exceeded for only this share of the time.
    pub fn margin(&self, exceeded_share: f64) -> f64 {
        let slots: f64 = self.errors.iter().copied().map(f64::from).sum();
        let mut above = 0.0;
        let step = self.errors.iter().rposition(|&count| {
            above += f64::from(count);
            above > exceeded_share * slots
        });
        let seen = LOWEST_ERROR + ERROR_STEP * step.unwrap_or(0) as f64;
        ((seen * slots + FIRST_MARGIN * FIRST_MARGIN_SLOTS) / (slots + FIRST_MARGIN_SLOTS)).exp()
    }
}

/// Bounded, so that one jump does not rule the regression.
pub(super) fn log_ratio(rate: f64, base: f64) -> f64 {
    ((rate + 1.0) / (base + 1.0)).ln().clamp(-FURTHEST_TREND.ln(), FURTHEST_TREND.ln())
}
