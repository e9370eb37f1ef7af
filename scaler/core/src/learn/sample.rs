//! The sum of one round's new reports from warm pods.

use std::collections::BTreeMap;

use meshscale_report::{DepthRow, DepthTable, Report};

use crate::observe::Round;

/// Above this share of errors, what a service does says little about what it usually does.
pub(crate) const FAILING_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Default)]
pub(super) struct CallCounts {
    pub calls: f64,
    pub awaited: f64,
    pub successes: f64,
    pub seconds: f64,
}

/// Counts that add up over pods and over time.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    by_own_depth: DepthTable,
    by_requests_in_hand: DepthTable,
    pub successes: f64,
    pub errors: f64,
    /// The rise in requests that wait for callees.
    newly_waiting: f64,
    seconds: f64,
    squared_seconds: f64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.by_own_depth.add(&other.by_own_depth);
        self.by_requests_in_hand.add(&other.by_requests_in_hand);
        self.successes += other.successes;
        self.errors += other.errors;
        self.newly_waiting += other.newly_waiting;
        self.seconds += other.seconds;
        self.squared_seconds += other.squared_seconds;
    }

    pub fn ended(&self) -> f64 {
        self.successes + self.errors
    }

    /// Requests that gave up a worker. Without `holds_workers`, some of them still wait for callees.
    pub fn served(&self, holds_workers: bool) -> f64 {
        self.ended() + if holds_workers { 0.0 } else { self.newly_waiting }
    }

    pub fn rows(&self, holds_workers: bool) -> impl Iterator<Item = DepthRow> {
        if holds_workers { &self.by_requests_in_hand } else { &self.by_own_depth }.rows()
    }

    /// Seconds that a request is queued or holds a worker, by Little's law.
    pub fn time_in_pod(&self, holds_workers: bool) -> f64 {
        busy_and_queued(self.rows(holds_workers), u32::MAX).0 / self.served(holds_workers).max(1.0)
    }

    /// The requests that ended are, near enough, those that spent this time in the pod.
    pub fn obeys_littles_law(&self) -> bool {
        let in_hand = busy_and_queued(self.rows(true), u32::MAX).0;
        (self.seconds * self.ended() / self.successes.max(1.0) - in_hand).abs() < 0.1 * in_hand
    }

    pub fn latency_variance(&self) -> f64 {
        let mean = self.seconds / self.successes.max(1.0);
        // Even the most even work has some jitter.
        (self.squared_seconds / self.successes.max(1.0) - mean * mean).max((0.1 * mean).powi(2)).max(1e-12)
    }
}

#[derive(Default)]
pub(super) struct WarmSample<'a> {
    pub tally: Tally,
    pub pod_seconds: f64,
    pub arrivals: f64,
    pub peak_waiting: u32,
    pub is_blurred: bool,
    pub calls: BTreeMap<&'a str, CallCounts>,
    call_errors: f64,
}

impl<'a> WarmSample<'a> {
    pub fn of(round: &'a Round) -> Self {
        let mut sum = Self::default();
        for sample in round.samples.iter().filter(|sample| sample.is_new && sample.is_warm) {
            sum.pod_seconds += sample.seconds();
            sum.is_blurred |= sample.is_blurred();
            sum.add(&sample.report);
        }
        sum
    }

    fn add(&mut self, report: &'a Report) {
        let tally = &mut self.tally;
        tally.by_own_depth.add(&report.by_own_depth);
        tally.by_requests_in_hand.add(report.in_hand_table());
        tally.newly_waiting += newly_waiting(report);
        tally.errors += report.inbound.errors as f64;
        self.arrivals += report.inbound.demand() as f64;
        self.peak_waiting = self.peak_waiting.max(report.peak_waiting);
        for (micros, count) in report.inbound.latencies.iter() {
            let (seconds, count) = (micros as f64 / 1e6, count as f64);
            tally.successes += count;
            tally.seconds += count * seconds;
            tally.squared_seconds += count * seconds * seconds;
        }
        for callee in &report.callees {
            let counts = self.calls.entry(&callee.name).or_default();
            counts.calls += callee.traffic.demand() as f64;
            counts.awaited += callee.awaited as f64;
            counts.successes += callee.traffic.successes() as f64;
            counts.seconds += callee.traffic.latency_micros as f64 / 1e6;
            self.call_errors += callee.traffic.errors as f64;
        }
    }

    /// Errors that no callee explains, which may have cost no work.
    pub fn own_errors(&self) -> f64 {
        (self.tally.errors - self.call_errors).max(0.0)
    }
}

/// Seconds that requests spent in a pod with this many workers: being worked on, and queued.
pub(crate) fn busy_and_queued(rows: impl Iterator<Item = DepthRow>, workers: u32) -> (f64, f64) {
    rows.fold((0.0, 0.0), |(busy, queued), row| {
        let (seconds, at_work) = (row.dwell_micros as f64 / 1e6, row.depth.min(workers));
        (busy + seconds * f64::from(at_work), queued + seconds * f64::from(row.depth - at_work))
    })
}

/// The rise in requests that wait for callees.
pub(super) fn newly_waiting(report: &Report) -> f64 {
    report.callees.iter().map(|it| it.traffic.arrivals as f64 - it.joined as f64 - it.awaited as f64).sum()
}
