//! Finds a pool of workers that are held while they wait for callees, as in a pre-fork server.
//!
//! No more requests can wait for callees at once than there are workers. Without such a pool, a peak that is often
//! reached is also sometimes passed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::capacity::Capacity;
use super::window::Window;
use super::workers::TIME_MEMORY;
use crate::observe::{Sample, seconds_at_work};
use crate::smoothing::Mean;

/// A pool was filled in this many reports, and this share of the times that it was one short of full.
const FILLED_REPORTS: f64 = 40.0;
const FILLED_SHARE: f64 = 0.25;
/// A proxy's workers race to count, so a pool may seem to be passed in this share of those reports.
const MISCOUNTED_SHARE: f64 = 0.02;
/// Windows over which peaks are forgotten.
const MEMORY: f64 = 360.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Pool {
    /// Reports, by the most requests that waited for callees at once in them. The second count is of those in
    /// which further requests were in hand, and so may have been waiting for a worker.
    peaks: BTreeMap<u32, (f64, f64)>,
    workers: Option<u32>,
    hold_time: Mean,
}

impl Pool {
    pub fn known(workers: u32, hold_time: f64) -> Self {
        let peaks = [(workers, (2.0 * FILLED_REPORTS, 2.0 * FILLED_REPORTS))].into();
        Self { peaks, workers: Some(workers), hold_time: Mean::assumed(hold_time, TIME_MEMORY) }
    }

    pub fn capacity(&self) -> Option<Capacity> {
        let rate_per_pod = f64::from(self.workers?) / self.hold_time.get().filter(|&time| time > 0.0)?;
        Some(Capacity { rate_per_pod, is_lower_bound: false, workers: self.workers, holds_workers: true })
    }

    pub fn rescale(&mut self, cost: f64) {
        self.hold_time = Mean::assumed(self.hold_time.value() * cost, self.hold_time.weight().min(1.0));
    }

    pub fn add_reports(&mut self, samples: &[&Sample]) {
        for report in samples.iter().map(|sample| &sample.report).filter(|report| report.peak_waiting > 0) {
            let deepest = report.in_hand_table().rows().last().map_or(0, |row| row.depth);
            // Pools are small, and this bounds the table.
            let counts = self.peaks.entry(report.peak_waiting.min(512)).or_default();
            *counts = (counts.0 + 1.0, counts.1 + f64::from(u8::from(deepest > report.peak_waiting)));
        }
    }

    pub fn add_window(&mut self, window: &Window) {
        self.peaks.retain(|_, (reports, crowded)| {
            (*reports, *crowded) = (*reports * (1.0 - 1.0 / MEMORY), *crowded * (1.0 - 1.0 / MEMORY));
            *reports > 0.3
        });
        let (mut passed, mut workers) = (0.0, None);
        for (&peak, &(reports, crowded)) in self.peaks.range(..512).rev() {
            let one_short = self.peaks.get(&(peak - 1)).map_or(0.0, |counts| counts.0);
            if crowded >= FILLED_REPORTS {
                let is_pool = reports >= FILLED_SHARE * one_short && passed <= MISCOUNTED_SHARE * reports;
                workers = (is_pool && !self.peaks.contains_key(&512)).then_some(peak);
                break;
            }
            passed += reports;
        }
        if std::mem::replace(&mut self.workers, workers) != workers {
            self.hold_time = Mean::default();
        }
        if let Some(workers) = workers {
            self.hold_time
                .add(seconds_at_work(&window.by_requests_in_hand, workers) / window.work.served, TIME_MEMORY);
        }
    }
}
