//! Forecast: the load to size for, one start-up time ahead, headroom included.

mod backtest;
mod calendar;
mod repeats;
mod ridge;
mod series;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use self::backtest::Backtest;
use self::calendar::Calendar;
use self::repeats::Repeats;
use self::ridge::{FEATURES, Features, Ridge};
use crate::Time;
use crate::learn::Level;

const FINE_SECONDS: u64 = 5;
/// Two hours of fine slots, and two days and a little of coarse ones.
const FINE_SLOTS: usize = 1_440;
const COARSE_SLOTS: usize = 600;
/// The ridge's features: the log of the mean over this many fine slots, against the level.
const FEATURE_SLOTS: [usize; FEATURES] = [2, 4, 8, 20, 60];
/// The peak predictors look back over this many fine slots.
const PEAK_SLOTS: [usize; 3] = [12, 120, 720];
/// No trend is followed further than this factor.
const FURTHEST_TREND: f64 = 1.5;
/// The rate sized for follows a rise at once, but a fall only once it is this deep.
const DEADBAND: f64 = 0.04;

/// Level, trend, ridge, slow mean and three peaks; first with what repeats, and then without.
const BASES: usize = 4 + PEAK_SLOTS.len();
const PREDICTORS: usize = 2 * BASES;
type Predictions = [f64; PREDICTORS];

/// What a predictor must save before it is preferred, in seconds of cores. A repeat that has been
/// detected is trusted until it proves wrong, since waiting for proof costs a missed peak.
fn handicap(predictor: usize) -> f64 {
    let base = if predictor % BASES < 3 { 0.0 } else { 30.0 };
    base + if predictor < BASES { 0.0 } else { 150.0 }
}

/// What a forecast is for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outlook {
    pub lead: u32,
    /// The share of the application's cores that take this long or longer to start.
    pub core_share: f64,
    /// What a second out of the SLO costs, in seconds of all the cores.
    pub price: f64,
}

