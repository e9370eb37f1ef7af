//! Trim: remove a replica, watch, and remember the load on each pod if that hurt.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::graph::Node;

/// A step down is watched for this long, and while the load stays within this factor of what it was.
const TRIAL: Duration = Duration::from_secs(60);
const SAME_LOAD: f64 = 1.15;
/// A pod is kept this far below the load that hurt, but at no less than the second share of its capacity.
const BACK_OFF: f64 = 0.92;
const LEAST_UTILISATION: f64 = 0.2;
/// That says nothing of a release with this multiple of the capacity.
const CHEAPER: f64 = 2.2;
/// How long it is remembered: twice as long each time that it hurts again.
const FIRST_MEMORY: Duration = Duration::from_secs(300);
const LONGEST_MEMORY: Duration = Duration::from_secs(3_600);

/// A rate, and not a share of the capacity, since it is the capacity that proved wrong.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Ceiling {
    rate_per_pod: f64,
    capacity: f64,
    set: Time,
    lasts: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    at: Time,
    pods: u32,
    /// Past this, a miss is the forecast's fault.
    most_rate: f64,
}

/// What trimming one service has shown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Trim {
    ceiling: Option<Ceiling>,
    #[serde(skip)]
    step: Option<Step>,
}

impl Trim {
    pub fn most_per_pod(&self, now: Time, capacity: f64) -> Option<f64> {
        let holds = |it: &Ceiling| now.is_within(it.lasts, it.set) && capacity < CHEAPER * it.capacity;
        self.ceiling.filter(holds).map(|it| it.rate_per_pod)
    }

    /// Takes each round's load, and the lower count if one is asked for while all is well.
    pub fn watch(&mut self, now: Time, level: f64, planned_rate: f64, lower: Option<u32>) {
        let new =
            lower.map(|pods| Step { at: now, pods, most_rate: (SAME_LOAD * level).min(1.03 * planned_rate) });
        self.step = new.or(self.step).filter(|it| now.is_within(TRIAL, it.at) && level <= it.most_rate);
    }

    /// This service is the likeliest cause of a miss. If the model explains the miss, only a step can be at fault.
    pub fn blame(&mut self, now: Time, node: &Node, is_unexplained: bool) {
        let is_settled = node.replicas <= node.round.ready;
        let stepped = self.step.take().map(|step| step.pods);
        let Some(pods) = stepped.or((is_unexplained && is_settled).then_some(node.round.ready)) else {
            return;
        };
        let Some(capacity) = node.estimate.map(|estimate| estimate.pod.capacity()) else { return };
        let hurt_at = node.state.learned.arrivals.rate() / f64::from(pods.max(1));
        let rate_per_pod = (BACK_OFF * hurt_at).max(LEAST_UTILISATION * capacity);
        let repeated = self.ceiling.filter(|old| now.is_within(old.lasts * 2, old.set));
        let lasts = repeated.map_or(FIRST_MEMORY, |old| (old.lasts * 2).min(LONGEST_MEMORY));
        self.ceiling = Some(Ceiling { rate_per_pod, capacity, set: now, lasts });
    }
}
