//! Each form of install, with its upgrade and removal.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use meshscale_testbed::application::Service;
use meshscale_testbed::chart::Chart;
use meshscale_testbed::load::Load;
use meshscale_testbed::{eventually, tools};
use serde_json::{Value, json};

use crate::pods::{self, GATEWAY};
use crate::shop::{SHOP, SYSTEM, Shop};

const SERVICES: [&str; 2] = ["front", "back"];
/// One pod of either service can serve 20 requests a second.
const CALM: f64 = 6.0;
const SURGE: f64 = 28.0;
/// Pods of each service in the surge. Each starts with one.
const NEEDED: u64 = 2;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and a package: run `make test-node`"]
async fn every_form_of_install_scales_the_application() -> Result<()> {
    Shop::run(async |shop| {
        shop.kubectl("annotate namespace shop meshscale.dev/mode=auto meshscale.dev/max-replicas=4").await?;
        let front = Service::new("front", 100.0, 2).calling(&["back"]).annotated("slo", "p90 < 600ms");
        for service in [front, Service::new("back", 100.0, 2)] {
            shop.deploy(&service, pods::deployment(&service)?).await?;
        }
        shop.with_a_deployment().await.context("as a Deployment")?;
        for host in [GATEWAY, "front"] {
            shop.with_a_sidecar(host).await.with_context(|| format!("as a container of {host}"))?;
        }
        Ok(())
    })
    .await
}

impl Shop {
    async fn with_a_deployment(&self) -> Result<()> {
        let (kubeconfig, chart) = (self.node.cluster.kubeconfig(), Chart::packaged()?);
        let mut values = json!({"namespaces": [SHOP]});
        let (load, _relay) = self.load(&SERVICES, CALM).await?;
        chart.helm(&kubeconfig, "install --create-namespace --wait", SYSTEM, &values).await?;
        self.wait_for_reports(&SERVICES).await?;
        self.no_request_failed(&load, "helm install")?;
        self.surge(&load).await?;

        let status = self.meshscale("status").await?;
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
        self.wait_for_reports(&SERVICES).await?;
        ensure!(self.node.scaler_logs().contains("restored the checkpoint"), "no checkpoint was restored");
        self.no_request_failed(&load, "helm upgrade")?;

        chart.helm(&kubeconfig, "uninstall", SYSTEM, &Value::Null).await?;
        // Until a moment ago, the scaler could rightly trim what the surge did not need. Its pods still run.
        let before = self.replicas().await?;
        self.kubectl("wait pods --all --for=delete --namespace=meshscale-system --timeout=120s").await?;
        self.no_request_failed(&load, "helm uninstall")?;
        let after = self.replicas().await?;
        ensure!(
            after.iter().zip(before).all(|(after, before)| *after >= before.max(NEEDED)),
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
        let (load, _relay) = self.load(&SERVICES, CALM).await?;
        self.wait_for_reports_at(SHOP, &format!("app={host}"), host, &SERVICES).await?;
        self.surge(&load).await?;
        ensure!(self.meshscale("status").await?.contains("p90<600ms"), "status did not find the scaler");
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

    /// Returns once both services have grown and keep up again.
    async fn surge(&self, load: &Load) -> Result<()> {
        load.set_rate(SURGE);
        let has_grown = async || {
            Ok(Some(self.replicas().await?).filter(|counts| counts.iter().all(|count| *count >= NEEDED)))
        };
        self.say(&format!(
            "the surge grew the services to {:?}",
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

    fn no_request_failed(&self, load: &Load, during: &str) -> Result<()> {
        let samples = load.take();
        let failed = samples.iter().filter(|sample| !sample.is_ok).count();
        self.say(&format!("{failed} of {} requests failed during {during}", samples.len()));
        ensure!(failed == 0 && !samples.is_empty(), "requests failed during {during}");
        Ok(())
    }

    async fn replicas(&self) -> Result<[u64; 2]> {
        Ok([self.replicas_of("front").await?, self.replicas_of("back").await?])
    }
}
