//! What some pods did over some time, as sums that add up over both.

use meshscale_report::{DepthTable, Report};

/// Above this share of errors, what a service does says little about what it usually does.
pub(crate) const FAILING_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub pod_seconds: f64,
    pub arrivals: f64,
    pub ended: f64,
    /// Requests whose own work was done, whatever their callees then made of them.
    pub served: f64,
    /// Errors that no callee explains, which may have cost no work.
    pub own_errors: f64,
    /// Time that requests spent queued or being worked on, and not waiting for a callee.
    pub own_seconds: f64,
}

impl Work {
    pub(super) fn of(report: &Report) -> Self {
        let inbound = &report.inbound;
        let (mut failed_calls, mut newly_waiting, mut awaited_seconds) = (0.0, 0.0, 0.0);
        for callee in &report.callees {
            let (calls, awaited) = (&callee.traffic, callee.awaited as f64);
            failed_calls += calls.errors as f64;
            newly_waiting += calls.arrivals as f64 - callee.joined as f64 - awaited;
            awaited_seconds += awaited * calls.latency_micros as f64 / 1e6 / calls.successes().max(1) as f64;
        }
        let ended = inbound.successes() as f64 + inbound.errors as f64;
        let own_errors = (inbound.errors as f64 - failed_calls).max(0.0);
        // A depth table also counts requests that have not ended yet, so it shows a new queue sooner.
        let own_seconds = match report.by_own_depth.rows().next() {
            Some(_) => seconds_at_work(&report.by_own_depth, u32::MAX),
            None => (inbound.latency_micros as f64 / 1e6 - awaited_seconds).max(0.0),
        };
        Self {
            pod_seconds: report.interval_micros.max(1) as f64 / 1e6,
            arrivals: inbound.demand() as f64,
            ended,
            served: ended - own_errors + newly_waiting,
            own_errors,
            own_seconds,
        }
    }

    pub fn add(&mut self, other: &Self, weight: f64) {
        self.pod_seconds += weight * other.pod_seconds;
        self.arrivals += weight * other.arrivals;
        self.ended += weight * other.ended;
        self.served += weight * other.served;
        self.own_errors += weight * other.own_errors;
        self.own_seconds += weight * other.own_seconds;
    }

    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut total = Self::default();
        parts.into_iter().for_each(|part| total.add(part, 1.0));
        total
    }

    /// Requests that each pod served each second.
    pub fn rate_per_pod(&self) -> f64 {
        self.served.max(0.0) / self.pod_seconds.max(1e-3)
    }

    /// The mean seconds that a request was queued or worked on, by Little's law.
    pub fn own_time(&self) -> f64 {
        (self.own_seconds / self.served.max(1.0)).max(1e-6)
    }
}

/// Seconds of work in a pod that works on this many requests at once.
pub(crate) fn seconds_at_work(table: &DepthTable, workers: u32) -> f64 {
    table.rows().map(|row| row.dwell_micros as f64 / 1e6 * f64::from(row.depth.min(workers))).sum()
}