/// The lead that covers a start-up time, the report's age and the round. Leads are few, so that services share them.
pub(crate) fn lead_for(startup_seconds: f64) -> u32 {
    let mut leads = std::iter::successors(Some(4u32), |lead| lead.checked_add(lead.div_ceil(4)));
    leads.find(|&lead| f64::from(lead) >= startup_seconds + 2.0).unwrap_or(u32::MAX)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Horizon {
    lead: u32,
    ridge: Ridge,
    backtest: Backtest,
    held: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Forecaster {
    fine: Repeats<FINE_SECONDS, FINE_SLOTS>,
    coarse: Repeats<{ calendar::SLOT_SECONDS }, COARSE_SLOTS>,
    calendar: Calendar,
    horizons: Vec<Horizon>,
    #[serde(skip)]
    level: Level,
    /// The last seconds' rates, newest first.
    #[serde(skip)]
    seconds: VecDeque<f64>,
    /// The ridge's features and the level as each fine slot closed, newest first.
    #[serde(skip)]
    past: VecDeque<(Features, f64)>,
    #[serde(skip)]
    summary: History,
}

/// What the predictors need of the fine history, worked out once a slot.
#[derive(Clone, Debug, Default)]
struct History {
    means: Features,
    peaks: [f64; PEAK_SLOTS.len()],
    long_mean: f64,
}

impl Forecaster {
    pub fn level(&self) -> f64 {
        self.level.rate()
    }

    /// Takes a second's rate, and returns the rate to size for under each outlook.
    pub fn advance(&mut self, now: Time, rate: f64, outlooks: &[Outlook]) -> Vec<f64> {
        self.level.add(rate);
        self.seconds.push_front(rate);
        self.seconds.truncate(12);
        self.keep_horizons(outlooks);
        if let Some((slot, mean)) = self.coarse.add(now, rate) {
            self.calendar.add(slot, mean);
        }
        if self.fine.add(now, rate).is_some() {
            self.close_fine_slot();
        }

        let level = self.level();
        let (features, slope) = (self.features(), self.steady_slope());
        let mut planned = Vec::with_capacity(outlooks.len());
        for (horizon, &outlook) in self.horizons.iter_mut().zip(outlooks) {
            let lead = outlook.lead;
            let trend = (level + slope * f64::from(lead)).min(FURTHEST_TREND * level);
            let ridge =
                level * horizon.ridge.predict(&features).exp().clamp(1.0 / FURTHEST_TREND, FURTHEST_TREND);
            let History { means: [.., slow_mean], peaks: [short, medium, long], long_mean } = self.summary;
            let bases: [f64; BASES] = [level, trend, ridge, slow_mean, short, medium, long];
            let repeats =
                [self.fine.peak(now, lead), self.coarse.peak(now, lead), self.calendar.peak(now, lead)];
            let repeat = repeats.into_iter().flatten().fold(0.0, f64::max);
            let predictions: Predictions = std::array::from_fn(|index| {
                bases[index % BASES].max(if index < BASES { repeat } else { 0.0 })
            });

            horizon.backtest.add(lead, level, if long_mean > 0.0 { long_mean } else { level }, &predictions);
            let wanted = horizon.backtest.mix(level, &predictions, outlook);
            if wanted > horizon.held * (1.0 + DEADBAND / 2.0) || wanted < horizon.held * (1.0 - DEADBAND) {
                horizon.held = wanted;
            }
            planned.push(horizon.held);
        }
        planned
    }

    /// The rates last given, for a second with no data.
    pub fn hold(&mut self, outlooks: &[Outlook]) -> Vec<f64> {
        self.keep_horizons(outlooks);
        self.horizons.iter().map(|horizon| horizon.held).collect()
    }

    /// A new lead starts from what the nearest one has learned.
    fn keep_horizons(&mut self, outlooks: &[Outlook]) {
        if self.horizons.iter().map(|horizon| horizon.lead).eq(outlooks.iter().map(|outlook| outlook.lead)) {
            return;
        }
        let nearest =
            |lead: u32| self.horizons.iter().min_by_key(|horizon| horizon.lead.abs_diff(lead)).cloned();
        self.horizons = outlooks
            .iter()
            .map(|&Outlook { lead, .. }| Horizon { lead, ..nearest(lead).unwrap_or_default() })
            .collect();
    }

    fn close_fine_slot(&mut self) {
        let series = &self.fine.series;
        // Neighbouring slots are averaged, so that a peak is not just noise.
        let peak = |slots: usize| {
            series.back(0).zip(series.back(1)).take(slots).map(|(a, b)| a.midpoint(b)).fold(0.0, f64::max)
        };
        self.summary = History {
            means: FEATURE_SLOTS.map(|slots| series.mean(0, slots).unwrap_or(0.0)),
            peaks: PEAK_SLOTS.map(peak),
            long_mean: series.mean(0, FINE_SLOTS / 2).unwrap_or(0.0),
        };
        let level = self.level();
        let slots_back = |horizon: &Horizon| horizon.lead.div_ceil(FINE_SECONDS as u32) as usize;
        self.past.push_front((self.features(), level));
        self.past.truncate(self.horizons.iter().map(slots_back).max().unwrap_or(0) + 1);
        for horizon in &mut self.horizons {
            if let Some((features, then)) = self.past.get(slots_back(horizon)) {
                horizon.ridge.add(features, log_ratio(level, *then));
            }
        }
    }

    fn features(&self) -> Features {
        self.summary.means.map(|mean| if mean > 0.0 { log_ratio(mean, self.level()) } else { 0.0 })
    }

    /// The least of three successive slopes. A ramp shows in all of them; a step or noise does not.
    fn steady_slope(&self) -> f64 {
        const BLOCK: usize = 3;
        let block =
            |index: usize| self.seconds.iter().skip(index * BLOCK).take(BLOCK).sum::<f64>() / BLOCK as f64;
        if self.seconds.len() < 4 * BLOCK {
            return 0.0;
        }
        (0..3).map(|index| (block(index) - block(index + 1)) / BLOCK as f64).fold(f64::MAX, f64::min).max(0.0)
    }
}

/// Bounded, so that one jump does not rule the regression.
fn log_ratio(rate: f64, base: f64) -> f64 {
    ((rate + 1.0) / (base + 1.0)).ln().clamp(-FURTHEST_TREND.ln(), FURTHEST_TREND.ln())
}
