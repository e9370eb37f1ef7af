//! `meshscale doctor`.

use std::process::ExitCode;

use super::{Selection, say};
use crate::connection::{cause, status_code};
use crate::insight::{Fault, FaultKind, SlowStart};
use crate::output::{Format, print_json};

pub async fn execute(selection: Selection) -> anyhow::Result<ExitCode> {
    let found = async {
        let remote = selection.connect().await?;
        let mut faults: Vec<Fault> = remote.get("/api/v1/faults").await?;
        faults.retain(|fault| fault.namespace.as_ref().is_none_or(|name| selection.covers(&remote, name)));
        let mut savings: Vec<SlowStart> = remote.get("/api/v1/slow-starts").await?;
        savings.retain(|saving| selection.covers(&remote, &saving.namespace));
        anyhow::Ok(((faults, savings), remote))
    };
    let found = found.await;
    if let Ok((_, remote)) = &found {
        selection.require_a_real_place(remote).await?;
    }
    let (faults, savings) = found.map(|(found, _)| found).unwrap_or_else(|error| {
        let fix = match status_code(&error) {
            Some(401 | 403) => "ask for that right, or check your kubeconfig's credentials",
            _ => "run `kubectl -n meshscale-system logs -l app.kubernetes.io/name=meshscale`, which names any right that it lacks",
        }
        .into();
        let (kind, subject) = (FaultKind::Unreachable, "the scaler".into());
        (vec![Fault { kind, namespace: None, subject, cause: cause(&error), fix }], Vec::new())
    });
    if selection.output == Format::Json {
        print_json(&faults)?;
    } else if faults.is_empty() {
        say("No fault found.")?;
    } else {
        faults.iter().try_for_each(|Fault { subject, cause, fix, .. }| {
            say(format!("{subject}: {cause}\n  fix: {fix}"))
        })?;
    }
    for SlowStart { cause, destination_rule, .. } in
        savings.iter().filter(|_| selection.output == Format::Text)
    {
        let rule = serde_saphyr::to_string(destination_rule)?;
        say(format!(
            "\n{cause}. Slow start would save them. Add this, or merge it into the Service's DestinationRule:\n{rule}"
        ))?;
    }
    Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
