//! `meshscale explain`.

use anyhow::{bail, ensure};
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;
use meshscale_core::{Decision, Time};

use super::say;
use crate::connection::within;
use crate::insight::{Detail, Row, clock, estimate};
use crate::output::{Format, print_json};
use crate::remote::{Remote, RemoteArgs, TIMEOUT};
use crate::watch::to_time;

const SHOWN_CHANGES: usize = 10;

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
    // Takes kubectl's `deploy`, `deployments` and `deployment.apps` too.
    let kind = kind.split('.').next().unwrap_or_default().trim_end_matches('s').to_lowercase();
    found.retain(|detail| detail.row.workload.kind.to_lowercase().starts_with(&kind));
    let detail = match &found[..] {
        [detail] => detail,
        [] => bail!(
            "the scaler sees no workload {} in {}; {}",
            args.name,
            remote.namespace,
            hint(&remote, name).await?
        ),
        [first, ..] => bail!("several kinds have that name; write {}/{name}", first.row.workload.kind),
    };
    if args.output == Format::Json {
        return print_json(detail);
    }
    let id = &detail.row.workload;
    say(format!("{} {id}: {}", id.kind, detail.row.states()))?;
    say(format!("{}.\n", headline(&detail.decision)))?;
    for (name, fact) in remarks(detail).chain(detail.facts()) {
        say(format!("  {name:<15}{fact}"))?;
    }
    estimate([&detail.row]).map_or(Ok(()), |estimate| say(format!("\n{estimate}")))?;
    let own = detail.changes.iter().map(|change| (change.at, change.text.clone()));
    let changes: Vec<_> = own.chain(earlier_changes(&remote, detail).await).take(SHOWN_CHANGES).collect();
    say(if changes.is_empty() { "\nNo recent change." } else { "\nLatest changes:" })?;
    Ok(changes.iter().try_for_each(|(at, text)| say(format!("  {}  {text}", clock(*at))))?)
}

/// The decision's first clause: what is done, and the one thing that settled it.
fn headline(decision: &Decision) -> String {
    let mut text = decision.to_string();
    text.truncate([". ", "; "].iter().filter_map(|stop| text.find(stop)).min().unwrap_or(text.len()));
    text
}

/// What the [`headline`] leaves out, save the numbers.
fn remarks(detail: &Detail) -> impl Iterator<Item = (&'static str, String)> {
    let Decision { reason, hold, wanted, advice_only, findings, .. } = &detail.decision;
    let single = [
        ("Trouble", detail.further_trouble().map(String::from)),
        ("Otherwise", hold.as_ref().map(|_| format!("it would have {wanted}: {reason}"))),
        ("Advice only", advice_only.as_ref().map(ToString::to_string)),
    ];
    let notes = findings.iter().map(|finding| ("Note", finding.to_string()));
    single.into_iter().filter_map(|(name, text)| Some((name, text?))).chain(notes)
}

async fn hint(remote: &Remote, name: &str) -> anyhow::Result<String> {
    let rows: Vec<Row> = remote.get("/api/v1/status").await?;
    Ok(match rows.iter().map(|row| &row.workload).find(|id| *id.name == *name) {
        Some(id) => format!("try `meshscale explain -n {} {}/{name}`", id.namespace, id.kind.to_lowercase()),
        None => "check the name, and that its mode is not off".into(),
    })
}

/// Those of earlier leaders, newest first, if the user may read Events.
async fn earlier_changes(remote: &Remote, detail: &Detail) -> Vec<(Time, String)> {
    let (id, leader_began) = (&detail.row.workload, detail.samples.first().map(|sample| sample.at));
    let known_from = detail.changes.last().map(|change| change.at).into_iter().chain(leader_began).min();
    let fields = format!("reason=Scaled,involvedObject.kind={},involvedObject.name={}", id.kind, id.name);
    let api = Api::<Event>::namespaced(remote.client.clone(), &id.namespace);
    let events = within(TIMEOUT, api.list(&ListParams::default().fields(&fields))).await;
    let changes =
        events.into_iter().flatten().filter_map(|event| Some((to_time(event.event_time?.0), event.message?)));
    let mut changes: Vec<_> = changes.filter(|(at, _)| Some(*at) < known_from).collect();
    changes.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
    changes
}
