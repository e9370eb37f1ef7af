use std::process::Command;

use anyhow::Result;
use meshscale_report::Report;
use meshscale_testbed::application::Service;
use meshscale_testbed::chart::output_of;
use meshscale_testbed::http::Client;
use meshscale_testbed::process::{Process, free_port, scratch_folder};
use meshscale_testbed::{ControlPlane, LocalMesh, Scaler, eventually, tools};
use serde_json::{Value, json};

use crate::{Idle, kubectl, logs, replica, stop};

/// What the command prints on both streams, after its exit code.
async fn meshscale(cluster: &ControlPlane, arguments: &str) -> Result<String> {
    let mut command = Command::new(tools::built("meshscale")?);
    command.args(arguments.split(' ')).env("KUBECONFIG", cluster.kubeconfig());
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    Ok(format!(
        "{} {}",
        output.status.code().unwrap_or(-1),
        String::from_utf8([output.stdout, output.stderr].concat())?
    ))
}

async fn prints(cluster: &ControlPlane, arguments: &str, texts: &[&str]) -> Result<String> {
    let mut last = String::new();
    let seen = eventually(&format!("{arguments} to print {texts:?}"), async || {
        last = meshscale(cluster, arguments).await?;
        Ok(texts.iter().all(|text| last.contains(text)).then_some(()))
    })
    .await;
    seen.map(|()| last.clone()).map_err(|error| error.context(last))
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_can_see_question_and_leave_a_live_application() -> Result<()> {
    let front = Service::new("front", 20.0, 1)
        .calling(&["back"])
        .annotated("slo", "p90 < 5ms")
        .annotated("max-replicas", "2");
    let mesh = LocalMesh::start(&[front, Service::new("back", 20.0, 1)], &[]).await?;
    let (scaler, cluster) = (mesh.start_scaler(&[]).await?, &mesh.control_plane);
    let _load = mesh.load("front", 30.0);
    prints(cluster, "doctor", &["1 ", "Deployment default/front: p90 < 5ms cannot be met at any size"])
        .await?;
    kubectl(
        cluster,
        "annotate --overwrite deployment front meshscale.dev/slo=p90<2s meshscale.dev/min-replicas=2",
    )
    .await?;
    prints(cluster, "status", &["0 NAME", "p90<2s", "Steady"]).await?;
    prints(
        cluster,
        "explain deploy/front",
        &["Scaling from 1 to 2", "Capacity", "Headroom", "2 to 2 replicas"],
    )
    .await?;
    prints(cluster, "explain nothing", &["1 error: the scaler sees no workload nothing in default"]).await?;

    let page = async |path| {
        anyhow::Ok(String::from_utf8(
            Client::default().get(scaler.http_port, path).await?.into_body().into(),
        )?)
    };
    assert!(page("/").await?.matches("class=\"call\"").count() >= 2);
    assert_eq!(page("/workloads/default/front").await?.matches("<figure>").count(), 4);
    prometheus_takes_the_metrics_the_rules_and_the_dashboard(&scaler, &page("/metrics").await?).await?;

    let folder = scratch_folder("export")?;
    let scenario = folder.path().join("live.yaml");
    std::fs::write(&scenario, &prints(cluster, "export front", &["0 ", "back"]).await?[2..])?;
    let plan = meshscale(cluster, &format!("plan {}", scenario.display())).await?;
    assert!(plan.starts_with("0 ") && plan.contains("back"), "{plan}");
    prints(cluster, "plan --rate 500", &["0 ", "back", "500 rps", "first bottleneck"]).await?;

    cluster.apply(&prints(cluster, "hand-back", &["0 ---", "minReplicas: 2"]).await?[2..]).await?;
    prints(cluster, "explain front", &["Advice only: HorizontalPodAutoscaler front"]).await?;
    assert_eq!(mesh.replicas("front").await?, 2);
    Ok(())
}

async fn prometheus_takes_the_metrics_the_rules_and_the_dashboard(
    scaler: &Scaler,
    metrics: &str,
) -> Result<()> {
    let (folder, port, files) =
        (scratch_folder("prometheus")?, free_port()?, tools::repository().join("deploy/chart/files"));
    std::fs::write(folder.path().join("metrics"), metrics)?;
    let promtool = || Command::new("promtool");
    if output_of(promtool().arg("--version")).is_ok() {
        output_of(
            promtool().args(["check", "metrics"]).stdin(std::fs::File::open(folder.path().join("metrics"))?),
        )?;
        output_of(promtool().args(["check", "rules"]).arg(files.join("alerts.yaml")))?;
    } else {
        // Written directly, since the test harness hides what a passing test prints.
        std::io::Write::write_all(
            &mut std::io::stderr(),
            b"skipped: the lint of metrics needs promtool on PATH\n",
        )?;
    }
    let reference = std::fs::read_to_string(tools::repository().join("docs/operating.md"))?;
    let alerts = std::fs::read_to_string(files.join("alerts.yaml"))?;
    let names: Vec<_> =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert!(names.iter().all(|name| reference.contains(&format!("`{name}`"))), "{names:?}");
    let words = alerts.split(|c: char| !c.is_alphanumeric() && c != '_');
    assert!(words.filter(|word| word.starts_with("meshscale_")).all(|word| names.contains(&word)));

    let job = json!({"job_name": "meshscale", "static_configs": [{"targets": [format!("127.0.0.1:{}", scaler.http_port)]}]});
    std::fs::write(
        folder.path().join("prometheus.yml"),
        json!({"global": {"scrape_interval": "1s"}, "rule_files": [files.join("alerts.yaml")], "scrape_configs": [job]}).to_string(),
    )?;
    let mut command = Command::new(tools::installed("prometheus", "bin/prometheus")?);
    let _prometheus = Process::start(
        "prometheus",
        folder.path(),
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")),
    )?;
    let dashboard: Value = serde_json::from_slice(&std::fs::read(files.join("grafana.json"))?)?;
    for target in
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query = target["expr"].as_str().unwrap().replace("$namespace", ".*").replace("$workload", ".*");
        let path = format!(
            "/api/v1/query?query={}",
            query.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>()
        );
        let has_data = async || {
            let answer = Client::default().get(port, &path).await.ok();
            Ok(answer.and_then(|answer| {
                serde_json::from_slice::<Value>(answer.body()).ok()?["data"]["result"].get(0).cloned()
            }))
        };
        eventually(&query, has_data).await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_outlasts_its_leader_and_a_schedule_sets_a_floor() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let web = Idle::create(&cluster, "default", "web").await?;
    let first = replica(&cluster.kubeconfig(), None).await?;
    assert!(meshscale(&cluster, "pause").await?.starts_with("1 error: name a namespace"));
    assert!(meshscale(&cluster, "pause -n defualt").await?.starts_with("1 error: there is no namespace"));
    assert_eq!(
        meshscale(&cluster, "pause -n default").await?,
        "0 All changes are paused in default until resumed.\n"
    );
    stop(first).await?;

    web.annotate("schedule", "daily 00:00-24:00 = 3; tz = Asia/Tokyo".into()).await?;
    let second = replica(&cluster.kubeconfig(), None).await?;
    prints(&cluster, "explain web", &["is Paused", "Keeping 1 replicas"]).await?;
    assert_eq!(web.replicas().await?, 1);
    assert!(
        meshscale(&cluster, "pause -A --shrinking --for 1h")
            .await?
            .contains("Shrinking is paused in every namespace until 2")
    );
    assert!(!meshscale(&cluster, "resume -n default").await?.contains("All changes"));
    web.is_scaled_to(3).await?;
    assert_eq!(meshscale(&cluster, "resume -A").await?, "0 Nothing is paused.\n");
    logs(&second, "in_force={}").await
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_finds_each_planted_fault() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    prints(&cluster, "doctor", &["1 the scaler: found no scaler's Lease"]).await?;
    let everything = json!({"apiGroups": ["", "coordination.k8s.io"], "resources": ["*"], "verbs": ["*"]});
    let reading = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": [everything, reading]});
    cluster.apply(&role.to_string()).await?;
    kubectl(
        &cluster,
        "create clusterrolebinding reader --clusterrole=reader --serviceaccount=default:default",
    )
    .await?;
    let scaler =
        Scaler::start(&cluster.kubeconfig_of("default", "default").await?, free_port()?, &[]).await?;
    prints(&cluster, "doctor -A", &["0 No fault found."]).await?;

    for (name, container) in [("bare", "app"), ("silent", "istio-proxy")] {
        let mut deployment = Service::new(name, 1.0, 1).annotated("slo", "p90 < 1s").deployment("none");
        deployment["spec"]["template"]["spec"]["containers"][0]["name"] = container.into();
        cluster.apply(&deployment.to_string()).await?;
        let find = format!("get pods --selector=app={name} --output=name");
        let pod = eventually("its pod", async || {
            Ok(Some(kubectl(&cluster, &find).await?).filter(|pod| !pod.is_empty()))
        })
        .await?;
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        kubectl(&cluster, &format!("patch {} --subresource=status --patch={ready}", pod.trim())).await?;
    }
    Idle::create(&cluster, "default", "typo").await?.annotate("max-replica", "4".into()).await?;
    Idle::create(&cluster, "default", "shared").await?;
    kubectl(&cluster, "autoscale deployment shared --min=3 --max=9").await?;
    Client::default().post(scaler.reports_port, "/v1/report", Report::default().to_bytes()).await?;
    let faults = [
        "default/bare: its pods have no proxy",
        "default/silent: its pods have a proxy, but send no reports",
        "fix: write meshscale.dev/max-replicas",
        "meshscale.dev/min-replicas=3 meshscale.dev/max-replicas=9",
        "would widen its bounds to 2 and 100",
        "may not update deployments/scale",
        "did not come through this pod's own proxy",
    ];
    assert!(prints(&cluster, "doctor", &faults).await?.starts_with("1 "));
    Ok(())
}
