//! How many requests a pod works on at once.
//!
//! Every candidate count keeps a log-likelihood, once for pods that free the worker while they call out
//! and once for pods that hold it.

use meshscale_report::DepthRow;
use serde::{Deserialize, Serialize};

use super::evidence::{self, Pool};
use super::sample::{Tally, WarmSample, busy_and_queued};

const COUNTS: [u32; 40] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 18, 20, 22, 24, 26, 28, 32, 36, 40, 44, 48, 56, 64, 72,
    80, 100, 128, 160, 200, 256, 320, 400, 512, 1024, 2048, UNLIMITED,
];
const UNLIMITED: u32 = 65_536;
/// A candidate this far behind the best in log-likelihood is ruled out: odds of 150 to one.
const RULED_OUT: f64 = 5.0;
/// No candidate falls further behind than this, so that a release can bring one back within seconds.
const FURTHEST_BEHIND: f64 = 40.0;
/// Requests close in time are not independent, so no pool counts for more than this.
const MOST_IN_A_POOL: f64 = 12.0;
/// A pool spans this many times what a request spends in the pod: for latency, and for flow.
const LATENCY_SPAN: f64 = 10.0;
const FLOW_SPAN: f64 = 25.0;

/// Rounds over which the evidence for a limit fades.
const LIMIT_MEMORY: f64 = 150.0;
/// Idle CPU suggests at most this many workers for each that is seen at work.
const BOLDEST_PROBE: f64 = 2.5;
/// Rounds over which a candidate's busy time is averaged.
const MEMORY: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub workers: u32,
    pub holds_workers: bool,
}

/// How far the lower bound may rise past what has been seen. A plan that then uses it finds the limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Probe {
    Off,
    Careful,
    /// The metrics API shows that the pods' CPU is at least half idle.
    Bold {
        cpu_used: f64,
    },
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
    #[serde(skip)]
    pod_seconds: f64,
    #[serde(skip)]
    latency_pool: Pool,
    #[serde(skip)]
    flow_pool: Pool,
    /// Both kinds of evidence have been weighed.
    pub is_informed: bool,
    has_called: bool,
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
            pod_seconds: 0.0,
            latency_pool: Pool::default(),
            flow_pool: Pool::default(),
            is_informed: false,
            has_called: false,
        }
    }
}

impl WorkerFit {
    /// Keeps up the recent work under every candidate.
    pub fn add_work(&mut self, sample: &WarmSample) {
        let keep = 1.0 - 1.0 / MEMORY;
        let tally = &sample.tally;
        let rows = both_tables(tally);
        for (served, holds_workers) in self.served.iter_mut().zip([false, true]) {
            *served = *served * keep + tally.served(holds_workers);
        }
        for Candidate { shape, behind, busy } in &mut self.candidates {
            *busy = *busy * keep
                + busy_and_queued(rows[usize::from(shape.holds_workers)].iter().copied(), shape.workers).0;
            // More requests waited for callees at once than it has workers to hold.
            if shape.holds_workers && sample.peak_waiting > shape.workers + shape.workers / 8 {
                *behind = 2.0 * FURTHEST_BEHIND;
            }
        }
        self.has_called |= sample.peak_waiting > 0;
        self.pod_seconds = self.pod_seconds * keep + sample.pod_seconds;
    }

    pub fn add_evidence(&mut self, sample: &WarmSample, callees_slope: f64, probe: Probe) {
        // A limit that is never met again may have been a fluke.
        let shape = self.shape;
        let larger = self
            .candidates
            .iter_mut()
            .filter(|it| it.shape.holds_workers == shape.holds_workers && it.shape.workers > shape.workers);
        larger.for_each(|it| it.behind *= 1.0 - 1.0 / LIMIT_MEMORY);
        let holds_workers = self.shape.holds_workers;
        if let Some(pooled) =
            self.latency_pool.add(sample, |pooled| LATENCY_SPAN * pooled.time_in_pod(holds_workers))
        {
            self.weigh_latency(&pooled, callees_slope);
        }
        if let Some(pooled) = self.flow_pool.add(sample, |pooled| FLOW_SPAN * pooled.time_in_pod(true)) {
            self.weigh_flow(&pooled);
            self.is_informed = true;
        }
        let (busy, queued) = busy_and_queued(sample.tally.rows(holds_workers), self.shape.workers);
        self.choose(if self.is_informed && queued < busy { probe } else { Probe::Off });
    }

    pub fn drop_pools(&mut self) {
        (self.latency_pool, self.flow_pool) = Default::default();
    }

    /// If the chosen count makes a request hold a worker for longer than this, takes the highest that does not.
    pub fn rule_out_slower_than(&mut self, hold_time: f64) {
        let (chosen, (busy, served)) = (self.shape, self.recent_work());
        let of_kind = |it: &&mut Candidate| it.shape.holds_workers == chosen.holds_workers;
        let fitting =
            self.candidates.iter_mut().filter(of_kind).filter(|it| it.busy <= hold_time * served).last();
        let Some(fitting) = fitting.filter(|_| busy > hold_time * served) else { return };
        (self.shape, self.is_bounded, fitting.behind) = (fitting.shape, true, 0.0);
        let workers = self.shape.workers;
        let too_many = self.candidates.iter_mut().filter(of_kind).filter(|it| it.shape.workers > workers);
        too_many.for_each(|it| it.behind = it.behind.max(2.0 * RULED_OUT));
    }

