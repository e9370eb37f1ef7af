//! A pod's capacity: its workers, and how long a request holds one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cpu_limit::CpuLimit;
use super::delay::Delay;
use super::lightest::Lightest;
use super::queueing::{PodModel, WaitFit, WaitSample};
use super::ratio::{Ratio, Tuning};
use super::sample::{WarmSample, busy_and_queued};
use super::saturation::Saturation;
use super::workers::{Probe, Shape, WorkerFit};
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
/// After this many rounds an estimate is given even if the workers are a guess.
const LONGEST_SILENCE: u32 = 60;
/// Past this share of its own errors, the successes no longer show what the workers did.
const MOSTLY_FAILING: f64 = 0.3;
/// A model is the usual one once it has stood this long.
const SETTLED_AFTER: Duration = Duration::from_secs(30);
/// While requests take this much longer than usual, the count of workers is not refitted.
const CONGESTED: f64 = 1.6;
/// The lower bound on workers rises only once the last rise has had this long to show a queue.
const PROBE_ROUNDS: u32 = 10;
const PROBE_REQUESTS: f64 = 300.0;
/// Of the requests that are in a pod together, about this share also meet in its callees.
const STILL_TOGETHER: f64 = 0.4;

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

/// How the service ran when it was last calm.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Usual {
    hold_time: f64,
    /// Queued or holding a worker, and in all. Neither depends on the count of workers being right.
    time_in_pod: f64,
    latency: f64,
    rate_per_pod: f64,
}

/// What else is known of the round.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub ready: u32,
    pub probe: Probe,
    pub may_be_short: bool,
    pub delay_behind: f64,
    /// Queues here say nothing of the usual: it is overloaded, skewed, or has cold pods.
    pub is_disturbed: bool,
    pub is_full: bool,
    pub callee_is_saturated: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Capacity {
    fit: WorkerFit,
    hold_time: Ratio,
    waits: WaitFit,
    usual: Option<Usual>,
    lightest: Lightest,
    pub cpu_limit: CpuLimit,
    saturation: Saturation,
    /// When the cost last changed, or a disturbance was last seen.
    unsettled: Time,
    rounds: u32,
    requests: f64,
    /// It could not keep up, so what it served is its capacity, however many workers it has.
    has_backed_up: bool,
    /// Arrivals that it did not serve, and all arrivals, of late.
    #[serde(skip)]
    surplus: (f64, f64),
    #[serde(skip)]
    requests_since_probe: f64,
    #[serde(skip)]
    overlooked_rounds: u32,
    #[serde(skip)]
    delay: Delay,
}

impl Capacity {
    /// The fit, held to any limit that it does not show.
    pub fn estimate(&self) -> Option<Estimate> {
        let mut estimate = self.fitted()?;
        let limits = [self.cpu_limit.rate_per_pod(), self.saturation.rate_per_pod()].into_iter().flatten();
        if let Some(limit) = limits.reduce(f64::min).filter(|&limit| limit < estimate.pod.capacity()) {
            estimate.pod.hold_time = f64::from(estimate.pod.workers) / limit;
            estimate.is_lower_bound = false;
        }
        Some(estimate)
    }

    fn fitted(&self) -> Option<Estimate> {
        let hold_time = self.hold_time.mean().filter(|&time| time > 0.0)?;
        let is_known = self.requests >= FEWEST_REQUESTS && self.rounds >= FEWEST_ROUNDS;
        (is_known && (self.fit.is_informed || self.has_backed_up)).then(|| Estimate {
            pod: PodModel {
                workers: self.fit.shape.workers.max(1),
                // About one standard error on the safe side.
                hold_time: hold_time * (1.0 + 1.0 / self.hold_time.units().max(FEWEST_REQUESTS).sqrt()),
                wait_factor: self.waits.factor(),
            },
            holds_workers: self.fit.shape.holds_workers,
            is_lower_bound: !self.fit.is_bounded,
            own_time: if self.delay.is_found() {
                self.fit.recent_time_in_pod()
            } else {
                hold_time * self.fit.own_share()
            },
            is_delayed: self.delay.is_found(),
        })
    }

