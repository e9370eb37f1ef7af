//! Kubernetes' own HPA as a rival, and the CPU use that it reads.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use crate::kinds;

/// The time between readings, as in metrics-server's own manifest.
pub const RESOLUTION: Duration = Duration::from_secs(15);

/// CPU seconds used, and the millisecond of the reading.
pub type CpuReading = (f64, i64);

/// With any `behavior`, it may add four pods in a step and not only double.
pub fn at_half_cpu(deployment: &str, replicas: RangeInclusive<u32>) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": 50});
    json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": deployment},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment},
            "minReplicas": replicas.start(),
            "maxReplicas": replicas.end(),
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
            "behavior": {"scaleUp": {"stabilizationWindowSeconds": 0}},
        },
    })
}

/// Writes a pod's metrics from the last two readings of each container. See [`kinds::install_pod_metrics`].
pub async fn publish_cpu(client: &Client, pod: &Pod, readings: &[(&str, [CpuReading; 2])]) -> Result<()> {
    let Some(&(_, [(_, began), (_, ended)])) = readings.last() else { return Ok(()) };
    let containers = readings.iter().map(|(name, [before, after])| {
        let nanocores = ((after.0 - before.0) * 1e12 / (after.1 - before.1) as f64) as u64;
        json!({"name": name, "usage": {"cpu": format!("{nanocores}n")}})
    });
    let metrics = json!({
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": "PodMetrics",
        "metadata": {"name": pod.name_any(), "labels": pod.labels()},
        "timestamp": Timestamp::from_millisecond(ended)?.to_string(),
        "window": format!("{}ms", ended - began),
        "containers": containers.collect::<Value>(),
    });
    let api = kinds::pod_metrics(client.clone(), &pod.namespace().unwrap_or_default());
    api.patch(&pod.name_any(), &PatchParams::apply("metrics"), &Patch::Apply(metrics)).await?;
    Ok(())
}
