//! Faults that need a scaler that may write, and the real controllers. They run side by side on one control plane.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use meshscale_report::{Latencies, Report, Traffic};
use meshscale_testbed::http::Client;
use meshscale_testbed::operator::Operator;
use meshscale_testbed::process::Task;
use meshscale_testbed::{ControlPlane, Scaler, crowd, eventually};
use serde_json::json;

use super::{Doctor, admission};
use crate::{Idle, replica, stop};

pub const KINDS: [&str; 8] = [
    "annotations-removed",
    "checkpoint-not-saved",
    "failing",
    "none-ready",
    "pods-refused",
    "slo-missed",
    "write-altered",
    "write-refused",
];

#[tokio::test(flavor = "multi_thread")]
async fn doctor_names_what_fails_and_what_admission_keeps_back() -> Result<()> {
    let cluster = ControlPlane::start_with(&admission::API_SERVER_FLAGS, &[]).await?;
    let doctor = Doctor { operator: Operator::of(&cluster)?, found: Mutex::default() };
    let refusal = json!({"validations": [{"expression": "false", "message": "no ConfigMaps today"}]});
    admission::policy(&cluster, "Validating", ["configmaps", "meshscale-checkpoint"], refusal).await?;
    let scaler = replica(&cluster.kubeconfig(), None).await?;
    let unsaved = [("checkpoint-not-saved", "no ConfigMaps today")];
    let outcomes: [Result<()>; 7] = tokio::join!(
        admission::a_policy_allows_3_to_12(&cluster, &doctor),
        admission::a_mutation_clamps_at_12(&cluster, &doctor),
        admission::a_quota_refuses_the_pods(&cluster, &doctor),
        requests_fail(&cluster, &doctor, &scaler),
        an_slo_is_missed(&cluster, &doctor, &scaler),
        annotations_are_removed(&cluster, &doctor, &scaler),
        doctor.finds(&unsaved),
    )
    .into();
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    ensure!(failures.is_empty(), "{failures:#?}");

    has_metric(&scaler, "meshscale_checkpoint_failing 1").await?;
    has_metric(
        &scaler,
        r#"meshscale_scaling_blocked{kind="Deployment",workload="web",workload_namespace="rationed"} 1"#,
    )
    .await?;
    annotations_are_removed_while_no_scaler_runs(&cluster, &doctor, scaler).await?;
    assert_eq!(Vec::from_iter(doctor.found.lock().unwrap().clone()), KINDS);
    Ok(())
}

