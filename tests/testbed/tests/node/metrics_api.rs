//! A stand-in for metrics-server. Like it, this takes each container's CPU use from two readings of the
//! kubelet's `/metrics/resource`, 15 s apart. It serves them as custom resources of the same name and shape.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use meshscale_testbed::chart::open_kind;
use meshscale_testbed::process::Task;
use serde_json::json;

use crate::shop::{SHOP, Shop};

/// As in metrics-server's own manifest.
const RESOLUTION: Duration = Duration::from_secs(15);

/// CPU seconds used and the millisecond of the reading, by pod and container.
type Readings = HashMap<(String, String), (f64, i64)>;

pub async fn start(shop: &Shop) -> Result<Task> {
    let mut kind = open_kind("metrics.k8s.io", "v1beta1", "Pod");
    kind["spec"]["names"]["kind"] = "PodMetrics".into();
    kind["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved, for a test"});
    shop.apply(&kind).await?;
    shop.kubectl("wait crd --all --for=condition=Established --timeout=120s").await?;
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
    let kind = GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", "PodMetrics");
    let resource = ApiResource::from_gvk_with_plural(&kind, "pods");
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), SHOP, &resource);
    for pod in Api::<Pod>::namespaced(client.clone(), SHOP).list(&ListParams::default()).await? {
        let name = pod.name_any();
        let mut metrics = json!({"apiVersion": resource.api_version, "kind": resource.kind});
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
