//! Chooses predictor and headroom by the bill that each pair would have run up so far.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Outlook, PREDICTORS, Predictions, handicap};

const MARGINS: [f64; 10] = [0.9, 0.96, 1.0, 1.05, 1.1, 1.17, 1.27, 1.42, 1.65, 2.0];
/// Seconds over which old losses fade.
const MEMORY: f32 = 3_600.0;
/// A plan keeps its SLO until load is about this far above what it was made for.
const PLAN_SLACK: f64 = 1.09;
/// The width of the step from keeping the SLO to missing it, as a share of load.
const RISK_WIDTH: f64 = 0.018;
/// Callers give up on a queue this many seconds long.
const LONGEST_QUEUE: f64 = 10.0;
/// The spare capacity that the planner buys to work a queue off.
const DRAIN_RATE: f64 = 0.3;
/// Headroom is doubted as if this many calm seconds had already been seen.
const CALM_SECONDS: f64 = 300.0;
/// Pairs whose bills differ by less than this many seconds of cores are mixed.
const SOFTNESS: f64 = 30.0;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Record {
    /// Seconds of the mean load that it paid for, and seconds out of the SLO.
    paid: f32,
    late: f32,
    #[serde(skip)]
    queue: f32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Backtest {
    records: [[Record; MARGINS.len()]; PREDICTORS],
    /// The level and predictions of the last `lead` seconds.
    #[serde(skip)]
    asked: VecDeque<(f64, Predictions)>,
}

impl Backtest {
    /// Scores one second. Pods asked for come `lead` seconds later, while those given up go at once.
    pub fn add(&mut self, lead: u32, level: f64, mean_level: f64, predictions: &Predictions) {
        self.asked.push_front((level, *predictions));
        self.asked.truncate(lead as usize + 1);
        let (mut lowest_level, mut lowest) = (level, *predictions);
        for (level, predictions) in &self.asked {
            lowest_level = lowest_level.min(*level);
            lowest.iter_mut().zip(predictions).for_each(|(lowest, asked)| *lowest = lowest.min(*asked));
        }
        // At a trickle, one pod is enough whatever the ratios.
        let trickle = 0.05 * mean_level + 1.0;
        for ((records, predicted), lowest) in self.records.iter_mut().zip(predictions).zip(lowest) {
            for (record, margin) in records.iter_mut().zip(MARGINS) {
                let strain = level / (PLAN_SLACK * (margin * lowest).max(lowest_level) + trickle / 5.0);
                let shortfall = 1.0 - 1.0 / strain.max(0.1);
                let drained = if shortfall < 0.0 { DRAIN_RATE } else { 0.0 };
                record.queue =
                    (f64::from(record.queue) + shortfall - drained).clamp(0.0, LONGEST_QUEUE) as f32;
                let edge = (strain - 1.0) / RISK_WIDTH;
                let risk = if record.queue > 0.5 {
                    1.0
                } else if edge < -10.0 {
                    0.0
                } else {
                    1.0 / (1.0 + (-edge).exp())
                };
                let paid = (margin * predicted).max(level) / mean_level.max(trickle);
                record.paid += paid as f32 - record.paid / MEMORY;
                record.late += risk as f32 - record.late / MEMORY;
            }
        }
    }

    /// The rate to size for: each pair's, weighted by how low its bill has been.
    pub fn mix(&self, level: f64, predictions: &Predictions, outlook: Outlook) -> f64 {
        let mut pairs = Vec::with_capacity(PREDICTORS * MARGINS.len());
        for (predictor, (records, predicted)) in self.records.iter().zip(predictions).enumerate() {
            for (record, margin) in records.iter().zip(MARGINS) {
                let doubt = handicap(predictor) + CALM_SECONDS * (margin - 1.05).abs();
                let bill =
                    outlook.core_share * f64::from(record.paid) + outlook.price * f64::from(record.late);
                pairs.push((bill + doubt, (margin * predicted).max(level)));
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
