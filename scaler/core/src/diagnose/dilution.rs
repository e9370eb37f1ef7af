//! Pods that make each other slower, as on a node that is short of CPU. Each one added looks like a dearer request,
//! and so calls for another, with no overload to judge it by.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::growth::TELLING_GROWTH;
use crate::Time;
use crate::observe::{Round, Work};
use crate::smoothing::Mean;

/// Only pods of this age are timed, so that cold ones do not count, and over this many rounds.
const SETTLED: Duration = Duration::from_secs(120);
const MEMORY: f64 = 30.0;
/// Added pods did harm if requests take this multiple of the time and a pod can serve that much less, at a
/// load within the second factor.
const SLOWER: f64 = 1.3;
const SAME_LOAD: f64 = 1.15;
/// Pods are judged for this long after the first was added, and then given up for the second time, which
/// doubles with each repeat at the same load, up to this often.
const JUDGED_FOR: Duration = Duration::from_secs(600);
const GIVEN_UP_FOR: Duration = Duration::from_secs(900);
const MOST_DOUBLINGS: u32 = 4;
/// The queue that they made takes this long to go.
const LEFT_OVER_QUEUE: Duration = Duration::from_secs(30);

/// How it was before pods were added.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Before {
    pods: u32,
    rate: f64,
    own_time: f64,
    capacity_per_pod: f64,
    is_overloaded: bool,
    at: Time,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Dilution {
    before: Before,
    given_up: Option<Time>,
    repeats: u32,
    /// Ready pods, and since when.
    count: (u32, Time),
    own_time: Mean,
    rate: Mean,
}

impl Dilution {
    pub fn futile_above(&self) -> Option<u32> {
        self.given_up.map(|_| self.before.pods)
    }

    /// A rollout changes the pods themselves, and pods added to an overload are judged by its throughput.
    pub fn update(
        &mut self,
        now: Time,
        round: &Round,
        rate: f64,
        capacity_per_pod: f64,
        is_rolling_out: bool,
        is_overloaded: bool,
    ) {
        let settled =
            round.samples.iter().filter(|it| it.is_ready() && it.age.is_none_or(|age| age >= SETTLED));
        let work = Work::sum(settled.map(|it| &it.work));
        self.own_time.add_weighted(work.own_time(), work.served, MEMORY * work.served);
        self.rate.add(rate, MEMORY);
        let rate = self.rate.value();
        if self.count.0 != round.ready {
            self.count = (round.ready, now);
        }
        let (before, own_time) = (self.before, self.own_time.value());
        let is_comparable = !is_rolling_out && !before.is_overloaded && rate < SAME_LOAD * before.rate;
        if let Some(since) = self.given_up {
            let is_short = is_overloaded && !now.is_within(LEFT_OVER_QUEUE, self.count.1);
            if is_comparable
                && !is_short
                && now.is_within(GIVEN_UP_FOR * (1 << self.repeats.min(MOST_DOUBLINGS)), since)
            {
                return;
            }
            self.repeats = if is_comparable && !is_short { self.repeats.saturating_add(1) } else { 0 };
            self.given_up = None;
        } else if is_comparable && round.ready > before.pods && now.is_within(JUDGED_FOR, before.at) {
            let has_grown = f64::from(round.ready) > (1.0 + TELLING_GROWTH) * f64::from(before.pods);
            let is_slower = before.own_time > 0.0 && own_time > SLOWER * before.own_time;
            self.given_up = (has_grown && is_slower && SLOWER * capacity_per_pod < before.capacity_per_pod)
                .then_some(now);
            return;
        }
        self.before = Before { pods: round.ready, rate, own_time, capacity_per_pod, is_overloaded, at: now };
    }
}
