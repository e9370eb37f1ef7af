//! What the safety rules remember of one workload.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::writers::Writers;
use crate::Time;

/// Rounds of complete data that a shrink needs.
const FULL_WINDOW_ROUNDS: u32 = 30;
/// A longer gap between rounds is a gap in the data.
const LONGEST_ROUND: Duration = Duration::from_secs(5);
/// Trouble keeps a workload from shrinking for this long after it was last seen.
const TROUBLE_LINGERS: Duration = Duration::from_secs(3);
/// A workload loses at most a quarter of its Ready pods, or one, in this many rounds.
const STEP_ROUNDS: usize = 3;
/// A shrink puts at most this multiple of the highest load that they have carried on the remaining pods,
/// so a limit that no model foresaw is met gently. A load counts once it has lasted about this many rounds.
const UNTRIED_LOAD: f64 = 1.3;
const TRIAL_ROUNDS: f64 = 10.0;
/// Endpoints can trail a shrink by this long.
const ENDPOINT_LAG: Duration = Duration::from_secs(45);
const ROLLBACK_WINDOW: Duration = Duration::from_secs(900);
/// A version is being drained once its share of a Service is this far below its recent peak.
const DRAINED_BELOW: f64 = 0.7;

/// What the guard is told each round.
pub(super) struct Signs {
    pub is_complete: bool,
    pub is_overloaded: bool,
    pub is_failing: bool,
    /// Ready pods that its count still covers.
    pub serving: u32,
    pub service_share: Option<f64>,
    pub busy_workers: f64,
    pub rate: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Guard {
    pub writers: Writers,
    peak_share: Option<(f64, Time)>,
    highest_rate_per_pod: f64,
    #[serde(skip)]
    rate_per_pod: f64,
    #[serde(skip)]
    drained: Option<Time>,
    #[serde(skip)]
    last_round: Time,
    #[serde(skip)]
    complete_rounds: u32,
    #[serde(skip)]
    overloaded: Option<Time>,
    #[serde(skip)]
    failing: Option<Time>,
    #[serde(skip)]
    shrunk: Option<Time>,
    #[serde(skip)]
    serving: VecDeque<u32>,
    /// The metrics API trails the reports by up to a minute, so it is set against a fading peak.
    #[serde(skip)]
    pub(super) peak_busy_workers: f64,
}

impl Guard {
    /// Keeps only what a checkpoint stores.
    pub fn after_restart(self) -> Self {
        let Self { writers, peak_share, highest_rate_per_pod, .. } = self;
        Self { writers, peak_share, highest_rate_per_pod, ..Self::default() }
    }

    pub(super) fn update(&mut self, now: Time, signs: &Signs) {
        let follows_on = now.is_within(LONGEST_ROUND, std::mem::replace(&mut self.last_round, now));
        self.complete_rounds =
            if signs.is_complete && follows_on { self.complete_rounds.saturating_add(1) } else { 0 };
        for (seen, is_so) in
            [(&mut self.overloaded, signs.is_overloaded), (&mut self.failing, signs.is_failing)]
        {
            *seen = if is_so { Some(now) } else { seen.filter(|&at| now.is_within(TROUBLE_LINGERS, at)) };
        }
        if self.overloaded.is_none() && self.failing.is_none() {
            self.rate_per_pod +=
                (signs.rate / f64::from(signs.serving.max(1)) - self.rate_per_pod) / TRIAL_ROUNDS;
            self.highest_rate_per_pod = self.highest_rate_per_pod.max(self.rate_per_pod);
        }
        self.serving.push_front(signs.serving);
        self.serving.truncate(STEP_ROUNDS);
        self.peak_busy_workers = signs.busy_workers.max(self.peak_busy_workers * 0.99);

        // Alone behind its Service, it has all of the traffic.
        let share = signs.service_share.unwrap_or(1.0);

        if self
            .peak_share
            .is_none_or(|(peak, at)| share >= 0.95 * peak || !now.is_within(ROLLBACK_WINDOW, at))
        {
            self.peak_share = Some((share, now));
        }
        // A rollback takes a moment to show in full.
        let is_drained = self.peak_share.is_some_and(|(peak, _)| share < DRAINED_BELOW * peak);
        self.drained =
            if is_drained { Some(now) } else { self.drained.filter(|&at| now.is_within(ENDPOINT_LAG, at)) };
    }

    pub fn applied(&mut self, now: Time, replicas: u32) {
        if self.serving.front().is_some_and(|&serving| replicas < serving) {
            self.shrunk = Some(now);
        }
        self.writers.applied(now, replicas);
    }

    pub fn has_just_shrunk(&self, now: Time) -> bool {
        self.shrunk.is_some_and(|at| now.is_within(ENDPOINT_LAG, at))
    }

    pub(super) fn has_full_window(&self) -> bool {
        self.complete_rounds >= FULL_WINDOW_ROUNDS
    }

    pub(super) fn is_overloaded(&self) -> bool {
        self.overloaded.is_some()
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failing.is_some()
    }

    pub(super) fn is_drained(&self) -> bool {
        self.drained.is_some()
    }

    pub(super) fn step_floor(&self, rate: f64) -> u32 {
        let before = self.serving.iter().copied().max().unwrap_or(0);
        let tried = (rate / (UNTRIED_LOAD * self.highest_rate_per_pod)).ceil() as u32;
        // Among few pods, even one is a larger step than that.
        let has_settled = rate <= 1.1 * self.highest_rate_per_pod * f64::from(before);
        before.saturating_sub((before / 4).max(1)).max(tried.min(before.saturating_sub(has_settled.into())))
    }
}
