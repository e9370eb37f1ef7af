//! Whom a service calls, and how often for each request: the global-scaling paper's MF, edge by edge.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use meshscale_report::limits;
use serde::{Deserialize, Serialize};

use crate::Time;
use crate::observe::{FAILING_SHARE, Sample, Work};
use crate::smoothing::{Ratio, Tuning};

const TIMES: Tuning = Tuning {
    variance_power: 2,
    rise_threshold: 4.5,
    fall_threshold: 5.5,
    least_change: 0.08,
    least_dispersion: 0.1,
};
const COUNTS: Tuning = Tuning {
    variance_power: 1,
    rise_threshold: 5.0,
    fall_threshold: 6.0,
    least_change: 0.1,
    least_dispersion: 0.3,
};
const MEMORY_ROUNDS: f64 = 90.0;
/// A callee is dropped once the service has been busy for this long without calling it.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3_600);

/// One round's calls to one callee.
#[derive(Clone, Copy, Default)]
struct Counts {
    calls: f64,
    errors: f64,
    awaited: f64,
    successes: f64,
    seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Call {
    per_request: Ratio,
    awaited: Ratio,
    latency: Ratio,
    last_made: Time,
    /// Rounds in which it was called, fading over [`FORGOTTEN_AFTER`].
    #[serde(default)]
    rounds_called: f32,
}

impl Call {
    pub fn per_request(&self) -> Option<f64> {
        self.per_request.mean()
    }

    /// The share of these calls that a request had to wait for, and that no parallel call outlasted.
    pub fn awaited_share(&self) -> f64 {
        self.awaited.mean().unwrap_or(1.0).clamp(0.0, 1.0)
    }

    pub fn mean_latency(&self) -> f64 {
        self.latency.mean().unwrap_or(0.0)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Calls {
    pub by_callee: BTreeMap<String, Call>,
}

impl Calls {
    pub(super) fn add(&mut self, now: Time, samples: &[&Sample]) {
        let (work, calls) = (Work::sum(samples.iter().map(|sample| &sample.work)), counts_by_callee(samples));
        for name in calls.keys() {
            if !self.by_callee.contains_key(*name) {
                self.by_callee.insert((*name).to_owned(), Call::default());
            }
        }
        // Calls lag requests while work piles up downstream, and run ahead while it drains.
        let served = work.served + work.own_errors;
        let piled_up = (served - work.ended) / (2.0 + 2.0 * work.arrivals.sqrt());
        let errors: f64 = samples.iter().map(|sample| sample.report.inbound.errors as f64).sum();
        let is_failing = errors > FAILING_SHARE * work.ended;
        // While requests pile up in the pod or drain from it, calls follow the arrivals if they come before the
        // wait, and the departures if they come after it.
        let (fewer, more) = (served.min(work.arrivals), served.max(work.arrivals));
        let is_unsettled = more - fewer > 3.0 + 3.0 * more.sqrt();
        for (name, call) in &mut self.by_callee {
            let counts = calls.get(name.as_str()).copied().unwrap_or_default();
            call.rounds_called -= call.rounds_called / FORGOTTEN_AFTER.as_secs_f32();
            if counts.calls > 0.0 {
                call.rounds_called += 1.0;
                call.last_made = now;
                call.awaited.add(counts.awaited, counts.calls, MEMORY_ROUNDS, COUNTS);
                call.latency.add(counts.seconds, counts.successes, MEMORY_ROUNDS, TIMES);
            }
            let is_telling = call.per_request().is_none_or(|known| {
                let is_over = |calls: f64, usual: f64| calls > 1.2 * usual + 3.0 * calls.sqrt();
                let is_explained = is_unsettled
                    && !is_over(counts.calls, known * more)
                    && !is_over(known * fewer, counts.calls);
                let has_risen = is_over(counts.calls, known * served);
                // A call that fails may be tried again, and retries are not demand.
                let is_retried = counts.errors > FAILING_SHARE * counts.calls;
                !is_failing
                    && !is_retried
                    && !is_explained
                    && (piled_up.abs() < 1.0 || piled_up > 0.0 && has_risen)
            });
            if is_telling && (served > 0.0 || work.arrivals > 0.0) {
                // Calls that neither explains are a rise, but hardly any departures would make it seem huge.
                let requests = if is_unsettled { more } else { served };
                call.per_request.add(counts.calls, requests, MEMORY_ROUNDS, COUNTS);
            }
        }
        if work.ended > errors {
            let is_live = |call: &Call| {
                now.is_within(FORGOTTEN_AFTER, call.last_made) || call.per_request() > Some(1e-6)
            };
            self.by_callee.retain(|_, call| is_live(call));
        }
        if self.by_callee.len() > limits::CALLEES {
            self.evict(&calls);
        }
    }

    /// Half of the places go to the callees that are called most regularly, so that passing names cannot push
    /// them out. The rest go to the most recently called, so that old names cannot keep a new callee out.
    fn evict(&mut self, calls: &BTreeMap<&str, Counts>) {
        let mut ranked: Vec<_> = std::mem::take(&mut self.by_callee).into_iter().collect();
        ranked.sort_by(|(_, a), (_, b)| b.rounds_called.total_cmp(&a.rounds_called));
        ranked[limits::CALLEES / 2..].sort_by_cached_key(|(name, call)| {
            Reverse((call.last_made, calls.get(name.as_str()).map(|counts| counts.calls as u64)))
        });
        self.by_callee.extend(ranked.into_iter().take(limits::CALLEES));
    }
}

fn counts_by_callee<'a>(samples: &[&'a Sample]) -> BTreeMap<&'a str, Counts> {
    let mut by_callee = BTreeMap::<&str, Counts>::new();
    for callee in samples.iter().flat_map(|sample| &sample.report.callees) {
        let counts = by_callee.entry(&callee.name).or_default();
        counts.calls += callee.traffic.demand() as f64;
        counts.errors += callee.traffic.errors as f64;
        counts.awaited += callee.awaited as f64;
        counts.successes += callee.traffic.successes() as f64;
        counts.seconds += callee.traffic.latency_micros as f64 / 1e6;
    }
    by_callee
}
