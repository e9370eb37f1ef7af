//! The scaler, its chart and its commands against a real API server, as an operator meets them.

mod agents;
mod availability;
mod chart;
mod checkpoints;
mod commands;
mod dashboard;
mod doctor;
mod incidents;
mod limits;
mod manual;
mod migration;
mod monitoring;
mod neighbours;
mod safety;
mod tenants;
mod writes;

use std::path::Path;

use anyhow::Result;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use meshscale_testbed::application::Service;
use meshscale_testbed::process::{Signal, free_port};
use meshscale_testbed::{ControlPlane, Scaler, eventually};
use serde_json::{Value, json};

/// A replica that can pass reports to others.
async fn replica(kubeconfig: &Path, reports_port: Option<u16>) -> Result<Scaler> {
    let arguments = ["--trust-unauthenticated-reports", "--peer-ip=127.0.0.1", "--peer-port=0"];
    Scaler::start(kubeconfig, reports_port.map_or_else(free_port, Ok)?, &arguments).await
}

async fn stop(mut scaler: Scaler) -> Result<String> {
    scaler.process.signal(Signal::TERM)?;
    assert!(scaler.process.exit_status().await?.success());
    Ok(scaler.process.log())
}

async fn kubectl(cluster: &ControlPlane, command: &str) -> Result<String> {
    cluster.kubectl(&command.split(' ').collect::<Vec<_>>()).await
}

/// A Deployment of one pod that never starts. Raising its floor makes a write due with no traffic.
struct Idle {
    api: Api<DynamicObject>,
    name: String,
}

impl Idle {
    async fn create(cluster: &ControlPlane, namespace: &str, name: &str) -> Result<Self> {
        let mut deployment = Service::new(name, 1.0, 1).annotated("slo", "p90 < 1s").deployment("none");
        deployment["metadata"]["namespace"] = namespace.into();
        cluster.apply(&deployment.to_string()).await?;
        Ok(Self::of(cluster, namespace, "apps", "Deployment", name))
    }

    fn of(cluster: &ControlPlane, namespace: &str, group: &str, kind: &str, name: &str) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        Self { api: Api::namespaced_with(cluster.client.clone(), namespace, &resource), name: name.into() }
    }

    async fn annotate(&self, key: &str, value: Value) -> Result<()> {
        let patch =
            Patch::Merge(json!({"metadata": {"annotations": {format!("meshscale.dev/{key}"): value}}}));
        Ok(self.api.patch(&self.name, &PatchParams::default(), &patch).await.map(drop)?)
    }

    async fn set_floor(&self, replicas: i32) -> Result<()> {
        self.annotate("min-replicas", replicas.to_string().into()).await
    }

    async fn replicas(&self) -> Result<i32> {
        Ok(self.api.get_scale(&self.name).await?.spec.and_then(|spec| spec.replicas).unwrap_or_default())
    }

    async fn is_scaled_to(&self, replicas: i32) -> Result<()> {
        let what = format!("{} to have {replicas} replicas", self.name);
        eventually(&what, async || Ok((self.replicas().await? == replicas).then_some(()))).await
    }

    async fn follows_a_floor_of(&self, replicas: i32) -> Result<()> {
        self.set_floor(replicas).await?;
        self.is_scaled_to(replicas).await
    }
}
