//! The `auto` strategy: forecast the load at the entries, and plan the whole call graph for it.

mod application;
mod backlog;
mod correction;
mod demand;
mod entry;
mod freedom;
mod objective;
mod plan;
mod search;
mod survey;
mod tail;
mod trim;

use serde::{Deserialize, Serialize};

use self::application::Application;
pub(crate) use self::correction::Correction;
use self::demand::{Demand, Source};
use self::entry::Entry;
use self::objective::{Objective, Waits};
use self::survey::Survey;
use self::trim::Ceiling;
use crate::graph::Node;

use crate::{Finding, Priority, Settings, Stage, Strategy, Time};

/// What `auto` remembers of one workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    source: Source,
    entries: Vec<Entry>,
    ceiling: Option<Ceiling>,
    /// The last count planned, before any backlog.
    planned: Option<u32>,
    /// That or an earlier, higher plan, and the rounds in a row in which fewer would have done.
    #[serde(skip)]
    kept: u32,
    #[serde(skip)]
    surplus_rounds: u32,
    /// Of its application, if it is the first member.
    #[serde(skip)]
    survey: Survey,
    /// The share of its load that is bought on top, to work off its queue.
    #[serde(skip)]
    drain_share: f64,
}

impl Memory {
    pub fn outside_load(&self) -> Vec<(Time, f64)> {
        self.source.forecaster.as_ref().map(|forecaster| forecaster.history()).unwrap_or_default()
    }
}

/// What time out of the SLO costs: at 10, 1% of the time costs as much as 10% more cores.
pub(crate) fn price_of(priority: Priority) -> f64 {
    match priority {
        Priority::Cost => 2.5,
        Priority::Balanced => 10.0,
        Priority::Latency => 40.0,
    }
}

pub(crate) fn propose(now: Time, settings: &Settings, nodes: &mut [Node]) {
    for application in Application::all(nodes, settings.uses(Stage::CallGraph)) {
        let is_entry =
            |node: &Node| !node.slos().is_empty() && node.workload.policy.strategy == Strategy::Auto;
        let entries: Vec<usize> =
            application.members.iter().copied().filter(|&index| is_entry(&nodes[index])).collect();
        let price = price_of(
            entries.iter().map(|&index| nodes[index].workload.policy.priority).max().unwrap_or_default(),
        );

        let demand = demand::estimate(now, settings, &application, nodes, price);
        let objectives: Vec<Objective> = entries
            .iter()
            .flat_map(|&index| objectives_of(now, settings, &application, nodes, index, &demand))
            .collect();
        let spare_seconds = objective::spare_seconds(&objectives);
        let extra = backlog::extra_rates(now, &application, nodes, &demand, price, spare_seconds);
        plan::propose(now, &application, nodes, &objectives, &demand, &extra);
    }
}

/// Updates the models of one workload's SLOs, and returns what to plan for.
fn objectives_of(
    now: Time,
    settings: &Settings,
    application: &Application,
    nodes: &mut [Node],
    index: usize,
    demand: &Demand,
) -> Vec<Objective> {
    let mut known = std::mem::take(&mut nodes[index].state.auto.entries);
    let mut objectives = Vec::new();
    for (number, &slo) in nodes[index].slos().iter().enumerate() {
        // A new target for the same percentile keeps what was learned.
        let position = known.iter().position(|entry| entry.slo.percentile == slo.percentile);
        let mut entry = position.map_or_else(|| Entry::new(slo), |position| known.swap_remove(position));
        entry.slo = slo;
        let mut objective = entry.objective(
            application,
            nodes,
            index,
            demand,
            price_of(nodes[index].workload.policy.priority),
        );
        entry.expect(&objective, expected_waits(application, nodes, &objective, demand));

        let recent = &nodes[index].state.observer.recent;
        let (observed, has_failures) = (recent.at_slo(number), recent.has_failures());
        if nodes[index].round.slid {
            let miss = entry.observe(&objective, observed, settings.uses(Stage::GaussianProcess));
            if let Some(miss) = miss.filter(|_| settings.uses(Stage::StepDown)) {
                trim::blame(now, application, nodes, &objective, &miss, settings.uses(Stage::ServicePower));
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

                if let Some(finding) = slow_callee(node, slo.latency.as_secs_f64())
                    .filter(|finding| !node.findings.contains(finding))
                {
                    node.findings.push(finding);
                }
            }
        }
        nodes[index].state.auto.entries.push(entry);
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

/// The callee that takes most of a service's time, if that is a large part of the target.
fn slow_callee(node: &Node, target: f64) -> Option<Finding> {
    let calls = node.state.learned.calls.by_callee.iter();
    let delays = calls.map(|(name, call)| {
        (call.per_request().unwrap_or(0.0) * call.awaited_share() * call.mean_latency(), name)
    });
    let (delay, callee) = delays.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let own =
        node.estimate.map_or(0.0, |estimate| estimate.own_time) + node.state.learned.condition.queue_seconds;
    (delay > own.max(target / 2.0)).then(|| Finding::SlowCallee { callee: callee.clone() })
}
