//! `meshscale explain`.

use anyhow::{bail, ensure};

use super::say;
use crate::insight::{Detail, clock};
use crate::output::{Format, print_json};
use crate::remote::RemoteArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The workload, as NAME or KIND/NAME
    name: String,
    #[command(flatten)]
    remote: RemoteArgs,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let (kind, name) = args.name.split_once('/').unwrap_or(("", &args.name));
    ensure!(
        name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)),
        "{name:?} is not a workload's name"
    );
    let remote = args.remote.connect().await?;
    let mut found: Vec<Detail> =
        remote.get(&format!("/api/v1/workloads/{}/{name}", remote.namespace)).await?;
    // Takes kubectl's `deploy` and `deployments` too.
    let kind = kind.trim_end_matches('s').to_lowercase();
    found.retain(|detail| detail.row.workload.kind.to_lowercase().starts_with(&kind));
    let detail = match &found[..] {
        [detail] => detail,
        [] => bail!(
            "the scaler sees no workload {name} in {}; it may be off, or in another namespace",
            remote.namespace
        ),
        [first, ..] => bail!("several kinds have that name; write {}/{name}", first.row.workload.kind),
    };
    if args.output == Format::Json {
        return print_json(detail);
    }
    let id = &detail.row.workload;
    say(format!("{} {id} is {:?}.\n{}.\n", id.kind, detail.row.state, detail.decision))?;
    for (name, fact) in detail.facts() {
        say(format!("  {name:<15}{fact}"))?;
    }
    say(if detail.changes.is_empty() {
        "\nThis leader has decided on no change; older ones are in the Events."
    } else {
        "\nLatest changes:"
    })?;
    Ok(detail
        .changes
        .iter()
        .try_for_each(|change| say(format!("  {}  {}", clock(change.at), change.text)))?)
}
