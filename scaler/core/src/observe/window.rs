//! A workload's sliding window of latencies.

use std::collections::VecDeque;
use std::time::Duration;

use hdrhistogram::Histogram;
use meshscale_report::{Latencies, Traffic, hash_of, new_histogram};

use crate::Slo;

/// Rounds in a block. The window slides a block at a time.
const BLOCK_ROUNDS: u32 = 5;
/// The time over which an SLO is judged, and percentiles are shown.
pub(crate) const SLO_WINDOW: Duration = Duration::from_secs(10);
/// A window in which more than this share failed misses every SLO.
const ALLOWED_FAILURES: f64 = 0.01;

#[derive(Default)]
pub(crate) struct Window {
    open: Vec<Latencies>,
    open_errors: u64,
    rounds: u32,
    /// Latencies and errors, newest first.
    blocks: VecDeque<(Latencies, u64)>,
}

/// The requests that ended in one span of time.
struct Span {
    histogram: Histogram<u64>,
    errors: u64,
}

impl Span {
    fn of<'a>(parts: impl Iterator<Item = (&'a Latencies, u64)>) -> Option<Self> {
        let mut span = Self { histogram: new_histogram()?, errors: 0 };
        for (latencies, errors) in parts {
            latencies.record_into(&mut span.histogram);
            span.errors = span.errors.saturating_add(errors);
        }
        Some(span)
    }

    /// In seconds, of the requests that succeeded.
    fn quantile(&self, quantile: f64) -> Option<f64> {
        let micros = self.histogram.median_equivalent(self.histogram.value_at_quantile(quantile));
        (!self.histogram.is_empty()).then(|| micros.max(1) as f64 / 1e6)
    }
}

/// What is kept of a [`Span`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Summary {
    pub successes: u64,
    pub errors: u64,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    /// One for each of the workload's SLOs.
    at_slos: Vec<Option<f64>>,
}

impl Summary {
    /// The percentile that the workload's SLO with this index names.
    pub fn at_slo(&self, index: usize) -> Option<f64> {
        self.at_slos.get(index).copied().flatten()
    }

    /// P50 over P90.
    pub fn service_power(&self) -> Option<f64> {
        Some(self.p50? / self.p90?)
    }

    pub fn has_failures(&self) -> bool {
        self.errors as f64 > ALLOWED_FAILURES * (self.errors as f64 + self.successes as f64)
    }
}

impl Window {
    /// Models are refitted as a window slides, so each name has its own round for it.
    pub fn staggered(name: &str) -> Self {
        Self { rounds: (hash_of(name) % u64::from(BLOCK_ROUNDS)) as u32, ..Self::default() }
    }

    pub fn add(&mut self, traffic: &Traffic) {
        self.open.push(traffic.latencies.clone());
        self.open_errors = self.open_errors.saturating_add(traffic.errors);
    }

    /// Ends a round, and returns whether the window slid.
    pub fn advance(&mut self, length: Duration) -> bool {
        self.rounds += 1;
        if self.rounds < BLOCK_ROUNDS {
            return false;
        }
        let merged = Span::of(self.open.iter().map(|latencies| (latencies, 0)));
        let latencies = merged.map(|span| Latencies::from_histogram(&span.histogram)).unwrap_or_default();
        self.blocks.push_front((latencies, std::mem::take(&mut self.open_errors)));
        self.blocks.truncate(blocks_in(length.max(SLO_WINDOW)));
        self.open.clear();
        self.rounds = 0;
        true
    }

    pub fn summary(&self, length: Duration, slos: &[Slo]) -> Summary {
        let blocks = self.blocks.iter().take(blocks_in(length));
        let Some(span) = Span::of(blocks.map(|(latencies, errors)| (latencies, *errors))) else {
            return Summary::default();
        };
        Summary {
            successes: span.histogram.len(),
            errors: span.errors,
            p50: span.quantile(0.5),
            p90: span.quantile(0.9),
            at_slos: slos.iter().map(|slo| span.quantile(slo.quantile())).collect(),
        }
    }
}

fn blocks_in(length: Duration) -> usize {
    length.as_secs().div_ceil(BLOCK_ROUNDS.into()).max(1) as usize
}
