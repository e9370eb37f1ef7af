//! `meshscale pause` and `meshscale resume`. They need only the API server, so they work while no scaler does.

use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, PostParams};
use meshscale_core::Pause;
use serde_json::{Value, json};

use super::{Selection, say};
use crate::connection::{status_code, within};
use crate::names::state_metadata;
use crate::output::{Format, print_json};
use crate::pauses::{EVERYWHERE, Entry, Pauses, object_name};
use crate::remote::{Remote, TIMEOUT};
use crate::watch::to_time;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Stop only shrinking, and still grow
    #[arg(long)]
    shrinking: bool,
    /// End the pause after this time, such as 30m. Unless set, it lasts until `meshscale resume`
    #[arg(long = "for", value_name = "TIME", value_parser = length)]
    duration: Option<Duration>,
}

pub async fn pause(Args { selection, shrinking, duration }: Args) -> anyhow::Result<()> {
    selection.require_a_place()?;
    let remote = selection.connect().await?;
    let end = |duration| jiff::Timestamp::now().checked_add(duration).ok();
    let too_long = "`--for` is too long; leave it out for a pause with no end";
    let until = duration.map(|duration| end(duration).context(too_long)).transpose()?;
    let entry = Entry { scope: if shrinking { Pause::Shrinking } else { Pause::AllChanges }, until };
    let key = if selection.all_namespaces { EVERYWHERE } else { &remote.namespace };
    selection.require_a_real_place(&remote).await?;
    change(&remote, json!({key: json!(entry).to_string()}), selection.output).await
}

/// `-A` ends every pause.
pub async fn resume(selection: Selection) -> anyhow::Result<()> {
    selection.require_a_place()?;
    let remote = selection.connect().await?;
    let data = if selection.all_namespaces { Value::Null } else { json!({&remote.namespace: null}) };
    change(&remote, data, selection.output).await
}

/// Merges `data` in, and prints the pauses that are then in force.
async fn change(remote: &Remote, data: Value, output: Format) -> anyhow::Result<()> {
    let (api, name) = (remote.api::<ConfigMap>(), object_name(&remote.args.scaler_name));
    let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"data": data})));
    let mut changed = within(TIMEOUT, api.patch(&name, &params, &patch)).await;
    if changed.as_ref().is_err_and(|error| status_code(error) == Some(404)) {
        let empty = ConfigMap {
            metadata: state_metadata(&remote.args.scaler_name, name.clone()),
            ..ConfigMap::default()
        };
        within(TIMEOUT, api.create(&PostParams::default(), &empty)).await?;
        changed = within(TIMEOUT, api.patch(&name, &params, &patch)).await;
    }
    let pauses = Pauses::read(changed?.data, to_time(jiff::Timestamp::now()));
    if output == Format::Json {
        return print_json(&pauses);
    }
    if pauses.0.is_empty() {
        say("Nothing is paused now.")?;
    }
    Ok(pauses.0.iter().try_for_each(|(key, entry)| say(entry.under(key).sentence(key)))?)
}

fn length(text: &str) -> anyhow::Result<Duration> {
    let length = humantime::parse_duration(text)?;
    ensure!(length.as_secs() > 0, "a pause lasts at least 1s; to end one, run `meshscale resume`");
    Ok(length)
}
