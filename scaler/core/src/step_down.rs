//! Step down: the one way that a count falls. Within loads that pods have carried, a step may be large. Past them it
//! is a trial: remove a little, watch, and keep or put back.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::diagnose::Health;
use crate::graph::Node;
use crate::learn::Estimate;
use crate::plan::{Need, pods_for};
use crate::smoothing::Mean;
use crate::{PodState, Priority, Reason, Settings, Stage, Time};

/// A pod given up takes a start-up and a warm-up to get back. So a lower count must have been enough for this
/// multiple of those, within these bounds in seconds. Under `priority: cost` it waits for the share that follows.
const PATIENCE: f64 = 1.3;
const SHORTEST_PATIENCE: f64 = 45.0;
const LONGEST_PATIENCE: f64 = 600.0;
const SHARE_FOR_COST: f64 = 0.5;
/// A pod that has been starting for this multiple of the usual time is not waited for.
const SLOWEST_START: f64 = 2.0;
/// The time of this many requests counts too, since slow ones show a change slowly.
const REQUEST_TIMES: f64 = 4.0;
/// Needs lapse together, once in this share of that time, so that a falling load makes a few large steps.
const BATCH_SHARE: f64 = 0.5;
/// A trial puts at most this multiple of the highest load that they have carried on the pods, or removes one.
const TRIAL_LOAD: f64 = 1.2;
const TRIAL: Duration = Duration::from_secs(25);
/// Up to this share of a capacity that has been measured, a step needs no trial.
const SURELY_IDLE: f64 = 0.5;
/// If load rises by this factor during a trial, what follows is the forecast's fault.
const SAME_LOAD: f64 = 1.15;
/// A trial has hurt if requests take this multiple of the belief's upper bound, and either an SLO is missed or
/// service power falls to this share of what it was.
const SLOWER: f64 = 1.3;
const LOST_POWER: f64 = 0.75;
/// Pods are then kept to this share of the load that hurt: at first for this long, and twice as long each time.
const BACK_OFF: f64 = 0.92;
const FIRST_MEMORY: Duration = Duration::from_secs(600);
const LONGEST_MEMORY: Duration = Duration::from_secs(4 * 3_600);
/// That says nothing of a release with this multiple of the capacity.
const CHEAPER: f64 = 2.2;
/// Work that falls within a minute below this share, and the second share of its mean, has collapsed. It is likely
/// to come back all at once.
const COLLAPSE: (f64, f64) = (0.2, 0.4);
const COLLAPSE_HOLD: Duration = Duration::from_secs(600);
/// In rounds: the mean is over the first, and is trusted after the second.
const USUAL_WORK_MEMORY: (f64, f64) = (1_800.0, 300.0);
const LEAST_WORK: f64 = 1.0;

/// A rate, and not a share of the capacity, since it is the capacity that proved wrong.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Ceiling {
    rate_per_pod: f64,
    capacity: f64,
    set: Time,
    lasts: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    began: Time,
    pods: u32,
    level: f64,
    belief: Estimate,
    service_power: Option<f64>,
    own_time: Mean,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StepDown {
    ceiling: Option<Ceiling>,
    collapsed: Option<Time>,
    /// The log of the fully busy pods that the load needs, plus [`LEAST_WORK`]. So a spike hardly moves it.
    usual_work: Mean,
    #[serde(skip)]
    recent_work: VecDeque<f64>,
    /// The needs that may still be the highest of the last patience, oldest and so highest first.
    #[serde(skip)]
    needs: VecDeque<(Time, u32)>,
    #[serde(skip)]
    trial: Option<Trial>,
}

/// One service in one round.
pub(crate) struct Situation<'a> {
    pub node: &'a Node<'a>,
    /// Its count, or the last advice where it is only advised.
    pub count: u32,
    pub need: Need,
    pub level: f64,
    pub priority: Priority,
    pub is_slo_missed: bool,
}

impl StepDown {
    /// The count to have now, and why.
    pub fn count(&mut self, now: Time, settings: &Settings, situation: &Situation) -> (u32, Reason) {
        let &Situation { node, count, need, level, .. } = situation;
        let is_futile = need.reason == Reason::PodsDidNotHelp;
        let Some(estimate) = node.estimate.filter(|_| !is_futile && need.reason != Reason::Learning) else {
            self.needs = Vec::from_iter(is_futile.then_some((now, need.steady))).into();
            return (need.now, need.reason);
        };
        let acts = node.advice_only().is_none();
        self.watch_for_collapse(now, level / estimate.pod.capacity());
        self.judge_trial(now, settings, situation, &estimate);

        let mut wanted = (need.now, need.reason);
        let mut at_least = |pods: u32, reason| wanted = if pods > wanted.0 { (pods, reason) } else { wanted };
        let ceiling = self
            .ceiling
            .filter(|it| now.is_within(it.lasts, it.set) && estimate.pod.capacity() < CHEAPER * it.capacity);
        if let Some(Ceiling { rate_per_pod, .. }) = ceiling {
            at_least(pods_for(level, rate_per_pod), Reason::HurtBefore { rate_per_pod });
        }
        at_least(self.highest_recent_need(now, situation).min(count), Reason::RecentlyNeeded);
        if self.collapsed.is_some() {
            at_least(count, Reason::LoadCollapsed);
        }
        if acts && has_new_pods(now, node) {
            at_least(count - node.workload.count(PodState::Unschedulable).min(count), Reason::PodsWarming);
        }
        if !acts || wanted.0 >= count.min(node.round.ready) || !settings.uses(Stage::StepDown) {
            return wanted;
        }
        self.step(now, situation, estimate, wanted)
    }

