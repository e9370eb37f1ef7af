//! Diagnose: how a service is doing now, and whether more pods would cure it.

mod dilution;
mod growth;
mod shedding;
mod skew;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::dilution::Dilution;
use self::growth::{Growth, Overload};
use self::shedding::Shedding;
use self::skew::Skew;
use crate::observe::{FAILING_SHARE, Round, Summary, Work};
use crate::smoothing::Mean;
use crate::{Time, Workload};

/// A service is queueing once the wait is this long in seconds, in turns of a pod, and in unloaded requests.
const QUEUE_SECONDS: f64 = 0.1;
const QUEUE_TURNS: f64 = 8.0;
const QUEUE_REQUEST_TIMES: f64 = 1.5;
/// It is falling behind once this share of recent arrivals is unserved, beyond chance.
const UNSERVED_SHARE: f64 = 0.1;
/// Rounds over which throughput and queues are averaged.
const MEMORY: f64 = 5.0;
/// Queueing below this share of the work hardly moves the percentiles.
const UNLOADED: f64 = 0.15;
/// Requests that take this multiple of their usual time are still held up.
const STILL_SLOW: f64 = 4.0;
/// Pods that use less than this share of their CPU request do not lack CPU.
const IDLE_CPU: f64 = 0.5;
/// A pod this young may have been added for the present overload.
const RECENTLY_ADDED: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Health {
    #[default]
    Calm,
    Queueing,
    /// It refuses requests because it is full.
    Shedding,
    /// One pod is swamped while the others idle.
    Skewed,
    /// More pods served no more requests: a starved node, or something that the mesh cannot see.
    Waiting,
}

/// What earlier rounds have shown to be normal for it.
#[derive(Clone, Copy)]
pub(crate) struct Normal {
    /// Seconds that a request takes with no queue.
    pub own_time: f64,
    pub capacity_per_pod: f64,
    pub has_cold_pods: bool,
    /// Otherwise all that is known of it comes from an overload.
    pub has_been_calm: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Diagnosis {
    growth: Growth,
    dilution: Dilution,
    shedding: Shedding,
    /// Service power with little queueing, and the queue for each busy worker at which it was seen.
    unloaded_power: Option<(f64, f64)>,
    #[serde(skip)]
    pub now: Symptoms,
}

/// What the latest rounds show.
#[derive(Clone, Debug, Default)]
pub(crate) struct Symptoms {
    pub health: Health,
    /// Requests being worked on, and queued, in Ready pods.
    pub busy: f64,
    pub queued: f64,
    /// Rounds in a row in which it has queued or shed, whatever the cause.
    pub overloaded_rounds: u32,
    /// Arrivals keep outrunning what it serves, which shows before anything has been learned.
    pub is_behind: bool,
    pub has_idle_cpu: Option<bool>,
    /// It has been set against what is normal for it.
    pub is_judged: bool,
    /// Its queue is no shorter than it has been of late.
    pub is_growing: bool,
    /// Requests queued for each one at work, in the last block of the window.
    pub queue_ratio: f64,
    skew: Skew,
    mean_queued: Mean,
    throughput: Mean,
    arrivals: Mean,
    /// Requests at work and queued, summed over the rounds since the window slid.
    block: (f64, f64),
}

impl Diagnosis {
    pub fn is_overloaded(&self) -> bool {
        self.now.overloaded_rounds > 0
    }

    /// Pods beyond this count were tried, and served no more requests.
    pub fn futile_above(&self) -> Option<u32> {
        self.growth.futile_above().or(self.dilution.futile_above())
    }

    /// Pods were added to an overload, and have not raised its throughput yet.
    pub fn is_on_trial(&self) -> bool {
        self.growth.is_on_trial()
    }

    pub fn was_overloaded_lately(&self) -> bool {
        self.growth.was_overloaded_lately()
    }

    /// The Ready pods that this overload's added pods are judged against.
    pub fn pods_before_trial(&self) -> Option<u32> {
        self.growth.pods_before_trial()
    }

    /// What a pod served as this overload began.
    pub fn overloaded_rate_per_pod(&self) -> Option<f64> {
        self.growth.first_rate_per_pod()
    }

    /// The share of the traffic on one swamped pod, once that has lasted.
    pub fn lasting_skew(&self) -> Option<f64> {
        self.now.skew.lasting_share()
    }

    pub fn unloaded_power(&self) -> Option<f64> {
        self.unloaded_power.map(|(power, _)| power)
    }

