//! Autothrottle's Tower: a contextual bandit that picks a throttle target for each of two clusters of services.
//!
//! The paper learns each action's cost from hours of trials. Here the request rate and an action give a predicted
//! stall, and a Gaussian process learns latency from that one number, so every window informs every action.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal};

use super::throttling::Appetite;
use crate::Slo;
use crate::auto::{Correction, price_of};
use crate::graph::{self, Node};
use crate::observe::SLO_WINDOW;

const LADDER: [f64; 16] =
    [0.002, 0.005, 0.01, 0.02, 0.04, 0.07, 0.1, 0.13, 0.16, 0.19, 0.22, 0.26, 0.3, 0.35, 0.42, 0.5];
/// Until windows say otherwise, latency with no throttling is this share of the SLO.
const UNTHROTTLED: f64 = 0.6;
/// Stalls have a longer tail than a normal curve of their variance.
const TAIL: f64 = 1.3;
/// At 1.7 a logistic curve matches a normal one. Backlogs give the latency of windows a longer tail.
const LOGISTIC_SCALE: f64 = 1.38;
const STALL_DRIFT: f64 = 0.25;
const WINDOW_ROUNDS: u32 = SLO_WINDOW.as_secs() as u32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Tower {
    percentile: f64,
    /// The rungs for the services that use less CPU, and for those that use more.
    action: [usize; 2],
    correction: Correction,
    #[serde(skip)]
    rounds: u32,
}

/// The containers of one name in one workload, whose request is their limit.
struct Member {
    node: usize,
    container: Arc<str>,
    appetite: Appetite,
    pods: f64,
    /// Its requests for each of the entry's.
    visits: f64,
    is_heavy: bool,
}

/// What a cluster comes to at one target.
#[derive(Clone, Copy, Default)]
struct Outcome {
    cores: f64,
    stall: f64,
    variance: f64,
}

/// Gives each container the lowest target that any SLO above it asks for.
pub(super) fn set_targets(nodes: &mut [Node]) {
    let mut is_any_sized = false;
    for sizer in nodes.iter_mut().flat_map(|node| node.state.size.containers.values_mut()) {
        (sizer.cpu.target, is_any_sized) = (None, true);
    }
    for entry in (0..nodes.len()).filter(|_| is_any_sized) {
        let slos = nodes[entry].slos();
        let members = if slos.is_empty() { Vec::new() } else { members(nodes, entry) };
        if members.is_empty() {
            continue;
        }
        let mut towers = std::mem::take(&mut nodes[entry].state.size.towers);
        towers.resize_with(slos.len(), Tower::default);
        for (number, (tower, &slo)) in towers.iter_mut().zip(slos).enumerate() {
            tower.advance(&nodes[entry], number, slo, &members);
        }
        for member in &members {
            let targets = towers.iter().map(|tower| LADDER[tower.action[usize::from(member.is_heavy)]]);
            if let Some(sizer) = nodes[member.node].state.size.containers.get_mut(&member.container) {
                sizer.cpu.target = targets.chain(sizer.cpu.target).reduce(f64::min);
            }
        }
        nodes[entry].state.size.towers = towers;
    }
}

fn members(nodes: &[Node], entry: usize) -> Vec<Member> {
    let rate = |index: usize| nodes[index].state.learned.arrivals.rate();
    let mut members = Vec::new();
    for index in graph::reach(nodes, &[entry]) {
        let node = &nodes[index];
        if !node.workload.policy.resize.cpu || node.advice_only().is_some() {
            continue;
        }
        let tied = node.state.size.containers.iter().filter(|(_, sizer)| sizer.original.cpu.is_tied());
        members.extend(tied.filter_map(|(name, sizer)| {
            Some(Member {
                node: index,
                container: name.clone(),
                appetite: sizer.cpu.appetite?,
                pods: f64::from(node.round.ready),
                visits: rate(index) / rate(entry).max(0.1),
                is_heavy: false,
            })
        }));
    }
    // Headroom goes with the square root of use.
    let weight = |member: &Member| (member.appetite.mean * member.pods).sqrt();
    let border = two_means(members.iter().map(weight).collect());
    members.iter_mut().for_each(|member| member.is_heavy = weight(member) >= border);
    members
}

