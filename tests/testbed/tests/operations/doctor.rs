//! Plants each fault that needs no real traffic. `incidents.rs`, `tenants.rs` and the tests of
//! `checkup.rs` plant the rest.
#![cfg(target_os = "linux")]

use anyhow::Result;
use meshscale_report::{Report, limits};
use meshscale_testbed::application::Service;
use meshscale_testbed::chart::open_kind;
use meshscale_testbed::http::Client;
use meshscale_testbed::operator::Operator;
use meshscale_testbed::process::free_port;
use meshscale_testbed::{ControlPlane, Scaler, crowd};
use serde_json::{Value, json};

/// Every right but to scale, and to read what is not named.
async fn grant(cluster: &ControlPlane, readable_groups: &[&str]) -> Result<()> {
    let own = json!({"apiGroups": ["", "coordination.k8s.io"], "resources": ["*"], "verbs": ["*"]});
    let reading =
        json!({"apiGroups": readable_groups, "resources": ["*"], "verbs": ["get", "list", "watch"]});
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "reader"}));
    cluster.apply(&json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": [own, reading]}).to_string()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_finds_each_planted_fault() -> Result<()> {
    let mut cluster = crowd::control_plane().await?;
    let operator = Operator::of(&cluster)?;
    operator
        .sees("meshscale doctor", &["1 the scaler: found no scaler's Lease", "fix: run `kubectl"])
        .await?;
    cluster.apply(&open_kind("keda.sh", "v1alpha1", "ScaledObject").to_string()).await?;
    cluster.create_namespace("other").await?;
    grant(&cluster, &["*"]).await?;
    operator
        .runs(
            "kubectl create clusterrolebinding reader --clusterrole=reader --serviceaccount=default:default",
        )
        .await?;
    let (kubeconfig, peer_port) = (cluster.kubeconfig_of("default", "default").await?, free_port()?);
    let scaler = Scaler::start(
        &kubeconfig,
        free_port()?,
        &["--peer-ip=127.0.0.1", &format!("--peer-port={peer_port}")],
    )
    .await?;
    operator.sees("meshscale doctor -A", &["0 No fault found."]).await?;
    let stranger = Operator::with(cluster.kubeconfig_of("other", "default").await?)?;
    stranger.sees("meshscale doctor", &["1 the scaler", "cannot get resource \"leases\""]).await?;

    let (_reports, mut faults) = plant_in_workloads(&cluster, &operator, &scaler).await?;
    faults.extend(send_bad_reports(&scaler, peer_port).await?);
    operator
        .runs(
            "meshscale pause -n other --shrinking; kubectl annotate namespace other meshscale.dev/mode=atuo",
        )
        .await?;
    faults.extend([
        "Namespace default: the scaler may not update deployments/scale",
        "Namespace other: shrinking is paused with no end",
        "Namespace other: meshscale.dev/mode",
    ]);
    let found = operator.sees("meshscale doctor -A", &faults).await?;
    assert!(found.starts_with("1 ") && !found.contains("default/front:"), "{found}");
    let listed = operator.tries("meshscale doctor -n other -o json").await?;
    let listed: Vec<Value> = serde_json::from_str(&listed[2..])?;
    assert!(listed.iter().all(|fault| fault["namespace"] != "default" && fault["fix"] != ""));

    // A watch keeps its rights until it is begun again.
    grant(&cluster, &["apps", "autoscaling", "keda.sh"]).await?;
    cluster.restart_api_server().await?;
    let faults = ["cannot list resource \"poddisruptionbudgets\"", "a watch of the cluster is broken"];
    operator.sees("meshscale doctor", &faults).await.map(drop)
}