    /// `rate` is the smoothed arrivals.
    pub fn update(
        &mut self,
        now: Time,
        workload: &Workload,
        round: &Round,
        recent: &Summary,
        rate: f64,
        normal: Option<Normal>,
    ) {
        let (work, symptoms) = (round.ready_work(), &mut self.now);
        symptoms.throughput.add(work.served, MEMORY);
        symptoms.arrivals.add(work.arrivals, MEMORY);
        let (arrivals, throughput) = (symptoms.arrivals.value(), symptoms.throughput.value());
        symptoms.is_behind =
            arrivals - throughput > UNSERVED_SHARE * arrivals + 1.0 + (arrivals / MEMORY).sqrt();
        let requested = workload.cores_per_pod * f64::from(round.ready);
        symptoms.has_idle_cpu = workload.cores_used.map(|used| used < IDLE_CPU * requested);
        symptoms.is_judged = normal.is_some();
        let Some(normal) = normal else {
            (symptoms.busy, symptoms.queued) = (work.own_seconds, 0.0);
            return;
        };
        let capacity = f64::from(round.ready.max(1)) * normal.capacity_per_pod;
        let is_queueing = symptoms.measure_queue(&work, rate, capacity, normal);
        let is_shedding = self.shedding.update(round, &work, rate / capacity);
        if is_queueing {
            self.shedding.take_errors_as_time_outs();
        }
        symptoms.skew.update(round, normal);
        symptoms.overloaded_rounds =
            if is_queueing || is_shedding { symptoms.overloaded_rounds.saturating_add(1) } else { 0 };

        self.dilution.update(
            now,
            round,
            rate,
            normal.capacity_per_pod,
            workload.is_rolling_out,
            symptoms.overloaded_rounds > 0,
        );

        // Giving up pods restores the old estimate, by which the same delay may not count as a queue.
        let is_still_slow =
            self.growth.futile_above().is_some() && work.own_time() > STILL_SLOW * normal.own_time;
        if symptoms.overloaded_rounds > 0 || is_still_slow {
            let is_earlier = |age: Option<Duration>| age.is_none_or(|age| age > RECENTLY_ADDED);
            let earlier =
                round.samples.iter().filter(|it| it.is_ready() && is_earlier(it.age)).count() as u32;
            let has_grown = earlier > 0 && earlier < workload.replicas && round.is_complete();
            let overload = Overload {
                earlier_pods: (has_grown && !normal.has_been_calm).then_some(earlier),
                has_idle_cpu: symptoms.has_idle_cpu,
                pods: round.ready,
                throughput,
                is_behind: symptoms.is_behind,
                is_skewed: symptoms.skew.lasting_share().is_some(),
                has_cold_pods: normal.has_cold_pods,
            };
            self.growth.judge(now, overload);
        } else {
            self.growth.rest(work.ended - work.served > FAILING_SHARE * work.arrivals);
        }
        symptoms.health = match (self.growth.futile_above(), is_queueing, is_shedding) {
            (Some(_), ..) => Health::Waiting,
            _ if symptoms.skew.is_seen() => Health::Skewed,
            (_, true, _) => Health::Queueing,
            (.., true) => Health::Shedding,
            _ => Health::Calm,
        };
        if symptoms.health == Health::Waiting && !is_queueing {
            self.shedding.take_errors_as_usual();
        }
        if round.slid {
            let (busy, queued) = std::mem::take(&mut symptoms.block);
            let earlier = std::mem::replace(&mut symptoms.queue_ratio, queued / busy.max(1e-9));
            self.learn_unloaded_power(recent, earlier);
        }
    }

    fn learn_unloaded_power(&mut self, recent: &Summary, earlier_queue_ratio: f64) {
        let Some(power) = recent.service_power().filter(|_| recent.successes >= 30) else { return };
        let queue_ratio = self.now.queue_ratio.max(earlier_queue_ratio);
        let (known, lightest) = self.unloaded_power.unwrap_or((power, f64::MAX));
        if queue_ratio <= UNLOADED.max(1.2 * lightest.min(1e9)) {
            let weight = if queue_ratio < lightest / 2.0 && lightest > UNLOADED { 1.0 } else { 0.1 };
            self.unloaded_power = Some((known + weight * (power - known), lightest.min(queue_ratio)));
        }
    }
}

impl Symptoms {
    /// Requests in hand beyond those that the load keeps at work are a queue. Returns whether it is a long one.
    fn measure_queue(&mut self, work: &Work, rate: f64, capacity: f64, normal: Normal) -> bool {
        self.busy = work.own_seconds.min(rate.max(work.arrivals).min(capacity) * normal.own_time);
        self.queued = work.own_seconds - self.busy;
        self.block = (self.block.0 + self.busy, self.block.1 + self.queued);
        self.is_growing = self.queued > 0.9 * self.mean_queued.value();
        self.mean_queued.add(self.queued, MEMORY);
        let long = QUEUE_SECONDS.max(QUEUE_TURNS / normal.capacity_per_pod);
        self.queued / capacity > long.max(QUEUE_REQUEST_TIMES * normal.own_time)
    }
}
