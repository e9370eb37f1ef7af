//! How many requests a pod works on at once, read from latency by depth on arrival.
//!
//! With `c` workers latency is flat until `c` others are in hand, and then rises by one pod-request's time
//! for each. Every candidate `c` keeps a log-likelihood of that shape, once for pods that free the worker
//! while they call out and once for pods that hold it.

use meshscale_report::DepthRow;
use serde::{Deserialize, Serialize};

use super::sample::{WarmSample, busy_and_queued};

const COUNTS: [u32; 40] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 18, 20, 22, 24, 26, 28, 32, 36, 40, 44, 48, 56, 64, 72,
    80, 100, 128, 160, 200, 256, 320, 400, 512, 1024, 2048, UNLIMITED,
];
const UNLIMITED: u32 = 65_536;
/// A candidate this far behind the best in log-likelihood is ruled out: odds of 150 to one.
const RULED_OUT: f64 = 5.0;
/// No candidate falls further behind than this, so that a release can bring one back within seconds.
const FURTHEST_BEHIND: f64 = 40.0;
/// Requests in one round are not independent, so no round counts for more than this.
const MOST_IN_A_ROUND: f64 = 12.0;
/// A queue this many times the workers outlasts a round. Within one, its latency then rises with depth by
/// only a part of the true slope.
const DEEP_QUEUE: f64 = 2.0;
const DEEP_SLOPE: f64 = 0.35;
/// Rounds over which a candidate's busy time is averaged.
const MEMORY: f64 = 8.0;
/// Until a queue has been seen, the workers are taken to be enough to keep it under this share of the work.
const UNSEEN_QUEUE: f64 = 0.03;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub workers: u32,
    pub holds_workers: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Candidate {
    shape: Shape,
    /// Log-likelihood behind the best candidate.
    behind: f64,
    /// Recent seconds of work, if it is right.
    #[serde(skip)]
    busy: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct WorkerFit {
    candidates: Vec<Candidate>,
    pub shape: Shape,
    /// A queue has been seen, so the count is more than a lower bound.
    pub is_bounded: bool,
    /// Recent requests served, without and with `holds_workers`.
    #[serde(skip)]
    served: [f64; 2],
    /// The variance of latency, as sums of squares and of weights.
    #[serde(skip)]
    scatter: (f64, f64),
    #[serde(skip)]
    mean_depth: f64,
}

impl Default for WorkerFit {
    fn default() -> Self {
        let shapes =
            [false, true].map(|holds_workers| COUNTS.map(|workers| Shape { workers, holds_workers }));
        Self {
            candidates: shapes
                .as_flattened()
                .iter()
                .map(|&shape| Candidate { shape, behind: 0.0, busy: 0.0 })
                .collect(),
            shape: Shape { workers: 1, holds_workers: false },
            is_bounded: false,
            served: [0.0; 2],
            scatter: (0.0, 0.0),
            mean_depth: 0.0,
        }
    }
}

impl WorkerFit {
    /// `may_assume_more` lets the lower bound rise to cover the depths seen, which is what probes for the limit.
    pub fn add(&mut self, sample: &WarmSample, may_assume_more: bool) {
        let keep = 1.0 - 1.0 / MEMORY;
        let variance = sample.latency_moments().map(|(mean, variance)| {
            let weight = sample.successes - 1.0;
            self.scatter =
                (self.scatter.0 * keep + variance * sample.successes, self.scatter.1 * keep + weight);
            // A few requests can agree by chance, and very even work still has some jitter.
            variance.max(self.scatter.0 / self.scatter.1).max((0.2 * mean).powi(2))
        });
        let slope = self.telling_slope(sample);
        let mut gains = vec![0.0; self.candidates.len()];
        for holds_workers in [false, true] {
            let rows: Vec<DepthRow> = sample.table(holds_workers).rows().collect();
            let deepest = rows.last().map_or(0, |row| row.depth);
            let served = &mut self.served[usize::from(holds_workers)];
            *served = *served * keep + sample.served(holds_workers);
            let candidates = self.candidates.iter_mut().zip(&mut gains);
            for (candidate, gain) in candidates.filter(|(it, _)| it.shape.holds_workers == holds_workers) {
                let workers = candidate.shape.workers;
                candidate.busy = candidate.busy * keep + busy_and_queued(rows.iter().copied(), workers).0;
                if let Some((variance, slope)) =
                    variance.zip(slope).filter(|_| workers <= deepest && *served > 0.0)
                {
                    let turn = candidate.busy / *served / f64::from(workers);
                    *gain = explained(&rows, workers, slope * turn) / (2.0 * variance);
                }
                // More requests waited for callees at once than it has workers to hold.
                if holds_workers && sample.peak_waiting > workers + workers / 8 {
                    (candidate.behind, *gain) = (2.0 * FURTHEST_BEHIND, f64::MIN);
                }
            }
        }
        let most = gains.iter().copied().fold(f64::MIN, f64::max);
        self.candidates
            .iter_mut()
            .zip(gains)
            .for_each(|(it, gain)| it.behind += (most - gain).min(MOST_IN_A_ROUND));
        let best = self.candidates.iter().map(|it| it.behind).fold(f64::MAX, f64::min);
        self.candidates.iter_mut().for_each(|it| it.behind = (it.behind - best).min(FURTHEST_BEHIND));
        self.choose(may_assume_more);
    }

    /// How much of the true slope this round can show. A deep queue that is growing, draining or timing out
    /// shows nothing of where the flat part ends.
    fn telling_slope(&mut self, sample: &WarmSample) -> Option<f64> {
        let (busy, queued) =
            busy_and_queued(sample.table(self.shape.holds_workers).rows(), self.shape.workers);
        let (depth, usual) = ((busy + queued) / sample.pod_seconds, self.mean_depth);
        self.mean_depth += (depth - usual) / 3.0;
        if queued < DEEP_QUEUE * busy {
            return Some(1.0);
        }
        let is_steady = (depth - usual).abs() < 0.05 * usual + (usual / sample.pod_seconds).sqrt()
            && sample.errors <= 0.02 * sample.ended();
        is_steady.then_some(DEEP_SLOPE)
    }

    /// Recent seconds of work and requests served, under the chosen shape.
    pub fn recent_work(&self) -> (f64, f64) {
        (self.find(self.shape).map_or(0.0, |it| it.busy), self.served[usize::from(self.shape.holds_workers)])
    }

    /// The share of a worker's time that is not spent waiting for callees.
    pub fn own_share(&self) -> f64 {
        let in_pod =
            |holds_workers| self.find(Shape { workers: UNLIMITED, holds_workers }).map_or(0.0, |it| it.busy);
        let busy = self.recent_work().0;
        if self.shape.holds_workers && busy > 0.0 {
            (1.0 - (in_pod(true) - in_pod(false)) / busy).clamp(0.0, 1.0)
        } else {
            1.0
        }
    }

    fn find(&self, shape: Shape) -> Option<&Candidate> {
        self.candidates.iter().find(|it| it.shape == shape)
    }

    fn choose(&mut self, may_assume_more: bool) {
        let of_kind =
            |holds_workers| self.candidates.iter().filter(move |it| it.shape.holds_workers == holds_workers);
        let is_plausible = |candidate: &&Candidate| candidate.behind < RULED_OUT;
        let holds_workers = !of_kind(false).any(|it| is_plausible(&it))
            || self.shape.holds_workers
                && of_kind(true).any(|it| it.behind == 0.0 && it.shape.workers < UNLIMITED);
        let Some(unlimited) = of_kind(holds_workers).next_back() else { return };
        let current = self.find(self.shape).filter(|it| it.shape.holds_workers == holds_workers);
        let is_bounded = !is_plausible(&unlimited);

        let chosen = if is_bounded {
            let best = of_kind(holds_workers).min_by(|a, b| a.behind.total_cmp(&b.behind));
            current.filter(|it| it.behind < RULED_OUT / 2.0).or(best)
        } else {
            let at_least = current.map_or(1, |it| it.shape.workers);
            let has_room =
                |it: &&Candidate| !may_assume_more || unlimited.busy <= it.busy * (1.0 + UNSEEN_QUEUE);
            of_kind(holds_workers)
                .filter(is_plausible)
                .filter(|it| it.shape.workers >= at_least)
                .find(has_room)
        };
        self.shape = chosen.map_or(self.shape, |it| it.shape);
        self.is_bounded = is_bounded;
    }
}

/// How much of the squared scatter in latency goes once each request's wait, at `turn` seconds for each
/// request ahead of it, is taken off.
fn explained(rows: &[DepthRow], workers: u32, turn: f64) -> f64 {
    // The first in the queue waits only for what is left of the work in progress.
    let first_wait = 0.8 - 0.3 / f64::from(workers);
    let (mut count, mut waits, mut latencies, mut squares, mut products) = (0.0, 0.0, 0.0, 0.0, 0.0);
    for row in rows {
        let wait = row.depth.checked_sub(workers).map_or(0.0, |ahead| (f64::from(ahead) + first_wait) * turn);
        let (requests, seconds) = (row.requests as f64, row.latency_micros as f64 / 1e6);
        count += requests;
        waits += requests * wait;
        latencies += seconds;
        squares += requests * wait * wait;
        products += seconds * wait;
    }
    if count == 0.0 {
        0.0
    } else {
        2.0 * (products - waits * latencies / count) - (squares - waits * waits / count)
    }
}
