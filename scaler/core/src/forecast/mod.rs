//! Forecast: the load to size for, one start-up time ahead, headroom included.

mod backtest;
mod calendar;
mod mix;
mod record;
mod repeats;
pub(crate) mod ridge;
mod series;
mod sizes;
mod trend;

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::backtest::Backtest;
use self::calendar::Calendar;
use self::mix::Group;
pub(crate) use self::record::LONGEST_QUEUE;
use self::repeats::Repeats;
use self::ridge::{FEATURES, Features, Ridge};
pub(crate) use self::sizes::{Size, Sizes};
use self::trend::Trend;
use crate::Time;
use crate::learn::Level;

const FINE_SECONDS: u64 = 5;
/// Two hours of fine slots, and two days and a little of coarse ones.
const FINE_SLOTS: usize = 1_440;
const COARSE_SLOTS: usize = 600;
/// The ridge's features: the log of the mean over this many fine slots, against the level.
const FEATURE_SLOTS: [usize; FEATURES] = [2, 4, 8, 20, 60];
/// The peak predictors look back over this many fine slots.
const PEAK_SLOTS: [usize; 4] = [12, 48, 144, 720];
/// No ramp is followed further than the first factor, and no regression further than the second.
const FURTHEST_RAMP: f64 = 1.8;
const FURTHEST_TREND: f64 = 1.5;
/// The backtest takes the mean over this many seconds as the load that there really was.
const TRUTH_SECONDS: usize = 7;
/// The first reports come one by one, which is not a rise in load.
const SETTLING_ROUNDS: u32 = 5;
/// No size is looked up for less than this rate.
const TRICKLE: f64 = 0.2;
/// The rate sized for follows a rise of the first share, and a fall of the second.
const DEADBAND: (f64, f64) = (0.02, 0.04);

/// Level, ridge, slow mean and the peaks. Each comes with and without ramps, and with and without repeats.
const BASES: usize = 3 + PEAK_SLOTS.len();
const PREDICTORS: usize = 4 * BASES;
type Predictions = [f64; PREDICTORS];

/// A predictor's base, and whether it follows ramps and repeats.
fn make_up(predictor: usize) -> (usize, bool, bool) {
    (predictor % BASES, (predictor / BASES) & 1 == 0, (predictor / BASES) & 2 == 0)
}

/// What a predictor must save before it is preferred, in seconds of cores. A ramp or a repeat is trusted
/// until it proves wrong, since waiting for proof costs a missed peak.
fn handicap(predictor: usize) -> f64 {
    let (base, follows_ramps, follows_repeats) = make_up(predictor);
    let unless = |is_so: bool, seconds: f64| if is_so { 0.0 } else { seconds };
    unless(base < 2, 30.0) + unless(follows_ramps, 150.0) + unless(follows_repeats, 120.0)
}

/// Where whole pods make several margins cost the same, the past cannot choose among them.
fn usual_margin(predictor: usize) -> f64 {
    let is_peak = make_up(predictor).0 >= BASES - PEAK_SLOTS.len();
    if is_peak { 0.96 } else { 1.08 }
}

/// What a forecast is for.
#[derive(Clone, Debug)]
pub(crate) struct Outlook {
    pub lead: u32,
    /// What a second out of the SLO costs, in seconds of all the cores.
    pub price: f64,
    /// Seconds of queue that the SLOs have room for.
    pub spare_seconds: f64,
    /// Of the services with this lead, by all of the application's load.
    pub sizes: Option<Arc<Sizes>>,
}

impl Outlook {
    /// Until there is a table, the size of a large service under a usual SLO.
    fn size_for(&self, load: f64) -> Size {
        let usual = Size { cores: load, late_at: 1.12 * load, steepness: 75.0, full_at: 1.18 * load };
        self.sizes.as_ref().and_then(|sizes| sizes.at(load)).unwrap_or(usual)
    }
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
    #[serde(skip)]
    rounds: u32,
    #[serde(skip)]
    trend: Trend,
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

