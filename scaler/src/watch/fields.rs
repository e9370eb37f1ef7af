//! Reads fields from Kubernetes' JSON. It is lenient, so that one odd custom object cannot stop a watch.

use std::collections::BTreeMap;

use k8s_openapi::api::autoscaling::v1::Scale;
use kube::api::ObjectMeta;
use meshscale_core::Time;
use serde_json::Value;

pub type Labels = BTreeMap<String, String>;

/// An object's controller.
pub struct Owner {
    pub uid: String,
    pub name: String,
    pub api_version: String,
    pub kind: String,
}

pub fn controller(metadata: &ObjectMeta) -> Option<Owner> {
    let owner = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    Some(Owner {
        uid: owner.uid.clone(),
        name: owner.name.clone(),
        api_version: owner.api_version.clone(),
        kind: owner.kind.clone(),
    })
}

pub fn replicas(scale: &Scale) -> u32 {
    scale.spec.as_ref().and_then(|spec| spec.replicas?.try_into().ok()).unwrap_or_default()
}

/// With native sidecars, which are the init containers that are always restarted.
pub fn running_containers(pod_spec: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = items(&pod_spec["initContainers"]).iter().filter(|init| init["restartPolicy"] == "Always");
    items(&pod_spec["containers"]).iter().chain(sidecars)
}

pub fn container_statuses(pod_status: &Value) -> impl Iterator<Item = &Value> {
    items(&pod_status["containerStatuses"]).iter().chain(items(&pod_status["initContainerStatuses"]))
}

pub fn condition<'a>(status: &'a Value, name: &str) -> &'a Value {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn pairs(map: &Value) -> impl Iterator<Item = (&str, &str)> {
    map.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
}

pub fn labels(map: &Value) -> Labels {
    pairs(map).map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn count(number: &Value) -> Option<u32> {
    number.as_u64()?.try_into().ok()
}

pub fn time(text: &Value) -> Option<Time> {
    text.as_str()?.parse().ok().map(to_time)
}

pub fn to_time(timestamp: jiff::Timestamp) -> Time {
    Time(timestamp.as_microsecond().try_into().unwrap_or_default())
}
