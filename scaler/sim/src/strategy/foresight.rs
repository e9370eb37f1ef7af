//! A planner that is told the true capacities, and the load one start-up time ahead.
//!
//! No autoscaler can be this one. It estimates the lowest bill that is practical, and is no proven bound.

use meshscale_core::Mode;

use super::Autoscaler;
use crate::world::DeploymentView;
use crate::{Scenario, Service};

pub(super) struct Foresight<'a> {
    scenario: &'a Scenario,
    budget: f64,
}

/// A service at the busiest second between now and when a pod asked for now would be Ready.
struct Outlook<'a> {
    service: &'a Service,
    busy_workers: f64,
    work: f64,
    pods: u32,
    /// Seconds that a request would queue with `pods`, and with one more.
    waits: [f64; 2],
}

impl Outlook<'_> {
    /// Sakasegawa's approximation for an M/G/c queue. Choosing between two pods pools up to two pods' workers.
    fn set_pods(&mut self, pods: u32) {
        let workers = f64::from(self.service.workers);
        self.pods = pods;
        self.waits = [pods, pods + 1].map(|pods| {
            let utilisation = (self.busy_workers / workers / f64::from(pods)).min(0.999);
            let pooled = workers * (2.0 - 1.0 / f64::from(pods));
            let exponential =
                utilisation.powf((2.0 * (pooled + 1.0)).sqrt() - 1.0) / (pooled * (1.0 - utilisation));
            exponential * self.work * (1.0 + self.service.cv.powi(2)) / 2.0
        });
    }

    fn can_grow(&self) -> bool {
        self.service.mode == Mode::Auto && self.pods < self.service.max_replicas
    }
}

impl<'a> Foresight<'a> {
    pub fn new(scenario: &'a Scenario, budget: f64) -> Self {
        Self { scenario, budget }
    }

    fn outlook(&self, index: usize, second: u32) -> Outlook<'a> {
        let Scenario { services, entries, demand, seconds, .. } = self.scenario;
        let service = &services[index];
        let horizon = (second + service.startup.as_secs_f64().ceil() as u32).min(seconds - 1);
        // A blocked worker also waits out its callees' queues, which the budget bounds.
        let queueing = self.budget * entries[0].slo.latency.as_secs_f64();
        let blocked = service.blocked_seconds + queueing.min(service.blocked_seconds);
        let at = |second| {
            let phase = demand.at(second);
            let held = phase.work[index] + blocked;
            (phase.rate(entries, index, second) * held, held)
        };
        let busier = |first: (f64, f64), next: (f64, f64)| if next.0 > first.0 { next } else { first };
        let (busy_workers, work) = (second..=horizon).map(at).fold((0.0, 0.0), busier);
        let stable = (busy_workers / f64::from(service.workers) / 0.999).ceil() as u32;
        let mut outlook = Outlook { service, busy_workers, work, pods: 0, waits: [0.0; 2] };
        outlook.set_pods(match service.mode {
            Mode::Auto => stable.clamp(service.min_replicas, service.max_replicas),
            _ => service.initial_replicas,
        });
        outlook
    }
}

impl Autoscaler for Foresight<'_> {
    /// Adds pods where they cut the most queueing for each core, until each entry's total fits its budget.
    fn decide(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<(usize, u32)> {
        let mut outlooks: Vec<_> = (0..deployments.len()).map(|index| self.outlook(index, second)).collect();
        for (entry, visits) in self.scenario.entries.iter().zip(self.scenario.demand.at(second).visits.iter())
        {
            loop {
                // Queueing that no pod can cure is left out, or it would buy pods for everything else.
                let curable = outlooks.iter_mut().zip(visits).filter(|(outlook, _)| outlook.can_grow());
                let mut queueing = 0.0;
                let gains = curable.map(|(outlook, visits)| {
                    queueing += visits * outlook.waits[0];
                    (visits * (outlook.waits[0] - outlook.waits[1]) / outlook.service.cpu, outlook)
                });
                match gains.max_by(|first, second| first.0.total_cmp(&second.0)) {
                    Some((_, best)) if queueing > self.budget * entry.slo.latency.as_secs_f64() => {
                        best.set_pods(best.pods + 1);
                    }
                    _ => break,
                }
            }
        }
        outlooks.iter().map(|outlook| outlook.pods).enumerate().collect()
    }
}
