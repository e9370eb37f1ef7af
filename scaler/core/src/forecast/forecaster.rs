//! Forecasts one stream of load from its level, a ramp, repeats and the calendar.

use serde::{Deserialize, Serialize};

use super::calendar::{self, Calendar};
use super::horizon::{Horizon, Issued, log_ratio};
use super::repeats::Repeats;
use super::ridge::{FEATURES, Features};
use super::trend::Trend;
use crate::Time;
use crate::smoothing::Level;

const FINE_SECONDS: u64 = 5;
/// Two hours of fine slots, and two days and a little of coarse ones.
const FINE_SLOTS: usize = 1_440;
const COARSE_SLOTS: usize = 600;
/// The ridge's features: the log of the mean over this many fine slots, against the level.
const FEATURE_SLOTS: [usize; FEATURES] = [2, 4, 8, 20, 60];
/// No ramp is followed further than this factor.
const FURTHEST_RAMP: f64 = 1.6;
/// The first reports come one by one, which is not a rise in load.
const SETTLING_ROUNDS: u32 = 5;
/// Load that is this many deviations of a Poisson count above its rate is chance, which the plan allows for.
const CHANCE: f64 = 1.5;
/// A margin beyond this factor is planned only up to the highest load of the last two hours.
const MARGIN_PAST_THE_PEAK: f64 = 1.12;
/// The end of a gap in traffic, in which load was below this share of its mean, is no surge.
const GAP: f64 = 0.1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Forecaster {
    fine: Repeats<FINE_SECONDS, FINE_SLOTS>,
    coarse: Repeats<{ calendar::SLOT_SECONDS }, COARSE_SLOTS>,
    calendar: Calendar,
    by_lead: Vec<Horizon>,
    #[serde(skip)]
    level: Level,
    #[serde(skip)]
    rounds: u32,
    #[serde(skip)]
    trend: Trend,
    /// Of the fine history, worked out once a slot.
    #[serde(skip)]
    means: Features,
    #[serde(skip)]
    peak: f64,
    #[serde(skip)]
    is_after_a_gap: bool,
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

    /// Takes a second's rate. Returns, for each of `leads`, the rate that load is expected to exceed for only
    /// `exceeded_share` of the time.
    pub fn advance(&mut self, now: Time, rate: f64, leads: &[u32], exceeded_share: f64) -> Vec<f64> {
        self.level.add(rate);
        self.rounds = self.rounds.saturating_add(1);
        if self.rounds <= SETTLING_ROUNDS {
            return self.hold(leads).into_iter().map(|held| held.max(self.level())).collect();
        }
        self.trend.add(rate, self.level.dispersion());
        self.keep_horizons(leads);
        if let Some((slot, mean)) = self.coarse.add(now, rate) {
            self.calendar.add(slot, mean);
        }
        let had_period = self.fine.has_period();
        let has_closed_slot = self.fine.add(now, rate).is_some();
        if has_closed_slot {
            self.means = FEATURE_SLOTS.map(|slots| self.fine.series.mean(0, slots).unwrap_or(0.0));
            self.peak = self.highest(FINE_SLOTS);
            let usual = self.fine.series.mean(0, FINE_SLOTS).unwrap_or(0.0);
            self.is_after_a_gap =
                self.fine.series.back(0).take(FEATURE_SLOTS[FEATURES - 1]).any(|rate| rate < GAP * usual);
        }
        let level = self.level();
        let features = self.means.map(|mean| if mean > 0.0 { log_ratio(mean, level) } else { 0.0 });
        let mut horizons = std::mem::take(&mut self.by_lead);
        for horizon in &mut horizons {
            let lead = horizon.lead;
            let repeats =
                [self.fine.peak(now, lead), self.coarse.peak(now, lead), self.calendar.peak(now, lead)];
            let repeat = repeats.into_iter().flatten().fold(0.0, f64::max);
            let ramp = self.trend.ahead(lead);
            let is_surging = horizon.watch_for_surge(level, ramp.is_some());
            let expected = horizon.expect(level, &features, is_surging).max(repeat);
            if self.fine.has_period() && !had_period {
                horizon.forgive();
            }
            if has_closed_slot {
                let slots = lead.div_ceil(FINE_SECONDS as u32) as usize;
                let issued = (!self.is_after_a_gap).then_some(Issued { features, level, expected });
                horizon.close_slot(issued, slots, self.highest(slots));
            }
            // Noise is full of short ramps, and a rise that was foretold ends where it did before.
            let ramp = ramp.filter(|_| is_surging && repeat < level).unwrap_or(0.0);
            let most = self.peak.max(MARGIN_PAST_THE_PEAK * expected);
            horizon.planned = (expected * horizon.margin(exceeded_share).max(1.0))
                .min(most)
                .max(ramp.min(FURTHEST_RAMP * level));
        }
        self.by_lead = horizons;
        self.hold(leads)
    }

    /// The rates last given, for a second with no data.
    pub fn hold(&mut self, leads: &[u32]) -> Vec<f64> {
        self.keep_horizons(leads);
        let present = self.level() - CHANCE * self.level().sqrt();
        self.by_lead.iter().map(|horizon| horizon.planned.max(present)).collect()
    }

    /// The highest rate over ten seconds in the last slots, less what chance would add.
    fn highest(&self, slots: usize) -> f64 {
        let series = &self.fine.series;
        let seen =
            series.back(0).zip(series.back(1)).take(slots).map(|(a, b)| a.midpoint(b)).fold(0.0, f64::max);
        (seen - CHANCE * (seen / (2 * FINE_SECONDS) as f64).sqrt()).max(0.0)
    }

    fn keep_horizons(&mut self, leads: &[u32]) {
        if self.by_lead.iter().map(|horizon| &horizon.lead).ne(leads) {
            let nearest = |lead: u32| self.by_lead.iter().min_by_key(|it| it.lead.abs_diff(lead)).cloned();
            self.by_lead =
                leads.iter().map(|&lead| nearest(lead).unwrap_or_default().for_lead(lead)).collect();
        }
    }
}
