//! The incidents that turn on Envoy or Kubernetes. They run side by side on one mesh and one scaler, each
//! with services of its own. Pods are slow and few, so that a busy machine does not change their capacity.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use http_body_util::Full;
use meshscale_core::{AdviceOnly, Decision, Finding, Hold};
use meshscale_testbed::application::Service;
use meshscale_testbed::http::{Client, request};
use meshscale_testbed::load::Load;
use meshscale_testbed::operator::Operator;
use meshscale_testbed::{LocalMesh, Scaler, eventually};
use tokio::time::sleep;

struct Stage {
    mesh: LocalMesh,
    scaler: Scaler,
    operator: Operator,
}

#[tokio::test(flavor = "multi_thread")]
async fn incidents_on_one_mesh() -> Result<()> {
    let under =
        |slo, name, work_millis, workers| Service::new(name, work_millis, workers).annotated("slo", slo);
    let services = [
        under("p90 < 4s", "rolling", 600.0, 12).with_replicas(3),
        Service { room: Some(2), ..under("p90 < 1s", "cramped", 100.0, 1).with_replicas(2) },
        under("p90 < 2s", "streaming", 20.0, 8),
        Service { cv: 0.05, ..under("p90 < 2s", "probed", 400.0, 4).annotated("ignore-paths", "/healthz") },
        under("p90 < 2s", "skewed", 100.0, 1).with_replicas(2).annotated("max-replicas", "2"),
        under("p90 < 100ms", "caller", 5.0, 8).calling(&["slow"]).annotated("max-replicas", "1"),
        Service::new("slow", 300.0, 8),
        under("p90 < 1s", "capped", 100.0, 1).annotated("max-replicas", "1"),
    ];
    let mesh = LocalMesh::start(&services, &[("min-replicas", "1")]).await?;
    let (scaler, operator) = (mesh.start_scaler(&[]).await?, Operator::of(&mesh.control_plane)?);
    let stage = Stage { mesh, scaler, operator };

    macro_rules! side_by_side {
        ($($story:ident),*) => { join_all([$($story(&stage).map(|it| it.context(stringify!($story))).boxed_local()),*]) };
    }
    let outcomes = side_by_side![
        a_rollout_at_flat_load_keeps_its_count,
        pods_that_do_not_fit_are_asked_for_reported_and_given_up,
        streams_that_close_together_cause_no_action,
        probes_are_neither_load_nor_latency,
        equal_values_act_alike_and_ambiguous_ones_are_refused,
        a_rival_writer_is_named_within_three_resets,
        doctor_names_what_replicas_cannot_fix
    ];
    let failures: Vec<_> =
        outcomes.await.into_iter().filter_map(|outcome| Some(format!("{:#}", outcome.err()?))).collect();
    ensure!(failures.is_empty(), "{}\n{}", failures.join("\n"), stage.scaler.process.log());
    Ok(())
}

impl Stage {
    async fn decision_when(
        &self,
        name: &str,
        what: &str,
        holds: impl Fn(&Decision) -> bool,
    ) -> Result<Decision> {
        let mut last = None;
        let found = eventually(what, async || {
            sleep(Duration::from_millis(400)).await;
            last = self.scaler.decision(name).await.ok().flatten();
            Ok(last.clone().filter(&holds))
        });
        found.await.with_context(|| format!("{last:?}"))
    }

    /// Shrinking is possible from then on.
    async fn has_a_full_window(&self, name: &str) -> Result<Decision> {
        self.decision_when(name, "traffic", |it| it.evidence.capacity_per_pod.is_some()).await?;
        sleep(Duration::from_secs(30)).await;
        self.decision_when(name, "a steady count", |it| {
            it.hold.is_none() && it.target == it.replicas && it.evidence.ready == it.replicas
        })
        .await
    }
}