/// A Deployment of one pod, under `p90 < 1s`, that reports these counts each second. Also gives the pod's name.
async fn serving(
    cluster: &ControlPlane,
    scaler: &Scaler,
    name: &str,
    inbound: Traffic,
) -> Result<(String, Task)> {
    Idle::create(cluster, "default", name).await?.annotate("mode", "recommend".into()).await?;
    let pod = cluster.pod_of("default", name).await?;
    set_ready(cluster, &pod, "True").await?;
    let (port, blank) = (scaler.reports_port, crowd::idle_report("default", &pod, 0));
    let reports = Task::spawn(async move {
        let client = Client::default();
        for sequence in 1.. {
            let report =
                Report { sequence, interval_micros: 1_000_000, inbound: inbound.clone(), ..blank.clone() };
            crowd::deliver(&client, port, "default", report.to_bytes()).await.ok();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
    Ok((pod, reports))
}

async fn set_ready(cluster: &ControlPlane, pod: &str, status: &str) -> Result<()> {
    let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}).to_string();
    cluster
        .kubectl(&["patch", "pod", pod, "--subresource=status", "--type=merge", "-p", &patch])
        .await
        .map(drop)
}

/// Of a hundred requests, these succeed in this time, and the rest fail.
fn hundred_requests(successes: u32, micros: u32) -> Traffic {
    let (latencies, latency_micros) =
        (Latencies::of((0..successes).map(|_| micros)), u64::from(successes * micros));
    Traffic {
        arrivals: 100,
        errors: (100 - successes).into(),
        latencies,
        latency_micros,
        ..Traffic::default()
    }
}

async fn requests_fail(cluster: &ControlPlane, doctor: &Doctor, scaler: &Scaler) -> Result<()> {
    let (pod, _reports) = serving(cluster, scaler, "failing", hundred_requests(29, 5_000)).await?;
    doctor.finds(&[("failing", "default/failing: 71% of its requests fail")]).await?;
    let series = r#"meshscale_errors_per_second{kind="Deployment",workload="failing",workload_namespace="default"} 71"#;
    has_metric(scaler, series).await?;
    set_ready(cluster, &pod, "False").await?;
    doctor.finds(&[("none-ready", "default/failing: none of its pods is Ready")]).await
}

async fn an_slo_is_missed(cluster: &ControlPlane, doctor: &Doctor, scaler: &Scaler) -> Result<()> {
    let _missing = serving(cluster, scaler, "slow", hundred_requests(100, 3_000_000)).await?;
    let _keeping = serving(cluster, scaler, "quick", hundred_requests(100, 5_000)).await?;
    doctor.finds(&[("slo-missed", "default/slow: it has missed its SLO for")]).await?;
    let faults = doctor.run("-A").await?;
    let is_false = |it: &super::Fault| it.subject.ends_with("/quick") && KINDS.contains(&&*it.kind);
    ensure!(!faults.iter().any(is_false), "{faults:#?}");
    Ok(())
}

async fn has_metric(scaler: &Scaler, line: &str) -> Result<()> {
    eventually(line, async || {
        let metrics = Client::default().get(scaler.http_port, "/metrics").await?;
        Ok(str::from_utf8(metrics.body())?.contains(line).then_some(()))
    })
    .await
}

async fn annotations_are_removed(cluster: &ControlPlane, doctor: &Doctor, scaler: &Scaler) -> Result<()> {
    cluster.create_namespace("team").await?;
    doctor.operator.runs("kubectl annotate namespace team meshscale.dev/mode=auto").await?;
    doctor.operator.runs("kubectl -n team create deployment member --image=none").await?;
    Idle::create(cluster, "default", "promoted").await?.follows_a_floor_of(2).await?;
    eventually("its decision", async || scaler.decision("member").await).await?;

    doctor.operator.runs("kubectl annotate deployment promoted meshscale.dev/{slo,min-replicas}-").await?;
    doctor.operator.runs("kubectl annotate namespace team meshscale.dev/mode-").await?;
    let faults = [
        ("annotations-removed", "default/promoted: it was in mode auto, and its meshscale.dev annotations"),
        ("annotations-removed", "team/member: it was in mode auto, and its namespace's"),
    ];
    doctor.finds(&faults).await?;
    doctor
        .operator
        .sees("kubectl get events --field-selector=reason=AnnotationsRemoved", &["Warning", "promoted"])
        .await?;
    has_metric(
        scaler,
        r#"meshscale_annotations_removed{kind="Deployment",workload="member",workload_namespace="team"} 1"#,
    )
    .await?;
    doctor.operator.runs("kubectl annotate deployment promoted meshscale.dev/mode=recommend").await?;
    doctor.operator.runs("kubectl annotate namespace team meshscale.dev/mode=auto").await?;
    doctor.finds_no_more("annotations-removed").await
}

async fn annotations_are_removed_while_no_scaler_runs(
    cluster: &ControlPlane,
    doctor: &Doctor,
    scaler: Scaler,
) -> Result<()> {
    doctor.operator.runs("kubectl delete validatingadmissionpolicybinding meshscale-checkpoint").await?;
    doctor
        .operator
        .sees("kubectl create configmap meshscale-checkpoint --dry-run=server", &["created"])
        .await?;
    stop(scaler).await?;
    doctor.operator.runs("kubectl annotate deployment clamped meshscale.dev/{slo,min-replicas}-").await?;
    let _scaler = replica(&cluster.kubeconfig(), None).await?;
    doctor.finds(&[("annotations-removed", "default/clamped")]).await
}