    /// Newest first: fine slots as far as they reach, then coarse ones.
    pub fn history(&self) -> Vec<(Time, f64)> {
        let oldest = self.fine.series.points().last().map(|(at, _)| at);
        let is_older = |(at, _): &(Time, f64)| {
            Some(Time::from_secs(at.as_secs() + calendar::SLOT_SECONDS / 2)) < oldest
                && self.fine.series.len() == FINE_SLOTS
        };
        self.fine.series.points().chain(self.coarse.series.points().filter(is_older)).collect()
    }

    /// Keeps the last two hours.
    pub fn forget_old_load(&mut self) {
        (self.coarse, self.calendar) = Default::default();
    }

    /// Takes a second's rate, and returns the rate to size for under each outlook. `share` is this load's part
    /// of the application's.
    pub fn advance(&mut self, now: Time, rate: f64, outlooks: &[Outlook], share: f64) -> Vec<f64> {
        self.level.add(rate);
        self.rounds = self.rounds.saturating_add(1);
        if self.rounds <= SETTLING_ROUNDS {
            return self.hold(outlooks).into_iter().map(|held| held.max(self.level())).collect();
        }
        self.trend.add(rate, self.level.dispersion());
        self.keep_horizons(outlooks);
        let had_period = self.fine.has_period();
        if let Some((slot, mean)) = self.coarse.add(now, rate) {
            self.calendar.add(slot, mean);
        }
        if self.fine.add(now, rate).is_some() {
            self.close_fine_slot();
        }
        if self.fine.has_period() && !had_period {
            self.horizons.iter_mut().for_each(|horizon| horizon.backtest.forgive_repeats());
        }

        let level = self.level();
        let features = self.features();
        let usual_load = if self.summary.long_mean > 0.0 { self.summary.long_mean } else { level };
        let usual_cores: Vec<f64> =
            outlooks.iter().map(|it| it.size_for(usual_load.max(TRICKLE) / share).cores).collect();
        let group = |index: usize| Group {
            core_share: usual_cores[index] / usual_cores.iter().sum::<f64>(),
            price: outlooks[index].price,
        };
        let accounts =
            self.horizons.iter().enumerate().map(|(index, it)| (it.backtest.accounts(), group(index)));
        let tolerated = mix::tolerated_lateness(accounts);
        let mut planned = Vec::with_capacity(outlooks.len());
        for (index, (horizon, outlook)) in self.horizons.iter_mut().zip(outlooks).enumerate() {
            let lead = outlook.lead;
            let ramp = self.trend.ahead(lead).unwrap_or(0.0).min(FURTHEST_RAMP * level);
            let ridge =
                level * horizon.ridge.predict(&features).exp().clamp(1.0 / FURTHEST_TREND, FURTHEST_TREND);
            let History { means: [.., slow_mean], peaks: [minute, short, medium, long], .. } = self.summary;
            let bases: [f64; BASES] = [level, ridge, slow_mean, minute, short, medium, long];
            let repeats =
                [self.fine.peak(now, lead), self.coarse.peak(now, lead), self.calendar.peak(now, lead)];
            let repeat = repeats.into_iter().flatten().fold(0.0, f64::max);
            let predictions: Predictions = std::array::from_fn(|predictor| {
                let (base, follows_ramps, follows_repeats) = make_up(predictor);
                let repeat = if follows_repeats { repeat } else { 0.0 };
                // A rise that was foretold ends where it did before.
                bases[base].max(repeat).max(if follows_ramps && repeat < level { ramp } else { 0.0 })
            });

            horizon.backtest.ask(lead, level, predictions);
            horizon.backtest.score(outlook, self.trend.mean(TRUTH_SECONDS), usual_cores[index], share);
            let pairs = backtest::rates(level, &predictions).zip(horizon.backtest.accounts());
            let wanted = mix::rate(pairs, group(index), tolerated).unwrap_or(level);
            if wanted > horizon.held * (1.0 + DEADBAND.0) || wanted < horizon.held * (1.0 - DEADBAND.1) {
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
}

/// Bounded, so that one jump does not rule the regression.
fn log_ratio(rate: f64, base: f64) -> f64 {
    ((rate + 1.0) / (base + 1.0)).ln().clamp(-FURTHEST_TREND.ln(), FURTHEST_TREND.ln())
}
