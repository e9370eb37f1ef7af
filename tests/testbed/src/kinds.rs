//! Custom kinds for a control plane.

use anyhow::Result;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::{ControlPlane, tools};

/// Returns once the API server serves these CustomResourceDefinitions.
pub async fn install(cluster: &ControlPlane, definitions: &str) -> Result<()> {
    cluster.kubectl_with_input(&["create", "--filename=-"], definitions).await?;
    cluster
        .kubectl(&["wait", "crd", "--all", "--for=condition=Established", "--timeout=120s"])
        .await
        .map(drop)
}

/// Installs Istio's real CRDs where the reference folder has them, and else ones that take anything.
pub async fn install_istio_kinds(cluster: &ControlPlane) -> Result<()> {
    let crds = match tools::reference("istio/crds-1.30.3.yaml") {
        Some(path) => std::fs::read_to_string(path)?,
        None => {
            let kinds = [
                ("networking.istio.io", "v1alpha3", "EnvoyFilter"),
                ("security.istio.io", "v1", "PeerAuthentication"),
            ];
            kinds.map(|(group, version, kind)| format!("---\n{}\n", open_kind(group, version, kind))).concat()
        }
    };
    install(cluster, &crds).await
}

/// A CustomResourceDefinition with no schema to speak of.
pub fn open_kind(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// A stand-in for the metrics API, under its own names.
pub async fn install_pod_metrics(cluster: &ControlPlane) -> Result<()> {
    let mut kind = open_kind("metrics.k8s.io", "v1beta1", "Pod");
    kind["spec"]["names"]["kind"] = "PodMetrics".into();
    kind["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved, for a test"});
    install(cluster, &kind.to_string()).await
}

pub fn pod_metrics(client: Client, namespace: &str) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", "PodMetrics");
    Api::namespaced_with(client, namespace, &ApiResource::from_gvk_with_plural(&kind, "pods"))
}
