//! One pod's stream of reports.

use std::sync::Arc;
use std::time::Duration;

use meshscale_report::{Report, Role, Traffic};

use crate::Time;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this report, or a later one from its pod, has already been counted")]
pub struct RepeatedReport;

/// After this silence a report from an earlier epoch is a restarted proxy whose clock was set back.
pub(super) const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

struct Worker {
    number: u32,
    sequence: u64,
    advanced: Time,
}

pub(super) struct PodFeed {
    /// The last report, or the sum of those that came in one round.
    pub latest: Arc<Report>,
    pub is_new: bool,
    pub heard: Time,
    order: (u64, u64),
    pace: Duration,
    workers: Vec<Worker>,
}

impl PodFeed {
    pub fn new(now: Time, report: Report) -> Self {
        let mut feed = Self {
            latest: Arc::default(),
            is_new: false,
            heard: now,
            order: (0, 0),
            pace: Duration::ZERO,
            workers: Vec::new(),
        };
        feed.accept(now, report);
        feed
    }

    pub fn ingest(&mut self, now: Time, report: Report) -> Result<(), RepeatedReport> {
        let is_restart = report.epoch_micros != self.order.0 && !now.is_within(FORGOTTEN_AFTER, self.heard);
        if (report.epoch_micros, report.sequence) <= self.order && !is_restart {
            return Err(RepeatedReport);
        }
        self.accept(now, report);
        Ok(())
    }

    pub fn is_fresh(&self, now: Time) -> bool {
        now.is_within(self.patience(), self.heard)
    }

    /// The share of the proxy's workers that still flush.
    pub fn live_share(&self) -> f64 {
        let is_live = |worker: &&Worker| self.heard.is_within(self.patience(), worker.advanced);
        self.workers.iter().filter(is_live).count().max(1) as f64 / self.workers.len().max(1) as f64
    }

    /// A worker missed the last report. It may be dead, or only late.
    pub fn has_laggard(&self) -> bool {
        self.workers.iter().any(|worker| worker.advanced != self.heard)
    }

    /// One report may be lost, and the next be late.
    fn patience(&self) -> Duration {
        self.pace * 2 + Duration::from_secs(1)
    }

    fn accept(&mut self, now: Time, mut report: Report) {
        if report.epoch_micros != self.order.0 {
            self.workers.clear();
        }
        self.order = (report.epoch_micros, report.sequence);
        self.heard = now;
        self.pace =
            Duration::from_micros(report.interval_micros).clamp(Duration::from_secs(1), FORGOTTEN_AFTER);
        let before = std::mem::take(&mut self.workers);
        self.workers.extend(report.workers.iter().map(|mark| {
            let stuck = before.iter().find(|old| (old.number, old.sequence) == (mark.worker, mark.sequence));
            Worker {
                number: mark.worker,
                sequence: mark.sequence,
                advanced: stuck.map_or(now, |old| old.advanced),
            }
        }));

        // A gateway has no inbound listener: its requests are its calls.
        if report.role() != Role::Sidecar && report.inbound == Traffic::default() {
            report.callees.iter().for_each(|callee| report.inbound.add(&callee.traffic));
        }
        if std::mem::replace(&mut self.is_new, true) {
            let sum = Arc::make_mut(&mut self.latest);
            (sum.inbound.in_flight, sum.inbound.streams) = (0, 0);
            sum.interval_micros = sum.interval_micros.saturating_add(report.interval_micros);
            sum.add_worker(report);
        } else {
            self.latest = Arc::new(report);
        }
    }
}
