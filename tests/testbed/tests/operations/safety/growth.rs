//! Healthy pods that are overloaded can always grow.

use anyhow::Result;
use meshscale_core::{Decision, Finding};
use meshscale_testbed::ControlPlane;
use serde_json::Value;

use super::pods::MISSING_IMAGE;
use super::stage::{Stage, web};

pub fn has_crashing_pods(decision: &Decision) -> bool {
    decision.findings.iter().any(|finding| matches!(finding, Finding::Crashing { .. }))
}

async fn four_pods<'a>(cluster: &'a ControlPlane, namespace: &'static str) -> Result<Stage<'a>> {
    // Pinned until the fault is in place.
    let pinned = web(4).annotated("min-replicas", "4").annotated("max-replicas", "4");
    let stage = Stage::of(cluster, namespace, pinned, 100.0).await?;
    stage.until("web", "its capacity", |it| it.evidence.capacity_per_pod.is_some()).await?;
    Ok(stage)
}

async fn grows_under_four_times_the_load(stage: &Stage<'_>) -> Result<()> {
    stage.until("web", "a pod to crash", has_crashing_pods).await?;
    stage.set_rate("web", 400.0);
    stage.annotate("max-replicas", "20").await?;
    stage.until("web", "enough Ready pods for the load", |it| it.evidence.ready >= 10).await.map(drop)
}

pub async fn an_old_pod_that_crashes_does_not_stop_it(cluster: &ControlPlane) -> Result<()> {
    let stage = four_pods(cluster, "crash").await?;
    let pod = stage.pod_names("web").await?.pop();
    stage.change(|it| it.crashing.extend(pod));
    grows_under_four_times_the_load(&stage).await
}

pub async fn a_rollout_stuck_on_a_bad_image_does_not_stop_it(cluster: &ControlPlane) -> Result<()> {
    let stage = four_pods(cluster, "bad-image").await?;
    stage.kubectl(&format!("set image deployment/web app={MISSING_IMAGE}")).await?;
    grows_under_four_times_the_load(&stage).await
}

pub async fn the_default_ceiling_is_twice_what_someone_else_set(cluster: &ControlPlane) -> Result<()> {
    let mut stage = Stage::new(cluster, "large").await?;
    // Paused from the start, it makes no pods.
    let mut deployment = web(130).annotated("max-replicas", "71").deployment("app");
    (deployment["metadata"]["namespace"], deployment["spec"]["paused"]) =
        (stage.namespace.into(), true.into());
    cluster.apply(&deployment.to_string()).await?;
    stage.start_scaler().await?;
    stage.until("web", "a shrink", |it| it.replicas == 71).await?;
    stage.stop_scaler().await?;
    stage.annotate("max-replicas", Value::Null).await?;
    stage.annotate("schedule", "daily 00:00-24:00 = 1000; tz = UTC").await?;
    stage.start_scaler().await?;
    let grown = stage.until("web", "growth", |it| it.replicas > 71).await?;
    anyhow::ensure!((grown.replicas, grown.target) == (260, 260), "{grown}");
    Ok(())
}
