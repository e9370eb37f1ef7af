//! A stand-in for metrics-server. Like it, this takes each container's CPU use from two readings of the
//! kubelet's `/metrics/resource`, 15 s apart. It serves them as custom resources of the same name and shape.

use std::collections::HashMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use meshscale_testbed::hpa::{self, CpuReading, RESOLUTION};
use meshscale_testbed::kinds;
use meshscale_testbed::process::Task;

use crate::shop::{SHOP, Shop};

/// By pod and container.
type Readings = HashMap<(String, String), CpuReading>;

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
    for pod in Api::<Pod>::namespaced(client.clone(), SHOP).list(&ListParams::default()).await? {
        let containers = previous.iter().filter(|((name, _), _)| *name == pod.name_any());
        let readings: Vec<_> = containers.map(|(key, &before)| (&*key.1, [before, latest[key]])).collect();
        hpa::publish_cpu(client, &pod, &readings).await?;
    }
    Ok(())
}

fn parse(line: &str) -> Option<((String, String), CpuReading)> {
    let fields: Vec<_> = line.strip_prefix("container_cpu_usage_seconds_total")?.split(['"', ' ']).collect();
    let [_, container, _, SHOP, _, pod, _, seconds, millis] = fields[..] else { return None };
    Some(((pod.into(), container.into()), (seconds.parse().ok()?, millis.parse().ok()?)))
}
