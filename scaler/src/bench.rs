//! `meshscale bench`: many scenarios, with each rival tuned for each of them.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use meshscale_sim::bench::{self, Comparison};
use meshscale_sim::{Promise, Strategy, generate, report};

use crate::output::{Format, print_json};
use crate::simulate::{load, prepare, print_table, write_file};

const MOST_MESHES: u64 = 1_000;

#[derive(clap::Args)]
pub struct Args {
    /// Folders of scenario files, or single files
    #[arg(value_name = "DIR", required_unless_present = "meshes")]
    paths: Vec<PathBuf>,
    /// Also run the random meshes that these seeds generate, such as 1-30
    #[arg(long, value_name = "FIRST-LAST", value_parser = parse_seeds)]
    meshes: Option<RangeInclusive<u64>>,
    /// Generate them with real runtimes, releases and a lost node
    #[arg(long, requires = "meshes")]
    production: bool,
    /// As for `simulate`. May be repeated. Only these are run [default: auto, hpa, foresight, and --rivals]
    #[arg(long = "strategy", short, value_name = "STRATEGY")]
    strategies: Vec<Strategy>,
    /// Add each rival tuned, its frontier, and the cheapest rivals that keep the promise
    #[arg(long)]
    rivals: bool,
    /// The share of time inside the SLO that those rivals must keep
    #[arg(long, value_name = "PERCENT", default_value_t)]
    promise: Promise,
    /// Write cores against time outside the SLO as an SVG image
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Compare `auto` with itself, less one stage at a time
    #[arg(long, conflicts_with = "strategies")]
    ablation: bool,
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
}

pub fn execute(args: Args) -> anyhow::Result<()> {
    let mut scenarios = Vec::new();
    for path in &args.paths {
        for file in scenario_files(path).with_context(|| path.display().to_string())? {
            scenarios.push(load(&file)?);
        }
    }
    let generate = if args.production { generate::production::scenario } else { generate::scenario };
    scenarios.extend(args.meshes.into_iter().flatten().map(generate));
    let only = |strategies| Comparison::new(strategies, args.promise);
    let comparison = match args.strategies {
        _ if args.ablation => only(bench::ablation()),
        chosen if chosen.is_empty() => only(bench::everyone()).with_rivals(),
        chosen => only(chosen),
    };
    let comparison = if args.rivals { comparison.with_rivals() } else { comparison };
    let bar = prepare(&scenarios, &comparison)?;
    let columns = comparison.run(&scenarios, &|seconds| bar.inc(seconds));
    drop(bar);

    // As in `simulate`: a closed pipe costs no file, and a file that cannot be written costs no run.
    let written =
        args.plot.map_or(Ok(()), |path| write_file(&path, &report::frontier_plot(&columns, args.promise)));
    match args.output {
        Format::Text => {
            let mut tables = report::bench_tables(&columns);
            let totals = tables.pop();
            tables.into_iter().try_for_each(|table| print_table(table, ""))?;
            totals
                .map_or(Ok(()), |table| print_table(table, &report::bench_remarks(&columns, args.promise)))?;
        }
        Format::Json => print_json(&columns)?,
    }
    written
}

fn scenario_files(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))
    });
    ensure!(!files.is_empty(), "the folder holds no .yaml or .yml file");
    files.sort();
    Ok(files)
}

fn parse_seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse::<u64>(), last.trim().parse::<u64>()) {
        (Ok(first), Ok(last)) if first <= last && last - first < MOST_MESHES => Ok(first..=last),
        _ => Err(format!("write a seed, or a range of at most {MOST_MESHES} such as 1-30")),
    }
}
