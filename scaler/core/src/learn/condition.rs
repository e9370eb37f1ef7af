//! How a service is doing now: its queue, and what more pods could not cure.

use meshscale_report::{Report, Traffic};
use serde::{Deserialize, Serialize};

use super::capacity::Estimate;
use super::growth::{Growth, Overload};
use super::sample::{FAILING_SHARE, busy_and_queued, newly_waiting};
use super::workers::Shape;
use crate::Time;
use crate::observe::{Round, Sample};

/// A pod this busy has no idle time to speak of.
const SATURATED: f64 = 0.95;
/// A saturated service is overloaded once its queue is this long, in turns and in seconds.
const OVERLOAD_TURNS: f64 = 8.0;
const OVERLOAD_SECONDS: f64 = 0.1;
/// Rounds over which skew and coldness are averaged.
const MEMORY: f64 = 5.0;

/// A checkpoint keeps only its verdict on added pods.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Growth", into = "Growth")]
pub(crate) struct Condition {
    /// Requests being worked on, and queued for a worker, in Ready pods.
    pub busy: f64,
    pub queued: f64,
    /// `queued` as the seconds that it takes to work off.
    pub queue_seconds: f64,
    pub is_saturated: bool,
    pub is_overloaded: bool,
    /// Its queue is no shorter than it has been of late.
    pub is_growing: bool,
    /// The share of the traffic on one swamped pod, while the others idle.
    pub skew: Option<f64>,
    /// Young pods are much slower than warm ones.
    pub has_cold_pods: bool,
    growth: Growth,
    skewed_rounds: u32,
    mean_queued: f64,
    throughput: f64,
    hottest_rate: f64,
    total_rate: f64,
    /// Seconds of work, and successes.
    young_work: (f64, f64),
    warm_work: (f64, f64),
}

impl From<Growth> for Condition {
    fn from(growth: Growth) -> Self {
        Self { growth, ..Self::default() }
    }
}

impl From<Condition> for Growth {
    fn from(condition: Condition) -> Self {
        condition.growth
    }
}

impl Condition {
    /// Pods beyond this count were tried, and served no more requests.
    pub fn futile_above(&self) -> Option<u32> {
        self.growth.futile_above()
    }

    /// Pods were added to an overload, and have not raised its throughput yet.
    pub fn is_on_trial(&self) -> bool {
        self.growth.is_on_trial()
    }

    /// What a pod served as this overload began.
    pub fn overloaded_rate_per_pod(&self) -> Option<f64> {
        self.growth.first_rate_per_pod()
    }

    /// Traffic takes a moment to reach pods that have just turned Ready, and that is no fault.
    pub fn lasting_skew(&self) -> Option<f64> {
        self.skew.filter(|_| f64::from(self.skewed_rounds) > 2.0 * MEMORY)
    }

    pub fn is_disturbed(&self) -> bool {
        self.is_overloaded || self.skew.is_some() || self.has_cold_pods
    }

    /// Every pod has a queue, and none is slowed by being new.
    pub(super) fn is_full(&self) -> bool {
        self.is_overloaded && self.is_saturated && self.skew.is_none() && !self.has_cold_pods
    }

    pub(super) fn update(&mut self, now: Time, round: &Round, shape: Shape, estimate: Option<Estimate>) {
        let work = |sample: &Sample| {
            let report = &sample.report;
            let table = if shape.holds_workers { report.in_hand_table() } else { &report.by_own_depth };
            if sample.is_ready { busy_and_queued(table.rows(), shape.workers) } else { (0.0, 0.0) }
        };
        self.busy = round.per_second(|sample| work(sample).0);
        self.queued = round.per_second(|sample| if sample.is_blurred() { 0.0 } else { work(sample).1 });
        let Some(Estimate { pod, is_delayed, .. }) = estimate else { return };
        let pods = f64::from(round.ready.max(1));
        self.queue_seconds = self.queued / (pods * pod.capacity());
        self.is_saturated = !is_delayed && self.busy >= SATURATED * pods * f64::from(shape.workers);
        self.is_overloaded =
            !is_delayed && self.queue_seconds > OVERLOAD_SECONDS.max(OVERLOAD_TURNS / pod.capacity());

        let fade = |mean: &mut f64, value: f64| *mean += (value - *mean) / MEMORY;
        self.is_growing = self.queued > 0.9 * self.mean_queued;
        fade(&mut self.mean_queued, self.queued);
        let ready = || round.samples.iter().filter(|sample| sample.is_ready);
        let rate = |sample: &Sample| sample.report.inbound.demand() as f64 / sample.seconds();
        fade(&mut self.hottest_rate, ready().map(rate).fold(0.0, f64::max));
        fade(&mut self.total_rate, ready().map(rate).sum());
        let mut rates: Vec<f64> = ready().map(rate).collect();
        rates.sort_by(|a, b| b.total_cmp(a));
        let is_lopsided = rates.get(1).is_some_and(|second| rates[0] > 3.0 * second + 3.0 * rates[0].sqrt());
        let others = (self.total_rate - self.hottest_rate) / (pods - 1.0).max(1.0);
        let is_skewed = self.hottest_rate > (3.0 * others).max(0.7 * pod.capacity())
            && (is_lopsided || self.skew.is_some());

        let of_age = |is_warm: bool| ready().filter(move |sample| sample.is_warm == is_warm);
        for ((busy, successes), is_warm) in [(&mut self.young_work, false), (&mut self.warm_work, true)] {
            fade(busy, of_age(is_warm).map(|sample| work(sample).0).sum());
            fade(successes, of_age(is_warm).map(|sample| sample.report.inbound.successes() as f64).sum());
        }
        // What slows the warm pods too is not coldness.
        let warm_time = pod.hold_time.max(self.warm_work.0 / (self.warm_work.1 + 3.0));
        self.has_cold_pods =
            of_age(false).next().is_some() && self.young_work.0 > 1.5 * warm_time * (self.young_work.1 + 3.0);
        self.skew = (is_skewed && round.ready > 1 && !self.has_cold_pods)
            .then(|| self.hottest_rate / self.total_rate);
        self.skewed_rounds = self.skew.map_or(0, |_| self.skewed_rounds.saturating_add(1));

        fade(&mut self.throughput, round.per_second(|sample| worked_on(&sample.report)));
        if self.is_overloaded {
            let (throughput, has_cold_pods) = (self.throughput, self.has_cold_pods);
            self.growth.judge(
                now,
                Overload {
                    pods: round.ready,
                    throughput,
                    is_skewed: self.lasting_skew().is_some(),
                    has_cold_pods,
                },
            );
        } else {
            let errors = round.inbound(|traffic| traffic.errors);
            self.growth.rest(errors > round.inbound(Traffic::demand).map(|demand| FAILING_SHARE * demand));
        }
    }
}

/// Requests whose own work was done, whatever their callees then made of them.
fn worked_on(report: &Report) -> f64 {
    let failed_calls: f64 = report.callees.iter().map(|callee| callee.traffic.errors as f64).sum();
    report.inbound.successes() as f64 + failed_calls.min(report.inbound.errors as f64) + newly_waiting(report)
}
