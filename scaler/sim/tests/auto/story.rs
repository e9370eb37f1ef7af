//! Runs a scenario and keeps every decision, to be asked about afterwards.

use std::ops::Range;
use std::path::Path;

use meshscale_core::{Decision, Evidence, Finding};
use meshscale_sim::{Outcome, Scenario, Simulation};

/// The usual pod. It serves 100 rps within the usual SLO, and [`CAPACITY`] when fully busy.
pub const POD: &str = "work: 34ms, cv: 0.5, workers: 4, cpu: 1";
pub const CAPACITY: f64 = 4.0 / 0.034;

pub struct Story {
    pub scenario: Scenario,
    pub outcome: Outcome,
    /// By second.
    pub decisions: Vec<Vec<Decision>>,
}

/// A scenario with one service, `api`, of usual pods under the usual SLO.
pub fn one_service(seconds: u32, load: &str, service: &str, events: &str) -> String {
    format!(
        "duration: {seconds}s\nslo: {{service: api, percentile: 90, latency: 100ms}}\nload: {{{load}}}\n\
         services:\n  api: {{{POD}, {service}}}\nevents: [{events}]\n"
    )
}

impl Story {
    pub fn of(yaml: &str) -> Self {
        Self::under("auto", yaml)
    }

    pub fn under(strategy: &str, yaml: &str) -> Self {
        let scenario =
            Scenario::parse("story", yaml, Path::new("")).unwrap_or_else(|error| panic!("{error}"));
        let setup = strategy.parse().unwrap();
        let mut simulation = Simulation::new(&scenario, &setup);
        let mut decisions = Vec::new();
        while simulation.step().is_some() {
            decisions.push(simulation.decisions().to_vec());
        }
        let outcome = simulation.finish();
        Self { scenario, outcome, decisions }
    }

    pub fn at(&self, service: &str, second: usize) -> u32 {
        self.outcome.timeline[second].replicas[self.scenario.service_named(service).unwrap()]
    }

    pub fn most(&self, service: &str, seconds: Range<usize>) -> u32 {
        seconds.map(|second| self.at(service, second)).max().unwrap()
    }

    pub fn fewest(&self, service: &str, seconds: Range<usize>) -> u32 {
        seconds.map(|second| self.at(service, second)).min().unwrap()
    }

    /// Each change, as its second and the counts before and after.
    pub fn changes(&self, service: &str, seconds: Range<usize>) -> Vec<(usize, u32, u32)> {
        let steps =
            seconds.map(|second| (second, self.at(service, second.max(1) - 1), self.at(service, second)));
        steps.filter(|(_, from, to)| from != to).collect()
    }

    pub fn shrinks(&self, service: &str, seconds: Range<usize>) -> Vec<(usize, u32, u32)> {
        self.changes(service, seconds).into_iter().filter(|(_, from, to)| to < from).collect()
    }

    pub fn violation_seconds(&self, seconds: Range<usize>) -> usize {
        self.outcome.timeline[seconds].iter().filter(|point| point.is_violation).count()
    }

    pub fn decision(&self, service: &str, second: usize) -> &Decision {
        self.decisions[second].iter().find(|decision| &*decision.workload.name == service).unwrap()
    }

    pub fn evidence(&self, service: &str, second: usize) -> &Evidence {
        &self.decision(service, second).evidence
    }

    pub fn capacity(&self, service: &str, second: usize) -> f64 {
        self.evidence(service, second).capacity_per_pod.expect("a capacity has been learned")
    }

    /// The finding stands for at least nine tenths of the time.
    #[track_caller]
    pub fn assert_says(&self, service: &str, seconds: Range<usize>, is_it: impl Fn(&Finding) -> bool) {
        let said =
            seconds.clone().filter(|&second| self.decision(service, second).findings.iter().any(&is_it));
        let (said, last) = (said.count(), self.decision(service, seconds.end - 1));
        assert!(said * 10 >= seconds.len() * 9, "said for {said} of the seconds {seconds:?}; last: {last}");
    }

    /// Every change of every service, for a failed assertion to show.
    pub fn history(&self) -> String {
        let changes = |service: &meshscale_sim::Service| {
            let changes = self.changes(&service.name, 0..self.decisions.len());
            let steps: String =
                changes.iter().map(|(second, _, to)| format!(", {to} at {second}s")).collect();
            format!("\n{}: {}{steps}", service.name, service.initial_replicas)
        };
        self.scenario.services.iter().map(changes).collect()
    }
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value / expected - 1.0).abs() <= tolerance, "{value} is not within {tolerance} of {expected}");
}

#[test]
fn the_usual_pod_serves_100_rps_within_the_slo_and_not_115() {
    let violations = |rps| {
        let yaml = one_service(300, &format!("rps: {rps}"), "replicas: {initial: 10}", "");
        Story::under("fixed", &yaml).violation_seconds(0..300)
    };
    assert_eq!(violations(1000), 0);
    assert!(violations(1150) >= 60);
}
