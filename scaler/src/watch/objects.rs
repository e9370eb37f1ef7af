//! The little that is kept of each Kubernetes object.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::{DynamicObject, ObjectMeta};
use meshscale_core::policy::{Annotations, Place, cpu_quantity};
use meshscale_core::size::LimitRange;
use serde_json::Value;

use super::budget::Budget;
use super::cores::Cores;
use super::fields::{
    Labels, Owner, condition, controller, count, items, labels, pairs, running_containers, to_time,
};
use super::limit_range;
use super::pod_life::PodLife;
use super::sizing::Sizing;
use crate::names::{FIELD_MANAGER, PROXY_CONTAINER};

const REVISION_LABELS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];

pub enum Object {
    Namespace(Annotations),
    Pod(Pod),
    Scalable(Box<Scalable>),
    /// A Service's selector.
    Service(Labels),
    Budget(Budget),
    LimitRange(Box<LimitRange>),
    /// Another autoscaler, by the workload that it controls.
    Autoscaler {
        kind: String,
        name: String,
        bounds: Option<(u32, u32)>,
    },
}

pub struct Pod {
    pub owner: Option<Owner>,
    pub service_account: Arc<str>,
    pub labels: Labels,
    pub revision: Arc<str>,
    pub life: PodLife,
    pub cores: f64,
    pub cpu_limits: Cores,
    pub has_volume_claim: bool,
    pub has_proxy: bool,
    /// The index fills it in, since it knows which pods opt in.
    pub sizing: Option<Arc<Sizing>>,
}

