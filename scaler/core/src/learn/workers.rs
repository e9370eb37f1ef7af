//! How many requests a pod works on at once, from how latency and flow change with the requests in hand.
//!
//! Every candidate count keeps a log-likelihood.

use meshscale_report::DepthRow;
use serde::{Deserialize, Serialize};

use super::capacity::Capacity;
use super::window::Window;
use crate::observe::seconds_at_work;
use crate::smoothing::Mean;

const COUNTS: [u32; 32] = [
    1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 20, 24, 28, 32, 40, 48, 56, 64, 80, 100, 128, 160, 200, 256,
    320, 400, 512, 1024, UNLIMITED,
];
const UNLIMITED: u32 = 65_536;
/// A candidate this far behind the best in log-likelihood is ruled out: odds of 150 to one.
const RULED_OUT: f64 = 5.0;
/// No candidate falls further behind than this, so that a release can bring one back within a minute.
const FURTHEST_BEHIND: f64 = 40.0;
/// Requests close in time are not independent, so no window counts for more than this.
const MOST_IN_A_WINDOW: f64 = 12.0;
/// Windows over which the evidence for a limit fades, since one that is never met again may have been a fluke.
const LIMIT_MEMORY: f64 = 30.0;
/// Windows over which a request's time is averaged.
pub(super) const TIME_MEMORY: f64 = 6.0;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Candidate {
    /// Log-likelihood behind the best candidate.
    behind: f32,
    /// Seconds for which a request holds a worker, if it is right.
    hold_time: Mean,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Workers {
    candidates: [Candidate; COUNTS.len()],
    /// An index into them.
    chosen: usize,
    /// A queue has been seen, so the count is more than a lower bound.
    is_bounded: bool,
}

impl Workers {
    pub fn known(workers: u32, hold_time: f64, is_bounded: bool) -> Self {
        let chosen = COUNTS.iter().rposition(|&count| count <= workers).unwrap_or(0);
        let mut known = Self { chosen, is_bounded, ..Self::default() };
        for (index, candidate) in known.candidates.iter_mut().enumerate() {
            let is_ruled_out = index < chosen || is_bounded && index > chosen;
            candidate.behind = if is_ruled_out { 2.0 * RULED_OUT as f32 } else { 0.0 };
        }
        let hold_time = hold_time * f64::from(COUNTS[chosen]) / f64::from(workers.max(1));
        known.candidates[chosen].hold_time = Mean::assumed(hold_time, TIME_MEMORY);
        known
    }

    pub fn capacity(&self) -> Option<Capacity> {
        let hold_time = self.candidates.get(self.chosen)?.hold_time.get().filter(|&time| time > 0.0)?;
        let workers = COUNTS[self.chosen];
        Some(Capacity {
            rate_per_pod: f64::from(workers) / hold_time,
            is_lower_bound: !self.is_bounded,
            workers: Some(workers),
            holds_workers: false,
        })
    }

    pub fn rescale(&mut self, cost: f64) {
        for Candidate { hold_time, .. } in &mut self.candidates {
            *hold_time = Mean::assumed(hold_time.value() * cost, hold_time.weight().min(1.0));
        }
    }

    /// `callees_slope` is the rise in latency with each request in hand that is put down to queues in callees.
    pub fn add(&mut self, window: &Window, callees_slope: f64) {
        let rows: Vec<DepthRow> = window.by_own_depth.rows().collect();
        let Some(deepest) = rows.last().map(|row| row.depth) else { return };
        let hold_times =
            COUNTS.map(|workers| seconds_at_work(&window.by_own_depth, workers) / window.work.served);
        for (candidate, hold_time) in self.candidates.iter_mut().zip(hold_times) {
            candidate.hold_time.add(hold_time, TIME_MEMORY);
        }
        if !window.shows_depths() {
            return;
        }
        let gains: [f64; COUNTS.len()] = std::array::from_fn(|index| {
            let (workers, variance) = (COUNTS[index], window.latency_variance());
            let turn = hold_times[index] / f64::from(workers);
            if workers <= deepest { from_latency(&rows, workers, turn, variance, callees_slope) } else { 0.0 }
        });
        let most = gains.into_iter().fold(0.0, f64::max);
        let (unlimited, mut best_flow) = (from_flow(&rows, f64::MAX), f64::MIN);
        let flow = |limit: f64| if limit < f64::from(deepest) { from_flow(&rows, limit) } else { unlimited };
        for (index, candidate) in self.candidates.iter_mut().enumerate() {
            // Flow rules out counts above the one where work stops speeding up. Even work seems to speed up past
            // the last worker, so of lower counts it rules out only those that are far too low.
            let workers = f64::from(COUNTS[index]);
            best_flow = best_flow.max(flow(workers));
            let against = (best_flow - flow(workers)).max(unlimited - flow(1.5 * workers + 1.0));
            let keep = if index > self.chosen { 1.0 - 1.0 / LIMIT_MEMORY } else { 1.0 };
            let behind = keep * f64::from(candidate.behind)
                + (most - gains[index]).min(MOST_IN_A_WINDOW)
                + (against - 2.0).clamp(0.0, 2.0 * MOST_IN_A_WINDOW);
            candidate.behind = behind as f32;
        }
        self.choose();
    }

    fn choose(&mut self) {
        let best = self.candidates.iter().map(|it| it.behind).fold(f32::MAX, f32::min);
        self.candidates.iter_mut().for_each(|it| it.behind = (it.behind - best).min(FURTHEST_BEHIND as f32));
        let is_within = |index: usize, behind: f64| {
            self.candidates.get(index).is_some_and(|it| f64::from(it.behind) <= behind)
        };
        let is_bounded = !is_within(COUNTS.len() - 1, RULED_OUT);
        if !(is_bounded && self.is_bounded && is_within(self.chosen, RULED_OUT / 2.0)) {
            let furthest = if is_bounded { 0.0 } else { RULED_OUT };
            self.chosen = (0..COUNTS.len()).find(|&index| is_within(index, furthest)).unwrap_or(0);
        }
        self.is_bounded = is_bounded;
    }
}

/// Latency is flat until every worker is busy, and then rises by one `turn` for each request ahead. Gives the
/// log-likelihood of that shape over a flat one, once `slope` seconds for each request ahead are taken off.
fn from_latency(rows: &[DepthRow], workers: u32, turn: f64, variance: f64, slope: f64) -> f64 {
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

/// As many requests leave a depth as arrive one below it, so the table also gives the rate of work at each
/// depth, whatever callees do to latency. Gives the log-likelihood that it stops rising at `limit`.
fn from_flow(rows: &[DepthRow], limit: f64) -> f64 {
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
