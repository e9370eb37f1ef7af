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
/// To be blamed, a service must account for this share of the excess.
const LEAST_BLAME: f64 = 0.25;
/// Service power falls by this factor by chance.
const POWER_NOISE: f64 = 1.2;
/// The requests that break an SLO lose this multiple of what those at P90 do.
const TAIL_OVER_P90: f64 = 2.0;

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
        let callees_lost: f64 =
            node.edges.iter().map(|edge| edge.awaited * lost_power(&nodes[edge.to])).sum();
        let stall = if uses_power { TAIL_OVER_P90 * (lost_power(node) - callees_lost) } else { 0.0 };
        let delay = stall.max(learned.queue_ratio * pod.hold_time);
        let utilisation = learned.arrivals.rate() / (f64::from(node.round.ready.max(1)) * pod.capacity());
        Some((visits * delay, index, utilisation))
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

/// Seconds by which P90 is above what its unloaded service power would give. A stall that queues nobody, such as
/// a used-up CPU quota, shows only here.
fn lost_power(node: &Node) -> f64 {
    let recent = &node.state.observer.recent;
    let usual_p90 = recent.p50.zip(node.state.learned.unloaded_power()).map(|(p50, power)| p50 / power);
    recent.p90.zip(usual_p90).map_or(0.0, |(p90, usual)| (p90 - POWER_NOISE * usual).max(0.0))
}