/// An object with a scale subresource.
pub struct Scalable {
    pub uid: String,
    pub owner: Option<Owner>,
    pub generation: i64,
    pub replicas: u32,
    pub annotations: Annotations,
    pub is_stateful: bool,
    /// It has outdated pods, and its controller is free to replace them.
    pub is_replacing_pods: bool,
    pub last_writer: Option<String>,
    /// Why its controller cannot create pods.
    pub pod_refusal: Option<String>,
    pub scaler_set_replicas: bool,
    /// How a manifest that sets its replicas was applied, if one was.
    pub replicas_applied: Option<Apply>,
    /// Its pod template's, which stand in while it has no pods.
    pub labels: Labels,
    pub cores: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Apply {
    ClientSide,
    ServerSide,
}

pub fn namespace(object: DynamicObject) -> Option<Object> {
    Some(Object::Namespace(annotations(Place::Namespace, &object.metadata)))
}

pub fn pod(DynamicObject { metadata, data, .. }: DynamicObject) -> Option<Object> {
    let (spec, status) = (&data["spec"], &data["status"]);
    if status["phase"] == "Succeeded" || status["phase"] == "Failed" {
        return None;
    }
    let created = metadata.creation_timestamp.as_ref().map(|created| to_time(created.0)).unwrap_or_default();
    let owner = controller(&metadata);
    let hash = REVISION_LABELS.iter().find_map(|label| metadata.labels.as_ref()?.get(*label));
    Some(Object::Pod(Pod {
        revision: hash.or(owner.as_ref().map(|owner| &owner.name)).map_or("", String::as_str).into(),
        owner,
        service_account: spec["serviceAccountName"].as_str().unwrap_or("default").into(),
        life: PodLife::read(status, created, metadata.deletion_timestamp.is_some()),
        cores: reserved_cores(spec),
        cpu_limits: Cores::read(running_containers(spec).chain([spec]), "/resources/limits/cpu"),
        has_volume_claim: has_volume_claim(spec),
        has_proxy: ["containers", "initContainers"]
            .iter()
            .flat_map(|list| items(&spec[list]))
            .any(|it| it["name"] == PROXY_CONTAINER),
        labels: metadata.labels.unwrap_or_default(),
        sizing: None,
    }))
}

/// A Deployment or a StatefulSet, whose status omits a count of zero.
pub fn built_in_workload(mut object: DynamicObject) -> Option<Object> {
    if object.data["status"].is_object() && object.data["status"]["updatedReplicas"].is_null() {
        object.data["status"]["updatedReplicas"] = 0.into();
    }
    scalable(object)
}

/// One with a controller only links pods to it, and its annotations are copies.
pub fn replica_set(mut object: DynamicObject) -> Option<Object> {
    if controller(&object.metadata).is_some() {
        (object.metadata.annotations, object.metadata.managed_fields, object.data) =
            (None, None, Value::Null);
    }
    scalable(object)
}

pub fn scalable(DynamicObject { metadata, data, .. }: DynamicObject) -> Option<Object> {
    let (spec, status, template) = (&data["spec"], &data["status"], &data["spec"]["template"]);
    let mut annotations = annotations(Place::Workload, &metadata);
    // Kustomize's `commonAnnotations` copies each key to the pod template, which is harmless.
    let is_copy = |key: &str| metadata.annotations.as_ref().is_some_and(|own| own.contains_key(key));
    annotations.read(
        Place::PodTemplate,
        pairs(&template["metadata"]["annotations"]).filter(|(key, _)| !is_copy(key)),
    );
    annotations.read(Place::Labels, pairs(&template["metadata"]["labels"]));
    let writers = metadata.managed_fields.iter().flatten().filter(|entry| {
        entry.fields_v1.as_ref().is_some_and(|fields| !fields.0["f:spec"]["f:replicas"].is_null())
    });
    let last_applied = metadata.annotations.as_ref().and_then(|annotations| {
        serde_json::from_str::<Value>(annotations.get("kubectl.kubernetes.io/last-applied-configuration")?)
            .ok()
    });
    let is_applier = |entry: &ManagedFieldsEntry| {
        entry.operation.as_deref() == Some("Apply") && entry.manager.as_deref() != Some(FIELD_MANAGER)
    };
    let is_scaler = |entry: &ManagedFieldsEntry| {
        entry.operation.as_deref() == Some("Update") && entry.manager.as_deref() == Some(FIELD_MANAGER)
    };
    let is_suspended = spec["paused"] == true
        || spec["updateStrategy"]["type"] == "OnDelete"
        || count(&spec["updateStrategy"]["rollingUpdate"]["partition"]) > Some(0);
    let client_side = last_applied.and_then(|it| count(&it["spec"]["replicas"])).map(|_| Apply::ClientSide);
    let failure = condition(status, "ReplicaFailure");
    let is_refused = failure["status"] == "True" && failure["reason"] == "FailedCreate";
    Some(Object::Scalable(Box::new(Scalable {
        pod_refusal: failure["message"].as_str().filter(|_| is_refused).map(String::from),
        replicas_applied: writers.clone().any(is_applier).then_some(Apply::ServerSide).or(client_side),
        owner: controller(&metadata),
        generation: metadata.generation.unwrap_or_default(),
        replicas: count(&spec["replicas"]).unwrap_or_default(),
        annotations,
        is_stateful: spec["strategy"]["type"] == "Recreate"
            || has_volume_claim(&template["spec"])
            || !items(&spec["volumeClaimTemplates"]).is_empty(),
        scaler_set_replicas: writers.clone().any(is_scaler),
        is_replacing_pods: !is_suspended
            && count(&status["updatedReplicas"])
                .is_some_and(|updated| Some(updated) < count(&status["replicas"])),
        last_writer: writers.max_by_key(|entry| &entry.time).and_then(|entry| entry.manager.clone()),
        labels: labels(&template["metadata"]["labels"]),
        cores: reserved_cores(&template["spec"]),
        uid: metadata.uid?,
    })))
}

pub fn service(object: DynamicObject) -> Option<Object> {
    let selector = labels(&object.data["spec"]["selector"]);
    (!selector.is_empty()).then_some(Object::Service(selector))
}

pub fn budget(object: DynamicObject) -> Option<Object> {
    Budget::from_spec(&object.data["spec"]).map(Object::Budget)
}

pub fn limit_range(object: DynamicObject) -> Option<Object> {
    Some(Object::LimitRange(Box::new(limit_range::from_spec(&object.data["spec"]))))
}

pub fn autoscaler(object: DynamicObject) -> Option<Object> {
    let spec = &object.data["spec"];
    let target = spec.get("scaleTargetRef").or(spec.get("targetRef"))?;
    let (kind, name) = (target["kind"].as_str().unwrap_or("Deployment"), target["name"].as_str()?);
    let bounds = count(&spec["minReplicas"]).zip(count(&spec["maxReplicas"]));
    // A VPA that is off only recommends.
    (spec["updatePolicy"]["updateMode"] != "Off").then(|| Object::Autoscaler {
        kind: kind.into(),
        name: name.into(),
        bounds,
    })
}

fn annotations(place: Place, metadata: &ObjectMeta) -> Annotations {
    let mut annotations = Annotations::default();
    for (place, entries) in [(place, &metadata.annotations), (Place::Labels, &metadata.labels)] {
        annotations.read(place, entries.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str())));
    }
    annotations
}

/// Native sidecars run beside the containers, so they count; other init containers do not.
fn reserved_cores(pod_spec: &Value) -> f64 {
    let cores = |holder: &Value| {
        let resources = &holder["resources"];
        resources["requests"]["cpu"].as_str().or(resources["limits"]["cpu"].as_str()).and_then(cpu_quantity)
    };
    cores(pod_spec).unwrap_or_else(|| running_containers(pod_spec).filter_map(cores).sum())
}

fn has_volume_claim(pod_spec: &Value) -> bool {
    items(&pod_spec["volumes"]).iter().any(|volume| volume["persistentVolumeClaim"].is_object())
}
