//! One case's namespace, with its pods and its scaler.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod};
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use meshscale_core::Decision;
use meshscale_testbed::application::Service;
use meshscale_testbed::process::{Task, free_port};
use meshscale_testbed::{ControlPlane, Scaler, eventually};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::pods::{self, Conditions};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub fn web(replicas: u32) -> Service {
    Service::new("web", 25.0, 1).with_replicas(replicas).annotated("slo", "p90 < 1s")
}

/// Under the strategy that asks for fewer pods within seconds, which is what shows a hold.
pub fn shrinking_web(replicas: u32) -> Service {
    web(replicas).annotated("strategy", "microscaler")
}

pub struct Stage<'a> {
    pub cluster: &'a ControlPlane,
    pub namespace: &'static str,
    pub flags: Vec<&'static str>,
    conditions: watch::Sender<Conditions>,
    reports_port: u16,
    scaler: Option<Scaler>,
    _pods: Task,
}

impl<'a> Stage<'a> {
    /// With no workloads and no scaler yet.
    pub async fn new(cluster: &'a ControlPlane, namespace: &'static str) -> Result<Self> {
        cluster.create_namespace(namespace).await?;
        let (reports_port, (conditions, current)) = (free_port()?, watch::channel(Conditions::default()));
        let _pods = pods::run(Api::namespaced(cluster.client.clone(), namespace), reports_port, current);
        let flags = vec!["--microscaler-window=5s", "--microscaler-detection-window=5s"];
        Ok(Self { cluster, namespace, flags, conditions, reports_port, scaler: None, _pods })
    }

    /// With one workload under this load, and a scaler that has seen all of its pods Ready.
    pub async fn of(
        cluster: &'a ControlPlane,
        namespace: &'static str,
        web: Service,
        rate: f64,
    ) -> Result<Self> {
        let mut stage = Self::new(cluster, namespace).await?;
        stage.deploy(&web).await?;
        stage.start_scaler().await?;
        stage.until("web", "its pods", |it| it.evidence.ready >= web.replicas).await?;
        stage.set_rate("web", rate);
        Ok(stage)
    }

    pub async fn deploy(&self, service: &Service) -> Result<()> {
        let (client, params) = (self.cluster.client.clone(), PostParams::default());
        Api::<k8s_openapi::api::core::v1::Service>::namespaced(client, self.namespace)
            .create(&params, &serde_json::from_value(service.kubernetes_service())?)
            .await?;
        self.deployments().create(&params, &serde_json::from_value(service.deployment("app"))?).await?;
        Ok(())
    }

    pub fn change(&self, change: impl FnOnce(&mut Conditions)) {
        self.conditions.send_modify(change);
    }

    pub fn set_rate(&self, service: &'static str, rate: f64) {
        self.change(|it| it.rates.extend([(service, rate)]));
    }

    pub async fn start_scaler(&mut self) -> Result<()> {
        let own =
            ["--trust-unauthenticated-reports", "-n", self.namespace, "--state-namespace", self.namespace];
        let flags = [&own[..], &self.flags].concat();
        self.scaler = Some(Scaler::start(&self.cluster.kubeconfig(), self.reports_port, &flags).await?);
        self.scaler().wait_for_a_round().await
    }

    /// Waits for a checkpoint first, since on a busy machine the one at the end may time out.
    pub async fn stop_scaler(&mut self) -> Result<()> {
        let maps = Api::<ConfigMap>::namespaced(self.cluster.client.clone(), self.namespace);
        eventually("a checkpoint", async || {
            tokio::time::sleep(POLL_INTERVAL).await;
            Ok(maps.get_opt("meshscale-checkpoint").await?.map(drop))
        })
        .await?;
        crate::stop(self.scaler.take().unwrap()).await.map(drop)
    }

    pub fn scaler(&self) -> &Scaler {
        self.scaler.as_ref().unwrap()
    }

    pub async fn kubectl(&self, command: &str) -> Result<()> {
        crate::kubectl(self.cluster, &format!("-n {} {command}", self.namespace)).await.map(drop)
    }

    /// `Value::Null` removes it.
    pub async fn annotate(&self, key: &str, value: impl Into<Value>) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {format!("meshscale.dev/{key}"): value.into()}}});
        Ok(self.deployments().patch("web", &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)?)
    }

    pub async fn pod_names(&self, service: &str) -> Result<Vec<String>> {
        let pods = Api::<Pod>::namespaced(self.cluster.client.clone(), self.namespace);
        let found = pods.list(&ListParams::default().labels(&format!("app={service}"))).await?;
        Ok(found.iter().map(ResourceExt::name_any).collect())
    }

    pub async fn until(&self, name: &str, what: &str, holds: impl Fn(&Decision) -> bool) -> Result<Decision> {
        let mut last = None;
        let found = eventually(what, async || {
            tokio::time::sleep(POLL_INTERVAL).await;
            last = self.scaler().decision(name).await?;
            Ok(last.clone().filter(&holds))
        });
        found.await.with_context(|| last.map_or("no decision".into(), |it| it.to_string()))
    }

    pub async fn warns(&self, texts: &[&str]) -> Result<()> {
        let events = Api::<Event>::namespaced(self.cluster.client.clone(), self.namespace);
        eventually(&format!("a Warning of {texts:?}"), async || {
            tokio::time::sleep(POLL_INTERVAL).await;
            let warnings = events.list(&ListParams::default().fields("type=Warning")).await?;
            let mut messages = warnings.into_iter().filter_map(|event| event.message);
            Ok(messages.any(|message| texts.iter().all(|text| message.contains(text))).then_some(()))
        })
        .await
    }

    fn deployments(&self) -> Api<Deployment> {
        Api::namespaced(self.cluster.client.clone(), self.namespace)
    }
}
