//! The `auto` strategy: forecast the load at the entries, and plan the whole call graph for it.

mod application;
mod backlog;
mod demand;
mod diagnose;
mod entry;
mod freedom;
mod memory;
mod objective;
mod plan;
mod search;
mod survey;
mod tail;
mod trim;

use self::application::Application;
use self::demand::Demand;
use self::entry::Entry;
pub(crate) use self::memory::Memory;
use self::objective::{Objective, Waits};
use crate::graph::Node;
use crate::{Finding, Settings, Stage, Strategy, Time};

/// `memories` are by node.
pub(crate) fn propose(now: Time, settings: &Settings, nodes: &mut [Node], memories: &mut [&mut Memory]) {
    let mut memories: Vec<Option<&mut Memory>> =
        memories.iter_mut().map(|memory| Some(&mut **memory)).collect();
    for application in Application::all(nodes, settings.uses(Stage::CallGraph)) {
        // No node is a member of two applications.
        let mut of_members: Vec<&mut Memory> =
            application.members.iter().filter_map(|&index| memories[index].take()).collect();
        propose_for(now, settings, &application, nodes, &mut of_members);
    }
}

/// From here on, `memories` are by member.
fn propose_for(
    now: Time,
    settings: &Settings,
    application: &Application,
    nodes: &mut [Node],
    memories: &mut [&mut Memory],
) {
    let is_entry = |node: &Node| !node.slos().is_empty() && node.workload.policy.strategy == Strategy::Auto;
    let entries: Vec<usize> =
        application.members.iter().copied().filter(|&index| is_entry(&nodes[index])).collect();
    let price =
        entries.iter().map(|&index| nodes[index].workload.policy.priority).max().unwrap_or_default().price();

    let outlooks = memories[0].survey.outlooks(&demand::leads(application, nodes), price);
    let sources = memories.iter_mut().map(|memory| &mut memory.source).collect();
    let demand = demand::estimate(now, settings, application, nodes, sources, &outlooks);
    let objectives: Vec<Objective> = entries
        .iter()
        .flat_map(|&index| objectives_of(now, settings, application, nodes, memories, index, &demand))
        .collect();
    let spare_seconds = objective::spare_seconds(&objectives);
    memories[0].survey.spare_seconds = spare_seconds;
    let drain_shares = memories.iter_mut().map(|memory| &mut memory.drain_share).collect();
    let extra = backlog::extra_rates(now, application, nodes, drain_shares, &demand, price, spare_seconds);
    plan::propose(now, application, nodes, memories, &objectives, &demand, &extra);
}

/// Updates the models of one workload's SLOs, and returns what to plan for.
fn objectives_of(
    now: Time,
    settings: &Settings,
    application: &Application,
    nodes: &mut [Node],
    memories: &mut [&mut Memory],
    index: usize,
    demand: &Demand,
) -> Vec<Objective> {
    let place = application.places[&index];
    let mut known = std::mem::take(&mut memories[place].entries);
    let mut objectives = Vec::new();
    for (number, &slo) in nodes[index].slos().iter().enumerate() {
        // A new target for the same percentile keeps what was learned.
        let position = known.iter().position(|entry| entry.slo.percentile == slo.percentile);
        let mut entry = position.map_or_else(|| Entry::new(slo), |position| known.swap_remove(position));
        entry.slo = slo;
        let mut objective =
            entry.objective(application, nodes, index, demand, nodes[index].workload.policy.priority.price());
        entry.expect(&objective, expected_waits(application, nodes, &objective, demand));

        let recent = &nodes[index].state.observer.recent;
        let (observed, has_failures) = (recent.at_slo(number), recent.has_failures());
        if nodes[index].round.slid {
            let unexplained = entry.observe(&objective, observed, settings.uses(Stage::GaussianProcess));
            let over = observed.map(|seconds| seconds - objective.target).filter(|&over| over > 0.0);
            let excess = unexplained.or(over).filter(|_| settings.uses(Stage::StepDown));
            let uses_power = settings.uses(Stage::ServicePower);
            let culprit = |excess| diagnose::culprit(application, nodes, &objective, excess, uses_power);
            if let Some(member) = excess.and_then(culprit) {
                memories[member].trim.blame(now, &nodes[application.members[member]], unexplained.is_some());
            }
        }
        let is_late = observed > Some(objective.target);
        let best = entry.give_up_if_unattainable(&mut objective);
        if let Some(best_seconds) = best.filter(|_| is_late) {
            nodes[index].findings.push(Finding::UnattainableSlo { slo, best_seconds });
        }
        if is_late || has_failures {
            for &(member, _) in &objective.visits {
                let node = &mut nodes[application.members[member]];
                if let Some(finding) = diagnose::slow_callee(node, slo.latency.as_secs_f64())
                    .filter(|finding| !node.findings.contains(finding))
                {
                    node.findings.push(finding);
                }
            }
        }
        memories[place].entries.push(entry);
        objectives.push(objective);
    }
    objectives
}

/// The waits that the model expects now, unless something is going on that it does not describe.
fn expected_waits(
    application: &Application,
    nodes: &[Node],
    objective: &Objective,
    demand: &Demand,
) -> Option<Waits> {
    let node_of = |member: usize| &nodes[application.members[member]];
    let is_usual = |&(member, _): &(usize, f64)| {
        let (node, condition) = (node_of(member), &node_of(member).state.learned.condition);
        let keeps_up = node
            .estimate
            .is_none_or(|it| demand.level[member] < 0.98 * it.pod.capacity() * f64::from(node.round.ready));
        keeps_up
            && condition.queue_seconds < objective.target
            && condition.skew.is_none()
            && !condition.has_cold_pods
            && !node.state.learned.is_throttled
    };
    (objective.unloaded > 0.0 && objective.visits.iter().all(is_usual)).then(|| {
        objective.waits(|member| {
            node_of(member)
                .estimate
                .map_or(0.0, |it| it.pod.wait(node_of(member).round.ready, demand.level[member]))
        })
    })
}
