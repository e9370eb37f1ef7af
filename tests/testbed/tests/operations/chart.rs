use std::path::Path;

use anyhow::{Context, Result};
use http_body_util::Full;
use meshscale_core::Decision;
use meshscale_testbed::chart::Chart;
use meshscale_testbed::http::{Client, request};
use meshscale_testbed::kinds::install_istio_kinds;
use meshscale_testbed::process::free_port;
use meshscale_testbed::{ControlPlane, Scaler};
use serde_json::{Value, json};

use crate::{Idle, kubectl, stop};

const SYSTEM: &str = "meshscale-system";

fn sidecar(is_gateway: bool) -> Value {
    let host = json!({"selector": {"app": "web"}, "serviceAccount": "default", "isGateway": is_gateway});
    json!({"scaler": {"form": "sidecar", "host": host}})
}

async fn render(chart: &Chart, values: &Value) -> Result<String> {
    chart.helm(Path::new("none"), "template", SYSTEM, values).await
}

#[tokio::test]
async fn values_that_would_do_harm_or_nothing_are_refused_with_the_fix() -> Result<()> {
    let chart = Chart::with_built_module()?;
    for (values, fix) in [
        (json!({}), "set either namespaces"),
        (json!({"namespaces": ["a"], "meshWide": true}), "set either namespaces"),
        (json!({"namespaces": ["istio-system"]}), "reaches the whole mesh"),
        (json!({"namespaces": ["a"], "actIn": ["b"]}), "b is in actIn"),
        (json!({"namespaces": ["Shop"]}), "/namespaces/0"),
        (json!({"namespaces": ["a"], "recomendOnly": true}), "recomendOnly"),
        (json!({"scaler": {"form": "sidecar"}}), "needs scaler.host.selector"),
    ] {
        let message = render(&chart, &values).await.unwrap_err().to_string();
        assert!(message.split_once("Error").is_some_and(|(_, error)| error.contains(fix)), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn the_filter_goes_only_where_it_is_asked_for() -> Result<()> {
    let chart = Chart::with_built_module()?;
    let gateway = json!({"namespace": "istio-system", "name": "gw", "selector": {"istio": "gw"}});
    for (values, wanted) in [
        (json!({"namespaces": ["a"], "monitoring": {"prometheusOperator": true, "grafana": true}}), "a"),
        (json!({"namespaces": ["a", "b", "c"], "filter": {"exclude": ["b"]}}), "a c"),
        (json!({"namespaces": ["a"], "gateways": [gateway]}), "a istio-system/gw"),
        (json!({"meshWide": true, "gateways": [gateway]}), "istio-system"),
        (json!({"namespaces": ["a"], "filter": {"enabled": false}}), ""),
    ] {
        let rendered = render(&chart, &values).await?;
        let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered)?;
        let places = objects
            .iter()
            .filter(|object| object["spec"].to_string().contains("INSERT_BEFORE"))
            .map(|filter| {
                let parts = [
                    &filter["metadata"]["namespace"],
                    &filter["spec"]["workloadSelector"]["labels"]["istio"],
                ];
                parts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join("/")
            });
        assert_eq!(places.collect::<Vec<_>>().join(" "), wanted);
        assert_eq!(rendered.matches("inline_bytes").count(), usize::from(!wanted.is_empty()));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_form_installs_and_works_with_no_more_rights_than_it_needs() -> Result<()> {
    let (cluster, chart) = (ControlPlane::start().await?, Chart::with_built_module()?);
    install_istio_kinds(&cluster).await?;
    for namespace in [SYSTEM, "istio-system", "a", "b"] {
        cluster.create_namespace(namespace).await?;
    }
    let other_forms = [
        json!({"namespaces": ["a", "b"], "trustUnauthenticatedReports": true}),
        json!({"meshWide": true, "filter": {"exclude": ["a"]}, "scaler": {"networkPolicy": {"httpFrom": [{"podSelector": {}}]}}}),
        sidecar(true),
    ];
    for values in other_forms {
        cluster
            .kubectl_with_input(
                &["create", "--dry-run=server", "--filename=-"],
                &render(&chart, &values).await?,
            )
            .await?;
    }
    let (a, b) = (Idle::create(&cluster, "a", "web").await?, Idle::create(&cluster, "b", "web").await?);
    b.set_floor(2).await?;

    let trial = Installed::new(
        &cluster,
        &chart,
        SYSTEM,
        json!({"namespaces": ["b"], "recommendOnly": true, "agent": {"enabled": true}}),
    )
    .await?;
    trial.scaler.process.wait_for_log("Would scale from 1 to 2").await?;
    assert!(trial.writes_in("b").await?.split_whitespace().eq([
        "tokenreviews.authentication.k8s.io",
        "[]",
        "[]",
        "[create]"
    ]));
    trial.remove().await?;

    let mesh_wide =
        Installed::new(&cluster, &chart, SYSTEM, json!({"meshWide": true, "actIn": ["a"]})).await?;
    a.follows_a_floor_of(2).await?;
    assert_eq!((mesh_wide.writes_in("b").await?.as_str(), b.replicas().await?), ("", 1));
    let rights = mesh_wide.writes_in("a").await?;
    assert!(rights.contains("deployments.apps/scale") && !rights.contains("pods"), "{rights}");
    readers_see_only_their_own_namespaces(&cluster, &mesh_wide.scaler).await?;
    mesh_wide.remove().await?;

    let beside = Installed::new(&cluster, &chart, "a", sidecar(false)).await?;
    a.follows_a_floor_of(3).await?;
    assert_eq!(
        kubectl(&cluster, "get clusterrolebindings --selector=app.kubernetes.io/name=meshscale").await?,
        ""
    );
    beside.remove().await?;
    assert_eq!((a.replicas().await?, b.replicas().await?), (3, 1));
    Ok(())
}

async fn readers_see_only_their_own_namespaces(cluster: &ControlPlane, scaler: &Scaler) -> Result<()> {
    kubectl(cluster, "create rolebinding view --namespace=b --clusterrole=view --serviceaccount=b:default")
        .await?;
    let read = async |header, value: String| {
        let request =
            request(scaler.http_port, "/api/v1/workloads").header(header, value).body(Full::default())?;
        let response = Client::default().send(request).await?;
        let decisions: Vec<Decision> = serde_json::from_slice(response.body()).unwrap_or_default();
        let namespaces: Vec<_> = decisions.iter().map(|decision| &*decision.workload.namespace).collect();
        anyhow::Ok(format!("{} {namespaces:?}", response.status().as_u16()))
    };
    for (account, wanted) in [("b", r#"200 ["b"]"#), ("a", "200 []")] {
        let token = kubectl(cluster, &format!("create token default --namespace={account}")).await?;
        assert_eq!(read("authorization", format!("Bearer {}", token.trim())).await?, wanted);
    }
    assert_eq!(read("authorization", "Bearer made-up".into()).await?, "401 []");
    assert_eq!(read("host", "elsewhere.example.com".into()).await?, "401 []");
    Ok(())
}

/// A release, with its scaler run here under the release's own service account and flags.
struct Installed<'a> {
    cluster: &'a ControlPlane,
    chart: &'a Chart,
    namespace: &'a str,
    account: &'a str,
    scaler: Scaler,
}

impl<'a> Installed<'a> {
    async fn new(
        cluster: &'a ControlPlane,
        chart: &'a Chart,
        namespace: &'a str,
        values: Value,
    ) -> Result<Self> {
        chart.helm(&cluster.kubeconfig(), "install", namespace, &values).await?;
        let manifests = chart.helm(&cluster.kubeconfig(), "template", namespace, &values).await?;
        let flags = manifests
            .split("\n---\n")
            .filter(|object| !object.contains("kind: DaemonSet"))
            .flat_map(str::lines)
            .filter_map(|line| line.trim().strip_prefix("- "))
            .filter(|it| it.starts_with("--"));
        let mut flags: Vec<_> =
            flags.filter(|flag| !flag.contains("-address") && !flag.starts_with("--peer")).collect();
        flags.first().context("the chart passes no flags")?;
        flags.extend(["--peer-ip=127.0.0.1", "--peer-port=0"]);
        let account = if namespace == SYSTEM { "meshscale" } else { "default" };
        let scaler =
            Scaler::start(&cluster.kubeconfig_of(namespace, account).await?, free_port()?, &flags).await?;
        scaler.wait_for_a_round().await?;
        Ok(Self { cluster, chart, namespace, account, scaler })
    }

    /// Its rights there other than to read, less those that every user has.
    async fn writes_in(&self, namespace: &str) -> Result<String> {
        let user = format!("system:serviceaccount:{}:{}", self.namespace, self.account);
        let rights =
            kubectl(self.cluster, &format!("auth can-i --list --namespace={namespace} --as={user}")).await?;
        let writes = |line: &&str| {
            ["create", "update", "patch", "delete", "[*]"].iter().any(|verb| line.contains(verb))
        };
        Ok(rights.lines().filter(writes).filter(|line| !line.starts_with("selfsubject")).collect())
    }

    async fn remove(self) -> Result<()> {
        let log = stop(self.scaler).await?;
        assert!(!log.contains("forbidden"), "{log}");
        self.chart.helm(&self.cluster.kubeconfig(), "uninstall", self.namespace, &Value::Null).await.map(drop)
    }
}
