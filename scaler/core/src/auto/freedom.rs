//! The counts that the search may choose from, for one service at one rate.

use super::memory::Memory;
use super::objective::Objective;
use super::search::Choice;
use crate::graph::Node;
use crate::{Reason, Time, safety};

/// However little it matters to the percentile, this share of a service is planned idle. The second holds
/// where the SLOs have [`ROOMY_SECONDS`] to spare.
const IDLE: (f64, f64) = (0.05, 0.03);
const ROOMY_SECONDS: f64 = 2.0;
/// More for each doubling of its workers, since a large count is the less certain.
const IDLE_FOR_WORKERS: f64 = 0.006;
/// More where headroom is cheap: for each factor of e by which it has less than [`SMALL_SHARE`] of the cores.
const IDLE_WHEN_SMALL: f64 = 0.04;
const SMALL_SHARE: f64 = 0.25;
/// No service is planned with a mean wait above this share of the tightest target over it.
const LONGEST_WAIT: f64 = 0.8;
/// A service that cannot grow is a bottleneck once its waits alone take this share of a target.
const BOTTLENECK: f64 = 0.3;
const MOST_REPLICAS: u32 = 100_000;

/// How one member matters to its application.
#[derive(Clone, Copy)]
pub(super) struct Stake {
    tightest_target: f64,
    /// Its queues in a slow request, over the target.
    weight: f64,
    idle: f64,
}

impl Stake {
    /// By member. `levels` are their loads now.
    pub fn all(members: &[&Node], levels: &[f64], objectives: &[Objective], spare_seconds: f64) -> Vec<Self> {
        let least_cores = |(node, level): (&&Node, &f64)| {
            let pods = node.estimate.map_or(1.0, |estimate| level / estimate.pod.capacity());
            node.workload.cores_per_pod.max(0.01) * pods.max(1.0)
        };
        let cores: Vec<f64> = members.iter().zip(levels).map(least_cores).collect();
        let total: f64 = cores.iter().sum();
        let stake = |(node, cores): (&&Node, f64)| {
            let workers = node.estimate.map_or(1, |estimate| estimate.pod.workers);
            let smallness = (SMALL_SHARE * total / cores).clamp(1.0, 20.0).ln();
            let idle = if spare_seconds < ROOMY_SECONDS { IDLE.0 } else { IDLE.1 }
                + IDLE_FOR_WORKERS * f64::from(workers).log2()
                + IDLE_WHEN_SMALL * smallness / (1.0 + spare_seconds / ROOMY_SECONDS);
            Self { tightest_target: f64::MAX, weight: 0.0, idle }
        };
        let mut stakes: Vec<Self> = members.iter().zip(cores).map(stake).collect();
        for objective in objectives {
            for &(member, visits) in &objective.visits {
                let stake = &mut stakes[member];
                stake.tightest_target = stake.tightest_target.min(objective.target);
                stake.weight = stake.weight.max(visits / objective.target);
            }
        }
        stakes
    }

    /// What it may be given if bounds and modes were no object, and the reason for its floor.
    pub fn freedom(self, now: Time, node: &Node, memory: &Memory, rate: f64) -> (Choice, Reason) {
        let usual = memory.planned.unwrap_or(node.replicas);
        let cores_per_pod = node.workload.cores_per_pod.max(0.01);
        let fixed = |pods: u32| Choice { pod: None, rate, cores_per_pod, least: pods, most: pods, usual };
        let Some(estimate) = node.estimate else { return (fixed(node.replicas), Reason::Learning) };
        if let Some(pods) = node.state.learned.condition.futile_above() {
            return (fixed(pods), Reason::Load);
        }
        let pod = estimate.pod;
        let longest_wait = (LONGEST_WAIT * self.tightest_target).max(pod.hold_time);
        let mut least = pods_for(rate, (1.0 - self.idle) * pod.capacity());
        while least < MOST_REPLICAS && pod.wait(least, rate) > longest_wait {
            least += (least / 32).max(1);
        }
        let mut reason = Reason::Load;
        if let Some(rate_per_pod) =
            memory.trim.most_per_pod(now, pod.capacity()).filter(|&most| pods_for(rate, most) > least)
        {
            (least, reason) = (pods_for(rate, rate_per_pod), Reason::HurtBefore { rate_per_pod });
        }
        (Choice { pod: Some(pod), rate, cores_per_pod, least, most: MOST_REPLICAS.max(least), usual }, reason)
    }

    /// The others make up for a service that is held back, but not for a bottleneck.
    pub fn within_bounds(self, node: &Node, free: &Choice) -> Choice {
        let bounds =
            if node.advice_only().is_none() { safety::bounds(node) } else { node.replicas..=node.replicas };
        let within = |pods: u32| pods.clamp(*bounds.start(), *bounds.end());
        let most = within(free.most);
        let is_bottleneck = self.weight * free.wait(most) > BOTTLENECK;
        let least = if is_bottleneck { most } else { within(free.least) };
        Choice { least, most, pod: free.pod.filter(|_| !is_bottleneck), ..free.clone() }
    }
}

pub(super) fn pods_for(rate: f64, rate_per_pod: f64) -> u32 {
    ((rate / rate_per_pod).ceil() as u32).clamp(1, MOST_REPLICAS)
}
