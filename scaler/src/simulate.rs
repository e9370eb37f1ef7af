//! `meshscale simulate`: one scenario under a few strategies.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use comfy_table::{CellAlignment, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use meshscale_sim::bench::{self, Comparison};
use meshscale_sim::explain::Explanation;
use meshscale_sim::{Promise, Scenario, Score, Strategy, generate, report};
use serde::Serialize;

use crate::output::Format;

#[derive(clap::Args)]
pub struct Args {
    /// A scenario file. Without one, a built-in example runs
    file: Option<PathBuf>,
    /// Run the random mesh that this seed generates
    #[arg(long, value_name = "SEED", conflicts_with = "file")]
    mesh: Option<u64>,
    /// Generate it with real runtimes, releases and a lost node
    #[arg(long, requires = "mesh")]
    production: bool,
    /// auto, microscaler, hpa, keda, kpa, fixed or foresight, with settings as in `hpa:target=0.6,hold=60s`
    /// or `hpa:tuned` or `hpa:per-service`; or a paper's method: local, global, printed, threshold; or one that resizes pods: k8s-cpu,
    /// k8s-cpu-fast, autothrottle, pre-hvpa, hpa-vpa, or `auto:resize=cpu+memory`. May be repeated [default: auto and hpa]
    #[arg(long = "strategy", short, value_name = "STRATEGY")]
    strategies: Vec<Strategy>,
    /// Print each change of a count, a hold or a finding, with its time and reason
    #[arg(long)]
    explain: bool,
    /// Write a self-contained HTML page of scores and charts
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write load, latency and cores as an SVG image
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print the built-in or generated scenario, as a start for your own, and do not run it
    #[arg(long, conflicts_with_all = ["file", "strategies", "report", "plot", "explain"])]
    print_scenario: bool,
    /// With json, one line for each strategy
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
}

/// One line of JSON.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    score: &'a Score,
    #[serde(skip_serializing_if = "Option::is_none")]
    decisions: Option<&'a [Explanation]>,
}

pub fn execute(args: Args) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout();
    if args.print_scenario {
        let yaml = if args.production { generate::production::yaml } else { generate::yaml };
        return Ok(write!(stdout, "{}", args.mesh.map_or(meshscale_sim::EXAMPLE.to_owned(), yaml))?);
    }
    let scenario = match (&args.file, args.mesh) {
        (Some(path), _) => load(path)?,
        (None, Some(seed)) if args.production => generate::production::scenario(seed),
        (None, Some(seed)) => generate::scenario(seed),
        (None, None) => Scenario::parse("shop-day", meshscale_sim::EXAMPLE, Path::new(""))?,
    };
    let strategies = if args.strategies.is_empty() { bench::untuned() } else { args.strategies };
    let comparison = Comparison::new(strategies, Promise::default());
    let bar = prepare(std::slice::from_ref(&scenario), &comparison)?;
    let runs = comparison.run_each(&scenario, args.explain, &|seconds| bar.inc(seconds));
    let (outcomes, explanations): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    drop(bar);

    // Before the scores, so that a closed pipe costs no file. A failure waits for them, so that it costs no run.
    let write = |path: &Option<PathBuf>, render: fn(&_, &[_]) -> String| match path {
        Some(path) => write_file(path, &render(&scenario, &outcomes)),
        None => Ok(()),
    };
    let written = write(&args.report, report::page).and(write(&args.plot, report::plot));
    match args.output {
        Format::Text => {
            for (outcome, explanations) in outcomes.iter().zip(&explanations).filter(|_| args.explain) {
                writeln!(stdout, "Decisions of {}: {}", outcome.score.strategy, explanations.len())?;
                explanations.iter().try_for_each(|explanation| writeln!(stdout, "{explanation}"))?;
                writeln!(stdout)?;
            }
            writeln!(stdout, "{}: {}", scenario.name, report::summary(&scenario))?;
            print_table(report::score_table(&outcomes), report::SCORE_EXPLAINED)?;
        }
        Format::Json => {
            for (outcome, explanations) in outcomes.iter().zip(&explanations) {
                let line = Line { score: &outcome.score, decisions: args.explain.then_some(explanations) };
                writeln!(stdout, "{}", serde_json::to_string(&line)?)?;
            }
        }
    }
    written
}

pub fn load(path: &Path) -> anyhow::Result<Scenario> {
    Scenario::load(path).with_context(|| path.display().to_string())
}

pub fn write_file(path: &Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// On standard error, so that JSON stays clean.
pub fn print_loads(scenario: &Scenario) {
    // Nobody may be reading it, and that is no reason to stop.
    scenario.loads_in_words().try_for_each(|line| writeln!(std::io::stderr(), "{line}")).ok();
}

/// Checks that the strategies fit the scenarios, and prints their loads. The progress bar shows only on a terminal.
pub fn prepare(scenarios: &[Scenario], comparison: &Comparison) -> anyhow::Result<ProgressBar> {
    comparison.check(scenarios).map_err(anyhow::Error::msg)?;
    scenarios.iter().for_each(print_loads);
    let style = ProgressStyle::with_template("{wide_bar} {percent}% simulated, {eta} left")?;
    let bar = ProgressBar::new(comparison.simulated_seconds(scenarios));
    Ok(bar.with_style(style).with_finish(ProgressFinish::AndClear))
}

pub fn print_table(cells: report::Table, remarks: &str) -> anyhow::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::UTF8_BORDERS_ONLY).set_header(cells.header).add_rows(cells.rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    Ok(writeln!(std::io::stdout(), "{table}\n{remarks}")?)
}
