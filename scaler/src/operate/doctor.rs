//! `meshscale doctor`.

use std::process::ExitCode;

use super::{Selection, say};
use crate::connection::{cause, status_code};
use crate::insight::{Fault, FaultKind};
use crate::output::{Format, print_json};

pub async fn execute(selection: Selection) -> anyhow::Result<ExitCode> {
    let found = async {
        let remote = selection.connect().await?;
        let mut faults: Vec<Fault> = remote.get("/api/v1/faults").await?;
        faults.retain(|fault| fault.namespace.as_ref().is_none_or(|name| selection.covers(&remote, name)));
        anyhow::Ok((faults, remote))
    };
    let found = found.await;
    if let Ok((_, remote)) = &found {
        selection.require_a_real_place(remote).await?;
    }
    let faults = found.map(|(faults, _)| faults).unwrap_or_else(|error| {
        let fix = match status_code(&error) {
            Some(401 | 403) => "ask for that right, or check your kubeconfig's credentials",
            _ => "run `kubectl -n meshscale-system logs -l app.kubernetes.io/name=meshscale`, which names any right that it lacks",
        }
        .into();
        vec![Fault { kind: FaultKind::Unreachable, namespace: None, subject: "the scaler".into(), cause: cause(&error), fix }]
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
    Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