/// Incident 3, with a surge of one pod in three.
async fn a_rollout_at_flat_load_keeps_its_count(stage: &Stage) -> Result<()> {
    let load = stage.mesh.load("rolling", 42.0);
    stage.has_a_full_window("rolling").await?;
    stage.operator.runs("kubectl rollout restart deployment rolling").await?;
    // A change that was decided before the rollout was seen may still land.
    sleep(Duration::from_secs(2)).await;
    let (before, mut counts) = (stage.mesh.replicas("rolling").await?, Vec::new());
    let old_pods =
        "kubectl get deployment rolling --output=jsonpath='{.status.replicas} {.status.updatedReplicas}'";
    eventually("the rollout to end", async || {
        sleep(Duration::from_millis(500)).await;
        let count = stage.mesh.replicas("rolling").await?;
        let has_ended =
            stage.operator.runs(old_pods).await?.split_once(' ').is_some_and(|(all, new)| all == new);
        counts.extend((!has_ended).then_some(count));
        Ok(has_ended.then_some(()))
    })
    .await?;
    ensure!(
        !counts.is_empty() && counts.iter().all(|count| (before..=before + 1).contains(count)),
        "from {before}: {counts:?}"
    );
    ensure!(load.finish().await.iter().all(|sample| sample.is_ok), "requests failed");
    Ok(())
}

/// Incident 4: room for two pods, and demand for five and then for one.
async fn pods_that_do_not_fit_are_asked_for_reported_and_given_up(stage: &Stage) -> Result<()> {
    let load = stage.mesh.load("cramped", 8.0);
    stage.decision_when("cramped", "its capacity", |it| it.evidence.capacity_per_pod.is_some()).await?;
    load.set_rate(40.0);
    let is_short =
        |it: &Decision| it.findings.iter().any(|finding| matches!(finding, Finding::Unschedulable { .. }));
    stage.decision_when("cramped", "five to be asked for", |it| is_short(it) && it.replicas >= 5).await?;
    let mut peak = 0;
    eventually("the shortage to be reported", async || {
        sleep(Duration::from_secs(1)).await;
        peak = peak.max(stage.mesh.replicas("cramped").await?);
        let events = stage.mesh.scaler_events().await?.into_iter();
        let mut warnings = events.filter(|event| event.reason.as_deref() == Some("NeedsAttention"));
        Ok(warnings
            .find(|event| event.message.as_ref().is_some_and(|text| text.contains("no node has room"))))
    })
    .await?;
    ensure!(peak <= 10, "it asked for {peak}");
    load.set_rate(5.0);
    stage.decision_when("cramped", "it to fall", |it| it.replicas <= 2 && !is_short(it)).await.map(drop)
}

/// Incident 6. The streams are older than the SLO when they close.
async fn streams_that_close_together_cause_no_action(stage: &Stage) -> Result<()> {
    let (_load, client) = (stage.mesh.load("streaming", 30.0), Client::http2());
    stage.decision_when("streaming", "its capacity", |it| it.evidence.capacity_per_pod.is_some()).await?;
    let (port, mut streams) = (stage.mesh.proxies("streaming")?[0].inbound_port, Vec::new());
    for _ in 0..50 {
        let open = async |_| client.open(request(port, "/events").body(Full::default())?).await;
        streams.extend(try_join_all((0..10).map(open)).await?);
        sleep(Duration::from_millis(100)).await;
    }
    ensure!(streams.iter().all(|stream| stream.status() == 200));
    sleep(Duration::from_secs(10)).await;
    drop(streams);
    for _ in 0..15 {
        sleep(Duration::from_secs(1)).await;
        let decision = stage.decision_when("streaming", "data", |it| it.evidence.p90.is_some()).await?;
        ensure!(
            (decision.replicas, decision.wanted) == (1, 1) && decision.evidence.p90 < Some(2.0),
            "{decision}"
        );
    }
    Ok(())
}

/// Incident 14.
async fn probes_are_neither_load_nor_latency(stage: &Stage) -> Result<()> {
    // The proxy learns the ignored paths from the scaler's first reply.
    stage.decision_when("probed", "a report", |it| it.evidence.rate.is_some()).await?;
    sleep(Duration::from_secs(3)).await;
    let probes = Load::start_on(stage.mesh.proxies("probed")?[0].inbound_port, "probed", "/healthz", 20.0);
    let (client, began) = (Client::default(), Instant::now());
    for turn in 1..=10 {
        ensure!(client.call(stage.mesh.gateway_port, "probed", "/").await?.status() == 200);
        tokio::time::sleep_until((began + turn * Duration::from_secs(2)).into()).await;
    }
    let detail: serde_json::Value =
        serde_json::from_str(&stage.operator.runs("meshscale explain probed -o json").await?)?;
    let [rate, p50] = ["rate", "p50"].map(|key| detail["row"][key].as_f64().unwrap_or_default());
    ensure!((0.2..1.0).contains(&rate) && (0.35..1.0).contains(&p50), "it sees {rate}/s at {p50} s");
    ensure!(probes.take().iter().filter(|sample| sample.is_ok).count() > 200);
    Ok(())
}

