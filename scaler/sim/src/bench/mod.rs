//! Runs several strategies over several scenarios, and sets the results side by side.

mod rivals;

use meshscale_core::{Settings, Stage};
use rayon::prelude::*;
use serde::Serialize;

use crate::explain::{Explainer, Explanation};
use crate::tuning::{Aims, Sweep, settle, trial_count};
use crate::{Family, Outcome, Progress, Promise, Scenario, Score, Setup, Simulation, Strategy, Totals};

const RIVALS: [Strategy; 3] =
    [Strategy::Tuned(Family::Hpa), Strategy::Tuned(Family::Keda), Strategy::Tuned(Family::Kpa)];
pub const ONE_SETTING: &str = "one setting";
pub const HINDSIGHT: &str = "hindsight";

/// One strategy's results.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Column {
    pub strategy: String,
    #[serde(flatten)]
    pub totals: Totals,
    /// By scenario. Each names the settings that it ran with.
    pub scores: Vec<Score>,
    /// For a tuned rival whose frontier was asked for, from the least time outside up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frontier: Option<Vec<Setting>>,
}

/// One setting's result over all the scenarios.
#[derive(Debug, Serialize)]
pub struct Setting {
    pub strategy: String,
    #[serde(flatten)]
    pub totals: Totals,
}

impl Column {
    fn new(strategy: impl ToString, scores: Vec<Score>) -> Self {
        Self { strategy: strategy.to_string(), totals: Totals::of(&scores), scores, frontier: None }
    }
}

fn auto_without(stage: Option<Stage>) -> Strategy {
    let settings = Settings { without: stage.into_iter().collect(), ..Settings::default() };
    Strategy::Exact(Setup::Meshscale { strategy: meshscale_core::Strategy::Auto, settings, resize: None })
}

/// `auto`, and the HPA as most people run it.
pub fn untuned() -> Vec<Strategy> {
    vec![auto_without(None), "hpa".parse().expect("the HPA has defaults")]
}

/// Those two, each rival at its best, and foresight.
pub fn everyone() -> Vec<Strategy> {
    untuned().into_iter().chain(RIVALS).chain([Strategy::Tuned(Family::Foresight)]).collect()
}

/// `auto` whole, and without each of its stages.
pub fn ablation() -> Vec<Strategy> {
    [None].into_iter().chain(Stage::ALL.map(Some)).map(auto_without).collect()
}

/// What to run, and how to judge it.
pub struct Comparison {
    strategies: Vec<Strategy>,
    promise: Promise,
    has_rivals: bool,
}

impl Comparison {
    /// Only these strategies.
    pub fn new(strategies: Vec<Strategy>, promise: Promise) -> Self {
        Self { strategies, promise, has_rivals: false }
    }

    /// Adds the tuned rivals with their frontiers, and the two rivals that keep the promise.
    pub fn with_rivals(mut self) -> Self {
        for rival in RIVALS.into_iter().chain([Strategy::HpaPerService]) {
            if !self.strategies.contains(&rival) {
                self.strategies.push(rival);
            }
        }
        Self { has_rivals: true, ..self }
    }

    /// Refuses a strategy that does not fit a scenario.
    pub fn check(&self, scenarios: &[Scenario]) -> Result<(), String> {
        scenarios.iter().try_for_each(|scenario| self.strategies.iter().try_for_each(|it| it.check(scenario)))
    }

    /// About the total that `progress` is told of.
    pub fn simulated_seconds(&self, scenarios: &[Scenario]) -> u64 {
        let shared = if self.has_rivals { Family::Hpa.candidates().len() } else { 0 };
        let seconds = |scenario: &Scenario| {
            let runs: usize = self.strategies.iter().map(|it| trial_count(scenario, it).max(1)).sum();
            (runs - shared) as u64 * u64::from(scenario.seconds)
        };
        scenarios.iter().map(seconds).sum()
    }

    /// One scenario under each strategy, with its timeline and, if `explains`, its decisions.
    pub fn run_each(
        &self,
        scenario: &Scenario,
        explains: bool,
        progress: Progress,
    ) -> Vec<(Outcome, Vec<Explanation>)> {
        let run = |strategy| {
            let setup = settle(scenario, strategy, self.promise, progress);
            let mut simulation = Simulation::new(scenario, &setup);
            let mut explainer = Explainer::new(scenario);
            while let Some(second) = simulation.step() {
                if explains {
                    explainer.watch(second, &simulation);
                }
                progress(1);
            }
            (simulation.finish(), explainer.explanations)
        };
        self.strategies.par_iter().map(run).collect()
    }

