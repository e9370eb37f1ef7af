//! `meshscale simulate`: one scenario under a few strategies.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use comfy_table::{CellAlignment, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use meshscale_sim::{Scenario, Strategy, bench, generate, report};

use crate::output::Format;

#[derive(clap::Args)]
pub struct Args {
    /// A scenario file. Without one, a built-in example runs
    file: Option<PathBuf>,
    /// Run the random mesh that this seed generates
    #[arg(long, value_name = "SEED", conflicts_with = "file")]
    mesh: Option<u64>,
    /// auto, microscaler, hpa, keda, kpa, fixed or foresight, with settings as in `hpa:target=0.6,hold=60s`
    /// or `hpa:tuned`; or a paper's method: local, global, printed, threshold; or one that resizes pods: k8s-cpu,
    /// k8s-cpu-fast, autothrottle, pre-hvpa, hpa-vpa, or `auto:resize=cpu+memory`. May be repeated [default: auto and hpa]
    #[arg(long = "strategy", short, value_name = "STRATEGY")]
    strategies: Vec<Strategy>,
    /// Write a self-contained HTML page of scores and charts
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write load, latency and cores as an SVG image
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print the built-in or generated scenario, as a start for your own, and do not run it
    #[arg(long, conflicts_with_all = ["file", "strategies", "report", "plot"])]
    print_scenario: bool,
    /// With json, one line for each strategy
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
}

pub fn execute(args: Args) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout();
    if args.print_scenario {
        return Ok(write!(
            stdout,
            "{}",
            args.mesh.map_or(meshscale_sim::EXAMPLE.to_owned(), generate::yaml)
        )?);
    }
    let scenario = match (&args.file, args.mesh) {
        (Some(path), _) => load(path)?,
        (None, Some(seed)) => generate::scenario(seed),
        (None, None) => Scenario::parse("shop-day", meshscale_sim::EXAMPLE, Path::new(""))?,
    };
    let strategies = if args.strategies.is_empty() { bench::untuned() } else { args.strategies };
    let bar = progress_bar(std::slice::from_ref(&scenario), &strategies)?;
    let outcomes = bench::run_each(&scenario, &strategies, &|seconds| bar.inc(seconds));
    drop(bar);

    // Before the scores, so that a closed pipe costs no file. A failure waits for them, so that it costs no run.
    let write = |path: &Option<PathBuf>, render: fn(&_, &[_]) -> String| match path {
        Some(path) => std::fs::write(path, render(&scenario, &outcomes))
            .with_context(|| format!("cannot write {}", path.display())),
        None => Ok(()),
    };
    let written = write(&args.report, report::page).and(write(&args.plot, report::plot));
    match args.output {
        Format::Text => {
            writeln!(stdout, "{}: {}", scenario.name, report::summary(&scenario))?;
            print_table(report::score_table(&outcomes), report::BILL_EXPLAINED)?;
        }
        Format::Json => {
            for outcome in &outcomes {
                writeln!(stdout, "{}", serde_json::to_string(&outcome.score)?)?;
            }
        }
    }
    written
}

pub fn load(path: &Path) -> anyhow::Result<Scenario> {
    Scenario::load(path).with_context(|| path.display().to_string())
}

/// It shows only on a terminal.
pub fn progress_bar(scenarios: &[Scenario], strategies: &[Strategy]) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {percent}% simulated, {eta} left")?;
    let bar = ProgressBar::new(bench::simulated_seconds(scenarios, strategies));
    Ok(bar.with_style(style).with_finish(ProgressFinish::AndClear))
}

pub fn print_table(cells: report::Table, remarks: &str) -> anyhow::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::UTF8_BORDERS_ONLY).set_header(cells.header).add_rows(cells.rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    Ok(writeln!(std::io::stdout(), "{table}\n{remarks}")?)
}
