//! `meshscale bench`: many scenarios, with each rival tuned for each of them.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use meshscale_sim::{Strategy, bench, generate, report};

use crate::output::{Format, print_json};
use crate::simulate::{load, print_table, progress_bar};

const MOST_MESHES: u64 = 1_000;

#[derive(clap::Args)]
pub struct Args {
    /// Folders of scenario files, or single files
    #[arg(value_name = "DIR", required_unless_present = "meshes")]
    paths: Vec<PathBuf>,
    /// Also run the random meshes that these seeds generate, such as 1-30
    #[arg(long, value_name = "FIRST-LAST", value_parser = parse_seeds)]
    meshes: Option<RangeInclusive<u64>>,
    /// As for `simulate`. May be repeated [default: auto, hpa, each rival tuned, and foresight]
    #[arg(long = "strategy", short, value_name = "STRATEGY")]
    strategies: Vec<Strategy>,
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
    scenarios.extend(args.meshes.into_iter().flatten().map(generate::scenario));
    let strategies = match args.strategies {
        _ if args.ablation => bench::ablation(),
        chosen if chosen.is_empty() => bench::everyone(),
        chosen => chosen,
    };
    let bar = progress_bar(&scenarios, &strategies)?;
    let columns = bench::compare(&scenarios, &strategies, &|seconds| bar.inc(seconds));
    drop(bar);
    match args.output {
        Format::Text => print_table(bench::table(&columns), report::BILL_EXPLAINED),
        Format::Json => print_json(&columns),
    }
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
