//! Runs a strategy. For a tuned one, finds the settings with the lowest bill in hindsight.

use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;

use crate::least::least_core_hours;
use crate::{Outcome, Scenario, Simulation, Strategy};

pub fn run(scenario: &Scenario, strategy: &Strategy) -> Outcome {
    run_with_progress(scenario, strategy, &|_| {})
}

/// Tells `progress` of simulated seconds as they pass: the scenario's, for each of [`Strategy::candidates`].
pub fn run_with_progress(
    scenario: &Scenario,
    strategy: &Strategy,
    progress: &(dyn Fn(u64) + Sync),
) -> Outcome {
    let least = least_core_hours(scenario);
    // The bits of positive floats are in the same order as their values.
    let lowest_bill = AtomicU64::new(f64::INFINITY.to_bits());
    let candidates = strategy.candidates();
    let outcomes = candidates.iter().enumerate().par_bridge().filter_map(|(order, setup)| {
        let mut simulation = Simulation::new(scenario, setup);
        while let Some(second) = simulation.step() {
            // A bill only rises, so this cannot drop the winner, in whatever order the runs end.
            if simulation.bill_so_far(least) > f64::from_bits(lowest_bill.load(Ordering::Relaxed)) + 1e-9 {
                progress((scenario.seconds - second).into());
                return None;
            }
            progress(1);
        }
        let outcome = simulation.finish();
        lowest_bill.fetch_min(outcome.score.bill.to_bits(), Ordering::Relaxed);
        Some((order, outcome))
    });
    let best = outcomes.min_by_key(|(order, outcome)| (outcome.score.bill.to_bits(), *order));
    best.expect("the first candidate to end is never abandoned").1
}
