//! The packaged chart and image on a real node, with real pods and Envoy sidecars: `make test-node`.

mod istiod;
mod node;
mod pods;
mod relay;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use http_body_util::Full;
use meshscale_core::Decision;
use meshscale_testbed::application::Service;
use meshscale_testbed::chart::{Chart, install_istio_kinds, output_of};
use meshscale_testbed::http::Client;
use meshscale_testbed::load::Load;
use meshscale_testbed::{eventually, tools};
use serde_json::{Value, json};

use crate::istiod::{items, text};
use crate::node::Node;
use crate::pods::GATEWAY;
use crate::relay::Relay;

const SHOP: &str = "shop";
const SYSTEM: &str = "meshscale-system";
const SERVICES: [&str; 2] = ["front", "back"];
/// One pod of either service can serve 20 requests a second.
const CALM: f64 = 6.0;
const SURGE: f64 = 28.0;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and a package: run `make test-node`"]
async fn every_form_of_install_scales_the_application() -> Result<()> {
    let node = Node::start().await?;
    install_istio_kinds(&node.cluster).await?;
    let _istiod = istiod::start(&node).await?;
    let shop = Shop { node: &node, began: Instant::now() };
    let story = async {
        shop.deploy().await?;
        shop.with_a_deployment().await.context("as a Deployment")?;
        for host in [GATEWAY, "front"] {
            shop.with_a_sidecar(host).await.with_context(|| format!("as a container of {host}"))?;
        }
        anyhow::Ok(())
    };
    if let Err(error) = story.await {
        let pods = node.cluster.kubectl(&["get", "pods,events", "--all-namespaces"]).await?;
        return Err(error.context(format!("{pods}\n{}", node.scaler_logs())));
    }
    Ok(())
}

struct Shop<'a> {
    node: &'a Node,
    began: Instant,
}