    fn weigh_latency(&mut self, pooled: &Tally, callees_slope: f64) {
        let rows = both_tables(pooled);
        let gain = |candidate: &Candidate| {
            let Shape { workers, holds_workers } = candidate.shape;
            let rows = &rows[usize::from(holds_workers)];
            // A slow callee also makes latency rise with the requests in hand. Held workers show as many
            // more in hand than ever wait for callees.
            let telling_depth = if holds_workers { workers + workers / 4 + 2 } else { workers };
            let is_tested = rows.last().is_some_and(|row| row.depth >= telling_depth)
                && candidate.behind <= FURTHEST_BEHIND;
            if is_tested {
                let (served, slope) =
                    (pooled.served(holds_workers), if holds_workers { 0.0 } else { callees_slope });
                evidence::from_latency(rows, workers, served, pooled.latency_variance(), slope)
            } else {
                0.0
            }
        };
        let gains: Vec<f64> = self.candidates.iter().map(gain).collect();
        let most = gains.iter().copied().fold(0.0, f64::max);
        self.candidates
            .iter_mut()
            .zip(gains)
            .for_each(|(it, gain)| it.behind += (most - gain).min(MOST_IN_A_POOL));
    }

    /// Flow rules out counts above the one where work stops speeding up, and counts far below it.
    fn weigh_flow(&mut self, pooled: &Tally) {
        for (rows, holds_workers) in both_tables(pooled).iter().zip([false, true]) {
            let deepest = rows.last().map_or(0, |row| row.depth);
            let unlimited = evidence::from_flow(rows, f64::MAX);
            let fit = |limit: f64| {
                if limit < f64::from(deepest) { evidence::from_flow(rows, limit) } else { unlimited }
            };
            let mut best_so_far = f64::MIN;
            for candidate in self.candidates.iter_mut().filter(|it| it.shape.holds_workers == holds_workers) {
                let own = fit(candidate.shape.workers.into());
                best_so_far = best_so_far.max(own);
                let against =
                    (best_so_far - own).max(unlimited - fit(evidence::flow_limit(candidate.shape.workers)));
                // Flow is pooled for longer, and must be able to outweigh latency.
                candidate.behind += (against - 2.0).clamp(0.0, 2.0 * MOST_IN_A_POOL);
            }
        }
    }

    /// Recent seconds of work and requests served, under the chosen shape.
    pub fn recent_work(&self) -> (f64, f64) {
        (self.find(self.shape).map_or(0.0, |it| it.busy), self.served[usize::from(self.shape.holds_workers)])
    }

    /// Seconds that a request is queued or holds a worker.
    pub fn recent_time_in_pod(&self) -> f64 {
        self.recent_time(self.shape.holds_workers)
    }

    pub fn recent_latency(&self) -> f64 {
        self.recent_time(true)
    }

    pub fn recent_rate_per_pod(&self) -> f64 {
        self.recent_work().1 / self.pod_seconds.max(f64::MIN_POSITIVE)
    }

    fn recent_time(&self, holds_workers: bool) -> f64 {
        let in_pod = self.find(Shape { workers: UNLIMITED, holds_workers }).map_or(0.0, |it| it.busy);
        in_pod / self.served[usize::from(holds_workers)].max(0.1)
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

    fn choose(&mut self, probe: Probe) {
        // For a pod that calls nothing, the two kinds are one.
        if !self.has_called {
            let (frees, holds) = self.candidates.split_at_mut(COUNTS.len());
            holds.iter_mut().zip(frees).for_each(|(holds, frees)| holds.behind = frees.behind);
        }
        let best = self.candidates.iter().map(|it| it.behind).fold(f64::MAX, f64::min);
        self.candidates.iter_mut().for_each(|it| it.behind = (it.behind - best).min(FURTHEST_BEHIND));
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
            // A pod that has this many at work on average, and no queue, has about one deviation more in hand.
            let at_work = unlimited.busy / self.pod_seconds.max(f64::MIN_POSITIVE);
            let shows_a_queue = current.is_some_and(|it| it.behind + 1.0 < unlimited.behind);
            let usual = at_work + at_work.sqrt() + 0.3;
            let assumed = match if shows_a_queue { Probe::Off } else { probe } {
                Probe::Off => 1,
                Probe::Careful => usual as u32,
                Probe::Bold { cpu_used } => usual.max(at_work * cpu_used.recip().min(BOLDEST_PROBE)) as u32,
            };
            let within = COUNTS.into_iter().take_while(|&count| count <= assumed).last().unwrap_or(1);
            let at_least = within.max(current.map_or(1, |it| it.shape.workers));
            of_kind(holds_workers).filter(is_plausible).find(|it| it.shape.workers >= at_least)
        };
        self.shape = chosen.map_or(self.shape, |it| it.shape);
        self.is_bounded = is_bounded;
    }
}

/// Without and with `holds_workers`.
fn both_tables(tally: &Tally) -> [Vec<DepthRow>; 2] {
    [false, true].map(|holds_workers| tally.rows(holds_workers).collect())
}
