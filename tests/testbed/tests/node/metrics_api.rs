//! A stand-in for metrics-server. Like it, this takes each container's CPU use from two readings of the
//! kubelet's `/metrics/resource`, 15 s apart. It serves them as custom resources of the same name and shape.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use meshscale_testbed::kinds;
use meshscale_testbed::process::Task;
use serde_json::json;

use crate::shop::{SHOP, Shop};

/// As in metrics-server's own manifest.
const RESOLUTION: Duration = Duration::from_secs(15);

/// CPU seconds used and the millisecond of the reading, by pod and container.
type Readings = HashMap<(String, String), (f64, i64)>;

pub async fn start(shop: &Shop) -> Result<Task> {
    kinds::install_pod_metrics(&shop.node.cluster).await?;
    let client = shop.node.cluster.client.clone();
    Ok(Task::spawn(async move {
        let (mut ticks, mut known) = (tokio::time::interval(RESOLUTION), [Readings::new(), Readings::new()]);
        loop {
            ticks.tick().await;
            if let Err(error) = scrape(&client, &mut known).await {
                eprintln!("the stand-in for metrics-server: {error:#}");
            }
        }
    }))
}

async fn scrape(client: &Client, [previous, latest]: &mut [Readings; 2]) -> Result<()> {
    let request = hyper::Request::get("/api/v1/nodes/node/proxy/metrics/resource").body(Vec::new())?;
    for (key, reading) in client.request_text(request).await?.lines().filter_map(parse) {
        // The kubelet refreshes a reading about as often as it is scraped.
        if let Some(older) = latest.insert(key.clone(), reading).filter(|older| older.1 < reading.1) {
            previous.insert(key, older);
        }
    }
    let api = kinds::pod_metrics(client.clone(), SHOP);
    for pod in Api::<Pod>::namespaced(client.clone(), SHOP).list(&ListParams::default()).await? {
        let name = pod.name_any();
        let mut metrics = json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics"});
        let mut containers = Vec::new();
        for (key, (seconds_before, millis_before)) in previous.iter().filter(|((pod, _), _)| *pod == name) {
            let (seconds, millis) = latest[key];
            let window = millis - millis_before;
            let nanocores = ((seconds - seconds_before) * 1e12 / window as f64) as u64;
            containers.push(json!({"name": key.1, "usage": {"cpu": format!("{nanocores}n")}}));
            metrics["timestamp"] = Timestamp::from_millisecond(millis)?.to_string().into();
            metrics["window"] = format!("{window}ms").into();
        }
        if !containers.is_empty() {
            metrics["containers"] = containers.into();
            metrics["metadata"] = json!({"name": name, "labels": pod.labels()});
            api.patch(&name, &PatchParams::apply("metrics"), &Patch::Apply(metrics)).await?;
        }
    }
    Ok(())
}

fn parse(line: &str) -> Option<((String, String), (f64, i64))> {
    let fields: Vec<_> = line.strip_prefix("container_cpu_usage_seconds_total")?.split(['"', ' ']).collect();
    let [_, container, _, SHOP, _, pod, _, seconds, millis] = fields[..] else { return None };
    Some(((pod.into(), container.into()), (seconds.parse().ok()?, millis.parse().ok()?)))
}
