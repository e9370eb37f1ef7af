//! No bad edit, failed read, restart or wrong clock lifts a limit.

use anyhow::{Result, ensure};
use k8s_openapi::jiff::SignedDuration;
use kube::api::PostParams;
use meshscale_core::{Finding, Hold};
use meshscale_testbed::{ControlPlane, kinds};
use serde_json::json;

use super::stage::{Stage, shrinking_web, web};

/// Waits until `hold` is named, or the count is on its way from `replicas`, which fails.
async fn is_held_at(stage: &Stage<'_>, replicas: u32, hold: Hold) -> Result<()> {
    let hold = Some(hold);
    let decision = stage.until("web", "its hold", |it| it.hold == hold || it.target != replicas).await?;
    ensure!((decision.target, &decision.hold) == (replicas, &hold), "{decision}");
    Ok(())
}

async fn scale_by_hand(stage: &Stage<'_>, replicas: u32) -> Result<()> {
    stage.kubectl(&format!("scale deployment web --replicas={replicas}")).await
}

pub async fn a_broken_max_cores_keeps_the_last_budget(cluster: &ControlPlane) -> Result<()> {
    let mut stage = Stage::new(cluster, "budget").await?;
    let set_budget = async |cores: &str| {
        let annotation = format!("meshscale.dev/max-cores={cores}");
        cluster.kubectl(&["annotate", "--overwrite", "namespace", "budget", &annotation]).await
    };
    set_budget("6").await?;
    stage.deploy(&web(4).annotated("min-replicas", "22")).await?;
    stage.start_scaler().await?;
    stage.until("web", "its budget", |it| it.replicas == 6).await?;
    set_budget("8 cores").await?;
    stage.warns(&["max-cores"]).await?;
    is_held_at(&stage, 6, Hold::CoreBudget).await?;
    stage.stop_scaler().await?;
    stage.start_scaler().await?;
    stage.until("web", "its last valid policy", |it| it.advice_only.is_none()).await?;
    is_held_at(&stage, 6, Hold::CoreBudget).await
}

pub async fn a_failed_read_of_the_metrics_api_keeps_the_hold(cluster: &ControlPlane) -> Result<()> {
    kinds::install_pod_metrics(cluster).await?;
    let stage = Stage::of(cluster, "unseen", shrinking_web(6), 20.0).await?;
    for pod in stage.pod_names("web").await? {
        let usage = json!({
            "apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": {"name": pod},
            "containers": [{"name": "app", "usage": {"cpu": "900m"}}],
        });
        let api = kinds::pod_metrics(cluster.client.clone(), stage.namespace);
        api.create(&PostParams::default(), &serde_json::from_value(usage)?).await?;
    }
    is_held_at(&stage, 6, Hold::UnseenWork).await?;
    stage.kubectl("delete crd pods.metrics.k8s.io").await?;
    stage.scaler().process.wait_for_log("available=false").await?;
    let rate = stage.until("web", "a round", |_| true).await?.evidence.rate;
    stage.until("web", "a later round", |it| it.evidence.rate != rate).await?;
    is_held_at(&stage, 6, Hold::UnseenWork).await
}

pub async fn a_corrected_scale_up_by_hand_stands(cluster: &ControlPlane) -> Result<()> {
    let stage = Stage::of(cluster, "corrected", shrinking_web(4), 20.0).await?;
    for replicas in [20, 16] {
        scale_by_hand(&stage, replicas).await?;
        stage.until("web", "the new count", |it| it.replicas == replicas).await?;
    }
    is_held_at(&stage, 16, Hold::ScaledUpByHand).await
}

pub async fn a_scale_up_while_the_scaler_is_down_stands(cluster: &ControlPlane) -> Result<()> {
    let mut stage = Stage::of(cluster, "while-down", shrinking_web(4), 20.0).await?;
    stage.stop_scaler().await?;
    scale_by_hand(&stage, 12).await?;
    stage.start_scaler().await?;
    is_held_at(&stage, 12, Hold::ScaledUpByHand).await
}

pub async fn a_scale_up_past_max_replicas_stands_with_a_warning(cluster: &ControlPlane) -> Result<()> {
    let stage = Stage::of(cluster, "past-max", web(2).annotated("max-replicas", "2"), 200.0).await?;
    scale_by_hand(&stage, 8).await?;
    stage.warns(&["scaled by hand to 8", "max-replicas of 2"]).await?;
    let kept = stage.until("web", "a round", |_| true).await?;
    ensure!((kept.replicas, kept.target) == (8, 8), "{kept}");
    stage.annotate("max-replicas", "1").await?;
    stage.until("web", "the lowered bound to hold", |it| it.replicas == 1).await.map(drop)
}

pub async fn silent_pods_are_noticed_on_a_node_whose_clock_is_fast(cluster: &ControlPlane) -> Result<()> {
    let mut stage = Stage::new(cluster, "fast-clock").await?;
    stage.change(|it| it.clock_error = SignedDuration::from_mins(10));
    stage.deploy(&web(4).annotated("min-replicas", "4")).await?;
    stage.start_scaler().await?;
    stage.until("web", "its pods", |it| it.evidence.ready == 4).await?;
    let silent = stage.pod_names("web").await?.into_iter().take(2);
    stage.change(|it| it.silent.extend(silent));
    stage.set_rate("web", 20.0);
    let stale = Finding::StaleData { reporting: 2, ready: 4 };
    stage.until("web", "stale data", |it| it.findings.contains(&stale)).await.map(drop)
}

pub async fn start_up_is_timed_on_a_node_whose_clock_is_slow(cluster: &ControlPlane) -> Result<()> {
    let mut stage = Stage::new(cluster, "slow-clock").await?;
    stage.change(|it| {
        (it.clock_error, it.startup) = (SignedDuration::from_mins(-10), SignedDuration::from_secs(20))
    });
    stage.start_scaler().await?;
    stage.deploy(&web(2)).await?;
    let startup = stage.until("web", "its pods", |it| it.evidence.ready == 2).await?.evidence.startup;
    ensure!(startup.is_some_and(|seconds| (10.0..60.0).contains(&seconds)), "20 s was timed as {startup:?}");
    Ok(())
}
