//! Scores as tables. Each leads with the SLO and the failed requests, and then gives the price.

use crate::bench::{Column, HINDSIGHT, ONE_SETTING};
use crate::{Outcome, Promise, Score, Totals};

pub const SCORE_EXPLAINED: &str = "Cores are core-hours over the least possible, and changes are of replica counts.\n\
                                   The bill is cores, plus 0.1 for each 1% of the time outside the SLO.";
const HEADINGS: [&str; 7] =
    ["Inside SLO", "Failed requests", "Cores", "Changes", "Outside", "Core-hours", "Bill"];

pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    fn of_totals(label: &str, rows: impl Iterator<Item = (String, Totals)>) -> Self {
        let row = |(label, totals): (String, Totals)| {
            vec![
                label,
                percent_inside(totals.inside_slo),
                totals.failed_requests.to_string(),
                format!("{:.2}", totals.cores_over_least),
                totals.scale_actions.to_string(),
                format!("{} s", totals.violation_seconds),
                format!("{:.2}", totals.core_hours),
                format!("{:.2}", totals.mean_bill),
            ]
        };
        Self {
            header: [label].into_iter().chain(HEADINGS).map(String::from).collect(),
            rows: rows.map(row).collect(),
        }
    }
}

/// Rounded down, so that a run never seems to keep a promise that it broke.
pub(super) fn percent_inside(share: f64) -> String {
    format!("{:.2}%", (share * 1e4 + 1e-6).floor() / 100.0)
}

fn totals(score: &Score) -> Totals {
    Totals::of(std::slice::from_ref(score))
}

/// Each service's own target goes on a line of its own, or the table would be too wide to read.
fn folded(strategy: &str) -> String {
    strategy.replace(",target.", "\n  ,target.")
}

pub fn score_table(outcomes: &[Outcome]) -> Table {
    let mut table = Table::of_totals(
        "Strategy",
        outcomes.iter().map(|it| (folded(&it.score.strategy), totals(&it.score))),
    );
    if outcomes.iter().any(|outcome| outcome.score.resizes + outcome.score.oom_kills > 0) {
        table.header.extend(["Resizes", "Memory", "OOM kills"].map(String::from));
        for (row, Outcome { score, .. }) in table.rows.iter_mut().zip(outcomes) {
            row.extend([
                score.resizes.to_string(),
                format!("{:.0} MiB", score.memory_mib),
                score.oom_kills.to_string(),
            ]);
        }
    }
    table
}

/// One table for each scenario with the settings that won, one for each frontier, and the totals last.
pub fn bench_tables(columns: &[Column]) -> Vec<Table> {
    let mut tables = Vec::new();
    for (index, first) in columns.iter().take(1).flat_map(|column| column.scores.iter().enumerate()) {
        let row = |Column { strategy, scores, .. }: &Column| {
            let score = &scores[index];
            let chosen = if *strategy == score.strategy { String::new() } else { format!("{strategy} = ") };
            (chosen + &folded(&score.strategy), totals(score))
        };
        tables.push(Table::of_totals(&first.scenario, columns.iter().map(row)));
    }
    for column in columns {
        let Some(frontier) = column.frontier.as_ref().filter(|frontier| !frontier.is_empty()) else {
            continue;
        };
        let rows = frontier.iter().map(|setting| (setting.strategy.clone(), setting.totals));
        tables.push(Table::of_totals(
            &format!("Frontier of {}", column.strategy.trim_end_matches(":tuned")),
            rows,
        ));
    }
    tables.push(Table::of_totals("All scenarios", columns.iter().map(|it| (it.strategy.clone(), it.totals))));
    tables
}

/// What the totals mean, and which rivals could not keep the promise.
pub fn bench_remarks(columns: &[Column], promise: Promise) -> String {
    let mut remarks = vec![SCORE_EXPLAINED.to_owned()];
    if columns.iter().any(|column| column.frontier.is_some()) {
        let column = |name: &str| columns.iter().find(|column| column.strategy == name);
        remarks.push(format!("The promise is {promise} of all the time inside the SLO."));
        remarks.push(match column(ONE_SETTING) {
            Some(it) => format!("The cheapest one setting that keeps it is {}.", it.scores[0].strategy),
            None => "No one setting of the HPA, KEDA or Knative keeps it.".into(),
        });
        remarks.push(match column(HINDSIGHT) {
            Some(_) => "Hindsight keeps it with the cheapest rival and setting for each scenario.".into(),
            None => "No choice of a rival and setting for each scenario keeps it.".into(),
        });
    }
    remarks.join("\n")
}
