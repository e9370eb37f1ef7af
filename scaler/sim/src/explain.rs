//! A run's decisions and their reasons, at the moments when they changed.

use std::fmt;
use std::mem::{Discriminant, discriminant};

use meshscale_core::{Decision, Finding, Hold};
use serde::Serialize;

use crate::{Scenario, Simulation};

#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    pub second: u32,
    pub service: String,
    /// The count before, and the count that the strategy set.
    pub from: u32,
    pub to: u32,
    pub text: String,
    /// Absent for a rival, which gives no reasons, and for a change that was not the strategy's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { second, service, text, .. } = self;
        write!(formatter, "{}:{:02}:{:02}  {service}: {text}", second / 3_600, second / 60 % 60, second % 60)
    }
}

/// What was last told of a service. The numbers in a finding move each second, so only its kind counts.
#[derive(Default)]
struct Told {
    replicas: u32,
    change: Option<(u32, u32)>,
    hold: Option<Hold>,
    findings: Vec<Discriminant<Finding>>,
}

pub(crate) struct Explainer<'a> {
    scenario: &'a Scenario,
    told: Vec<Told>,
    pub explanations: Vec<Explanation>,
}

impl<'a> Explainer<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let told =
            scenario.services.iter().map(|it| Told { replicas: it.initial_replicas, ..Told::default() });
        Self { scenario, told: told.collect(), explanations: Vec::new() }
    }

    /// Call it after each step.
    pub fn watch(&mut self, second: u32, simulation: &Simulation) {
        for (index, (service, told)) in self.scenario.services.iter().zip(&mut self.told).enumerate() {
            let decision = simulation.decisions().iter().find(|it| *it.workload.name == *service.name);
            let now = Told {
                replicas: simulation.replicas(index),
                change: decision.filter(|it| it.target != it.replicas).map(|it| (it.replicas, it.target)),
                hold: decision.and_then(|it| it.hold.clone()),
                findings: decision.iter().flat_map(|it| &it.findings).map(discriminant).collect(),
            };
            let mut tell = |(from, to), text, decision| {
                self.explanations.push(Explanation {
                    second,
                    service: service.name.clone(),
                    from,
                    to,
                    text,
                    decision,
                });
            };
            if now.replicas != told.replicas && decision.and_then(Decision::change) != Some(now.replicas) {
                let text = format!("The count went from {} to {}", told.replicas, now.replicas);
                tell((told.replicas, now.replicas), text, None);
            }
            let is_news = now.change.is_some()
                && (now.change != told.change || now.replicas != told.replicas)
                || now.hold != told.hold
                || now.findings != told.findings;
            if let Some(decision) = decision.filter(|_| is_news) {
                let counts = (decision.replicas, decision.change().unwrap_or(decision.replicas));
                tell(counts, decision.to_string(), Some(decision.clone()));
            }
            *told = now;
        }
    }
}
