//! The simulator as an instrument: it must be right before anything that it measures can be.

mod faults;
mod papers;
mod planning;
mod queueing;
#[path = "../../../../tests/testbed/src/reference.rs"]
mod reference;
mod refusals;
mod report;
mod resizing;
mod rivals;
mod runtimes;
mod scoring;
mod traces;
mod tuning;

use std::path::Path;

use meshscale_sim::{EntryScore, InvalidScenario, Outcome, Scenario};

fn parse(yaml: &str) -> Result<Scenario, InvalidScenario> {
    Scenario::parse("test", yaml, Path::new(""))
}

/// A scenario whose entry is `a`, under p90 < 100ms. `rest` may go on with further top-level keys.
fn mesh(seconds: u32, load: &str, rest: &str) -> String {
    format!(
        "duration: {seconds}s\nslo: {{service: a, percentile: 90, latency: 100ms}}\nload: {{{load}}}\nservices:\n  {rest}\n"
    )
}

fn run(strategy: &str, yaml: &str) -> Outcome {
    meshscale_sim::run(&parse(yaml).unwrap_or_else(|error| panic!("{error}")), &strategy.parse().unwrap())
}

fn fixed(seconds: u32, rps: u32, rest: &str) -> EntryScore {
    run("fixed", &mesh(seconds, &format!("rps: {rps}"), rest)).score.entries.remove(0)
}

fn failed_share(entry: &EntryScore) -> f64 {
    entry.failed as f64 / entry.requests as f64
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value / expected - 1.0).abs() <= tolerance, "{value} is not within {tolerance} of {expected}");
}
