//! Which pod a call goes to, as Envoy's least-request balancer chooses.

use meshscale_core::PodState;
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

use super::World;
use super::pods::Pod;
use super::proxies::Reporter;
use crate::Balancing;
use crate::clock::micros;

/// Envoy's default `min_weight_percent` in slow start.
const LEAST_WEIGHT: f64 = 0.1;

impl Pod {
    fn open_as_seen_by(&self, caller: Reporter, balancing: Balancing) -> u32 {
        match balancing {
            Balancing::Global => self.open,
            Balancing::Local => self.open_from.get(caller.index()).copied().unwrap_or(0),
        }
    }

    pub(super) fn open_requests_from(&mut self, caller: Reporter) -> &mut u32 {
        if self.open_from.len() <= caller.index() {
            self.open_from.resize(caller.index() + 1, 0);
        }
        &mut self.open_from[caller.index()]
    }
}

impl World<'_> {
    /// The less busy of two endpoints, drawn with replacement. While a pod is in slow start the weights differ, and
    /// Envoy then shares calls by each pod's weight over one more than its open requests.
    pub(super) fn pick_pod(&mut self, caller: Reporter, service: usize) -> Option<usize> {
        let (deployment, runtime) = (&self.deployments[service], &self.scenario.services[service].runtime);
        if matches!(caller, Reporter::Pod(slot) if self.pods[slot].serial >= deployment.connected_below) {
            return None;
        }
        let mut endpoints = &deployment.endpoints[..];
        if deployment.conditions.skew > 0.0 && endpoints.len() > 1 {
            let (hot, rest) = endpoints.split_at(1);
            endpoints = if self.random.random_bool(deployment.conditions.skew) { hot } else { rest };
        }
        let open = |slot: usize| self.pods[slot].open_as_seen_by(caller, runtime.balancing);
        if self.now < deployment.slow_start_ends {
            let weight = |&slot: &usize| {
                let pod = &self.pods[slot];
                let age =
                    pod.created.and(pod.ready_since).map_or(f64::MAX, |since| (self.now - since) as f64);
                (age / micros(runtime.slow_start) as f64).clamp(LEAST_WEIGHT, 1.0) / f64::from(open(slot) + 1)
            };
            return endpoints.choose_weighted(&mut self.random, weight).ok().copied();
        }
        let bits = self.random.next_u64();
        let draw =
            |bits: u64| endpoints.get((((bits & 0xffff_ffff) * endpoints.len() as u64) >> 32) as usize);
        let (&first, &second) = (draw(bits)?, draw(bits >> 32)?);
        Some(if open(second) < open(first) { second } else { first })
    }

    /// A service with limited connections gives them to the oldest Ready pods of its callers.
    pub(super) fn hand_out_connections(&mut self) {
        for (callee, written) in self.scenario.services.iter().enumerate() {
            let Some(most) = written.runtime.most_callers else { continue };
            let calls_it =
                |pod: &Pod| self.scenario.services[pod.service].calls.iter().any(|it| it.to == callee);
            let callers = self.pods.iter().filter(|(_, pod)| pod.state == PodState::Ready && calls_it(pod));
            let mut serials: Vec<u64> = callers.map(|(_, pod)| pod.serial).collect();
            serials.sort_unstable();
            self.deployments[callee].connected_below = serials.get(most).copied().unwrap_or(u64::MAX);
        }
    }
}
