//! What the safety rules remember of one workload. All of it but [`Recent`] is in the checkpoint.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::long_holds::HeldRounds;
use super::signs::Signs;
use super::writers::Writers;
use crate::{PodState, Time, Workload};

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
/// Calls fall off before a failure shows, so a fall is followed over this many rounds.
const FALLING_CALLS_ROUNDS: f64 = 60.0;
/// Endpoints can trail a shrink by this long.
const ENDPOINT_LAG: Duration = Duration::from_secs(45);
const ROLLBACK_WINDOW: Duration = Duration::from_secs(900);
/// A version is being drained once its share of a Service is this far below its recent peak.
const DRAINED_BELOW: f64 = 0.7;
/// Work that the mesh cannot see holds a workload once it takes this share of its CPU.
const UNSEEN_SHARE: f64 = 0.5;
/// A metrics API that has been silent for this long is taken to be removed.
const LONGEST_METRICS_OUTAGE: Duration = Duration::from_secs(24 * 3_600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Guard {
    pub writers: Writers,
    pub(super) held_rounds: HeldRounds,
    peak_share: Option<(f64, Time)>,
    highest_rate_per_pod: f64,
    healthy_call_rate: Option<f64>,
    /// When each was last so.
    drained: Option<Time>,
    shrunk: Option<Time>,
    unseen_work: Option<Time>,
    #[serde(skip)]
    recent: Recent,
}

/// What a restart loses. The full window that a shrink then needs outlasts all of it.
#[derive(Clone, Debug, Default)]
struct Recent {
    last_round: Time,
    complete_rounds: u32,
    overloaded: Option<Time>,
    failing: Option<Time>,
    rate_per_pod: f64,
    serving: VecDeque<u32>,
    /// The metrics API trails the reports by up to a minute, so it is set against a fading peak.
    peak_busy_workers: f64,
}

/// When something was last so, until `span` has passed.
fn note(seen: &mut Option<Time>, now: Time, is_so: bool, span: Duration) {
    *seen = if is_so { Some(now) } else { seen.filter(|&at| now.is_within(span, at)) };
}

impl Guard {
    /// Keeps only what a checkpoint stores.
    pub fn after_restart(self) -> Self {
        Self { writers: self.writers.after_restart(), recent: Recent::default(), ..self }
    }

    pub(super) fn update(&mut self, now: Time, workload: &Workload, signs: &Signs) {
        let recent = &mut self.recent;
        let follows_on = now.is_within(LONGEST_ROUND, std::mem::replace(&mut recent.last_round, now));
        recent.complete_rounds =
            if signs.is_complete && follows_on { recent.complete_rounds.saturating_add(1) } else { 0 };
        note(&mut recent.overloaded, now, signs.is_overloaded, TROUBLE_LINGERS);
        note(&mut recent.failing, now, signs.is_failing, TROUBLE_LINGERS);
        recent.serving.push_front(signs.serving);
        recent.serving.truncate(STEP_ROUNDS);
        recent.peak_busy_workers = signs.busy_workers.max(recent.peak_busy_workers * 0.99);
        if !self.is_overloaded() && !self.is_failing() {
            self.note_healthy_load(signs);
        }
        self.note_unseen_work(now, workload, signs);
        if signs.has_data {
            // Alone behind its Service, it has all of the traffic.
            self.note_share(now, signs.service_share.unwrap_or(1.0));
        }
    }

    fn note_healthy_load(&mut self, signs: &Signs) {
        let rate_per_pod = &mut self.recent.rate_per_pod;
        *rate_per_pod += (signs.rate / f64::from(signs.serving.max(1)) - *rate_per_pod) / TRIAL_ROUNDS;
        self.highest_rate_per_pod = self.highest_rate_per_pod.max(*rate_per_pod);
        if signs.is_complete && (signs.call_rate > 0.0 || self.healthy_call_rate.is_some()) {
            let usual = self.healthy_call_rate.get_or_insert(signs.call_rate);
            let rounds = if signs.call_rate > *usual { TRIAL_ROUNDS } else { FALLING_CALLS_ROUNDS };
            *usual += (signs.call_rate - *usual) / rounds;
        }
    }

    /// Only figures for every Ready pod lift the hold. With fewer, or none, it stays as it was.
    fn note_unseen_work(&mut self, now: Time, workload: &Workload, signs: &Signs) {
        let allowance = UNSEEN_SHARE * workload.cores_per_pod * f64::from(workload.count(PodState::Ready));
        let used = workload.cores_used.filter(|_| signs.is_complete);
        let is_busy = used.map(|used| used - self.recent.peak_busy_workers > allowance);
        note(&mut self.unseen_work, now, is_busy == Some(true), LONGEST_METRICS_OUTAGE);
        self.unseen_work.take_if(|_| is_busy == Some(false) && !workload.usage_is_partial);
    }

    fn note_share(&mut self, now: Time, share: f64) {
        if self
            .peak_share
            .is_none_or(|(peak, at)| share >= 0.95 * peak || !now.is_within(ROLLBACK_WINDOW, at))
        {
            self.peak_share = Some((share, now));
        }
        // A rollback takes a moment to show in full.
        let is_drained = self.peak_share.is_some_and(|(peak, _)| share < DRAINED_BELOW * peak);
        note(&mut self.drained, now, is_drained, ENDPOINT_LAG);
    }

    pub fn applied(&mut self, now: Time, replicas: u32) {
        if self.recent.serving.front().is_some_and(|&serving| replicas < serving) {
            self.shrunk = Some(now);
        }
        self.writers.applied(now, replicas);
    }

    pub fn has_just_shrunk(&self, now: Time) -> bool {
        self.shrunk.is_some_and(|at| now.is_within(ENDPOINT_LAG, at))
    }

    pub(super) fn has_full_window(&self) -> bool {
        self.recent.complete_rounds >= FULL_WINDOW_ROUNDS
    }

    pub(super) fn is_overloaded(&self) -> bool {
        self.recent.overloaded.is_some()
    }

    pub(super) fn is_failing(&self) -> bool {
        self.recent.failing.is_some()
    }

    pub(super) fn is_drained(&self) -> bool {
        self.drained.is_some()
    }

    pub(super) fn has_unseen_work(&self) -> bool {
        self.unseen_work.is_some()
    }

    /// Its calls to other workloads each second, when it was last well.
    pub(super) fn healthy_call_rate(&self) -> Option<f64> {
        self.healthy_call_rate
    }

    pub(super) fn step_floor(&self, rate: f64) -> u32 {
        let before = self.recent.serving.iter().copied().max().unwrap_or(0);
        let tried = (rate / (UNTRIED_LOAD * self.highest_rate_per_pod)).ceil() as u32;
        // Among few pods, even one is a larger step than that.
        let has_settled = rate <= 1.1 * self.highest_rate_per_pod * f64::from(before);
        before.saturating_sub((before / 4).max(1)).max(tried.min(before.saturating_sub(has_settled.into())))
    }
}
