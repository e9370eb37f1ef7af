//! `meshscale plan`: what a request rate will need.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, ensure};
use meshscale_core::Decision;
use meshscale_sim::{Scenario, learned, plan};

use crate::output::{Format, print_json};
use crate::simulate::{load, print_table};

const MOST_INPUT_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A scenario; `-` to read a running scaler's /api/v1/workloads from standard input; or, with `--model mcl`, a table with the columns service, MCL and MF
    file: PathBuf,
    /// Requests a second at the entry. Several make a ladder [default: the scenario's peak]
    #[arg(long = "rate", short, value_name = "RPS", value_delimiter = ',', value_parser = parse_rate)]
    rates: Vec<f64>,
    /// With `-`: the workload that takes the rate, where several have an SLO
    #[arg(long, value_name = "NAMESPACE/NAME")]
    entry: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    model: Model,
    /// A table of node types, with the columns name, cores, memory, price and startup
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// How long to search for each rate's cheapest nodes
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    time_limit: Duration,
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Model {
    /// Keep the SLO
    #[default]
    Queueing,
    /// Allow full utilisation, as the global-scaling paper does
    Mcl,
}

pub fn execute(mut args: Args) -> anyhow::Result<()> {
    let is_table = args
        .file
        .extension()
        .is_some_and(|it| ["csv", "tsv", "txt", "md"].iter().any(|kind| it.eq_ignore_ascii_case(kind)));
    ensure!(
        !is_table || args.model == Model::Mcl,
        "a table has no latencies: add `--model mcl`, or give a scenario"
    );
    ensure!(args.time_limit <= Duration::from_secs(3_600), "`--time-limit` is at most 1h");
    let scenario = if args.file == Path::new("-") {
        Some(learned_scenario(args.entry.as_deref())?)
    } else {
        ensure!(args.entry.is_none(), "`--entry` goes with `-`; a scenario's entry is its `slo.service`");
        (!is_table).then(|| load(&args.file)).transpose()?
    };
    let model = match (&scenario, args.model) {
        (Some(scenario), Model::Queueing) => plan::Model::Queueing(scenario),
        (Some(scenario), Model::Mcl) => plan::Model::Mcl(plan::table_of(scenario)),
        (None, _) => plan::Model::Mcl(read(&args.file, |path| plan::read_table(path, args.nodes.is_some()))?),
    };
    if args.rates.is_empty() {
        args.rates
            .push(scenario.as_ref().context("a table has no load: add `--rate`")?.entries[0].peak().ceil());
    }
    let node_types =
        args.nodes.as_deref().map_or(Ok(Vec::new()), |path| read(path, plan::read_node_types))?;
    let plan = plan::plan(&model, &args.rates, &node_types, args.time_limit).map_err(Error::msg)?;
    match args.output {
        Format::Text => print_table(plan.table(), &plan.remarks().join("\n")),
        Format::Json => print_json(&plan),
    }
}

fn learned_scenario(entry: Option<&str>) -> anyhow::Result<Scenario> {
    let decisions: Vec<Decision> = serde_json::from_reader(std::io::stdin().lock().take(MOST_INPUT_BYTES))
        .context("standard input is not the JSON of /api/v1/workloads, or is over 64 MiB")?;
    let yaml = learned::scenario_yaml(&decisions, entry).map_err(Error::msg)?;
    Scenario::parse("live", &yaml, Path::new("")).context("what the scaler has learned cannot be simulated")
}

fn read<T>(path: &Path, reader: impl Fn(&Path) -> Result<T, String>) -> anyhow::Result<T> {
    reader(path).map_err(Error::msg).with_context(|| path.display().to_string())
}

fn parse_rate(text: &str) -> Result<f64, String> {
    // The tail of `5,000` would otherwise be a rate of its own.
    let is_tail = text.len() == 3 && text.starts_with('0') && !text.contains('.');
    let rate = text.trim().parse().ok().filter(|_| !is_tail);
    rate.ok_or_else(|| "write a rate as 5000, with no thousands separator, and a ladder as 1000,2000".into())
}
