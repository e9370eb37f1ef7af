//! What a pod served when it was last full. Contention or a quota can put that far below what its speed at
//! a lighter load promises, and a plan that believed the promise would overload it again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::sample::WarmSample;
use crate::Time;

const FEWEST_ROUNDS: u32 = 3;
const FEWEST_REQUESTS: f64 = 100.0;
/// Past this share of errors, work is being spent on requests that nobody waits for.
const TIMING_OUT: f64 = 0.02;
/// Too low a count of workers also makes pods look full, but their requests do not take this much longer.
const QUEUED: f64 = 4.0;
/// A promise of this multiple is false if it comes within these calm rounds. A later one is a new release's.
const FALSE_PROMISE: f64 = 1.2;
const AFTERMATH_ROUNDS: u32 = 30;
/// The limit rises by this factor in each period, in case the pods have changed. Each time that it is met
/// again, the period is four times as long.
const RELAXED: f64 = 1.1;
const FIRST_PERIOD: Duration = Duration::from_secs(600);
const LONGEST_PERIOD: Duration = Duration::from_secs(6 * 3_600);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Limit {
    rate_per_pod: f64,
    seen: Time,
    period: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
struct Flow {
    served: f64,
    pod_seconds: f64,
}

impl Flow {
    fn add(&mut self, keep: f64, served: f64, pod_seconds: f64) {
        *self =
            Self { served: self.served * keep + served, pod_seconds: self.pod_seconds * keep + pod_seconds };
    }

    /// This many standard errors from the mean.
    fn rate_per_pod(self, errors: f64) -> f64 {
        (self.served + errors * self.served.max(0.0).sqrt()) / self.pod_seconds
    }
}

/// An overload, and the rounds since.
#[derive(Clone, Copy, Debug, Default)]
struct Spell {
    flow: Flow,
    time_in_pod: f64,
    full_rounds: u32,
    calm_rounds: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Saturation {
    limit: Option<Limit>,
    #[serde(skip)]
    spell: Spell,
    #[serde(skip)]
    recent: Flow,
    /// What a pod served before the spell, and the promise then.
    #[serde(skip)]
    calm: (Flow, f64),
    #[serde(skip)]
    now: Time,
}

impl Saturation {
    pub fn rate_per_pod(&self) -> Option<f64> {
        let Limit { rate_per_pod, seen, period } = self.limit?;
        Some(rate_per_pod * RELAXED.powf(self.now.since(seen).div_duration_f64(period)))
    }

    /// `is_full` says that the pods could not have served more.
    pub fn add(&mut self, now: Time, sample: &WarmSample, is_full: bool) {
        let served = sample.tally.served(false);
        self.now = now;
        self.recent.add(0.8, served, sample.pod_seconds);
        let exceeds = |rate: f64| self.recent.rate_per_pod(-2.0) > FALSE_PROMISE * rate;
        if self.limit.is_some_and(|limit| exceeds(limit.rate_per_pod)) {
            self.limit = None;
        }
        if self.spell.full_rounds > 0 && exceeds(self.spell.flow.rate_per_pod(0.0)) {
            self.spell = Spell::default();
        }
        if is_full && sample.own_errors() <= TIMING_OUT * sample.tally.ended() {
            self.spell.flow.add(0.9, served, sample.pod_seconds);
            self.spell.full_rounds = self.spell.full_rounds.saturating_add(1);
            self.spell.time_in_pod = self.spell.time_in_pod.max(sample.tally.time_in_pod(false));
            self.spell.calm_rounds = 0;
        }
    }

    /// Takes the capacity that the other evidence gives, in a round with no overload.
    pub fn hear(&mut self, sample: &WarmSample, promise: f64) {
        self.spell.calm_rounds += 1;
        let Spell { flow, time_in_pod, full_rounds, calm_rounds } = self.spell;
        let rate_per_pod = flow.rate_per_pod(0.0);
        let was_queued =
            time_in_pod > QUEUED * sample.tally.time_in_pod(false) && sample.tally.ended() >= 5.0;
        if full_rounds == 0 {
            self.calm.0.add(0.95, sample.tally.served(false), sample.pod_seconds);
            self.calm.1 = promise;
        }
        // Pods that served less than they do with ease were held up by something else, which has passed.
        let with_ease = self.calm.0.rate_per_pod(-1.0) * (promise / self.calm.1).min(1.0);
        let was_held_up = FALSE_PROMISE * flow.rate_per_pod(1.0) < with_ease;
        let is_telling =
            was_queued && !was_held_up && full_rounds >= FEWEST_ROUNDS && flow.served >= FEWEST_REQUESTS;
        if is_telling && promise > FALSE_PROMISE * flow.rate_per_pod(1.0) {
            let period = self.limit.map_or(FIRST_PERIOD, |old| (old.period * 4).min(LONGEST_PERIOD));
            self.limit = Some(Limit { rate_per_pod, seen: self.now, period });
            self.spell = Spell::default();
        } else if calm_rounds >= AFTERMATH_ROUNDS {
            self.spell = Spell::default();
        }
    }
}
