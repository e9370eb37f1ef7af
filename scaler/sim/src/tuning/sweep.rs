//! Tries one family's settings on a set of scenarios, and spends no time on runs that cannot matter.
//!
//! One question decides both whether a run starts and whether it goes on: at the least that it can
//! still cost, could it be part of an answer? Before it starts, that least comes from the next target.

use std::collections::VecDeque;

use rayon::prelude::*;

use super::grid::Series;
use super::promise::scored_seconds;
use super::{Progress, Promise, Trial, try_setup};
use crate::least::least_core_hours;
use crate::score::Cost;
use crate::{Family, Scenario, Score, Totals};

/// Settings that run side by side, knowing only of earlier batches. So any number of cores gives one result.
const BATCH: usize = 4;

/// What the runs are wanted for.
#[derive(Clone, Copy)]
pub(crate) struct Aims {
    /// Each scenario's lowest bill.
    pub lowest_bill: bool,
    /// Each scenario's fewest cores, for each part of this promise's allowance that it might be given.
    pub promise: Option<Promise>,
    /// The fewest cores for each time outside near the promise, with one setting for all scenarios.
    pub frontier: bool,
}

impl Aims {
    pub const LOWEST_BILL: Self = Self { lowest_bill: true, promise: None, frontier: false };
}

pub(crate) struct Sweep<'a> {
    pub(super) scenarios: &'a [Scenario],
    pub(super) least_core_hours: Vec<f64>,
    aims: Aims,
    /// By scenario.
    pub trials: Vec<Vec<Trial>>,
    /// The settings that ran to the end of every scenario.
    settings: Vec<(Totals, Vec<Score>)>,
}

/// A setting that waits for its turn.
struct Pending {
    series: usize,
    index: usize,
    /// By scenario, the least that it can cost.
    least: Vec<Cost>,
}

impl<'a> Sweep<'a> {
    pub fn run(scenarios: &'a [Scenario], family: Family, aims: Aims, progress: Progress) -> Self {
        let mut sweep = Self {
            scenarios,
            least_core_hours: scenarios.iter().map(least_core_hours).collect(),
            aims,
            trials: vec![Vec::new(); scenarios.len()],
            settings: Vec::new(),
        };
        let all = family.series();
        let first = |(series, it): (usize, &Series)| Pending {
            series,
            index: it.start,
            least: vec![Cost::default(); scenarios.len()],
        };
        let mut queue: VecDeque<_> = all.iter().enumerate().map(first).collect();
        while !queue.is_empty() {
            let batch: Vec<_> = queue.drain(..BATCH.min(queue.len())).collect();
            let results: Vec<_> = batch
                .par_iter()
                .map(|pending| sweep.try_setting(&all[pending.series], pending, progress))
                .collect();
            for (pending, results) in batch.iter().zip(results) {
                queue.extend(neighbours(&all[pending.series], pending, &results));
                sweep.record(results);
            }
        }
        sweep
    }

    pub fn lowest_bill(&self, scenario: usize) -> &Trial {
        let trials = self.trials[scenario].iter();
        trials
            .min_by(|first, second| first.score.bill.total_cmp(&second.score.bill))
            .expect("a first run is never stopped")
    }

    /// Each setting that no other beats in both time outside and cores, from the least time outside up.
    pub fn frontier(&self) -> Vec<&(Totals, Vec<Score>)> {
        let widest = self.aims.promise.unwrap_or_default().frontier_range().1;
        let mut settings: Vec<_> =
            self.settings.iter().filter(|it| 1.0 - it.0.inside_slo <= widest).collect();
        settings.sort_by_key(|(totals, _)| (totals.violation_seconds, totals.cores_over_least.to_bits()));
        settings.dedup_by(|next, kept| next.0.cores_over_least >= kept.0.cores_over_least);
        settings
    }

