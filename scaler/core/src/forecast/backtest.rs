//! Keeps the bill that each pair of predictor and margin would have run up so far.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::record::Record;
use super::{
    DEADBAND, Outlook, PREDICTORS, Predictions, TRICKLE, TRUTH_SECONDS, handicap, make_up, usual_margin,
};

const MARGINS: [f64; 11] = [0.82, 0.9, 0.96, 1.0, 1.05, 1.11, 1.2, 1.35, 1.6, 2.0, 3.0];
/// Any margin but the usual one is doubted as if this many calm seconds had already been seen.
const CALM_SECONDS: f64 = 380.0;

/// One pair's past.
#[derive(Clone, Copy)]
pub(super) struct Account {
    /// Seconds of the usual cores, with what it must save before it is trusted.
    pub paid: f64,
    /// Seconds out of the SLO.
    pub late: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Backtest {
    records: [[Record; MARGINS.len()]; PREDICTORS],
    /// The level and predictions of the last `lead` seconds.
    #[serde(skip)]
    asked: VecDeque<(f64, Predictions)>,
}

/// The rate that each pair sizes for, in the order of [`Backtest::accounts`].
pub(super) fn rates(level: f64, predictions: &Predictions) -> impl Iterator<Item = f64> {
    predictions.iter().flat_map(move |predicted| MARGINS.map(|margin| (margin * predicted).max(level)))
}

impl Backtest {
    pub fn ask(&mut self, lead: u32, level: f64, predictions: Predictions) {
        self.asked.push_front((level, predictions));
        self.asked.truncate(lead as usize + TRUTH_SECONDS / 2);
    }

    /// Scores the second in the middle of those that `load` is the mean of. Pods asked for come a lead
    /// later, while those given up go at once. `share` is this load's part of the application's.
    pub fn score(&mut self, outlook: &Outlook, load: f64, usual_cores: f64, share: f64) {
        let Some((level, predictions)) = self.asked.get(TRUTH_SECONDS / 2) else { return };
        let (mut lowest_level, mut lowest) = (*level, *predictions);
        for (level, predictions) in self.asked.iter().skip(TRUTH_SECONDS / 2) {
            lowest_level = lowest_level.min(*level);
            lowest.iter_mut().zip(predictions).for_each(|(lowest, asked)| *lowest = lowest.min(*asked));
        }
        let size_for = |rate: f64| outlook.size_for(rate.max(TRICKLE) / share);
        let plans = rates(*level, predictions).zip(rates(lowest_level, &lowest));
        for (record, (asked, ready)) in self.records.as_flattened_mut().iter_mut().zip(plans) {
            record.serve(load / share, size_for(ready), outlook.spare_seconds);
            let before = f64::from(record.plan);
            let plan = if asked < before * (1.0 - DEADBAND.1) { asked } else { asked.max(before) };
            let cores = size_for(plan).cores;
            let new_cores = if before > 0.0 && plan > before { cores - size_for(before).cores } else { 0.0 };
            record.pay(cores / usual_cores, new_cores.max(0.0) / usual_cores);
            record.plan = plan as f32;
        }
    }

    /// A period has just been found. Had it been known, the predictors that follow it would have been in time.
    pub fn forgive_repeats(&mut self) {
        let following = self.records.iter_mut().enumerate().filter(|(predictor, _)| make_up(*predictor).2);
        following.flat_map(|(_, records)| records).for_each(|record| record.forgive(0.8));
    }

    pub fn accounts(&self) -> impl Iterator<Item = Account> {
        self.records.iter().enumerate().flat_map(|(predictor, records)| {
            records.iter().zip(MARGINS).map(move |(record, margin)| Account {
                paid: record.paid()
                    + handicap(predictor)
                    + CALM_SECONDS * (margin - usual_margin(predictor)).abs(),
                late: record.late(),
            })
        })
    }
}
