//! `meshscale export`.

use meshscale_core::Decision;

use crate::remote::RemoteArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The workload that takes the outside load, where several have an SLO
    entry: Option<String>,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let remote = args.remote.connect().await?;
    let decisions: Vec<Decision> = remote.get("/api/v1/workloads").await?;
    let entry = args.entry.map(|name| format!("{}/{name}", remote.namespace));
    let scenario =
        meshscale_sim::learned::scenario_yaml(&decisions, entry.as_deref()).map_err(anyhow::Error::msg)?;
    Ok(super::say(scenario.trim_end())?)
}
