//! Plan: the counts for a whole application at once, so that no tier waits for the one before it.

use super::application::Application;
use super::demand::Demand;
use super::objective::Objective;
use super::search::{Choice, cheapest, slack};
use crate::forecast::Slack;
use crate::graph::{Node, Proposal};
use crate::{PodState, Reason, Time, safety};

/// However little it matters to the percentile, no service is planned busier than this. The second
/// holds where the SLOs have room for a second of queue.
const BUSIEST: (f64, f64) = (0.95, 0.97);
/// Nor with a mean wait above this share of the tightest target over it.
const LONGEST_WAIT: f64 = 0.5;
/// A service that cannot grow is a bottleneck once its waits alone take this share of a target.
const BOTTLENECK: f64 = 0.3;
const MOST_REPLICAS: u32 = 100_000;
/// In blocks of the window.
const SLACK_MEMORY: f64 = 12.0;

/// Sets each member's proposal. `extra` is the rate needed for a backlog.
pub(super) fn propose(
    now: Time,
    application: &Application,
    nodes: &mut [Node],
    objectives: &[Objective],
    demand: &Demand,
    extra: &[f64],
) {
    let members = &application.members;
    let mut tightest = vec![f64::MAX; members.len()];
    let mut weights = vec![0.0f64; members.len()];
    for objective in objectives {
        for &(member, visits) in &objective.visits {
            tightest[member] = tightest[member].min(objective.target);
            weights[member] = weights[member].max(visits / objective.target);
        }
    }
    let (free, reasons): (Vec<Choice>, Vec<Reason>) = members
        .iter()
        .enumerate()
        .map(|(member, &index)| freedom(now, &nodes[index], demand.planned[member], tightest[member]))
        .unzip();

    // The others make up for a service that is held back, but not for a bottleneck.
    let bounded = members.iter().zip(&free).zip(weights).map(|((&index, choice), weight)| {
        let node = &nodes[index];
        let bounds =
            if node.advice_only().is_none() { safety::bounds(node) } else { node.replicas..=node.replicas };
        let within = |pods: u32| pods.clamp(*bounds.start(), *bounds.end());
        let most = within(choice.most);
        let is_bottleneck = weight * choice.wait(most) > BOTTLENECK;
        let least = if is_bottleneck { most } else { within(choice.least) };
        Choice { least, most, pod: choice.pod.filter(|_| !is_bottleneck), ..choice.clone() }
    });
    let bounded: Vec<Choice> = bounded.collect();
    let counts = cheapest(&bounded, objectives);
    let is_held = |member: usize| {
        let (count, bounded, free) = (counts[member], &bounded[member], &free[member]);
        free.least < free.most && (count == bounded.most || count == bounded.least && count > free.least)
    };
    let advice = if (0..members.len()).any(is_held) { cheapest(&free, objectives) } else { Vec::new() };

    if nodes[members[0]].round.slid {
        let counts = if advice.is_empty() { &counts } else { &advice };
        let (known, found) = (nodes[members[0]].state.auto.slack, slack(&free, counts, objectives));
        let blend = |known: f64, found: f64| known + (found - known) / SLACK_MEMORY;
        let slack = Slack {
            late: blend(known.late, found.late),
            saturated: blend(known.saturated, found.saturated),
            queue: blend(known.queue, found.queue),
        };
        members.iter().for_each(|&index| nodes[index].state.auto.slack = slack);
    }

    for (member, &index) in members.iter().enumerate() {
        let node = &mut nodes[index];
        let mut wanted = counts[member];
        if is_held(member) {
            // The safety rules bring it back to the same bound, and name it.
            let lowest = if node.advice_only().is_some() || wanted == *safety::bounds(node).start() {
                0
            } else {
                wanted
            };
            let highest = if wanted == bounded[member].most { u32::MAX } else { wanted };
            wanted = advice[member].clamp(lowest, highest);
        }
        node.state.auto.planned = Some(wanted);
        let is_floor = wanted <= free[member].least;
        let mut reason = if is_floor || free[member].pod.is_none() { reasons[member] } else { Reason::Load };
        if let Some(pod) = free[member].pod.filter(|_| extra[member] > 0.0) {
            let draining = pods_for(demand.level[member] + extra[member], pod.capacity());
            (wanted, reason) = if draining > wanted { (draining, Reason::Backlog) } else { (wanted, reason) };
        }
        if let Some(estimate) = node.estimate {
            // Only Ready pods are capacity. The cap stops a fault that makes every pod unready from running away.
            wanted += node.workload.count(PodState::Unready).min(wanted);
            if node.state.learned.condition.is_on_trial() && !estimate.is_delayed {
                wanted = wanted.min(node.replicas);
            }
        }
        node.proposal = Proposal {
            // Only a bound moves a count that has not been learned, and the safety rules name it.
            wanted: if reason == Reason::Learning { node.replicas } else { wanted },
            reason,
            planned_rate: Some(demand.planned[member]),
            rate: Some(demand.level[member]),
        };
    }
}

/// What a service may be given if bounds and modes were no object, and the reason for its floor.
fn freedom(now: Time, node: &Node, rate: f64, tightest_target: f64) -> (Choice, Reason) {
    let usual = node.state.auto.planned.unwrap_or(node.replicas);
    let cores_per_pod = node.workload.cores_per_pod.max(0.01);
    let fixed = |pods: u32| Choice { pod: None, rate, cores_per_pod, least: pods, most: pods, usual };
    let Some(estimate) = node.estimate else { return (fixed(node.replicas), Reason::Learning) };
    if let Some(pods) = node.state.learned.condition.futile_above() {
        return (fixed(pods), Reason::Load);
    }
    let pod = estimate.pod;
    let busiest = if node.state.auto.slack.queue < 1.0 { BUSIEST.0 } else { BUSIEST.1 };
    let mut least = pods_for(rate, busiest * pod.capacity());
    while least < MOST_REPLICAS && pod.wait(least, rate) > (LONGEST_WAIT * tightest_target).max(pod.hold_time)
    {
        least += (least / 32).max(1);
    }
    let mut reason = Reason::Load;
    if let Some(utilisation) = node.state.auto.ceiling.and_then(|ceiling| ceiling.utilisation(now)) {
        let rate_per_pod = utilisation * pod.capacity();
        if pods_for(rate, rate_per_pod) > least {
            (least, reason) = (pods_for(rate, rate_per_pod), Reason::HurtBefore { rate_per_pod });
        }
    }
    (Choice { pod: Some(pod), rate, cores_per_pod, least, most: MOST_REPLICAS.max(least), usual }, reason)
}

fn pods_for(rate: f64, rate_per_pod: f64) -> u32 {
    ((rate / rate_per_pod).ceil() as u32).clamp(1, MOST_REPLICAS)
}
