//! Runs several strategies over several scenarios, and sets the bills side by side.

use meshscale_core::{Settings, Stage};
use rayon::prelude::*;
use serde::Serialize;

use crate::report::Table;
use crate::{Family, Outcome, Scenario, Score, Setup, Strategy, run_with_progress};

const RIVALS: [Strategy; 3] =
    [Strategy::Tuned(Family::Hpa), Strategy::Tuned(Family::Keda), Strategy::Tuned(Family::Kpa)];

/// One strategy's results.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Column {
    pub strategy: String,
    pub mean_bill: f64,
    pub violation_seconds: u64,
    pub scale_actions: u64,
    pub core_hours: f64,
    /// By scenario. Each names the settings that it ran with.
    pub scores: Vec<Score>,
}

impl Column {
    fn new(strategy: String, scores: Vec<Score>) -> Self {
        Self {
            strategy,
            mean_bill: scores.iter().map(|score| score.bill).sum::<f64>() / scores.len() as f64,
            violation_seconds: scores.iter().map(|score| u64::from(score.violation_seconds)).sum(),
            scale_actions: scores.iter().map(|score| u64::from(score.scale_actions)).sum(),
            core_hours: scores.iter().map(|score| score.core_hours).sum(),
            scores,
        }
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

/// The total that `progress` is told of.
pub fn simulated_seconds(scenarios: &[Scenario], strategies: &[Strategy]) -> u64 {
    let runs: usize = strategies.iter().map(|strategy| strategy.candidates().len()).sum();
    runs as u64 * scenarios.iter().map(|scenario| u64::from(scenario.seconds)).sum::<u64>()
}

/// One scenario under each strategy, on all cores.
pub fn run_each(
    scenario: &Scenario,
    strategies: &[Strategy],
    progress: &(dyn Fn(u64) + Sync),
) -> Vec<Outcome> {
    strategies.par_iter().map(|strategy| run_with_progress(scenario, strategy, progress)).collect()
}

/// A column for each strategy, and after two or more tuned rivals one for the best of them in each scenario.
pub fn compare(
    scenarios: &[Scenario],
    strategies: &[Strategy],
    progress: &(dyn Fn(u64) + Sync),
) -> Vec<Column> {
    let column = |strategy: &Strategy| {
        let scores = scenarios
            .par_iter()
            .with_max_len(1)
            .map(|scenario| run_with_progress(scenario, strategy, progress).score);
        Column::new(strategy.to_string(), scores.collect())
    };
    let mut columns: Vec<_> = strategies.par_iter().map(column).collect();
    let rivals: Vec<_> = (0..strategies.len()).filter(|&index| RIVALS.contains(&strategies[index])).collect();
    if let [_, .., last] = rivals[..] {
        let best = |scenario: usize| {
            let scores = rivals.iter().map(|&rival| &columns[rival].scores[scenario]);
            scores.min_by(|first, second| first.bill.total_cmp(&second.bill)).cloned()
        };
        let best = (0..scenarios.len()).filter_map(best).collect();
        columns.insert(last + 1, Column::new("best rival".into(), best));
    }
    columns
}

/// A row of bills for each scenario, and then the totals.
pub fn table(columns: &[Column]) -> Table {
    let row = |label: &str, cell: &dyn Fn(&Column) -> String| -> Vec<String> {
        [label.to_owned()].into_iter().chain(columns.iter().map(cell)).collect()
    };
    let scenarios = columns.iter().take(1).flat_map(|column| column.scores.iter().enumerate());
    let bills =
        scenarios.map(|(index, score)| row(&score.scenario, &|it| format!("{:.2}", it.scores[index].bill)));
    let totals = [
        row("Mean bill", &|column| format!("{:.2}", column.mean_bill)),
        row("Violation seconds", &|column| column.violation_seconds.to_string()),
        row("Core-hours", &|column| format!("{:.1}", column.core_hours)),
        row("Scale actions", &|column| column.scale_actions.to_string()),
    ];
    Table {
        header: row("Bill", &|column| column.strategy.replace([':', ','], "\n")),
        rows: bills.chain(totals).collect(),
    }
}