/// Incident 15, through the API server.
async fn equal_values_act_alike_and_ambiguous_ones_are_refused(stage: &Stage) -> Result<()> {
    for (name, latency, cpu) in
        [("a", "200ms", "0.5"), ("b", "0.2s", "500m"), ("c", "200", "1"), ("d", "200m", "1")]
    {
        let service = Service::new(name, 1.0, 1).annotated("slo", &format!("p90 < {latency}"));
        let mut deployment = service.annotated("min-replicas", "2").deployment("none");
        deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu.into();
        stage.mesh.control_plane.apply(&deployment.to_string()).await?;
    }
    for name in ["a", "b"] {
        let evidence = stage.decision_when(name, "its floor", |it| it.replicas == 2).await?.evidence;
        ensure!((evidence.slos[0].slo.latency, evidence.cores_per_pod) == (Duration::from_millis(200), 0.5));
    }
    for (name, cause) in
        [("c", "\"200\" has no unit; write 200ms"), ("d", "would be 200 minutes; write 200ms")]
    {
        stage.operator.sees(&format!("meshscale explain {name}"), &["BadAnnotation", cause]).await?;
        ensure!(stage.mesh.replicas(name).await? == 1);
    }
    Ok(())
}

/// Incident 16.
async fn a_rival_writer_is_named_within_three_resets(stage: &Stage) -> Result<()> {
    let service =
        Service::new("contested", 1.0, 1).annotated("slo", "p90 < 1s").annotated("min-replicas", "3");
    std::fs::write(stage.operator.folder().join("contested.json"), service.deployment("none").to_string())?;
    let sync =
        "kubectl apply --server-side --force-conflicts --field-manager=argocd-controller -f contested.json";
    // The first makes it, and the others reset it.
    for _ in 0..=3 {
        stage.operator.runs(sync).await?;
        eventually("it to be set again", async || {
            Ok((stage.mesh.replicas("contested").await? == 3).then_some(()))
        })
        .await?;
        sleep(Duration::from_secs(3)).await;
    }
    stage
        .operator
        .sees("meshscale doctor", &["contested: argocd-controller keeps resetting its replicas"])
        .await?;

    stage.operator.runs("kubectl autoscale deployment contested --max=9").await?;
    let rival = Some(AdviceOnly::Rival { name: "HorizontalPodAutoscaler contested".into() });
    stage.decision_when("contested", "the HPA", |it| it.advice_only == rival).await?;
    stage.operator.runs(sync).await?;
    stage.decision_when("contested", "advice", |it| (it.replicas, it.target) == (1, 3)).await?;
    sleep(Duration::from_secs(3)).await;
    ensure!(stage.mesh.replicas("contested").await? == 1, "it wrote what an HPA owns");
    Ok(())
}

/// Incidents 1 and 5, and the other faults that only real traffic shows.
async fn doctor_names_what_replicas_cannot_fix(stage: &Stage) -> Result<()> {
    let mesh = &stage.mesh;
    let sticky = Load::start(mesh.proxies("skewed")?[0].inbound_port, "skewed", 9.0);
    let (_calls, too_many) = (mesh.load("caller", 10.0), mesh.load("capped", 12.0));
    stage.decision_when("capped", "its bound", |it| it.hold == Some(Hold::MaxReplicas)).await?;
    stage
        .operator
        .sees("meshscale doctor", &["capped: it needs more replicas than 1, but it is at max-replicas"])
        .await?;
    stage.operator.sees("meshscale doctor", &["skewed: one pod takes 100% of the traffic"]).await?;
    drop((sticky, too_many));
    let faults =
        ["caller: p90 < 100ms cannot be met at any size", "caller: the delay is downstream, in slow.default"];
    stage.operator.sees("meshscale doctor", &faults).await.map(drop)
}
