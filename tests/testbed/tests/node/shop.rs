//! The namespace `shop` on a fresh node, and what the tests do in it.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http_body_util::Full;
use meshscale_core::Decision;
use meshscale_testbed::application::Service;
use meshscale_testbed::chart::Chart;
use meshscale_testbed::http::Client;
use meshscale_testbed::kinds::install_istio_kinds;
use meshscale_testbed::load::Load;
use meshscale_testbed::process::output_off_thread;
use meshscale_testbed::{eventually, tools};
use serde_json::{Value, json};

use crate::istiod;
use crate::json::{items, text};
use crate::node::Node;
use crate::pods::{self, GATEWAY};
use crate::relay::Relay;

pub const SHOP: &str = "shop";
pub const SYSTEM: &str = "meshscale-system";
pub const SCALERS: &str = "app.kubernetes.io/name=meshscale";

pub struct Shop {
    pub node: Node,
    began: Instant,
}

impl Shop {
    /// The shop starts with only its gateway. A failure's message has the state of the cluster.
    pub async fn run(story: impl AsyncFnOnce(&Self) -> Result<()>) -> Result<()> {
        let shop = Self { node: Node::start().await?, began: Instant::now() };
        shop.node.import_packaged_image()?;
        install_istio_kinds(&shop.node.cluster).await?;
        let _istiod = istiod::start(&shop.node).await?;
        shop.node.cluster.create_namespace(SHOP).await?;
        shop.apply(&pods::with_account(pods::gateway(&shop.node)?)).await?;
        let Err(error) = story(&shop).await else { return Ok(()) };
        let mut state = String::new();
        for what in ["pods --all-namespaces", "events --field-selector=reportingComponent=meshscale"] {
            state += &shop.kubectl(&format!("get {what}")).await.unwrap_or_default();
        }
        Err(error.context(format!("{state}\n{}", shop.node.scaler_logs())))
    }

    pub async fn deploy(&self, service: &Service, deployment: Value) -> Result<()> {
        self.apply(&service.kubernetes_service()).await?;
        self.apply(&pods::with_account(deployment)).await
    }

    pub async fn apply(&self, object: &Value) -> Result<()> {
        let arguments = ["apply", "--namespace", SHOP, "--filename=-"];
        self.node.cluster.kubectl_with_input(&arguments, &object.to_string()).await.map(drop)
    }

    pub async fn install_with_agent(&self) -> Result<()> {
        let values = json!({"namespaces": [SHOP], "agent": {"enabled": true}});
        let (chart, kubeconfig) = (Chart::packaged()?, self.node.cluster.kubeconfig());
        chart.helm(&kubeconfig, "install --create-namespace --wait", SYSTEM, &values).await.map(drop)
    }

    /// Starts load on the first of the services, once all are whole.
    pub async fn load(&self, services: &[&str], rate: f64) -> Result<(Load, Relay)> {
        for name in services.iter().chain([&GATEWAY]) {
            self.kubectl(&format!("rollout status deployment/{name} --timeout=180s")).await?;
        }
        let gateway = self.ready_ips(SHOP, "app=gateway").await?.pop().context("no gateway")?;
        let relay = Relay::to(format!("{gateway}:{}", pods::OUTBOUND_PORT).parse()?).await?;
        let answers = async || {
            Ok(Client::default()
                .call(relay.port, services[0], "/")
                .await?
                .status()
                .is_success()
                .then_some(()))
        };
        eventually("the application to answer", answers).await?;
        Ok((Load::start(relay.port, services[0], rate), relay))
    }

    pub async fn wait_for_reports(&self, services: &[&str]) -> Result<()> {
        self.wait_for_reports_at(SYSTEM, SCALERS, "meshscale", services).await
    }

    /// Returns once every replica of the scaler shows load on each service.
    pub async fn wait_for_reports_at(
        &self,
        namespace: &str,
        selector: &str,
        account: &str,
        services: &[&str],
    ) -> Result<()> {
        eventually("reports", async || {
            let decisions = self.decisions(namespace, selector, account).await?;
            let is_loaded = |name: &&str| {
                let mut own = decisions.iter().filter(|it| *it.workload.name == **name).peekable();
                own.peek().is_some() && own.all(|it| it.evidence.rate > Some(0.0) && it.advice_only.is_none())
            };
            Ok(services.iter().all(is_loaded).then_some(()))
        })
        .await
    }

    /// From each replica of the scaler that answers, asked with the token of a service account.
    pub async fn decisions(&self, namespace: &str, selector: &str, account: &str) -> Result<Vec<Decision>> {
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
    pub async fn meshscale(&self, arguments: &str) -> Result<String> {
        let mut command = Command::new(tools::repository().join("dist/meshscale"));
        command.args(arguments.split(' ')).args(["--namespace", SHOP]);
        command.env("KUBECONFIG", self.node.cluster.kubeconfig());
        output_off_thread(command).await
    }

    pub async fn get(&self, what: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get {what} --output=json")).await?)?)
    }

    pub async fn replicas_of(&self, service: &str) -> Result<u64> {
        self.get(&format!("deployment {service}")).await?["spec"]["replicas"].as_u64().context("no replicas")
    }

    async fn ready_ips(&self, namespace: &str, selector: &str) -> Result<Vec<String>> {
        let pods = self.get(&format!("pods --namespace={namespace} --selector={selector}")).await?;
        let ready = items(&pods["items"]).iter().filter(|pod| pods::is_ready(pod));
        Ok(ready.map(|pod| text(&pod["status"]["podIP"]).into()).collect())
    }

    /// In the namespace `shop`, unless the command names another.
    pub async fn kubectl(&self, command: &str) -> Result<String> {
        self.node
            .cluster
            .kubectl(&["--namespace=shop"].into_iter().chain(command.split(' ')).collect::<Vec<_>>())
            .await
    }

    pub fn say(&self, news: &str) {
        eprintln!("{:>4} s  {news}", self.began.elapsed().as_secs());
    }
}
