//! Diagnose and trim: when the SLO breaks and the model says it should not, find who is short and remember it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::application::Application;
use super::entry::Unexplained;
use super::objective::Objective;
use crate::Time;
use crate::graph::Node;

/// A pod is kept this far below the load that hurt.
const BACK_OFF: f64 = 0.92;
/// How long that is remembered: twice as long each time that it hurts again.
const FIRST_MEMORY: Duration = Duration::from_secs(300);
const LONGEST_MEMORY: Duration = Duration::from_secs(3_600);
/// To be blamed, a service's queue must account for this share of the excess.
const LEAST_BLAME: f64 = 0.25;

/// The utilisation above which a service hurt its SLO.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Ceiling {
    utilisation: f64,
    set: Time,
    lasts: Duration,
}

impl Ceiling {
    pub fn utilisation(&self, now: Time) -> Option<f64> {
        now.is_within(self.lasts, self.set).then_some(self.utilisation)
    }
}

pub(super) fn blame(
    now: Time,
    application: &Application,
    nodes: &mut [Node],
    objective: &Objective,
    miss: &Unexplained,
    uses_power: bool,
) {
    let suspects = objective.visits.iter().filter_map(|&(member, visits)| {
        let index = application.members[member];
        let (node, learned) = (&nodes[index], &nodes[index].state.learned);
        let pod = node.estimate?.pod;
        let mean_wait = learned.queue_ratio * pod.hold_time;
        // Lost service power is queueing that falls on the slow requests.
        let power_lost = learned.unloaded_power().zip(node.state.observer.recent.service_power());
        let tail_factor =
            power_lost.filter(|_| uses_power).map_or(1.0, |(unloaded, power)| (unloaded / power).max(1.0));
        let utilisation = learned.arrivals.rate() / (f64::from(node.round.ready.max(1)) * pod.capacity());
        Some((visits * mean_wait * tail_factor, index, utilisation))
    });
    let Some((delay, index, utilisation)) = suspects.max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
    if delay < LEAST_BLAME * miss.excess_seconds || nodes[index].replicas > nodes[index].round.ready {
        return;
    }
    let ceiling = &mut nodes[index].state.auto.ceiling;
    let repeated = ceiling.filter(|old| now.is_within(old.lasts * 2, old.set));
    let lasts = repeated.map_or(FIRST_MEMORY, |old| (old.lasts * 2).min(LONGEST_MEMORY));
    *ceiling = Some(Ceiling { utilisation: (BACK_OFF * utilisation).max(0.3), set: now, lasts });
}
