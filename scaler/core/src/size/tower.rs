//! Autothrottle's Tower: a contextual bandit that picks a throttle target for each of two clusters of services.
//!
//! The paper learns each action's cost from hours of trials. Here the request rate and an action give a predicted
//! stall, and a Gaussian process learns latency from that one number, so every window informs every action.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal};

use super::correction::Correction;
use super::throttling::Appetite;
use crate::observe::{Round, SLO_WINDOW, Summary};
use crate::{Priority, Slo};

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
pub(super) struct Member {
    pub node: usize,
    pub container: Arc<str>,
    pub appetite: Appetite,
    pub pods: f64,
    /// Its requests for each of the entry's.
    pub visits: f64,
    pub is_heavy: bool,
}

/// What a cluster comes to at one target.
#[derive(Clone, Copy, Default)]
struct Outcome {
    cores: f64,
    stall: f64,
    variance: f64,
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
    pub fn target(&self, member: &Member) -> f64 {
        LADDER[self.action[usize::from(member.is_heavy)]]
    }

    /// Once a window: learns from it, and takes the cheapest action at most one rung bolder. The round and the
    /// window are the entry's, and `number` is the SLO's among its own.
    pub fn advance(
        &mut self,
        round: &Round,
        recent: &Summary,
        number: usize,
        slo: Slo,
        priority: Priority,
        members: &[Member],
    ) {
        if self.percentile != slo.percentile || self.action.iter().any(|&rung| rung >= LADDER.len()) {
            *self = Self { percentile: slo.percentile, ..Self::default() };
        }
        self.rounds += 1;
        if !round.slid || self.rounds < WINDOW_ROUNDS {
            return;
        }
        self.rounds = 0;
        let Some(observed) = recent.at_slo(number).filter(|_| round.is_complete()) else { return };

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
        let price = priority.price() * used;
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