    /// By scenario. A run that was skipped or stopped gives the least that it would have cost.
    fn try_setting(
        &self,
        series: &Series,
        pending: &Pending,
        progress: Progress,
    ) -> Vec<Result<Trial, Cost>> {
        let run = |(index, scenario): (usize, &Scenario)| {
            let least = pending.least[index];
            let at_least = |cost: Cost| Cost {
                violation_seconds: cost.violation_seconds.max(least.violation_seconds),
                cores_over_least: cost.cores_over_least.max(least.cores_over_least),
            };
            let matters = |cost: Cost| {
                let cost = at_least(cost);
                let all = pending
                    .least
                    .iter()
                    .enumerate()
                    .map(|(other, &it)| if other == index { cost } else { it });
                self.may_lower_bill(index, cost)
                    || self.may_serve_promise(index, cost)
                    || self.may_reach_frontier(all)
            };
            if !matters(least) {
                progress(scenario.seconds.into());
                return Err(least);
            }
            let setup = &series.setups[pending.index].1;
            try_setup(scenario, self.least_core_hours[index], setup, matters, progress).map_err(at_least)
        };
        self.scenarios.par_iter().enumerate().with_max_len(1).map(run).collect()
    }

    fn record(&mut self, results: Vec<Result<Trial, Cost>>) {
        let scores: Vec<_> = results.iter().flatten().map(|trial| trial.score.clone()).collect();
        if scores.len() == results.len() {
            self.settings.push((Totals::of(&scores), scores));
        }
        self.trials.iter_mut().zip(results).for_each(|(trials, result)| trials.extend(result));
    }

    fn may_lower_bill(&self, scenario: usize, cost: Cost) -> bool {
        let bill = cost.bill(self.scenarios[scenario].scored_seconds());
        self.aims.lowest_bill && self.trials[scenario].iter().all(|trial| bill < trial.score.bill)
    }

    /// It may not if it alone has spent the whole set's allowance, or another run beats it in both ways.
    /// Where no run is within the allowance, the one that comes nearest is wanted.
    pub(super) fn may_serve_promise(&self, scenario: usize, cost: Cost) -> bool {
        let Some(promise) = self.aims.promise else { return false };
        let is_allowed = u64::from(cost.violation_seconds) <= promise.allowance(self.scenarios);
        self.trials[scenario].iter().all(|Trial { score, .. }| {
            cost.violation_seconds < score.violation_seconds
                || is_allowed && cost.cores_over_least < score.cores_over_least
        })
    }

    fn may_reach_frontier(&self, costs: impl Iterator<Item = Cost> + Clone) -> bool {
        let Some(promise) = self.aims.promise.filter(|_| self.aims.frontier) else { return false };
        let (narrowest, widest) = promise.frontier_range();
        let seconds: f64 = costs.clone().map(|cost| f64::from(cost.violation_seconds)).sum();
        let outside = (seconds / scored_seconds(self.scenarios)).max(narrowest);
        let cores = costs.map(|cost| cost.cores_over_least).sum::<f64>() / self.scenarios.len() as f64;
        outside <= widest
            && self
                .settings
                .iter()
                .all(|(it, _)| outside < 1.0 - it.inside_slo - 1e-12 || cores < it.cores_over_least)
    }
}

/// The next targets outwards from the start, with the least that each can cost.
fn neighbours(series: &Series, tried: &Pending, results: &[Result<Trial, Cost>]) -> Vec<Pending> {
    let pending = |index, least: &dyn Fn(Cost, bool) -> Cost| {
        let of_result = |result: &Result<Trial, Cost>| match result {
            Ok(trial) => least(trial.score.cost(), true),
            Err(cost) => least(*cost, false),
        };
        Pending { series: tried.series, index, least: results.iter().map(of_result).collect() }
    };
    let mut next = Vec::new();
    if (1..=series.start).contains(&tried.index) {
        // A lower target needs no fewer cores, and may never be outside.
        next.push(pending(tried.index - 1, &|cost, _| Cost { violation_seconds: 0, ..cost }));
    }
    if (series.start..series.setups.len() - 1).contains(&tried.index) {
        // Cores go about as one over the target. The square leaves room for a steeper fall.
        let saving = (series.setups[tried.index].0 / series.setups[tried.index + 1].0).powi(2);
        next.push(pending(tried.index + 1, &|cost, has_ended| {
            // A higher target is outside no less, but for chance: a quarter, or 60 s.
            let chance = if has_ended { (cost.violation_seconds / 4).max(60) } else { 0 };
            Cost {
                violation_seconds: cost.violation_seconds.saturating_sub(chance),
                cores_over_least: cost.cores_over_least * saving,
            }
        }));
    }
    next
}