/// The least value of the upper of two clusters. In one dimension, k-means is a search over the cuts.
pub fn two_means(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let (total, count) = (values.iter().sum::<f64>(), values.len() as f64);
    let (mut below, mut best) = (0.0, (0.0, 0.0));
    for (index, pair) in values.windows(2).enumerate() {
        below += pair[0];
        let size = index as f64 + 1.0;
        let explained = below * below / size + (total - below).powi(2) / (count - size);
        if explained > best.0 {
            best = (explained, pair[1]);
        }
    }
    best.1
}

fn outcomes(members: &[Member], is_heavy: bool) -> [Outcome; LADDER.len()] {
    LADDER.map(|target| {
        let cluster = members.iter().filter(|member| member.is_heavy == is_heavy);
        cluster.fold(Outcome::default(), |sum, member| {
            let quota = member.appetite.quota_for(target);
            let (stall, variance) = member.appetite.stall_at(quota);
            Outcome {
                cores: sum.cores + member.pods * quota,
                stall: sum.stall + member.visits * stall,
                variance: sum.variance + member.visits * variance,
            }
        })
    })
}

impl Tower {
    /// Once a window: learns from it, and takes the cheapest action at most one rung bolder.
    fn advance(&mut self, entry: &Node, number: usize, slo: Slo, members: &[Member]) {
        if self.percentile != slo.percentile || self.action.iter().any(|&rung| rung >= LADDER.len()) {
            *self = Self { percentile: slo.percentile, ..Self::default() };
        }
        self.rounds += 1;
        if !entry.round.slid || self.rounds < WINDOW_ROUNDS {
            return;
        }
        self.rounds = 0;
        let recent = &entry.state.observer.recent;
        let Some(observed) = recent.at_slo(number).filter(|_| entry.round.is_complete()) else { return };

        let target = slo.latency.as_secs_f64();
        let deviations = TAIL * Normal::standard().inverse_cdf(slo.quantile().clamp(0.5, 0.9999));
        let clusters = [false, true].map(|is_heavy| outcomes(members, is_heavy));
        // The modelled latency over the SLO's, as a log, and the share of it that is stalls.
        let modelled = |[light, heavy]: [usize; 2]| {
            let (light, heavy) = (clusters[0][light], clusters[1][heavy]);
            let stalls =
                (light.stall + heavy.stall + deviations * (light.variance + heavy.variance).sqrt()) / target;
            ((UNTHROTTLED + stalls).ln(), stalls / (UNTHROTTLED + stalls))
        };
        let tail_requests = recent.successes as f64 * (1.0 - slo.quantile());
        let (latency, share) = modelled(self.action);
        self.correction.add(share, (observed / target).ln() - latency, tail_requests, STALL_DRIFT);

        let used: f64 = members.iter().map(|member| member.pods * member.appetite.mean).sum();
        let price = price_of(entry.workload.policy.priority) * used;
        let cost = |action: [usize; 2]| {
            let (latency, share) = modelled(action);
            let belief = self.correction.at(share);
            let (gap, scatter) =
                (latency + belief.mean, self.correction.noise(share, tail_requests, STALL_DRIFT));
            let odds = (-LOGISTIC_SCALE * gap / scatter.hypot(belief.deviation)).exp();
            let risk = if gap < 0.0 { 1.0 / (1.0 + odds) } else { 0.5 + 2.0 * gap };
            clusters[0][action[0]].cores + clusters[1][action[1]].cores + price * risk
        };
        let is_missed = observed > target || recent.has_failures();
        let [light, heavy] = self.action.map(|rung| (rung + usize::from(!is_missed)).min(LADDER.len() - 1));
        let actions = (0..=light).flat_map(|light| (0..=heavy).map(move |heavy| [light, heavy]));
        let costs = actions.map(|action| (cost(action), action));
        self.action = costs.min_by(|a, b| a.0.total_cmp(&b.0)).map_or([0, 0], |(_, action)| action);
    }
}

#[cfg(test)]
mod tests {
    use super::two_means;

    #[test]
    fn services_are_split_at_the_cut_that_explains_most() {
        assert_eq!(two_means(vec![5.0, 0.2, 0.4, 4.0, 1.0]), 4.0);
        assert_eq!(two_means(vec![3.0]), 0.0);
    }
}
