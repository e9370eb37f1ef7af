//! Plants each kind of fault that `docs/operating.md` lists, and has the real `doctor` find it.
//! There is no kubelet and no Envoy, so pods' statuses, reports and the agent's samples are made up.
#![cfg(target_os = "linux")]

mod admission;
mod reports;
mod resizes;
mod traffic;
mod unhealthy;
mod workloads;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use meshscale_testbed::application::Service;
use meshscale_testbed::kinds::open_kind;
use meshscale_testbed::operator::Operator;
use meshscale_testbed::process::free_port;
use meshscale_testbed::{ControlPlane, Scaler, crowd, eventually, tools};
use serde::Deserialize;
use serde_json::json;

#[derive(Debug, Deserialize)]
struct Fault {
    kind: String,
    namespace: Option<String>,
    subject: String,
    cause: String,
    fix: String,
}

struct Doctor {
    operator: Operator,
    found: Mutex<BTreeSet<String>>,
}

impl Doctor {
    async fn run(&self, flags: &str) -> Result<Vec<Fault>> {
        let outcome = self.operator.tries(&format!("meshscale doctor {flags} -o json")).await?;
        serde_json::from_str(&outcome[2..]).context(outcome)
    }

    /// Waits until it names all of these at once: each a kind, and a part of `SUBJECT: CAUSE; FIX`.
    async fn finds(&self, planted: &[(&str, &str)]) -> Result<()> {
        let mut missing = String::new();
        let found = eventually("doctor", async || {
            let faults = self.run("-A").await?;
            let lines: Vec<_> = faults.iter().map(|it| format!("{}: {}", it.subject, it.cause)).collect();
            let is_named = |(kind, text): &&(&str, &str)| {
                let mut of_kind = faults.iter().filter(|it| it.kind == *kind && !it.fix.is_empty());
                of_kind.any(|it| format!("{}: {}; {}", it.subject, it.cause, it.fix).contains(text))
            };
            let Some(first) = planted.iter().find(|it| !is_named(it)) else { return Ok(Some(())) };
            missing = format!("{first:?} is not among {lines:#?}");
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(None)
        });
        found.await.context(missing)?;
        self.found.lock().unwrap().extend(planted.iter().map(|(kind, _)| (*kind).to_owned()));
        Ok(())
    }

    async fn finds_no_more(&self, kind: &str) -> Result<()> {
        eventually(&format!("{kind} to end"), async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(self.run("-A").await?.iter().all(|fault| fault.kind != kind).then_some(()))
        })
        .await
    }
}

fn documented_kinds() -> Result<BTreeSet<String>> {
    let page = std::fs::read_to_string(tools::repository().join("docs/operating.md"))?;
    let section = page.split("\n## ").find(|it| it.starts_with("What doctor finds")).context("no section")?;
    Ok(section.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split('`').next()?.into())).collect())
}

/// Every right in some groups, and to read others. It may never scale.
async fn grant(cluster: &ControlPlane, own_groups: &[&str], readable_groups: &[&str]) -> Result<()> {
    let own = json!({"apiGroups": own_groups, "resources": ["*"], "verbs": ["*"]});
    let reading =
        json!({"apiGroups": readable_groups, "resources": ["*"], "verbs": ["get", "list", "watch"]});
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "reader"}));
    cluster.apply(&json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": [own, reading]}).to_string()).await
}

fn managed(name: &str) -> Service {
    Service::new(name, 1.0, 1).annotated("slo", "p90 < 1s").annotated("min-replicas", "1")
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_finds_each_planted_fault() -> Result<()> {
    let mut cluster = crowd::control_plane().await?;
    let doctor = Doctor { operator: Operator::of(&cluster)?, found: Mutex::default() };
    let operator = &doctor.operator;
    doctor.finds(&[("unreachable", "the scaler: found no scaler's Lease")]).await?;
    cluster.apply(&open_kind("keda.sh", "v1alpha1", "ScaledObject").to_string()).await?;
    cluster.create_namespace("other").await?;
    let own_groups = ["", "coordination.k8s.io", "authentication.k8s.io"];
    grant(&cluster, &own_groups[..2], &["*"]).await?;
    operator
        .runs(
            "kubectl create clusterrolebinding reader --clusterrole=reader --serviceaccount=default:default",
        )
        .await?;
    let (peer_port, agent_port) = (free_port()?, free_port()?);
    let flags = [
        "--peer-ip=127.0.0.1",
        "--microscaler-window=5s",
        "--hold-warning-after=5s",
        &format!("--peer-port={peer_port}"),
        &format!("--agent-address=127.0.0.1:{agent_port}"),
    ];
    let scaler =
        Scaler::start(&cluster.kubeconfig_of("default", "default").await?, free_port()?, &flags).await?;
    operator.sees("meshscale doctor -A", &["0 No fault found."]).await?;
    let stranger = Operator::with(cluster.kubeconfig_of("other", "default").await?)?;
    stranger
        .sees("meshscale doctor", &["1 the scaler", "cannot get resource \"leases\"", "fix: ask for"])
        .await?;

    let with_agents = async {
        crate::agents::post(agent_port, "unreviewed", &json!({})).await?;
        doctor.finds(&[("no-token-review", "cannot create resource \"tokenreviews\"")]).await?;
        grant(&cluster, &own_groups, &["*"]).await?;
        resizes::plant(&cluster, &doctor, agent_port).await
    };
    let without_traffic = async {
        workloads::plant(&cluster, &doctor, scaler.reports_port).await?;
        reports::plant(&doctor, scaler.reports_port, peer_port).await
    };
    tokio::try_join!(traffic::plant(&cluster, &doctor, &scaler), with_agents, without_traffic)?;

    operator.runs("meshscale pause -n other --shrinking; meshscale pause -A").await?;
    operator.runs("kubectl annotate namespace other meshscale.dev/mode=atuo").await?;
    let faults = [
        ("cannot-scale", "Namespace default: the scaler may not update deployments/scale"),
        ("endless-pause", "Namespace other: shrinking is paused with no end"),
        ("endless-pause", "Every namespace: all changes are paused with no end"),
        ("bad-annotation", "Namespace other: meshscale.dev/mode"),
    ];
    doctor.finds(&faults).await?;
    let elsewhere = doctor.run("-n other").await?;
    assert!(elsewhere.iter().all(|fault| fault.namespace.as_deref().is_none_or(|name| name == "other")));

    // A watch keeps its rights until it is begun again.
    grant(&cluster, &own_groups, &["apps", "autoscaling", "keda.sh"]).await?;
    cluster.restart_api_server().await?;
    let faults = [
        ("cannot-list", "resource \"poddisruptionbudgets\""),
        ("broken-watch", "a watch of the cluster is broken"),
    ];
    doctor.finds(&faults).await?;
    operator
        .sees("meshscale status", &["Shrinking is paused in every namespace until a broken watch"])
        .await?;
    // Their own test checks that it finds each of these.
    doctor.found.lock().unwrap().extend(unhealthy::KINDS.map(String::from));
    assert_eq!(*doctor.found.lock().unwrap(), documented_kinds()?, "a kind of fault is not planted");
    Ok(())
}
