//! Every hold ends, or becomes a Warning.

use anyhow::Result;
use meshscale_core::Decision;
use meshscale_testbed::ControlPlane;
use meshscale_testbed::application::Service;

use super::growth::has_crashing_pods;
use super::pods::MISSING_IMAGE;
use super::stage::{Stage, shrinking_web};

/// Adds the workload `caller`, and waits until its calls are known. `web` is given as `web.NAMESPACE`.
async fn add_caller(stage: &Stage<'_>, caller: Service, rate: f64, web: &'static str) -> Result<()> {
    stage.deploy(&caller).await?;
    stage.until("caller", "its pods", |it| it.evidence.ready >= caller.replicas).await?;
    stage.change(|it| it.calls.extend([("caller", web)]));
    stage.set_rate("caller", rate);
    let calls = |it: &Decision| it.evidence.calls.iter().any(|call| call.per_request > 0.5);
    stage.until("caller", "its calls", calls).await.map(drop)
}

/// `web` has no SLO of its own, and all of its 100 requests a second come from `caller`.
async fn behind_an_entry<'a>(cluster: &'a ControlPlane, web: &'static str) -> Result<Stage<'a>> {
    let namespace = web.trim_start_matches("web.");
    let stage = Stage::of(cluster, namespace, Service::new("web", 25.0, 1).with_replicas(4), 100.0).await?;
    stage.kubectl(&format!("annotate namespace {namespace} meshscale.dev/mode=auto")).await?;
    let caller = Service::new("caller", 25.0, 1).with_replicas(4).annotated("slo", "p90 < 1s");
    add_caller(&stage, caller, 100.0, web).await?;
    // In enough rounds for the load to be remembered.
    for _ in 0..30 {
        stage.until("web", "a plan for its load", |it| it.evidence.planned_rate > Some(80.0)).await?;
    }
    Ok(stage)
}

pub async fn a_caller_scaled_to_zero_takes_its_load_away(cluster: &ControlPlane) -> Result<()> {
    let stage = behind_an_entry(cluster, "web.zero").await?;
    stage.kubectl("scale deployment caller --replicas=0").await?;
    stage.until("caller", "its reports to end", |it| it.evidence.rate.is_none()).await?;
    stage.set_rate("web", 1.0);
    let is_relieved = |it: &Decision| it.evidence.planned_rate.is_some_and(|rate| rate < 50.0);
    stage.until("web", "a plan for less", |it| it.advice_only.is_none() && is_relieved(it)).await.map(drop)
}

pub async fn a_deleted_caller_leaves_a_warning_on_its_callee(cluster: &ControlPlane) -> Result<()> {
    let stage = behind_an_entry(cluster, "web.deleted").await?;
    stage.annotate("min-replicas", "9").await?;
    stage.until("web", "the scaler to set its count", |it| it.replicas >= 9).await?;
    stage.kubectl("delete deployment caller").await?;
    stage.warns(&["no SLO reaches it any more"]).await
}

async fn shrinks_after(stage: &Stage<'_>, before: Decision) -> Result<()> {
    stage.annotate("min-replicas", "2").await?;
    stage.until("web", "a shrink", |it| it.replicas < before.replicas).await.map(drop)
}

pub async fn a_small_caller_that_crashes_holds_nothing(cluster: &ControlPlane) -> Result<()> {
    let web = shrinking_web(10).annotated("min-replicas", "10");
    let stage = Stage::of(cluster, "small-caller", web, 100.0).await?;
    add_caller(&stage, Service::new("caller", 25.0, 1), 2.0, "web.small-caller").await?;
    let pods = stage.pod_names("caller").await?;
    stage.change(|it| it.crashing.extend(pods));
    stage.until("caller", "its pod to crash", has_crashing_pods).await?;
    shrinks_after(&stage, stage.until("web", "a round", |_| true).await?).await
}

pub async fn a_paused_deployment_with_an_edited_template_shrinks(cluster: &ControlPlane) -> Result<()> {
    let stage = Stage::of(cluster, "paused", shrinking_web(6).annotated("min-replicas", "6"), 20.0).await?;
    stage.kubectl("rollout pause deployment/web").await?;
    stage.kubectl("set image deployment/web app=next").await?;
    stage.kubectl("wait deployment/web --for=jsonpath={.status.conditions[?(@.reason=='DeploymentPaused')]} --timeout=120s").await?;
    shrinks_after(&stage, stage.until("web", "a round", |_| true).await?).await
}

pub async fn one_that_lasts_becomes_a_warning(cluster: &ControlPlane) -> Result<()> {
    let mut stage = Stage::new(cluster, "stuck").await?;
    stage.deploy(&shrinking_web(8)).await?;
    stage.flags.push("--hold-warning-after=5s");
    stage.start_scaler().await?;
    stage.until("web", "its pods", |it| it.evidence.ready == 8).await?;
    stage.set_rate("web", 20.0);
    stage.kubectl(&format!("set image deployment/web app={MISSING_IMAGE}")).await?;
    stage.warns(&["held for over 5s", "it is rolling out"]).await
}