    fn step(
        &mut self,
        now: Time,
        situation: &Situation,
        estimate: Estimate,
        wanted: (u32, Reason),
    ) -> (u32, Reason) {
        let &Situation { node, count, level, .. } = situation;
        let idle = if estimate.is_lower_bound { 0.0 } else { SURELY_IDLE * estimate.pod.capacity() };
        let safe = pods_for(level, estimate.tried_rate.max(idle)).min(count);
        if safe <= wanted.0 {
            return wanted;
        }
        if self.trial.is_some_and(|trial| trial.pods >= count) {
            return (count, Reason::SteppingDown);
        }
        let pods = pods_for(level, TRIAL_LOAD * estimate.tried_rate).min(safe - 1).max(wanted.0);
        let service_power = node.state.observer.recent.service_power();
        self.trial = Some(Trial {
            began: now,
            pods,
            level,
            belief: estimate,
            service_power,
            own_time: Mean::default(),
        });
        (pods, Reason::SteppingDown)
    }

    fn judge_trial(&mut self, now: Time, settings: &Settings, situation: &Situation, estimate: &Estimate) {
        let &Situation { node, level, is_slo_missed, .. } = situation;
        self.trial.take_if(|it| !now.is_within(TRIAL, it.began) || level > SAME_LOAD * it.level);
        let Some(trial) = self.trial.as_mut().filter(|it| node.round.ready <= it.pods) else { return };
        let work = node.round.ready_work();
        trial.own_time.add_weighted(work.own_time(), work.served, 5.0 * level);

        let rate_per_pod = level / f64::from(trial.pods);
        let is_slower = trial.own_time.weight() >= (3.0 * level).max(30.0)
            && trial.own_time.value() > SLOWER * trial.belief.time_at(trial.pods, rate_per_pod, 1.0, 1.0);
        let powers = node.state.observer.recent.service_power().zip(trial.service_power);
        let has_lost_power = settings.uses(Stage::ServicePower)
            && powers.is_some_and(|(now, before)| now < LOST_POWER * before);
        if is_slower && (is_slo_missed || has_lost_power)
            || node.state.diagnosis.now.health == Health::Shedding
        {
            let repeated = self.ceiling.filter(|old| now.is_within(old.lasts * 2, old.set));
            let lasts = repeated.map_or(FIRST_MEMORY, |old| (old.lasts * 2).min(LONGEST_MEMORY));
            let (rate_per_pod, capacity) = (BACK_OFF * rate_per_pod, estimate.pod.capacity());
            (self.ceiling, self.trial) = (Some(Ceiling { rate_per_pod, capacity, set: now, lasts }), None);
        }
    }

    /// At first that is the count that it found, so an early estimate shrinks nothing.
    fn highest_recent_need(
        &mut self,
        now: Time,
        &Situation { node, count, need, priority, .. }: &Situation,
    ) -> u32 {
        if self.needs.is_empty() && node.advice_only().is_none() {
            self.needs.push_back((now, count));
        }
        let learned = &node.state.learned;
        let share = if priority == Priority::Cost { SHARE_FOR_COST } else { 1.0 };
        let to_settle = REQUEST_TIMES * node.estimate.map_or(0.0, |it| it.own_time);
        let seconds =
            PATIENCE * (learned.startup.seconds() + learned.warmup_time().as_secs_f64() + to_settle);
        let patience = Duration::from_secs_f64(share * seconds.clamp(SHORTEST_PATIENCE, LONGEST_PATIENCE));
        let needed = if self.collapsed.is_some() { count } else { need.steady };
        let since = Time(now.0 - now.0 % (BATCH_SHARE * patience.as_micros() as f64) as u64);
        self.needs.retain(|&(at, pods)| pods > needed && since.is_within(patience, at));
        self.needs.push_back((now, needed));
        self.needs[0].1
    }

    fn watch_for_collapse(&mut self, now: Time, work: f64) {
        self.recent_work.push_front(work);
        self.recent_work.truncate(60);
        let before = self.recent_work.back().copied().unwrap_or(work);
        let is_low = self.usual_work.weight() >= USUAL_WORK_MEMORY.1
            && work < COLLAPSE.1 * (self.usual_work.value().exp() - LEAST_WORK);
        self.collapsed.take_if(|since| !is_low || !now.is_within(COLLAPSE_HOLD, *since));
        if is_low && work < COLLAPSE.0 * before {
            self.collapsed.get_or_insert(now);
        }
        self.usual_work.add((work + LEAST_WORK).ln(), USUAL_WORK_MEMORY.0);
    }
}

/// A pod that was asked for gets to start and warm, unless it takes far longer than others have.
fn has_new_pods(now: Time, node: &Node) -> bool {
    let learned = &node.state.learned;
    let (startup, warmup) = (learned.startup.seconds(), learned.warmup_time());
    node.workload.pods.iter().any(|pod| match pod.state {
        PodState::Starting => now.since(pod.created).as_secs_f64() < SLOWEST_START * startup,
        PodState::Ready => {
            pod.ready_since.is_some_and(|since| now.since(since) < warmup.max(Duration::from_secs(10)))
        }
        _ => false,
    })
}
