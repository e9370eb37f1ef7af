//! Plan: the counts for a whole application at once, so that no tier waits for the one before it.

use super::application::Application;
use super::demand::Demand;
use super::freedom::{Stake, pods_for};
use super::memory::Memory;
use super::objective::Objective;
use super::search::{Choice, cheapest};
use crate::graph::{Node, Proposal};
use crate::{Reason, Time, safety};

/// A pod given up takes a lead to get back. So a lower count must stand for this share of the lead, and for
/// the second share of the age of any pod that is younger than that.
const PATIENCE: (f64, f64) = (0.07, 0.6);

/// Sets each member's proposal. `extra` is the rate needed for a backlog.
pub(super) fn propose(
    now: Time,
    application: &Application,
    nodes: &mut [Node],
    memories: &mut [&mut Memory],
    objectives: &[Objective],
    demand: &Demand,
    extra: &[f64],
) {
    let members = &application.members;
    let mut survey = std::mem::take(&mut memories[0].survey);
    let of_members: Vec<&Node> = members.iter().map(|&index| &nodes[index]).collect();
    let is_calm = of_members
        .iter()
        .all(|node| node.missed_target().is_none() && !node.state.learned.condition.is_overloaded);
    let stakes = Stake::all(&of_members, &demand.level, objectives, survey.spare_seconds);
    let free_at =
        |member: usize, rate: f64| stakes[member].freedom(now, of_members[member], memories[member], rate);
    let bound = |member: usize, free: &Choice| stakes[member].within_bounds(of_members[member], free);
    survey.advance(demand, objectives, |member, rate| {
        let (free, _) = free_at(member, rate);
        if demand.acts { bound(member, &free) } else { free }
    });
    let (free, reasons): (Vec<Choice>, Vec<Reason>) =
        demand.planned.iter().enumerate().map(|(member, &rate)| free_at(member, rate)).unzip();
    let bounded: Vec<Choice> = free.iter().enumerate().map(|(member, free)| bound(member, free)).collect();
    memories[0].survey = survey;

    let counts = cheapest(&bounded, objectives);
    let is_held = |member: usize| {
        let (count, bounded, free) = (counts[member], &bounded[member], &free[member]);
        free.least < free.most && (count == bounded.most || count == bounded.least && count > free.least)
    };
    let advice = if (0..members.len()).any(is_held) { cheapest(&free, objectives) } else { Vec::new() };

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
        wanted = settle(now, node, memories[member], wanted, f64::from(demand.lead[member]));
        let is_floor = wanted <= free[member].least;
        let mut reason = if is_floor || free[member].pod.is_none() { reasons[member] } else { Reason::Load };
        if let Some(pod) = free[member].pod.filter(|_| extra[member] > 0.0) {
            let draining = pods_for(demand.level[member] + extra[member], pod.capacity());
            (wanted, reason) = if draining > wanted { (draining, Reason::Backlog) } else { (wanted, reason) };
        }
        if let Some(estimate) = node.estimate {
            // Only Ready pods are capacity. The cap stops a fault that makes every pod unready from running away.
            wanted += node.workload.lost_pods().min(wanted);
            if node.state.learned.condition.is_on_trial() && !estimate.is_delayed {
                wanted = wanted.min(node.replicas);
            }
        }
        let lower = (is_calm && wanted < node.round.ready.min(node.replicas)).then_some(wanted);
        memories[member].trim.watch(now, demand.level[member], demand.planned[member], lower);
        node.proposal = Proposal {
            // Only a bound moves a count that has not been learned, and the safety rules name it.
            wanted: if reason == Reason::Learning { node.replicas } else { wanted },
            reason,
            planned_rate: Some(demand.planned[member]),
            rate: Some(demand.level[member]),
        };
    }
}

/// Records the plan, and gives the count that follows from it: a higher one at once, a lower once it has stood.
fn settle(now: Time, node: &Node, memory: &mut Memory, wanted: u32, lead: f64) -> u32 {
    memory.planned = Some(wanted);
    let before = memory.kept.min(node.replicas);
    let ages = node.workload.pods.iter().map(|pod| now.since(pod.created).as_secs_f64());
    let patience = PATIENCE.0 * lead + PATIENCE.1 * ages.filter(|&age| age < lead).fold(0.0, f64::max);
    memory.surplus_rounds = if wanted < before { memory.surplus_rounds + 1 } else { 0 };
    let has_stood = f64::from(memory.surplus_rounds) > patience;
    memory.kept = if has_stood { wanted } else { wanted.max(before) };
    memory.kept
}
