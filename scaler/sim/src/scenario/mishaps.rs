//! What goes wrong, by chance, between the scaler and the cluster.

use std::time::Duration;

use super::check::{Checked, wait_or, within_or};
use super::file::{ReportFaultsFile, WriteFaultsFile};

/// The chance of each mishap, for each report on its way to the scaler.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReportFaults {
    pub lost: f64,
    pub doubled: f64,
    pub late: f64,
    pub longest_delay: Duration,
}

/// The chance of each mishap, for each of meshscale's writes of a count.
#[derive(Clone, Copy, Debug, Default)]
pub struct WriteFaults {
    pub refused: f64,
    pub conflicting: f64,
    /// It times out, and lands all the same within `longest_delay`.
    pub unanswered: f64,
    pub longest_delay: Duration,
}

impl ReportFaults {
    pub(super) fn of(file: &ReportFaultsFile) -> Checked<Self> {
        Ok(Self {
            lost: within_or("lost", &file.lost, 0.0..=1.0, 0.0)?,
            doubled: within_or("doubled", &file.doubled, 0.0..=1.0, 0.0)?,
            late: within_or("late", &file.late, 0.0..=1.0, 0.0)?,
            longest_delay: wait_or("delay", &file.delay, Duration::from_secs(5))?,
        })
    }
}

impl WriteFaults {
    pub(super) fn of(file: &WriteFaultsFile) -> Checked<Self> {
        Ok(Self {
            refused: within_or("refused", &file.refused, 0.0..=1.0, 0.0)?,
            conflicting: within_or("conflicting", &file.conflicting, 0.0..=1.0, 0.0)?,
            unanswered: within_or("unanswered", &file.unanswered, 0.0..=1.0, 0.0)?,
            longest_delay: wait_or("delay", &file.delay, Duration::from_secs(10))?,
        })
    }
}
