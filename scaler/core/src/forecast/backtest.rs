//! Chooses predictor and headroom by the bill that each pair would have run up so far.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{DEADBAND, Outlook, PREDICTORS, Predictions, Slack, TRUTH_SECONDS, handicap, make_up};

const MARGINS: [f64; 10] = [0.82, 0.9, 0.96, 1.0, 1.05, 1.11, 1.2, 1.35, 1.6, 2.0];
/// Seconds over which old losses fade.
const MEMORY: f32 = 3_600.0;
/// The log of the odds against missing the SLO at exactly the planned load.
const PLANNED_ODDS: f64 = 5.5;
/// Callers give up on a queue this many seconds long.
const LONGEST_QUEUE: f64 = 10.0;
/// The spare capacity that the planner buys to work a queue off.
const DRAIN_RATE: f64 = 0.3;
/// Starting a pod is charged as this many seconds of it, so that a restless plan must earn its changes.
const CHURN_SECONDS: f64 = 15.0;
/// One surge may never come again, so this share of the longest spell out of the SLO is forgiven.
const ONE_OFF: f64 = 0.4;
/// Headroom is doubted as if this many calm seconds had already been seen.
const CALM_SECONDS: f64 = 300.0;
/// Pairs whose bills differ by less than this many seconds of cores are mixed.
const SOFTNESS: f64 = 30.0;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Record {
    /// Seconds of the mean load that it paid for, and seconds out of the SLO.
    paid: f32,
    late: f32,
    /// The part of `late` that came in its longest spell, and the spell now open.
    worst_spell: f32,
    #[serde(skip)]
    spell: f32,
    #[serde(skip)]
    queue: f32,
    #[serde(skip)]
    plan: f32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Backtest {
    records: [[Record; MARGINS.len()]; PREDICTORS],
    /// The level and predictions of the last `lead` seconds.
    #[serde(skip)]
    asked: VecDeque<(f64, Predictions)>,
}

impl Backtest {
    pub fn ask(&mut self, outlook: Outlook, level: f64, predictions: Predictions) {
        self.asked.push_front((level, predictions));
        self.asked.truncate(outlook.lead as usize + TRUTH_SECONDS / 2);
    }

    /// Scores the second in the middle of those that `load` is the mean of. Pods asked for come a lead
    /// later, while those given up go at once.
    pub fn score(&mut self, outlook: Outlook, load: f64, mean_level: f64) {
        let Some(&(level, ref predictions)) = self.asked.get(TRUTH_SECONDS / 2) else { return };
        let Slack { late, saturated, queue } = outlook.slack;
        let (mut lowest_level, mut lowest) = (level, *predictions);
        for (level, predictions) in self.asked.iter().skip(TRUTH_SECONDS / 2) {
            lowest_level = lowest_level.min(*level);
            lowest.iter_mut().zip(predictions).for_each(|(lowest, asked)| *lowest = lowest.min(*asked));
        }
        // At a trickle, one pod is enough whatever the ratios.
        let trickle = 0.05 * mean_level + 1.0;
        for ((records, predicted), lowest) in self.records.iter_mut().zip(predictions).zip(lowest) {
            for (record, margin) in records.iter_mut().zip(MARGINS) {
                let strain = load / ((margin * lowest).max(outlook.floor(lowest_level)) + trickle / 5.0);
                let shortfall = 1.0 - saturated / strain.max(0.1);
                let drained = if shortfall < 0.0 { DRAIN_RATE } else { 0.0 };
                record.queue =
                    (f64::from(record.queue) + shortfall - drained).clamp(0.0, LONGEST_QUEUE) as f32;
                let edge = PLANNED_ODDS * (strain - late) / (late - 1.0);
                let risk = if f64::from(record.queue) > queue {
                    1.0
                } else if edge < -10.0 {
                    0.0
                } else {
                    1.0 / (1.0 + (-edge).exp())
                };
                let plan = (margin * predicted).max(outlook.floor(level));
                let before = f64::from(record.plan);
                let rise = if before > 0.0 { (plan - before).max(0.0) } else { 0.0 };
                record.plan =
                    if before > plan && before * (1.0 - DEADBAND) < plan { before } else { plan } as f32;
                let paid = (plan + CHURN_SECONDS * rise) / mean_level.max(trickle);
                record.paid += paid as f32 - record.paid / MEMORY;
                record.late += risk as f32 - record.late / MEMORY;
                record.spell = if risk > 0.5 { record.spell + risk as f32 } else { 0.0 };
                record.worst_spell =
                    record.spell.max(record.worst_spell - record.worst_spell / MEMORY).min(record.late);
            }
        }
    }

    /// A period has just been found. Had it been known, the predictors that follow it would have been in time.
    pub fn forgive_repeats(&mut self) {
        let following = self.records.iter_mut().enumerate().filter(|(predictor, _)| make_up(*predictor).2);
        following.flat_map(|(_, records)| records).for_each(|record| {
            (record.late, record.worst_spell) = (0.2 * record.late, 0.2 * record.worst_spell)
        });
    }

    /// The rate to size for: each pair's, weighted by how low its bill has been.
    pub fn mix(&self, level: f64, predictions: &Predictions, outlook: Outlook) -> f64 {
        let mut pairs = Vec::with_capacity(PREDICTORS * MARGINS.len());
        for (predictor, (records, predicted)) in self.records.iter().zip(predictions).enumerate() {
            for (record, margin) in records.iter().zip(MARGINS) {
                let doubt = handicap(predictor) + CALM_SECONDS * (margin - 1.0).abs();
                let bill = outlook.core_share * f64::from(record.paid)
                    + outlook.price * (f64::from(record.late) - ONE_OFF * f64::from(record.worst_spell));
                pairs.push((bill + doubt, (margin * predicted).max(outlook.floor(level))));
            }
        }
        let lowest = pairs.iter().map(|&(bill, _)| bill).fold(f64::MAX, f64::min);
        let contenders = pairs.iter().filter(|(bill, _)| bill - lowest < 8.0 * SOFTNESS);
        let (total, weights) = contenders.fold((0.0, 0.0), |(total, weights), (bill, rate)| {
            let weight = ((lowest - bill) / SOFTNESS).exp();
            (total + weight * rate, weights + weight)
        });
        if weights > 0.0 { total / weights } else { level }
    }
}
