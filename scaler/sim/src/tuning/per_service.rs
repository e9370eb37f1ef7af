//! Gives each service an HPA target of its own, as a team would that tuned them one by one.

use meshscale_core::Mode;
use rayon::prelude::*;

use super::grid::{HIGHEST_TARGET, LOWEST_TARGET, STEPS_IN_ONE};
use super::{Progress, Promise, Sweep, Trial, try_setup};
use crate::score::Cost;
use crate::strategy::spelt;
use crate::{Scenario, Setup};

/// Only the services with the most cores get a target of their own, so that a large mesh stays quick.
const MOST_SERVICES: usize = 12;
/// In twentieths. A move that fails is tried again at half the size.
const FIRST_MOVE: i32 = 2;

pub(super) fn expected_trials(scenario: &Scenario) -> usize {
    4 * scenario.services.len().min(MOST_SERVICES)
}

impl Sweep<'_> {
    /// By scenario, the fewest cores that keep the promise there, or else the least time outside.
    /// It starts from the sweep's best run of the HPA, and adds its own runs to the sweep.
    pub fn tune_each_service(&mut self, promise: Promise, progress: Progress) -> Vec<Trial> {
        let searches = (0..self.scenarios.len()).into_par_iter().with_max_len(1);
        let (best, tried): (Vec<_>, Vec<_>) =
            searches.map(|index| self.search(index, promise, progress)).unzip();
        self.trials.iter_mut().zip(tried).for_each(|(trials, tried)| trials.extend(tried));
        best
    }

    /// Moves each service's target in turn for as long as that helps. Returns the best run, and all that ended.
    fn search(&self, index: usize, promise: Promise, progress: Progress) -> (Trial, Vec<Trial>) {
        let scenario = &self.scenarios[index];
        let allowance = promise.allowance(std::slice::from_ref(scenario));
        // The bits of positive floats are in the same order as their values.
        let rank =
            |cost: Cost| (allowance.max(cost.violation_seconds.into()), cost.cores_over_least.to_bits());
        let uniform = self.trials[index].iter().min_by_key(|trial| rank(trial.score.cost()));
        let mut best = uniform.expect("a first run is never stopped").clone();

        let mut services: Vec<_> = scenario.services.iter().zip(best.score.services.values()).collect();
        services.retain(|(service, score)| {
            service.mode == Mode::Auto && score.peak_replicas > service.min_replicas
        });
        services.sort_by(|first, second| second.1.core_hours.total_cmp(&first.1.core_hours));
        // Where one target for all breaks the promise, lower ones may mend it.
        let is_broken = u64::from(best.score.violation_seconds) > allowance;
        let sizes = [-FIRST_MOVE, FIRST_MOVE].into_iter().filter(|&size| size > 0 || is_broken);
        let mut moves: std::collections::VecDeque<_> = sizes
            .flat_map(|size| services.iter().take(MOST_SERVICES).map(move |it| (spelt(&it.0.name), size)))
            .collect();

        let mut tried = Vec::new();
        while let Some((name, size)) = moves.pop_front() {
            let bar = rank(best.score.cost());
            let matters = |cost| rank(cost) <= bar || self.may_serve_promise(index, cost);
            let trial = moved(&best.setup, &name, size).and_then(|setup| {
                try_setup(scenario, self.least_core_hours[index], &setup, matters, progress).ok()
            });
            match trial.as_ref().filter(|trial| rank(trial.score.cost()) <= bar) {
                Some(better) => {
                    // Two moves that change nothing must not undo each other for ever.
                    moves.retain(|other| other.0 != name);
                    best = better.clone();
                    moves.push_back((name, size));
                }
                None if size / 2 != 0 => moves.push_back((name, size / 2)),
                None => {}
            }
            tried.extend(trial);
        }
        (best, tried)
    }
}

/// The same HPA with one service's target moved by `steps`, if that is still in range.
fn moved(setup: &Setup, name: &str, steps: i32) -> Option<Setup> {
    let Setup::Hpa { target, hold, mut by_service } = setup.clone() else { return None };
    let own = by_service.extract_if(.., |own| own.0 == name).next().map_or(target, |own| own.1);
    let steps = ((own * STEPS_IN_ONE).round() as u32).checked_add_signed(steps)?;
    by_service.push((name.to_owned(), f64::from(steps) / STEPS_IN_ONE));
    by_service.sort_by(|first, second| first.0.cmp(&second.0));
    (LOWEST_TARGET..=HIGHEST_TARGET).contains(&steps).then_some(Setup::Hpa { target, hold, by_service })
}