async fn plant_in_workloads(
    cluster: &ControlPlane,
    operator: &Operator,
    scaler: &Scaler,
) -> Result<(impl Sized + use<>, Vec<&'static str>)> {
    let managed =
        |name| Service::new(name, 1.0, 1).annotated("slo", "p90 < 1s").annotated("min-replicas", "1");
    let reporting = [
        managed("front").calling(&["store"]),
        Service::new("store", 1.0, 1),
        managed("half"),
        managed("crashing"),
        managed("homeless"),
    ];
    let services = [
        managed("bare"),
        managed("typo").annotated("max-replica", "4"),
        managed("shared"),
        managed("triggered"),
        managed("costly").annotated("schedule", "daily 00:00-24:00 = 50; tz = UTC"),
    ];
    let with_a_second_pod =
        reporting.iter().enumerate().map(|(index, it)| it.clone().with_replicas(1 + u32::from(index >= 2)));
    crowd::create_all(cluster, "default", &with_a_second_pod.chain(services).collect::<Vec<_>>()).await?;
    crowd::create(cluster, "default", &managed("silent").with_replicas(0)).await?;
    let owner = operator.runs("kubectl get replicaset silent --output=jsonpath={.metadata.uid}").await?;
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "silent", "uid": owner, "controller": true});
    let (metadata, spec) = (
        json!({"name": "silent-0", "ownerReferences": [owner]}),
        json!({"containers": [{"name": "istio-proxy", "image": "none"}]}),
    );
    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string())
        .await?;

    let status =
        |more: &str| format!(r#"--subresource=status --type=merge --patch='{{"status": {{{more}}}}}'"#);
    let crash = r#""conditions": [], "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]"#;
    let no_room = r#""conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]"#;
    for line in [
        "kubectl annotate namespace default meshscale.dev/mode=auto meshscale.dev/max-cores=20".into(),
        "kubectl autoscale deployment shared --min=3 --max=9".into(),
        r#"kubectl patch deployment store --type=merge --patch='{"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}'"#.into(),
        format!("kubectl patch pod silent-0 {}", status(r#""conditions": [{"type": "Ready", "status": "True"}]"#)),
        format!("kubectl patch pod crashing-1 {}", status(crash)),
        format!("kubectl patch pod homeless-1 {}", status(no_room)),
    ] {
        operator.runs(&line).await?;
    }
    let spec = json!({"scaleTargetRef": {"name": "triggered"}});
    let trigger = json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "queue"}, "spec": spec});
    cluster.apply(&trigger.to_string()).await?;
    let faults = vec![
        "default/bare: its pods have no proxy",
        "default/silent: its pods have a proxy, but send no reports",
        "default/half: data is stale: 1 of 2",
        "default/crashing: 1 of its pods crash",
        "default/homeless: no node has room for 1",
        "default/store: a stateful workload must opt in itself",
        "fix: write meshscale.dev/max-replicas",
        "deployment shared meshscale.dev/min-replicas=3 meshscale.dev/max-replicas=9",
        "would widen its bounds to 1 and 100",
        "to let meshscale act, delete ScaledObject queue",
        "default/costly: it needs more replicas than",
        "its namespace is at max-cores",
    ];
    Ok((crowd::report(scaler.reports_port, "default", &reporting), faults))
}

async fn send_bad_reports(scaler: &Scaler, peer_port: u16) -> Result<[&'static str; 6]> {
    let (port, sidecar) = (scaler.reports_port, Client::sidecar());
    let (namespace, pod) = ("default".into(), "front-0".into());
    let report =
        Report { version: Report::VERSION, namespace, pod, interval_micros: 1_000_000, ..Report::default() };
    Client::default().post(port, "/v1/report", report.to_bytes()).await?;
    sidecar.post(port, "/v1/report", report.to_bytes()).await?;
    sidecar.post(peer_port, "/peer/v1/report", report.to_bytes()).await?;
    crowd::deliver(&sidecar, port, "other", report.to_bytes()).await?;
    crowd::deliver(&sidecar, port, "default", Report { version: 99, ..report }.to_bytes()).await?;
    // The scaler may close the connection before all of it is sent.
    crowd::deliver(&sidecar, port, "default", vec![0; limits::REPORT_BYTES + 1]).await.ok();
    Ok([
        "did not come through this pod's own proxy",
        "it was not sent over mTLS",
        "not signed with the peer key",
        "\"other/default\" may not speak for the pod",
        "the report has version 99",
        "the report is over 524288 bytes",
    ])
}
