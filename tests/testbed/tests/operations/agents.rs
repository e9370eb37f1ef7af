//! An agent speaks for its own node alone: real tokens, the chart's RBAC, and the real resize subresource.
//! There is no kubelet, so the test writes the pods' status.

use std::time::Duration;

use anyhow::Result;
use http_body_util::Full;
use meshscale_core::size::Usage;
use meshscale_testbed::application::Service;
use meshscale_testbed::chart::Chart;
use meshscale_testbed::http::{Client, request};
use meshscale_testbed::kinds::install_istio_kinds;
use meshscale_testbed::process::free_port;
use meshscale_testbed::{ControlPlane, Scaler, eventually};
use serde_json::{Value, json};

use crate::kubectl;

pub const AUDIENCE: &str = "--audience=meshscale.dev/agent";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// As a kubelet that can resize writes it.
pub fn container_status(id: &str, resources: &Value) -> Value {
    json!({
        "name": "app", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "resources": resources,
        "containerID": format!("containerd://{id}"), "state": {"running": {"startedAt": LONG_AGO}},
    })
}

/// An agent's report on containers that use up a quota of 100m in every period.
pub fn throttled(ids: &[&str]) -> Value {
    let usage = |&id: &&str| Usage {
        container: id.into(),
        interval: Duration::from_secs(1),
        cpu_time: Duration::from_millis(100),
        periods: 10,
        throttled_periods: 10,
        ..Usage::default()
    };
    json!({"containers": ids.iter().map(usage).collect::<Vec<_>>()})
}

/// A Deployment of one Ready pod, whose container has the Deployment's name for its ID.
async fn running(cluster: &ControlPlane, name: &str, node: &str) -> Result<()> {
    let service = Service::new(name, 1.0, 1).annotated("mode", "auto").annotated("max-replicas", "1");
    let mut deployment = service.deployment("none");
    let resources = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "100m"}});
    deployment["spec"]["template"]["spec"]["nodeName"] = node.into();
    deployment["spec"]["template"]["spec"]["containers"][0]["resources"] = resources.clone();
    cluster.apply(&deployment.to_string()).await?;
    let pod = cluster.pod_of("default", name).await?;
    let container = container_status(name, &resources);
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO});
    let status =
        json!({"status": {"phase": "Running", "conditions": [ready], "containerStatuses": [container]}});
    kubectl(cluster, &format!("patch pod {pod} --subresource=status --patch={status}")).await.map(drop)
}

/// A token as the kubelet would give to a pod of this account on this node.
pub async fn token(cluster: &ControlPlane, account: &str, node: &str, flag: &str) -> Result<String> {
    let (pod, spec) = (
        format!("{account}-{node}"),
        json!({"nodeName": node, "serviceAccountName": account, "containers": [{"name": "agent", "image": "none"}]}),
    );
    cluster
        .apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod}, "spec": spec}).to_string(),
        )
        .await?;
    kubectl(
        cluster,
        &format!("create token {account} --bound-object-kind=Pod --bound-object-name={pod} {flag}"),
    )
    .await
}

/// Waits out the limit on how often one address may have a token reviewed.
pub async fn post(port: u16, token: &str, body: &Value) -> Result<String> {
    eventually("an answer", async || {
        let request = request(port, "/v1/usage")
            .method("POST")
            .header("authorization", format!("Bearer {}", token.trim()));
        let response = Client::default().send(request.body(Full::new(body.to_string().into()))?).await?;
        let status = response.status().as_u16();
        Ok((status != 429).then(|| format!("{status} {}", String::from_utf8_lossy(response.body()))))
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_resizes_pods_of_its_own_node_and_no_others() -> Result<()> {
    let (cluster, chart) = (ControlPlane::start().await?, Chart::with_built_module()?);
    install_istio_kinds(&cluster).await?;
    let values = json!({"namespaces": ["default"], "agent": {"enabled": true}});
    chart.helm(&cluster.kubeconfig(), "install", "default", &values).await?;
    for (name, node) in [("near", "here"), ("far", "there"), ("plain", "here")] {
        running(&cluster, name, node).await?;
    }
    let kubeconfig = cluster.kubeconfig_of("default", "meshscale").await?;
    let flags = ["--namespace=default", "--peer-ip=127.0.0.1", "--peer-port=0"];
    let leader = Scaler::start(&kubeconfig, free_port()?, &flags).await?;
    leader.process.wait_for_log("leading").await?;
    let port = free_port()?;
    let agent_address = format!("--agent-address=127.0.0.1:{port}");
    let _follower =
        Scaler::start(&kubeconfig, free_port()?, &[&flags[..], &[&agent_address]].concat()).await?;
    kubectl(&cluster, "annotate deployment near far meshscale.dev/resize=cpu").await?;

    let report = throttled(&["near", "far", "plain"]);
    for (token, cause) in [
        ("made-up".into(), "not valid for the audience"),
        (token(&cluster, "meshscale-agent", "there", "--duration=1h").await?, "not valid for the audience"),
        (token(&cluster, "default", "there", AUDIENCE).await?, "not that of"),
        (kubectl(&cluster, &format!("create token meshscale-agent {AUDIENCE}")).await?, "names no node"),
    ] {
        let answer = post(port, &token, &report).await?;
        assert!(answer.starts_with("403") && answer.contains(cause), "{answer}");
    }

    let token = token(&cluster, "meshscale-agent", "here", AUDIENCE).await?;
    assert!(post(port, &token, &json!({"containers": 7})).await?.starts_with("400"));
    let limit_of = async |name| {
        let path = "{.items[0].spec.containers[0].resources.limits.cpu}";
        kubectl(&cluster, &format!("get pods --selector=app={name} --output=jsonpath={path}")).await
    };
    eventually("a resize", async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        post(port, &token, &report).await?;
        Ok((limit_of("near").await? != "100m").then_some(()))
    })
    .await?;
    assert_eq!(post(port, &token, &report).await?, r#"200 {"containers":["near"]}"#);
    assert_eq!([limit_of("far").await?, limit_of("plain").await?], ["100m", "100m"]);
    leader.process.wait_for_log("Resizing near-").await
}
