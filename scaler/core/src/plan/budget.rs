//! The error budget: how much of the time that may be spent outside an SLO has been, and the margins that follow.

use serde::{Deserialize, Serialize};

use crate::Priority;

/// Spending fades over the time in which the budget allows this many missed windows: two hours for `balanced`.
const MEMORY_MISSES: f64 = 3.6;
/// One spell outside the SLO counts as at most one budget, and all of them as at most this many.
const MOST_SPENT: f64 = 3.0;
/// With the budget just spent, load may exceed its forecast for this multiple of the budget's share of the time.
/// Most such excesses are absorbed by the other margins.
const FORECAST_SHARE: f64 = 10.0;
/// Each further budget spent divides that by this.
const FORECAST_GAIN: f64 = 4.0;
/// Latency is planned this many of its standard deviations below the target, at a budget of 1% and for each factor
/// of e by which the budget is smaller, and for each further budget spent.
const DEVIATIONS: f64 = 0.95;
const DEVIATIONS_PER_LOG_BUDGET: f64 = 0.4;
const DEVIATIONS_GAIN: f64 = 0.5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Budget {
    /// Missed windows over those allowed.
    spent: f64,
    /// Windows of the present spell, and those of them that no number of pods would have kept. It counts once it
    /// is over, unless those are half.
    #[serde(skip)]
    spell: (f64, f64),
}

/// It starts as if the budget were just spent, and has to earn thinner margins.
impl Default for Budget {
    fn default() -> Self {
        Self { spent: 1.0, spell: (0.0, 0.0) }
    }
}

impl Budget {
    pub fn add_window(&mut self, priority: Priority, is_missed: bool, is_excused: bool) {
        if is_missed {
            self.spell = (self.spell.0 + 1.0, self.spell.1 + f64::from(u8::from(is_excused)));
            return;
        }
        let (missed, excused) = std::mem::take(&mut self.spell);
        let cost = if 2.0 * excused >= missed { 0.0 } else { (missed / MEMORY_MISSES).min(1.0) };
        let kept = self.spent * (1.0 - priority.allowed_share() / MEMORY_MISSES);
        self.spent = (kept + cost).min(MOST_SPENT);
    }

    /// The share of the time for which load may exceed what is planned for.
    pub fn exceeded_share(&self, priority: Priority) -> f64 {
        (FORECAST_SHARE * priority.allowed_share() * FORECAST_GAIN.powf(1.0 - self.spent)).min(0.5)
    }

    /// How many standard deviations below its target latency is planned.
    pub fn deviations(&self, priority: Priority) -> f64 {
        let strictness = (0.01 / priority.allowed_share()).ln();
        (DEVIATIONS + DEVIATIONS_PER_LOG_BUDGET * strictness + DEVIATIONS_GAIN * (self.spent - 1.0)).max(0.0)
    }
}
