//! What an operator waits for with 1,000 services, each with one pod that reports.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use kube::api::{Patch, PatchParams};
use meshscale_testbed::browser::Browser;
use meshscale_testbed::load::percentile;
use meshscale_testbed::operator::Operator;
use meshscale_testbed::process::free_port;
use meshscale_testbed::{ControlPlane, Scaler, crowd, eventually, tools};
use serde_json::json;

const SERVICES: usize = 1_000;
const TRIES: u32 = 5;
/// From the start of the navigation until the page has been both loaded and painted.
const VIEW_MILLIS: &str = "new Promise((resolve) => new PerformanceObserver((paints) => resolve(Math.max(
    paints.getEntries().at(-1).startTime, performance.getEntriesByType('navigation')[0].loadEventEnd,
))).observe({type: 'paint', buffered: true}))";

pub async fn measure() -> Result<bool> {
    let cluster = crowd::control_plane().await?;
    let services: Vec<_> = (0..SERVICES).map(|index| crowd::link_of_chain(index, 10)).collect();
    crowd::create_all(&cluster, "default", &services).await?;
    let (scaler, operator) =
        (Scaler::start(&cluster.kubeconfig(), free_port()?, &[]).await?, Operator::of(&cluster)?);
    let _reports = crowd::report(scaler.reports_port, "default", &services);
    let mut browser = Browser::start().await?;
    operator.sees("meshscale status | grep -c Advising", &[&SERVICES.to_string()]).await?;

    let (mut statuses, mut views) = (Vec::new(), Vec::new());
    for _ in 0..TRIES {
        let began = Instant::now();
        ensure!(operator.runs("meshscale status -A").await?.lines().count() > SERVICES);
        statuses.push(began.elapsed());
        browser.open(scaler.http_port, "/healthz").await?;
        browser.open(scaler.http_port, "/").await?;
        views.push(Duration::from_secs_f64(
            browser.evaluate(VIEW_MILLIS).await?.as_f64().context("no paint")? / 1e3,
        ));
        ensure!(browser.count("[data-node]").await? == SERVICES as u64);
    }
    browser.screenshot("thousand").await?;
    drop(browser);
    let writes = urgent_writes(&cluster).await?;

    println!("With {SERVICES} services, and {}:", tools::built("meshscale")?.display());
    let mut is_met = true;
    for (name, times, goal) in
        [("status", statuses, 1), ("the first view", views, 1), ("a write while one hangs", writes, 2)]
    {
        let [median, slowest] = [0.5, 1.0].map(|share| percentile(times.clone(), share).unwrap_or_default());
        println!("{name:>24}: median {median:.2?}, slowest {slowest:.2?} of {TRIES}; the goal is {goal} s");
        is_met &= median < Duration::from_secs(goal);
    }
    Ok(is_met)
}

/// From raising a floor until the API server shows the new count. The write that hangs is tried again and again.
async fn urgent_writes(cluster: &ControlPlane) -> Result<Vec<Duration>> {
    let api = Api::<Deployment>::namespaced(cluster.client.clone(), "default");
    let raise = async |name: &str| {
        let floor = json!({"metadata": {"annotations": {"meshscale.dev/mode": "auto", "meshscale.dev/min-replicas": "20"}}});
        api.patch(name, &PatchParams::default(), &Patch::Merge(floor)).await
    };
    let silent = cluster.hang_scale_writes("s0").await?;
    // The API server takes a moment to heed a new webhook.
    tokio::time::sleep(Duration::from_secs(2)).await;
    raise("s0").await?;
    let _hanging = tokio::time::timeout(Duration::from_secs(60), silent.accept()).await??;
    let mut times = Vec::new();
    for name in (1..=TRIES).map(|application| format!("s{application}0")) {
        let began = Instant::now();
        raise(&name).await?;
        let is_written =
            async || Ok(api.get_scale(&name).await?.spec.filter(|spec| spec.replicas == Some(20)));
        eventually("the write", is_written).await?;
        times.push(began.elapsed());
    }
    ensure!(api.get_scale("s0").await?.spec.is_some_and(|spec| spec.replicas == Some(1)), "no write hung");
    Ok(times)
}