    /// A column for each strategy, and after two or more tuned rivals one for the lowest bill among them in
    /// each scenario. "One setting" and "hindsight" come last, where any keeps the promise.
    pub fn run(&self, scenarios: &[Scenario], progress: Progress) -> Vec<Column> {
        let (mut columns, sweeps): (Vec<_>, Vec<_>) = self
            .strategies
            .par_iter()
            .with_max_len(1)
            .map(|strategy| self.column(scenarios, strategy, progress))
            .unzip();
        let mut sweeps: Vec<_> = sweeps.into_iter().flatten().collect();
        if let Some((_, hpa)) = sweeps.iter_mut().find(|(family, _)| *family == Family::Hpa) {
            let scores: Vec<_> =
                hpa.tune_each_service(self.promise, progress).into_iter().map(|it| it.score).collect();
            for waiting in columns.iter_mut().filter(|column| column.is_none()) {
                *waiting = Some(Column::new(Strategy::HpaPerService, scores.clone()));
            }
        }
        let mut columns: Vec<_> = columns.into_iter().flatten().collect();
        let tuned: Vec<_> =
            (0..columns.len()).filter(|&index| RIVALS.contains(&self.strategies[index])).collect();
        if let [_, .., last] = tuned[..] {
            let best = |scenario: usize| {
                let scores = tuned.iter().map(|&rival| &columns[rival].scores[scenario]);
                scores.min_by(|first, second| first.bill.total_cmp(&second.bill)).cloned()
            };
            let best = (0..scenarios.len()).filter_map(best).collect();
            columns.insert(last + 1, Column::new("best rival", best));
        }
        let sweeps: Vec<_> = sweeps.into_iter().map(|(_, sweep)| sweep).collect();
        let allowance = self.promise.allowance(scenarios);
        columns
            .extend(rivals::one_setting(&sweeps, allowance).map(|scores| Column::new(ONE_SETTING, scores)));
        columns.extend(rivals::hindsight(&sweeps, allowance).map(|scores| Column::new(HINDSIGHT, scores)));
        columns
    }

    /// A rival's sweep is returned where the other rivals will be chosen from its runs. The column of
    /// the HPA tuned for each service is then left for later, as it starts from the HPA's sweep.
    fn column<'a>(
        &self,
        scenarios: &'a [Scenario],
        strategy: &Strategy,
        progress: Progress,
    ) -> (Option<Column>, Option<(Family, Sweep<'a>)>) {
        let each = |score: &(dyn Fn(&Scenario) -> Score + Sync)| {
            Some(Column::new(strategy, scenarios.par_iter().with_max_len(1).map(score).collect()))
        };
        match strategy {
            Strategy::HpaPerService if self.has_rivals => (None, None),
            Strategy::Tuned(family) => {
                let is_rival = self.has_rivals && RIVALS.contains(strategy);
                let aims =
                    Aims { lowest_bill: true, promise: is_rival.then_some(self.promise), frontier: is_rival };
                let sweep = Sweep::run(scenarios, *family, aims, progress);
                let scores =
                    (0..scenarios.len()).map(|index| sweep.lowest_bill(index).score.clone()).collect();
                let setting = |(totals, scores): &(Totals, Vec<Score>)| Setting {
                    strategy: scores[0].strategy.clone(),
                    totals: *totals,
                };
                let frontier = is_rival.then(|| sweep.frontier().into_iter().map(setting).collect());
                (
                    Some(Column { frontier, ..Column::new(strategy, scores) }),
                    is_rival.then_some((*family, sweep)),
                )
            }
            Strategy::Exact(_) | Strategy::HpaPerService => {
                let score = |scenario: &Scenario| {
                    let setup = settle(scenario, strategy, self.promise, progress);
                    let mut simulation = Simulation::new(scenario, &setup);
                    while simulation.step().is_some() {
                        progress(1);
                    }
                    simulation.finish().score
                };
                (each(&score), None)
            }
        }
    }
}
