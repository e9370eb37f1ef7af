//! `meshscale hand-back`. A workload with an HPA is only advised, so applying these is the whole hand-over.

use meshscale_core::{Decision, Reason};
use serde_json::{Value, json};

use super::{Selection, restore, say};
use crate::insight::{Detail, Row};
use crate::output::{Format, print_json};

/// Kubernetes' own default.
const USUAL_CPU_PERCENT: f64 = 80.0;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Change nothing: leave resized pods as they are, and only print the HPAs
    #[arg(long)]
    keep_sizes: bool,
}

pub async fn execute(Args { selection, keep_sizes }: Args) -> anyhow::Result<()> {
    let remote = selection.connect().await?;
    let mut managed = Vec::new();
    for Row { workload: id, mode, .. } in remote.get::<Vec<Row>>("/api/v1/status").await? {
        if mode == meshscale_core::Mode::Auto && selection.covers(&remote, &id.namespace) {
            let details: Vec<Detail> = remote.get(&format!("/api/v1/workloads/{id}")).await?;
            managed.extend(
                details.into_iter().filter(|it| it.row.workload == id && it.decision.advice_only.is_none()),
            );
        }
    }
    anyhow::ensure!(!managed.is_empty(), "meshscale acts on no workload there");
    if !keep_sizes {
        managed = restore::original_sizes(&remote, managed).await?;
    }
    let items: Vec<_> = managed.iter().map(autoscaler).collect();
    match selection.output {
        Format::Json => print_json(&json!({"apiVersion": "v1", "kind": "List", "items": items})),
        Format::Text => items
            .iter()
            .try_for_each(|item| Ok(say(format!("---\n{}", serde_saphyr::to_string(item)?.trim_end()))?)),
    }
}

/// The CPU use, in percent, at which an HPA keeps the present count, if load is what set that count.
fn use_that_holds(detail: &Detail) -> Option<f64> {
    let Decision { reason, hold, replicas, .. } = &detail.decision;
    let is_set_by_load = matches!(
        reason,
        Reason::Load
            | Reason::RoomForColdPods
            | Reason::RecentlyNeeded
            | Reason::HurtBefore { .. }
            | Reason::Settled
    ) && hold.is_none()
        && *replicas > detail.bounds().0;
    detail.cpu_utilisation.filter(|_| is_set_by_load).map(|share| (100.0 * share).floor().max(1.0))
}

/// The CPU use, in percent, of a pod at half of its learned capacity. The use of a nearly idle workload
/// would be no target: the HPA would multiply it at the first traffic.
fn use_at_half_capacity(detail: &Detail) -> Option<f64> {
    let evidence = &detail.decision.evidence;
    let busy_share = detail.row.rate? / (evidence.capacity_per_pod? * f64::from(evidence.ready));
    let percent = 100.0 * detail.cpu_utilisation? * (0.5 / busy_share).max(1.0);
    percent.is_finite().then(|| percent.floor().clamp(1.0, USUAL_CPU_PERCENT))
}

/// Where no target is known to keep the present count, that count is its floor, so no capacity is lost.
fn autoscaler(detail: &Detail) -> Value {
    let (id, (min, max), replicas) = (&detail.row.workload, detail.bounds(), detail.row.replicas.max(1));
    let holding = use_that_holds(detail);
    let percent = holding.or_else(|| use_at_half_capacity(detail)).unwrap_or(USUAL_CPU_PERCENT);
    if holding.is_none() && replicas > min {
        let stuck = if replicas >= max { ", so the HPA cannot move it" } else { "" };
        eprintln!(
            "warning: {id}: minReplicas is its present count, {replicas}{stuck}; lower it once the HPA is tuned"
        );
    }
    if detail.policy.schedule.is_some() {
        eprintln!("warning: {id}: an HPA cannot follow its schedule");
    }
    let target = json!({"type": "Utilization", "averageUtilization": percent as u32});
    json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": id.name, "namespace": id.namespace},
        "spec": {
            "scaleTargetRef": {"apiVersion": detail.api_version, "kind": id.kind, "name": id.name},
            "minReplicas": if holding.is_some() { min } else { replicas },
            "maxReplicas": max.max(replicas),
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        },
    })
}