    pub fn usual_rate_per_pod(&self) -> Option<f64> {
        self.usual.map(|usual| usual.rate_per_pod).filter(|&rate| rate > 0.0)
    }

    /// The workers and kind of queue to measure a backlog by.
    pub fn shape(&self) -> Shape {
        self.fit.shape
    }

    pub fn add(&mut self, now: Time, sample: &WarmSample, conditions: Conditions) {
        let is_known = self.estimate().is_some();
        let is_failing = sample.own_errors() > MOSTLY_FAILING * sample.tally.ended();
        // A worker that waits for a drowning callee says nothing of what this service needs.
        let is_held_up = self.fit.shape.holds_workers && conditions.callee_is_saturated;
        if is_failing {
            self.delay = Delay::default();
        }
        if sample.pod_seconds == 0.0 || is_known && (is_held_up || sample.is_blurred) {
            return;
        }
        let shape = self.fit.shape;
        self.saturation.add(now, sample, conditions.is_full);
        self.fit.add_work(sample);
        self.watch_for_backlog(sample, conditions, is_known);
        if is_known && is_failing && self.fit.shape == shape {
            return;
        }
        self.rounds = self.rounds.saturating_add(1);
        self.requests = (self.requests + sample.tally.successes).min(MEMORY_REQUESTS);

        self.refit(sample, conditions, is_known);
        if let Some(usual) = self.usual.filter(|_| self.delay.is_found()) {
            self.hold_time = Ratio::starting_at(usual.hold_time * MEMORY_REQUESTS, MEMORY_REQUESTS);
            self.unsettled = now;
            return;
        }

        let holds_workers = self.fit.shape.holds_workers;
        let (busy, queued) = busy_and_queued(sample.tally.rows(holds_workers), self.fit.shape.workers);
        let has_changed = if self.fit.shape == shape {
            // Under overload, errors are requests dropped from the queue.
            let served =
                sample.tally.served(holds_workers) - if queued > busy { sample.own_errors() } else { 0.0 };
            self.hold_time.add(busy, served, MEMORY_ROUNDS.max(MEMORY_REQUESTS / served.max(0.1)), TIMES)
        } else {
            let (busy, served) = self.fit.recent_work();
            self.hold_time = Ratio::starting_at(busy, served);
            self.waits.discard();
            false
        };
        if let Some(fitted) = self.fitted().filter(|_| !conditions.is_disturbed) {
            self.saturation
                .hear(sample, fitted.pod.capacity().min(self.cpu_limit.rate_per_pod().unwrap_or(f64::MAX)));
        }
        let estimates = self.estimate().zip(self.fitted());
        let Some((estimate, fitted)) = estimates.filter(|_| !has_changed && !conditions.is_disturbed) else {
            self.unsettled = now;
            return self.waits.discard();
        };
        let busy = busy * estimate.pod.hold_time / fitted.pod.hold_time;
        self.waits.add(
            WaitSample { pods: conditions.ready, pod_seconds: sample.pod_seconds, busy, queued },
            estimate.pod,
        );
        if self.fit.is_informed && !now.is_within(SETTLED_AFTER, self.unsettled) {
            self.keep_usual(fitted.pod.hold_time);
        }
    }

    /// A service that keeps falling behind is saturated, whatever the fit says.
    fn watch_for_backlog(&mut self, sample: &WarmSample, conditions: Conditions, is_known: bool) {
        let behind = sample.arrivals - sample.tally.served(false) + sample.own_errors();
        self.surplus = (self.surplus.0 * 0.9 + behind, self.surplus.1 * 0.9 + sample.arrivals);
        let telling_share = if conditions.may_be_short { 0.03 } else { 0.25 };
        let is_behind = self.surplus.0 > telling_share * self.surplus.1 + 10.0 + self.surplus.1.sqrt();
        self.has_backed_up |= is_behind || self.rounds > LONGEST_SILENCE;
        let is_overlooked = is_known && is_behind && conditions.may_be_short && !conditions.is_disturbed;
        self.overlooked_rounds = if is_overlooked { self.overlooked_rounds + 1 } else { 0 };
        if self.overlooked_rounds >= PROBE_ROUNDS {
            self.fit.rule_out_slower_than(self.fit.recent_time_in_pod() / 4.0);
        }
    }

