//! Runs a strategy. For a tuned one, finds its best settings in hindsight.

mod grid;
mod per_service;
mod promise;
mod sweep;

use crate::score::Cost;
use crate::{Family, Outcome, Scenario, Score, Setup, Simulation, Strategy};
pub use promise::Promise;
pub(crate) use sweep::{Aims, Sweep};

/// Is told of simulated seconds as they pass, or are skipped.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

pub fn run(scenario: &Scenario, strategy: &Strategy) -> Outcome {
    Simulation::new(scenario, &settle(scenario, strategy, Promise::default(), &|_| {})).finish()
}

/// The setup that a strategy comes to in one scenario.
pub(crate) fn settle(
    scenario: &Scenario,
    strategy: &Strategy,
    promise: Promise,
    progress: Progress,
) -> Setup {
    let scenarios = std::slice::from_ref(scenario);
    match strategy {
        Strategy::Exact(setup) => setup.clone(),
        Strategy::Tuned(family) => {
            Sweep::run(scenarios, *family, Aims::LOWEST_BILL, progress).lowest_bill(0).setup.clone()
        }
        Strategy::HpaPerService => {
            let aims = Aims { lowest_bill: false, promise: Some(promise), frontier: false };
            Sweep::run(scenarios, Family::Hpa, aims, progress)
                .tune_each_service(promise, progress)
                .remove(0)
                .setup
        }
    }
}

/// About how many runs `progress` is told of, while the strategy's settings are chosen for one scenario.
pub(crate) fn trial_count(scenario: &Scenario, strategy: &Strategy) -> usize {
    match strategy {
        Strategy::Exact(_) => 0,
        Strategy::Tuned(family) => family.candidates().len(),
        Strategy::HpaPerService => Family::Hpa.candidates().len() + per_service::expected_trials(scenario),
    }
}

/// A run that reached its end.
#[derive(Clone)]
pub(crate) struct Trial {
    pub setup: Setup,
    pub score: Score,
}

/// Runs for as long as `matters` holds of the cost so far. A run that is stopped gives that cost.
fn try_setup(
    scenario: &Scenario,
    least_core_hours: f64,
    setup: &Setup,
    matters: impl Fn(Cost) -> bool,
    progress: Progress,
) -> Result<Trial, Cost> {
    let mut simulation = Simulation::new(scenario, setup);
    while let Some(second) = simulation.step() {
        let cost = simulation.cost_so_far(least_core_hours);
        // Violations are counted ten seconds at a time, so asking more often would gain nothing.
        if second.is_multiple_of(10) && !matters(cost) {
            progress((scenario.seconds - second).into());
            return Err(cost);
        }
        progress(1);
    }
    Ok(Trial { setup: setup.clone(), score: simulation.finish().score })
}
