//! What a stretch of reports says for or against each count of workers.
//!
//! Over a short time a long queue wanders so little that it looks like no queue at all. So reports are
//! pooled until they span many times what a request spends in the pod.

use meshscale_report::DepthRow;

use super::sample::{Tally, WarmSample, busy_and_queued};

const FEWEST_REQUESTS: f64 = 30.0;
/// A pool that has not closed in this many rounds is dropped.
const MOST_ROUNDS: f64 = 240.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Pool {
    tally: Tally,
    rounds: f64,
    /// The sum over its rounds of the requests in a pod.
    depths: f64,
}

impl Pool {
    /// Returns the pooled reports once they span `needed_seconds` of them. A queue that grows, drains or
    /// times out starts the pool afresh.
    pub fn add(&mut self, sample: &WarmSample, needed_seconds: impl Fn(&Tally) -> f64) -> Option<Tally> {
        let depth = busy_and_queued(sample.tally.rows(true), u32::MAX).0 / sample.pod_seconds;
        let usual = self.depths / self.rounds.max(1.0);
        let has_moved = (depth - usual).abs() > 0.3 * usual + 3.0 * (usual / sample.pod_seconds).sqrt() + 3.0;
        let is_timing_out =
            sample.tally.errors > 0.02 * sample.tally.ended() && sample.tally.time_in_pod(true) > 0.5;
        if has_moved || is_timing_out {
            *self = Self::default();
        }
        self.depths += depth;
        self.tally.add(&sample.tally);
        self.rounds += 1.0;
        let is_full = self.tally.successes >= FEWEST_REQUESTS && self.rounds >= needed_seconds(&self.tally);
        (is_full || self.rounds >= MOST_ROUNDS)
            .then(|| std::mem::take(self).tally)
            .filter(|pooled| is_full && pooled.obeys_littles_law())
    }
}

/// Latency is flat until every worker is busy, and then rises by one turn for each request ahead. Gives the
/// log-likelihood of that shape over a flat one, once `slope` seconds for each request ahead are taken off.
pub(super) fn from_latency(rows: &[DepthRow], workers: u32, served: f64, variance: f64, slope: f64) -> f64 {
    let turn = busy_and_queued(rows.iter().copied(), workers).0 / served.max(1.0) / f64::from(workers);
    // The first in the queue waits only for what is left of the work in progress.
    let first_wait = 0.8 - 0.3 / f64::from(workers);
    let (mut count, mut waits, mut latencies, mut squares, mut products) = (0.0, 0.0, 0.0, 0.0, 0.0);
    for row in rows {
        let wait = row.depth.checked_sub(workers).map_or(0.0, |ahead| (f64::from(ahead) + first_wait) * turn);
        let requests = row.requests as f64;
        let seconds = row.latency_micros as f64 / 1e6 - requests * f64::from(row.depth) * slope;
        count += requests;
        waits += requests * wait;
        latencies += seconds;
        squares += requests * wait * wait;
        products += seconds * wait;
    }
    let count = f64::max(count, 1.0);
    (2.0 * (products - waits * latencies / count) - (squares - waits * waits / count)) / (2.0 * variance)
}

/// Even work seems to speed up past the last worker, so flow counts only against a count that is far too low.
pub(super) fn flow_limit(workers: u32) -> f64 {
    1.5 * f64::from(workers) + 1.0
}

/// As many requests leave a depth as arrive one below it, so the table also gives the rate of work at each
/// depth, whatever callees do to latency. Gives the log-likelihood that it stops rising at `limit`.
pub(super) fn from_flow(rows: &[DepthRow], limit: f64) -> f64 {
    let (mut departures, mut work, mut logs) = (0.0, 0.0, 0.0);
    for (below, row) in rows.iter().zip(rows.iter().skip(1)) {
        // Deep rows hold several depths each, and so their own departures.
        let left = if row.depth == below.depth + 1 { below.requests } else { row.requests } as f64;
        let at_work = f64::from(row.depth).min(limit);
        departures += left;
        work += at_work * row.dwell_micros as f64;
        logs += left * at_work.ln();
    }
    if work > 0.0 { logs - departures * work.ln() } else { 0.0 }
}