    /// Congestion, here or in a callee, misleads the fit, and a count that is too high is the dangerous error.
    /// So while it lasts the count can only fall.
    fn refit(&mut self, sample: &WarmSample, conditions: Conditions, is_known: bool) {
        let holds_workers = self.fit.shape.holds_workers;
        let seconds_in_pods = busy_and_queued(sample.tally.rows(holds_workers), u32::MAX).0;
        self.lightest.add(seconds_in_pods, sample.tally.served(holds_workers), sample.pod_seconds);
        if let Some(least) =
            self.lightest.exceeded_by(1.3).filter(|_| !self.fit.is_bounded && !self.delay.is_found())
        {
            self.fit.rule_out_slower_than(1.15 * least);
        }
        let congested = self.usual.filter(|usual| self.fit.recent_latency() > CONGESTED * usual.latency);
        let Some(usual) = congested else {
            self.delay = Delay::default();
            self.requests_since_probe += sample.tally.successes;
            let is_due =
                self.rounds.is_multiple_of(PROBE_ROUNDS) && self.requests_since_probe >= PROBE_REQUESTS;
            if is_due {
                self.requests_since_probe = 0.0;
            }
            let is_safe = !conditions.may_be_short && self.lightest.exceeded_by(1.1).is_none();
            return self.fit.add_evidence(
                sample,
                self.callees_slope(conditions.delay_behind),
                if is_safe && (is_due || !is_known) { conditions.probe } else { Probe::Off },
            );
        };
        self.fit.drop_pools();
        let has_more_load = self.fit.recent_rate_per_pod() > 1.05 * usual.rate_per_pod;
        if self.fit.recent_time_in_pod() > 2.0 * usual.time_in_pod
            && (!has_more_load || self.delay.is_found())
        {
            self.delay.add(sample, self.fit.shape, self.fit.recent_time_in_pod());
        } else {
            self.delay = Delay::default();
        }
        // More load, and not a dearer request, made the queue: so a request costs what it did.
        if has_more_load && !self.delay.is_found() {
            self.fit.rule_out_slower_than(1.15 * usual.time_in_pod);
        }
    }

    /// The rise in latency with each request in hand that is put down to callees. Too much would hide a
    /// queue, and only a small count is much wrong without it.
    fn callees_slope(&self, delay_behind: f64) -> f64 {
        let most = |pod: PodModel| (2.0 / f64::from(pod.workers)).min(1.0) / pod.capacity();
        STILL_TOGETHER * self.fitted().map_or(0.0, |estimate| delay_behind.min(most(estimate.pod)))
    }

    fn keep_usual(&mut self, hold_time: f64) {
        let now = Usual {
            hold_time,
            time_in_pod: self.fit.recent_time_in_pod(),
            latency: self.fit.recent_latency(),
            rate_per_pod: self.fit.recent_rate_per_pod(),
        };
        // Slowly, so that the first seconds of a congestion do not become the usual.
        let before =
            self.usual.filter(|usual| (0.9..1.1).contains(&(usual.hold_time / hold_time))).unwrap_or(now);
        let blend = |before: f64, now: f64| before + (now - before) / 60.0;
        self.usual = Some(Usual {
            hold_time,
            time_in_pod: blend(before.time_in_pod, now.time_in_pod),
            latency: blend(before.latency, now.latency),
            rate_per_pod: blend(before.rate_per_pod, now.rate_per_pod),
        });
    }
}
