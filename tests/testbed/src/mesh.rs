//! The whole local mesh: a gateway in front of some services, in one namespace.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::ListParams;
use serde_json::json;

use crate::application::{APPLICATION_IMAGE, GATEWAY_IMAGE, Service};
use crate::http::Client;
use crate::istio::{Patches, Proxy};
use crate::kubelet::Kubelet;
use crate::load::Load;
use crate::process::{eventually, free_port};
use crate::{ControlPlane, Scaler};

pub const NAMESPACE: &str = "default";
const GATEWAY: &str = "gateway";

pub struct LocalMesh {
    kubelet: Kubelet,
    pub control_plane: ControlPlane,
    pub namespace: String,
    /// Where every proxy sends its reports.
    pub reports_port: u16,
    pub gateway_port: u16,
}

impl LocalMesh {
    /// Returns once every service answers. Annotations on the namespace are given without their prefix.
    pub async fn start(services: &[Service], namespace_annotations: &[(&str, &str)]) -> Result<Self> {
        Self::start_in(ControlPlane::start().await?, NAMESPACE, services, namespace_annotations).await
    }

    pub async fn start_in(
        control_plane: ControlPlane,
        namespace: &str,
        services: &[Service],
        namespace_annotations: &[(&str, &str)],
    ) -> Result<Self> {
        let reports_port = free_port()?;
        let patches = Patches::shipped(reports_port)?;
        if namespace != NAMESPACE {
            control_plane.create_namespace(namespace).await?;
        }
        for (key, value) in namespace_annotations {
            control_plane
                .kubectl(&["annotate", "namespace", namespace, &format!("meshscale.dev/{key}={value}")])
                .await?;
        }
        let gateway = Service::new(GATEWAY, 0.0, 1).annotated("mode", "recommend");
        let mut items = vec![gateway.deployment(GATEWAY_IMAGE)];
        items.extend(
            services.iter().flat_map(|each| [each.kubernetes_service(), each.deployment(APPLICATION_IMAGE)]),
        );
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        control_plane
            .kubectl_with_input(&["create", "--namespace", namespace, "--filename=-"], &list)
            .await?;

        let pods = Api::namespaced(control_plane.client.clone(), namespace);
        let kubelet = Kubelet::start(pods, patches, services.iter().map(|service| service.name.clone()));
        let gateway_port =
            eventually("the gateway", async || Ok(kubelet.proxies(GATEWAY)?.pop())).await?.outbound_port;
        let mesh = Self { kubelet, control_plane, namespace: namespace.into(), reports_port, gateway_port };
        for service in services {
            let has_all =
                async || Ok((mesh.proxies(&service.name)?.len() >= service.replicas as usize).then_some(()));
            eventually(&format!("the pods of {}", service.name), has_all).await?;
        }
        mesh.wait_for_endpoints(services).await?;
        Ok(mesh)
    }

    /// Every proxy must have read the endpoints, or the first requests would fail.
    async fn wait_for_endpoints(&self, services: &[Service]) -> Result<()> {
        let (client, pods) =
            (Client::default(), services.iter().map(|service| service.replicas as usize).sum());
        for name in services.iter().map(|service| &*service.name).chain([GATEWAY]) {
            for proxy in self.proxies(name)? {
                eventually("endpoints to be published", async || {
                    let clusters = client.get(proxy.admin_port, "/clusters").await?;
                    let lines = str::from_utf8(clusters.body())?.lines();
                    let known = lines
                        .filter(|line| line.starts_with("outbound|") && line.contains("::health_flags::"));
                    Ok((known.count() >= pods).then_some(()))
                })
                .await?;
            }
        }
        Ok(())
    }

    /// The local mesh has no mTLS, so the scaler is told to trust its reports.
    pub async fn start_scaler(&self, arguments: &[&str]) -> Result<Scaler> {
        let arguments = [&["--trust-unauthenticated-reports"], arguments].concat();
        Scaler::start(&self.control_plane.kubeconfig(), self.reports_port, &arguments).await
    }

    pub fn load(&self, service: &str, rate: f64) -> Load {
        Load::start(self.gateway_port, service, rate)
    }

    /// The proxies of a service's ready pods. Fails if any pod's process has died.
    pub fn proxies(&self, service: &str) -> Result<Vec<Proxy>> {
        self.kubelet.proxies(service)
    }

    pub fn gateway_process_id(&self) -> Result<u32> {
        self.kubelet.envoy_process_id(GATEWAY).context("the gateway is gone")
    }

    /// The count in a Deployment's spec, from the API server.
    pub async fn replicas(&self, service: &str) -> Result<u32> {
        let deployment = Api::<Deployment>::namespaced(self.control_plane.client.clone(), &self.namespace)
            .get(service)
            .await?;
        Ok(deployment.spec.and_then(|spec| spec.replicas).unwrap_or_default().try_into()?)
    }

    /// The scaler's Kubernetes Events, oldest first.
    pub async fn scaler_events(&self) -> Result<Vec<Event>> {
        let api = Api::<Event>::namespaced(self.control_plane.client.clone(), &self.namespace);
        let mut events = api.list(&ListParams::default()).await?.items;
        events.retain(|event| event.reporting_component.as_deref() == Some("meshscale"));
        events.sort_by_key(|event| event.event_time.clone());
        Ok(events)
    }
}
