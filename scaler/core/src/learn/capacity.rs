//! A pod's capacity: its workers, and how long a request holds one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::queueing::{PodModel, WaitFit, WaitSample};
use super::ratio::{Ratio, Tuning};
use super::sample::{WarmSample, busy_and_queued};
use super::workers::WorkerFit;
use crate::Time;

pub(super) const TIMES: Tuning = Tuning {
    variance_power: 2,
    rise_threshold: 4.5,
    fall_threshold: 5.5,
    least_change: 0.08,
    least_dispersion: 0.1,
};
/// Rounds, or requests if those take longer.
const MEMORY_ROUNDS: f64 = 120.0;
const MEMORY_REQUESTS: f64 = 1_000.0;
const FEWEST_REQUESTS: f64 = 20.0;
const FEWEST_ROUNDS: u32 = 3;
/// Past this share of its own errors, the successes no longer show what the workers did.
const MOSTLY_FAILING: f64 = 0.3;
/// A model is the usual one once it has stood this long.
const SETTLED_AFTER: Duration = Duration::from_secs(30);
/// A delay that lasts this long is part of the service.
const LONGEST_DELAY: Duration = Duration::from_secs(3_600);
/// The lower bound on workers rises only once the last rise has had this long to show a queue.
const PROBE_ROUNDS: u32 = 10;
const PROBE_REQUESTS: f64 = 300.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub pod: PodModel,
    pub holds_workers: bool,
    pub is_lower_bound: bool,
    /// Seconds of a request's latency that are neither queueing nor waiting for callees.
    pub own_time: f64,
    /// Much of `own_time` is a new delay that does not hold a worker.
    pub is_delayed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Usual {
    fit: WorkerFit,
    hold_time: f64,
    seen: Time,
}

/// What else is known of the round.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub ready: u32,
    pub may_probe: bool,
    /// Queues here say nothing of the usual: it is overloaded, skewed, or has cold pods.
    pub is_disturbed: bool,
    pub callee_is_saturated: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Capacity {
    fit: WorkerFit,
    hold_time: Ratio,
    waits: WaitFit,
    usual: Option<Usual>,
    changed: Time,
    rounds: u32,
    requests: f64,
    #[serde(skip)]
    requests_since_probe: f64,
}

impl Capacity {
    pub fn estimate(&self) -> Option<Estimate> {
        let measured = self.hold_time.mean().filter(|&time| time > 0.0)?;
        if self.requests < FEWEST_REQUESTS || self.rounds < FEWEST_ROUNDS {
            return None;
        }
        let delayed = self.usual.as_ref().filter(|_| self.is_delayed());
        let (fit, hold_time) = delayed.map_or((&self.fit, measured), |usual| (&usual.fit, usual.hold_time));
        Some(Estimate {
            pod: PodModel {
                workers: fit.shape.workers.max(1),
                // About one standard error on the safe side.
                hold_time: hold_time * (1.0 + 1.0 / self.hold_time.units().max(FEWEST_REQUESTS).sqrt()),
                wait_factor: self.waits.factor(),
            },
            holds_workers: fit.shape.holds_workers,
            is_lower_bound: !fit.is_bounded,
            own_time: measured * self.fit.own_share(),
            is_delayed: delayed.is_some(),
        })
    }

    /// The workers and kind of queue to measure a backlog by.
    pub fn shape(&self) -> super::workers::Shape {
        self.fit.shape
    }

    pub fn add(&mut self, now: Time, sample: &WarmSample, conditions: Conditions) {
        let is_known = self.estimate().is_some();
        let is_failing = sample.own_errors() > MOSTLY_FAILING * sample.ended();
        // A worker that waits for a drowning callee says nothing of what this service needs.
        let is_held_up = self.fit.shape.holds_workers && conditions.callee_is_saturated;
        if sample.pod_seconds == 0.0 || is_known && (is_failing || is_held_up) {
            return;
        }
        let (shape, was_delayed) = (self.fit.shape, self.is_delayed());
        self.requests_since_probe += sample.successes;
        let is_probe = conditions.may_probe
            && self.rounds.is_multiple_of(PROBE_ROUNDS)
            && self.requests_since_probe >= PROBE_REQUESTS;
        if is_probe {
            self.requests_since_probe = 0.0;
        }
        self.fit.add(sample, !is_known || is_probe);
        self.rounds = self.rounds.saturating_add(1);
        self.requests = (self.requests + sample.successes).min(MEMORY_REQUESTS);

        let (workers, holds_workers) = (self.fit.shape.workers, self.fit.shape.holds_workers);
        let (busy, queued) = busy_and_queued(sample.table(holds_workers).rows(), workers);
        if self.fit.shape == shape {
            // Under overload, errors are requests dropped from the queue.
            let served = sample.served(holds_workers) - if queued > busy { sample.own_errors() } else { 0.0 };
            let memory = MEMORY_ROUNDS.max(MEMORY_REQUESTS / served.max(0.1));
            if self.hold_time.add(busy, served, memory, TIMES) {
                self.changed = now;
                self.waits.discard();
            }
        } else {
            let (busy, served) = self.fit.recent_work();
            self.hold_time = Ratio::starting_at(busy, served);
            self.waits.discard();
        }

        match self.estimate() {
            Some(estimate) if !conditions.is_disturbed && !estimate.is_delayed => {
                let sample =
                    WaitSample { pods: conditions.ready, pod_seconds: sample.pod_seconds, busy, queued };
                self.waits.add(sample, estimate.pod);
            }
            _ => self.waits.discard(),
        }
        self.keep_usual(now, was_delayed, conditions.is_disturbed);
    }

    /// Requests take far longer, yet more of them run at once than the pod was thought to have workers for.
    fn is_delayed(&self) -> bool {
        self.usual.as_ref().is_some_and(|usual| {
            self.hold_time.mean() > Some(2.0 * usual.hold_time)
                && !self.fit.is_bounded
                && self.fit.shape.workers > usual.fit.shape.workers * 3 / 2
        })
    }

    fn keep_usual(&mut self, now: Time, was_delayed: bool, is_disturbed: bool) {
        let Some(hold_time) = self.hold_time.mean() else { return };
        if self.is_delayed() {
            self.usual.take_if(|usual| !now.is_within(LONGEST_DELAY, usual.seen));
        } else if let Some(usual) =
            self.usual.as_ref().filter(|usual| was_delayed && hold_time <= 2.0 * usual.hold_time)
        {
            self.fit = usual.fit.clone();
            self.hold_time = Ratio::starting_at(usual.hold_time * MEMORY_REQUESTS, MEMORY_REQUESTS);
            self.changed = now;
        } else if !is_disturbed
            && !now.is_within(SETTLED_AFTER, self.changed)
            && self.rounds.is_multiple_of(PROBE_ROUNDS)
        {
            self.usual = Some(Usual { fit: self.fit.clone(), hold_time, seen: now });
        }
    }
}
