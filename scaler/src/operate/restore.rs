//! Returns resized pods to their original sizes. The scaler does the resizing, under its safety rules.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::core::GroupVersion;
use serde_json::json;

use crate::connection::within;
use crate::insight::Detail;
use crate::remote::{Remote, TIMEOUT};

/// Without progress.
const PATIENCE: Duration = Duration::from_secs(60);

/// Turns resizing off for each workload, and returns them once all their pods have their original sizes.
pub async fn original_sizes(remote: &Remote, mut workloads: Vec<Detail>) -> Result<Vec<Detail>> {
    for detail in workloads.iter().filter(|detail| is_resizing(detail)) {
        let id = &detail.row.workload;
        let turned_off = within(TIMEOUT, turn_off(remote, detail)).await;
        turned_off.with_context(|| format!("cannot annotate {id}; --keep-sizes only prints the HPAs"))?;
        eprintln!("annotated {id} with meshscale.dev/resize=off");
    }
    let (mut fewest, mut progressed_at) = (usize::MAX, Instant::now());
    loop {
        let mut waiting: Vec<_> =
            workloads.iter_mut().filter(|it| is_resizing(it) || it.resized_pods > 0).collect();
        let left = waiting.iter().map(|detail| 1 + detail.resized_pods).sum();
        let Some(first) = waiting.first() else { return Ok(workloads) };
        if left < fewest {
            (fewest, progressed_at) = (left, Instant::now());
        }
        ensure!(
            progressed_at.elapsed() < PATIENCE,
            "the pods of {} have not returned to their original sizes; see `meshscale explain`, \
             or pass --keep-sizes to hand them back as they are",
            first.row.workload
        );
        tokio::time::sleep(Duration::from_secs(1)).await;
        for detail in &mut waiting {
            let id = &detail.row.workload;
            let named: Vec<Detail> = remote.get(&format!("/api/v1/workloads/{id}")).await?;
            **detail = named
                .into_iter()
                .find(|it| it.row.workload == *id)
                .with_context(|| format!("{id} is gone"))?;
        }
    }
}

fn is_resizing(detail: &Detail) -> bool {
    detail.policy.resize.cpu || detail.policy.resize.memory
}

async fn turn_off(remote: &Remote, detail: &Detail) -> Result<()> {
    let id = &detail.row.workload;
    let kind = detail.api_version.parse::<GroupVersion>()?.with_kind(&id.kind);
    let (resource, _) = kube::discovery::pinned_kind(&remote.client, &kind).await?;
    let api = Api::<DynamicObject>::namespaced_with(remote.client.clone(), &id.namespace, &resource);
    let patch = Patch::Merge(json!({"metadata": {"annotations": {"meshscale.dev/resize": "off"}}}));
    Ok(api.patch(&id.name, &PatchParams::default(), &patch).await.map(drop)?)
}
