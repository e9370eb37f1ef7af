//! `meshscale export`.

use std::path::Path;
use std::time::Duration;

use meshscale_sim::Scenario;

use super::say;
use crate::output::{Format, print_json};
use crate::remote::RemoteArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The workload that takes the outside load, where several have an SLO
    entry: Option<String>,
    /// How much of the load's history to include; two days are kept. With 0s, the present load
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    last: Duration,
    #[command(flatten)]
    remote: RemoteArgs,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let yaml = args.remote.connect().await?.scenario(args.entry.as_deref(), args.last).await?;
    if let Err(error) = Scenario::parse("live", &yaml, Path::new("")) {
        eprintln!("warning: edit it, or export less with --last, before you simulate it: {error}");
    }
    match args.output {
        Format::Json => print_json(&serde_saphyr::from_str::<serde_json::Value>(&yaml)?),
        Format::Text => Ok(say(yaml.trim_end())?),
    }
}
