//! A stand-in for metrics-server, which reads each application's CPU time from its cgroup.

use std::collections::HashMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};
use meshscale_testbed::hpa::{self, CpuReading};
use meshscale_testbed::mesh::NAMESPACE;
use meshscale_testbed::{cgroup, kinds};

/// Ends only if it fails.
pub async fn serve(client: &Client) -> anyhow::Error {
    let (mut ticks, mut readings) = (tokio::time::interval(hpa::RESOLUTION), HashMap::new());
    loop {
        ticks.tick().await;
        match scrape(client, readings).await {
            Ok(latest) => readings = latest,
            Err(error) => return error.context("the stand-in for metrics-server failed"),
        }
    }
}

async fn scrape(
    client: &Client,
    mut previous: HashMap<String, CpuReading>,
) -> Result<HashMap<String, CpuReading>> {
    let mut latest = HashMap::new();
    for pod in Api::<Pod>::namespaced(client.clone(), NAMESPACE).list(&ListParams::default()).await? {
        let name = pod.name_any();
        // The gateway has no cgroup, nor has a pod before it starts or after it ends.
        let Ok(used) = cgroup::cpu_time(&name) else { continue };
        let reading = (used.as_secs_f64(), Timestamp::now().as_millisecond());
        if let Some(before) = previous.remove(&name) {
            hpa::publish_cpu(client, &pod, &[("app", [before, reading])]).await?;
        }
        latest.insert(name, reading);
    }
    for gone in previous.keys() {
        // A pod that was read only once has no metrics to delete.
        kinds::pod_metrics(client.clone(), NAMESPACE).delete(gone, &DeleteParams::default()).await.ok();
    }
    Ok(latest)
}
