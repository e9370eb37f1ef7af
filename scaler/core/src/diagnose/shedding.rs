//! Tells requests that are refused because a pod is full from errors that load has no part in.

use serde::{Deserialize, Serialize};

use crate::observe::{Round, Work};
use crate::smoothing::Mean;

/// Rounds over which errors are counted.
const MEMORY: f64 = 10.0;
/// Shedding is this share of errors above the usual, and at least this many.
const SHED_SHARE: f64 = 0.003;
const FEWEST_ERRORS: f64 = 4.0;
/// A service that is less busy than this is not full.
const LEAST_UTILISATION: f64 = 0.4;
/// A pod that sheds holds nearly as many requests as any ever has.
const NEARLY_DEEPEST: f64 = 0.75;
/// Rounds over which the deepest that a pod has been, and the usual errors, are forgotten.
const LONG_MEMORY: f64 = 3_600.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Shedding {
    usual_share: f64,
    deepest: f64,
    /// Each second: errors in pods that were full, and all requests that ended.
    #[serde(skip)]
    errors: Mean,
    #[serde(skip)]
    ended: Mean,
    /// Requests in a pod. An early estimate can make it seem busy while it mostly holds none.
    #[serde(skip)]
    in_hand: Mean,
}

impl Shedding {
    pub fn update(&mut self, round: &Round, work: &Work, utilisation: f64) -> bool {
        let keep = 1.0 - 1.0 / LONG_MEMORY;
        (self.deepest, self.usual_share) = (self.deepest * keep, self.usual_share * keep);
        let mut errors = 0.0;
        for sample in round.samples.iter().filter(|sample| sample.is_ready() && sample.is_new) {
            let depth = sample.report.in_hand_table().rows().last().map_or(0.0, |row| f64::from(row.depth));
            self.deepest = self.deepest.max(depth);
            // A pod that serves nothing is broken, not full.
            if depth >= NEARLY_DEEPEST * self.deepest && sample.work.served > 0.0 {
                errors += sample.work.own_errors;
            }
        }
        self.errors.add(errors, MEMORY);
        self.ended.add(work.ended, MEMORY);
        let (errors, ended) = (MEMORY * self.errors.value(), MEMORY * self.ended.value());
        let usual = self.usual_share * ended;
        self.in_hand.add(work.own_seconds / work.pod_seconds, MEMORY);
        utilisation.min(self.in_hand.value()) >= LEAST_UTILISATION
            && errors > 2.0 * usual + FEWEST_ERRORS + SHED_SHARE * ended
    }

    /// Its queue is long, so its errors will end with that queue.
    pub fn take_errors_as_time_outs(&mut self) {
        self.errors = Mean::assumed(0.0, MEMORY);
    }

    /// More pods did not end them.
    pub fn take_errors_as_usual(&mut self) {
        self.usual_share = self.usual_share.max(self.errors.value() / self.ended.value().max(1.0));
    }
}
