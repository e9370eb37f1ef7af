//! `meshscale hand-back`. A workload with an HPA is only advised, so applying these is the whole hand-over.

use serde_json::{Value, json};

use super::{Selection, say};
use crate::insight::{Detail, Row};
use crate::output::{Format, print_json};

/// Kubernetes' own default.
const USUAL_CPU_PERCENT: f64 = 80.0;

pub async fn execute(selection: Selection) -> anyhow::Result<()> {
    let remote = selection.connect().await?;
    let mut items = Vec::new();
    for Row { workload: id, mode, .. } in remote.get::<Vec<Row>>("/api/v1/status").await? {
        if mode == meshscale_core::Mode::Auto && selection.covers(&remote, &id.namespace) {
            let details: Vec<Detail> = remote.get(&format!("/api/v1/workloads/{id}")).await?;
            items.extend(
                details
                    .iter()
                    .filter(|it| it.row.workload == id && it.decision.advice_only.is_none())
                    .map(autoscaler),
            );
        }
    }
    anyhow::ensure!(!items.is_empty(), "meshscale acts on no workload there");
    match selection.output {
        Format::Json => print_json(&json!({"apiVersion": "v1", "kind": "List", "items": items})),
        Format::Text => items
            .iter()
            .try_for_each(|item| Ok(say(format!("---\n{}", serde_saphyr::to_string(item)?.trim_end()))?)),
    }
}

/// Its CPU target is the use at which the present count keeps the SLO. Where that is not known, the
/// present count becomes its floor, so that the change cannot cost capacity.
fn autoscaler(detail: &Detail) -> Value {
    let (id, (min, max), replicas) = (&detail.row.workload, detail.bounds(), detail.row.replicas.max(1));
    let percent = detail.cpu_utilisation.map(|share| (100.0 * share).floor().max(1.0));
    let target =
        json!({"type": "Utilization", "averageUtilization": percent.unwrap_or(USUAL_CPU_PERCENT) as u32});
    json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": id.name, "namespace": id.namespace},
        "spec": {
            "scaleTargetRef": {"apiVersion": detail.api_version, "kind": id.kind, "name": id.name},
            "minReplicas": if percent.is_some() { min.min(replicas) } else { replicas },
            "maxReplicas": max.max(replicas),
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        },
    })
}
