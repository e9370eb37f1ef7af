//! The API server's side of meshscale's writes: each is a compare-and-swap, and some go wrong.

use meshscale_core::WriteOutcome;
use rand::RngExt;

use crate::world::DeploymentView;
use crate::{Random, Scenario, Stream, WriteFaults};

/// A Deployment's count, as it is stored.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Spec {
    pub replicas: u32,
    pub generation: i64,
}

/// A write that got no answer.
struct Straggler {
    lands_at: u32,
    service: usize,
    from: Spec,
    to: u32,
}

pub(super) struct ApiServer {
    /// By service.
    pub specs: Vec<Spec>,
    /// Counts that have landed, for the world to take.
    pub landed: Vec<(usize, u32)>,
    stragglers: Vec<Straggler>,
    faults: WriteFaults,
    random: Random,
}

impl ApiServer {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            specs: vec![Spec::default(); scenario.services.len()],
            landed: Vec::new(),
            stragglers: Vec::new(),
            faults: scenario.write_faults,
            random: crate::random(scenario.seed, Stream::Writes),
        }
    }

    /// Takes in the changes that others have made.
    pub fn follow(&mut self, deployments: &[DeploymentView]) {
        for (spec, deployment) in self.specs.iter_mut().zip(deployments) {
            if spec.replicas != deployment.replicas {
                *spec = Spec { replicas: deployment.replicas, generation: spec.generation + 1 };
            }
        }
    }

    pub fn land_stragglers(&mut self, second: u32) {
        let due: Vec<_> = self.stragglers.extract_if(.., |it| it.lands_at <= second).collect();
        for Straggler { service, from, to, .. } in due {
            if self.specs[service] == from {
                self.land(service, to);
            }
        }
    }

    /// `None` where it gives no answer.
    pub fn write(&mut self, second: u32, service: usize, from: u32, to: u32) -> Option<WriteOutcome> {
        if self.random.random_bool(self.faults.refused) {
            return Some(WriteOutcome::Failed);
        }
        if self.specs[service].replicas != from || self.random.random_bool(self.faults.conflicting) {
            return Some(WriteOutcome::Superseded);
        }
        if self.random.random_bool(self.faults.unanswered) {
            let lands_at = second + self.random.random_range(0..=self.faults.longest_delay.as_secs() as u32);
            self.stragglers.push(Straggler { lands_at, service, from: self.specs[service], to });
            return None;
        }
        self.land(service, to);
        Some(WriteOutcome::Written)
    }

    fn land(&mut self, service: usize, replicas: u32) {
        self.specs[service] = Spec { replicas, generation: self.specs[service].generation + 1 };
        self.landed.push((service, replicas));
    }
}
