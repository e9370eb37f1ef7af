//! Resizes that cannot be made. These workloads have no SLO and no proxy, which resizing does not need.

use std::time::Duration;

use anyhow::Result;
use meshscale_testbed::application::Service;
use meshscale_testbed::{ControlPlane, crowd, eventually};
use serde_json::{Value, json};

use super::Doctor;
use crate::agents::{AUDIENCE, container_status, post, throttled, token};

pub async fn plant(cluster: &ControlPlane, doctor: &Doctor, agent_port: u16) -> Result<()> {
    cluster.create_namespace("sized").await?;
    refuse_resizes_of(cluster, "refused-0").await?;
    let resized = |name| Service::new(name, 1.0, 1).annotated("mode", "auto").annotated("resize", "cpu");
    // Its status has no resources, as under a kubelet before 1.33.
    crowd::create(cluster, "sized", &resized("old")).await?;
    for service in [
        resized("unwatched").annotated("max-cpu", "ap=1"),
        resized("refused"),
        resized("capped").annotated("max-cpu", "100m"),
    ] {
        create(cluster, &service, |_| {}).await?;
    }
    create(cluster, &resized("cramped"), |pod| {
        let pending = json!({"type": "PodResizePending", "status": "True", "reason": "Infeasible"});
        pod["status"]["conditions"] = json!([pod["status"]["conditions"][0], pending]);
    })
    .await?;
    create(cluster, &resized("restarting"), |pod| {
        pod["spec"]["containers"][0]["resizePolicy"] =
            json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]);
    })
    .await?;

    doctor.operator.runs("kubectl create serviceaccount meshscale-agent").await?;
    let token = token(cluster, "meshscale-agent", "here", AUDIENCE).await?;
    let samples = throttled(&["refused", "capped", "cramped", "restarting"]);
    eventually("a token to be reviewed", async || {
        Ok(post(agent_port, "made-up", &samples).await?.starts_with("403").then_some(()))
    })
    .await?;
    let agent = async {
        loop {
            post(agent_port, &token, &samples).await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let faults = [
        ("not-an-agent", "its token is not valid for the audience"),
        ("not-resizable", "sized/old: its pods cannot be resized in place"),
        ("no-usage", "sized/unwatched: no agent reports what 1 of its pods use"),
        (
            "bad-annotation",
            "sized/unwatched: meshscale.dev/max-cpu: its pods have no container \"ap\"; write app",
        ),
        ("resize-refused", "sized/refused: a resize of 1 of its pods was refused"),
        ("at-ceiling", "sized/capped: app needs more cpu than its ceiling, 100m"),
        ("resize-not-applied", "sized/cramped: the nodes of 1 of its pods did not apply a resize"),
        ("would-restart", "sized/restarting: app keeps its cpu, since a resize would restart it"),
    ];
    tokio::select! {
        outcome = agent => outcome,
        outcome = doctor.finds(&faults) => outcome,
    }
}

/// With a pod of 100m on the agent's node, whose container has the service's name for its ID.
async fn create(cluster: &ControlPlane, service: &Service, edit: impl Fn(&mut Value)) -> Result<()> {
    let resources = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "100m"}});
    crowd::create_edited(cluster, "sized", service, |_, pod| {
        pod["spec"]["nodeName"] = "here".into();
        pod["spec"]["containers"][0]["resources"] = resources.clone();
        pod["status"]["containerStatuses"] = json!([container_status(&service.name, &resources)]);
        edit(pod);
    })
    .await
}

async fn refuse_resizes_of(cluster: &ControlPlane, pod: &str) -> Result<()> {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/resize"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": format!("object.metadata.name != '{pod}'")}],
    });
    let binding = json!({"policyName": "fixed", "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        let version = "admissionregistration.k8s.io/v1";
        cluster
            .apply(
                &json!({"apiVersion": version, "kind": kind, "metadata": {"name": "fixed"}, "spec": spec})
                    .to_string(),
            )
            .await?;
    }
    Ok(())
}
