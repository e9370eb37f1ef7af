//! `meshscale plan`: what a request rate will need.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, ensure};
use meshscale_sim::{Scenario, plan};

use crate::connection::{block_on, cause};
use crate::output::{Format, print_json};
use crate::remote::RemoteArgs;
use crate::simulate::{load, print_loads, print_table};

#[derive(clap::Args)]
pub struct Args {
    /// A scenario or, with `--model mcl`, a table with the columns service, MCL and MF.
    /// Without one, it plans from what the running scaler has learned
    file: Option<PathBuf>,
    /// Requests a second at the entry. Several make a ladder [default: the scenario's peak, or the live rate]
    #[arg(long = "rate", short, value_name = "RPS", value_delimiter = ',', value_parser = parse_rate)]
    rates: Vec<f64>,
    /// With no file: the workload that takes the rate, where several have an SLO
    #[arg(long, value_name = "NAME", conflicts_with = "file")]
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
    #[command(flatten, next_help_heading = "With no file")]
    remote: RemoteArgs,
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
    let table = args.file.as_deref().filter(|path| {
        path.extension()
            .is_some_and(|it| ["csv", "tsv", "txt", "md"].iter().any(|kind| it.eq_ignore_ascii_case(kind)))
    });
    ensure!(
        table.is_none() || args.model == Model::Mcl,
        "a table has no latencies: add `--model mcl`, or give a scenario"
    );
    ensure!(args.time_limit <= Duration::from_secs(3_600), "`--time-limit` is at most 1h");
    let scenario;
    let (model, peak) = if let Some(table) = table {
        (plan::Model::Mcl(read(table, |path| plan::read_table(path, args.nodes.is_some()))?), None)
    } else {
        scenario = match &args.file {
            Some(path) => load(path).inspect(print_loads)?,
            None => block_on(learned_scenario(args.remote, args.entry))
                .map_err(|error| Error::msg(cause(&error)))?,
        };
        let model = match args.model {
            Model::Queueing => plan::Model::Queueing(&scenario),
            Model::Mcl => plan::Model::Mcl(plan::table_of(&scenario)),
        };
        (model, Some(scenario.entries[0].peak().ceil()))
    };
    if args.rates.is_empty() {
        args.rates
            .push(peak.filter(|&peak| peak > 0.0).context("there is no load to plan for: add `--rate`")?);
    }
    let node_types =
        args.nodes.as_deref().map_or(Ok(Vec::new()), |path| read(path, plan::read_node_types))?;
    let plan = plan::plan(&model, &args.rates, &node_types, args.time_limit).map_err(Error::msg)?;
    match args.output {
        Format::Text => print_table(plan.table(), &plan.remarks().join("\n")),
        Format::Json => print_json(&plan),
    }
}

async fn learned_scenario(remote: RemoteArgs, entry: Option<String>) -> anyhow::Result<Scenario> {
    let remote = remote.connect().await.context("with no scenario file, a plan needs the running scaler")?;
    let yaml = remote.scenario(entry.as_deref(), Duration::ZERO).await?;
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