impl Shop<'_> {
    async fn deploy(&self) -> Result<()> {
        let cluster = &self.node.cluster;
        cluster.create_namespace(SHOP).await?;
        self.kubectl("annotate namespace shop meshscale.dev/mode=auto meshscale.dev/max-replicas=4").await?;
        let front = Service::new("front", 100.0, 2).calling(&["back"]).annotated("slo", "p90 < 600ms");
        let application = pods::application(self.node, &[front, Service::new("back", 100.0, 2)])?;
        cluster
            .kubectl_with_input(&["apply", "--namespace", SHOP, "--filename=-"], &application)
            .await
            .map(drop)
    }

    async fn with_a_deployment(&self) -> Result<()> {
        let (kubeconfig, chart) = (self.node.cluster.kubeconfig(), Chart::packaged()?);
        let mut values = json!({"namespaces": [SHOP]});
        let (load, _relay) = self.load().await?;
        chart.helm(&kubeconfig, "install --create-namespace --wait", SYSTEM, &values).await?;
        self.wait_for_reports(SYSTEM, "app.kubernetes.io/name=meshscale", "meshscale").await?;
        self.no_request_failed(&load, "helm install")?;
        self.surge(&load).await?;

        let status = self.status()?;
        ensure!(status.contains("p90<600ms") && status.contains("back"), "{status}");

        // An empty custom section makes it another module.
        let next =
            Chart::with_module(&[std::fs::read(tools::filter()?)?, b"\0\x05\x04next".into()].concat())?;
        values["scaler"] = json!({"podAnnotations": {"version": "next"}});
        let leader =
            "get lease meshscale --namespace=meshscale-system --output=jsonpath={.spec.holderIdentity}";
        let first_leader = self.kubectl(leader).await?;
        next.helm(&kubeconfig, "upgrade --wait", SYSTEM, &values).await?;
        let is_replaced =
            async || Ok(Some(self.kubectl(leader).await?).filter(|it| !it.is_empty() && *it != first_leader));
        eventually("a new leader", is_replaced).await?;
        self.wait_for_reports(SYSTEM, "app.kubernetes.io/name=meshscale", "meshscale").await?;
        ensure!(self.node.scaler_logs().contains("restored the checkpoint"), "no checkpoint was restored");
        self.no_request_failed(&load, "helm upgrade")?;

        let before = self.replicas().await?;
        chart.helm(&kubeconfig, "uninstall --wait", SYSTEM, &Value::Null).await?;
        self.kubectl("wait pods --all --for=delete --namespace=meshscale-system --timeout=120s").await?;
        self.no_request_failed(&load, "helm uninstall")?;
        let after = self.replicas().await?;
        ensure!(
            after.iter().zip(before).all(|(after, before)| *after >= before),
            "{before:?} shrank to {after:?}"
        );
        Ok(())
    }

    async fn with_a_sidecar(&self, host: &str) -> Result<()> {
        let (cluster, chart) = (&self.node.cluster, Chart::packaged()?);
        self.kubectl("scale deployment front back --replicas=1").await?;
        let settings =
            json!({"selector": {"app": host}, "serviceAccount": host, "isGateway": host == GATEWAY});
        let values = json!({"scaler": {"form": "sidecar", "host": settings}});
        chart.helm(&cluster.kubeconfig(), "install", SHOP, &values).await?;
        let patch_host = async |key: &str| {
            let patch = self
                .kubectl(&format!("get configmap meshscale-sidecar --output=jsonpath={{.data.{key}}}"))
                .await?;
            cluster.kubectl(&["patch", "deployment", host, "--namespace", SHOP, "--patch", &patch]).await
        };
        patch_host("add").await?;
        let (load, _relay) = self.load().await?;
        self.wait_for_reports(SHOP, &format!("app={host}"), host).await?;
        self.surge(&load).await?;
        ensure!(self.status()?.contains("p90<600ms"), "status did not find the scaler");
        // With no load, the reports that still pass through the front end must not count as any.
        load.finish().await;
        eventually("the front end to look idle", async || {
            let decisions = self.decisions(SHOP, &format!("app={host}"), host).await?;
            Ok(decisions
                .iter()
                .any(|it| *it.workload.name == *"front" && it.evidence.rate == Some(0.0))
                .then_some(()))
        })
        .await?;
        patch_host("remove").await?;
        chart.helm(&cluster.kubeconfig(), "uninstall", SHOP, &Value::Null).await?;
        self.kubectl("delete configmap,lease --selector=app.kubernetes.io/managed-by=meshscale")
            .await
            .map(drop)
    }

    /// Starts calm load, once the application is whole.
    async fn load(&self) -> Result<(Load, Relay)> {
        for name in SERVICES.into_iter().chain([GATEWAY]) {
            self.kubectl(&format!("rollout status deployment/{name} --timeout=180s")).await?;
        }
        let gateway = self.ready_ips(SHOP, "app=gateway").await?.pop().context("no gateway")?;
        let relay = Relay::to(format!("{gateway}:{}", pods::OUTBOUND_PORT).parse()?).await?;
        let answers = async || {
            Ok(Client::default().call(relay.port, "front", "/").await?.status().is_success().then_some(()))
        };
        eventually("the application to answer", answers).await?;
        Ok((Load::start(relay.port, "front", CALM), relay))
    }

    /// Returns once both services have grown and keep up again.
    async fn surge(&self, load: &Load) -> Result<()> {
        let before = self.replicas().await?;
        load.set_rate(SURGE);
        let has_grown = async || {
            Ok(Some(self.replicas().await?)
                .filter(|counts| counts.iter().zip(before).all(|(count, before)| *count > before)))
        };
        self.say(&format!(
            "the surge grew the services from {before:?} to {:?}",
            eventually("both services to grow", has_grown).await?
        ));
        eventually("the backlog to drain", async || {
            load.take();
            tokio::time::sleep(Duration::from_secs(6)).await;
            Ok(load
                .take()
                .iter()
                .all(|sample| sample.is_ok && sample.latency < Duration::from_secs(2))
                .then_some(()))
        })
        .await
    }

    /// Returns once every replica of the scaler shows load on both services.
    async fn wait_for_reports(&self, namespace: &str, selector: &str, account: &str) -> Result<()> {
        eventually("reports", async || {
            let decisions = self.decisions(namespace, selector, account).await?;
            let is_loaded = |name: &&str| {
                let mut own = decisions.iter().filter(|it| *it.workload.name == **name).peekable();
                own.peek().is_some() && own.all(|it| it.evidence.rate > Some(0.0) && it.advice_only.is_none())
            };
            Ok(SERVICES.iter().all(is_loaded).then_some(()))
        })
        .await
    }

    /// From each replica of the scaler that answers, asked with the token of a service account.
    async fn decisions(&self, namespace: &str, selector: &str, account: &str) -> Result<Vec<Decision>> {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let token = self.kubectl(&format!("create token {account} --namespace={namespace}")).await?;
        let mut decisions = Vec::new();
        for ip in self.ready_ips(namespace, selector).await? {
            let request = hyper::Request::get(format!("http://{ip}:9781/api/v1/workloads"));
            let request =
                request.header("authorization", format!("Bearer {}", token.trim())).body(Full::default())?;
            if let Ok(response) = Client::default().send(request).await {
                decisions.extend(serde_json::from_slice::<Vec<_>>(response.body()).unwrap_or_default());
            }
        }
        Ok(decisions)
    }

    /// Through a port-forward, as a user with a client certificate.
    fn status(&self) -> Result<String> {
        let mut command = std::process::Command::new(tools::repository().join("dist/meshscale"));
        output_of(
            command.args(["status", "--namespace", SHOP]).env("KUBECONFIG", self.node.cluster.kubeconfig()),
        )
    }

    fn no_request_failed(&self, load: &Load, during: &str) -> Result<()> {
        let samples = load.take();
        let failed = samples.iter().filter(|sample| !sample.is_ok).count();
        self.say(&format!("{failed} of {} requests failed during {during}", samples.len()));
        ensure!(failed == 0 && !samples.is_empty(), "requests failed during {during}");
        Ok(())
    }

    async fn replicas(&self) -> Result<[u32; 2]> {
        let counts =
            self.kubectl("get deployment front back --output=jsonpath={.items[*].spec.replicas}").await?;
        let (front, back) = counts.split_once(' ').context("not two counts")?;
        Ok([front.parse()?, back.parse()?])
    }

    async fn ready_ips(&self, namespace: &str, selector: &str) -> Result<Vec<String>> {
        let pods = self
            .kubectl(&format!("get pods --namespace={namespace} --selector={selector} --output=json"))
            .await?;
        let pods: Value = serde_json::from_str(&pods)?;
        let ready = items(&pods["items"]).iter().filter(|pod| pods::is_ready(pod));
        Ok(ready.map(|pod| text(&pod["status"]["podIP"]).into()).collect())
    }

    /// In the namespace `shop`, unless the command names another.
    async fn kubectl(&self, command: &str) -> Result<String> {
        self.node
            .cluster
            .kubectl(&["--namespace=shop"].into_iter().chain(command.split(' ')).collect::<Vec<_>>())
            .await
    }

    fn say(&self, news: &str) {
        eprintln!("{:>4} s  {news}", self.began.elapsed().as_secs());
    }
}
