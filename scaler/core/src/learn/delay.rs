//! Tells a queue from a wait for something that the mesh cannot see, such as a database on plain TCP.
//!
//! Both fill a pod with requests. In a queue, those that find more ahead of them take longer, and it drains
//! at one rate however long it is. Requests that only wait take the same time, so more of them end faster.

use super::evidence::{self, Pool};
use super::sample::WarmSample;
use super::workers::Shape;

/// The log-likelihood that it takes, in a pool of this many times the latency.
const CONVINCING: f64 = 15.0;
const SPAN: f64 = 12.0;
const SHORTEST_SPAN: f64 = 5.0;
/// A wandering queue can look like a delay for a while, so it takes three pools.
const MOST_IN_A_POOL: f64 = 6.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Delay {
    pool: Pool,
    /// The time in the pod when it was found.
    found_at: Option<f64>,
    evidence: f64,
}

impl Delay {
    pub fn is_found(&self) -> bool {
        self.found_at.is_some()
    }

    pub fn add(&mut self, sample: &WarmSample, shape: Shape, time_in_pod: f64) {
        // It has gone on growing, so there may be a queue after all.
        if self.found_at.is_some_and(|then| time_in_pod > 2.0 * then) {
            *self = Self::default();
        }
        let Some(pooled) = self.pool.add(sample, |pooled| SHORTEST_SPAN.max(SPAN * pooled.time_in_pod(true)))
        else {
            return;
        };
        let rows: Vec<_> = pooled.rows(shape.holds_workers).collect();
        let flow = evidence::from_flow(&rows, f64::MAX)
            - evidence::from_flow(&rows, evidence::flow_limit(shape.workers));
        // Half of a queue's slope is enough to count for it.
        let served = 2.0 * pooled.served(shape.holds_workers);
        let gain =
            flow / 2.0 - evidence::from_latency(&rows, shape.workers, served, pooled.latency_variance(), 0.0);
        self.evidence =
            (self.evidence + gain.clamp(-MOST_IN_A_POOL, MOST_IN_A_POOL)).clamp(0.0, 2.0 * CONVINCING);
        if self.evidence >= CONVINCING {
            self.found_at = Some(pooled.time_in_pod(shape.holds_workers));
        } else if self.evidence == 0.0 {
            self.found_at = None;
        }
    }
}
