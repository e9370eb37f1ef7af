//! Turns an application's SLOs into what to plan for, and says what stands in their way.

use serde::{Deserialize, Serialize};

use super::floors::is_too_cold;
use super::objective::Objective;
use super::service::Service;
use super::tracking::{Observation, Tracking};
use crate::application::Application;
use crate::diagnose::Health;
use crate::graph::Node;
use crate::{Finding, Priority, Strategy};

/// The model describes a service that is less busy than this, and is not in a lasting overload.
const STEADY_BELOW: f64 = 0.95;
const PASSING_OVERLOAD_ROUNDS: u32 = 5;

/// What is remembered of one workload's SLOs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Slos(Vec<Tracking>);

pub(crate) struct Goals {
    pub(super) objectives: Vec<Objective>,
    /// The strictest among its entries.
    pub priority: Priority,
    /// The share of the time for which load may exceed what is planned for.
    pub exceeded_share: f64,
    /// The margin that the most spent budget calls for, in standard deviations.
    pub(super) deviations: f64,
    /// Seconds of queue that all the SLOs have room for.
    pub(super) spare_seconds: f64,
    /// By member: an SLO that it serves was missed in the last window.
    pub is_missed: Vec<bool>,
    /// With the member that each is about.
    pub findings: Vec<(usize, Finding)>,
}

impl Goals {
    /// `nodes` and `slos` are by member.
    pub fn of(application: &Application, nodes: &[&Node], slos: Vec<&mut Slos>) -> Self {
        let mut goals = Self {
            objectives: Vec::new(),
            priority: Priority::Cost,
            exceeded_share: 1.0,
            deviations: 0.0,
            spare_seconds: f64::MAX,
            is_missed: vec![false; nodes.len()],
            findings: Vec::new(),
        };
        let present: Vec<Service> = nodes.iter().map(|node| as_it_is(node)).collect();
        for (entry, Slos(tracked)) in slos.into_iter().enumerate() {
            let mut known = std::mem::take(tracked);
            let is_ours = nodes[entry].workload.policy.strategy == Strategy::Auto;
            for (number, &slo) in nodes[entry].slos().iter().enumerate().filter(|_| is_ours) {
                // A new target for the same percentile keeps what was learned.
                let position = known.iter().position(|it| it.slo.percentile == slo.percentile);
                let mut tracking = position.map_or_else(|| Tracking::new(slo), |it| known.swap_remove(it));
                tracking.slo = slo;
                goals.add(
                    Objective::new(application, nodes, entry, slo),
                    nodes,
                    &present,
                    (entry, number),
                    &mut tracking,
                );
                tracked.push(tracking);
            }
        }
        goals
    }

    fn add(
        &mut self,
        mut objective: Objective,
        nodes: &[&Node],
        present: &[Service],
        (entry, number): (usize, usize),
        tracking: &mut Tracking,
    ) {
        let (priority, recent) = (nodes[entry].workload.policy.priority, &nodes[entry].state.observer.recent);
        let members: Vec<usize> = (0..nodes.len()).filter(|&member| objective.visits[member] > 0.0).collect();
        let visited = || members.iter().map(|&member| nodes[member]);
        let unloaded = objective.latency(objective.total(|member| present[member].unloaded_delay()));
        let modelled = (nodes[entry].estimate.is_some() && visited().all(is_modelled))
            .then(|| objective.latency(objective.total(|it| present[it].delay(nodes[it].round.ready, 0.0))));
        let observation = Observation {
            modelled,
            window: nodes[entry].round.slid.then(|| (recent.at_slo(number), recent.has_failures())),
            requests: recent.successes as f64,
            is_excused: visited().any(|node| is_beyond_help(node, objective.target - unloaded)),
        };
        tracking.add(priority, unloaded, &observation);
        let (slo, best) = (tracking.slo, tracking.aim(priority, unloaded, &mut objective));
        if tracking.is_missed() {
            self.findings
                .extend(best.map(|best_seconds| (entry, Finding::UnattainableSlo { slo, best_seconds })));
            for &member in &members {
                self.is_missed[member] = true;
                self.findings
                    .extend(slow_callee(nodes[member], slo.latency.as_secs_f64()).map(|it| (member, it)));
            }
        }
        self.priority = self.priority.max(priority);
        self.exceeded_share = self.exceeded_share.min(tracking.budget.exceeded_share(priority));
        self.deviations = self.deviations.max(tracking.budget.deviations(priority));
        self.spare_seconds = self.spare_seconds.min(objective.target - unloaded * objective.correction);
        self.objectives.push(objective);
    }
}

fn is_beyond_help(node: &Node, spare_seconds: f64) -> bool {
    let has_cold_pods = node.state.learned.normal(&node.round).is_some_and(|it| it.has_cold_pods);
    let is_passing_skew =
        node.state.diagnosis.now.health == Health::Skewed && node.state.diagnosis.lasting_skew().is_none();
    !node.would_more_pods_help() && !is_passing_skew
        || node.is_failing() && !node.state.diagnosis.is_overloaded()
        || has_cold_pods && is_too_cold(node, spare_seconds)
}

fn as_it_is(node: &Node) -> Service {
    let rate = node.state.observer.arrivals.rate();
    Service { estimate: node.estimate, rate, cores_per_pod: 0.0, min_replicas: 0, cold: None }
}

/// Pods that are resized in place are kept near the target by the Size stage, whatever their count.
fn is_modelled(node: &Node) -> bool {
    let (state, symptoms) = (&node.state, &node.state.diagnosis.now);
    let keeps_up = |capacity: f64| {
        state.observer.arrivals.rate() < STEADY_BELOW * capacity * f64::from(node.round.ready)
    };
    state.learned.normal(&node.round).is_none_or(|it| keeps_up(it.capacity_per_pod) && !it.has_cold_pods)
        && symptoms.overloaded_rounds <= PASSING_OVERLOAD_ROUNDS
        && !matches!(symptoms.health, Health::Skewed | Health::Waiting)
        && !(node.workload.policy.resize.cpu && state.size.is_active())
}

/// The callee that takes most of a service's time, if that is a large part of the target.
fn slow_callee(node: &Node, target: f64) -> Option<Finding> {
    let delays = node.state.learned.calls.by_callee.iter().map(|(name, call)| {
        (call.per_request().unwrap_or(0.0) * call.awaited_share() * call.mean_latency(), name)
    });
    let (delay, callee) = delays.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let own = node.round.ready_work().own_time();
    (delay > own.max(target / 2.0)).then(|| Finding::SlowCallee { callee: callee.clone() })
}
