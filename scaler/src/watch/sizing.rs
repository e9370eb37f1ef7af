//! What resizing needs to know of a pod.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::api::DynamicObject;
use meshscale_core::Pod;
use meshscale_core::policy::{Annotations, Problem, cpu_quantity, memory_quantity};
use meshscale_core::size::{
    Allotment, Container, PerResource, PodSize, Qos, ResizeState, Resource, Resources,
};
use serde_json::Value;

use super::fields::{condition, container_statuses, controller, items, running_containers, time};
use crate::names::{FIELD_MANAGER, PROXY_CONTAINER};

/// In a container's command, arguments or environment, each is a sign of a heap that is sized at start.
const FIXED_HEAP_SIGNS: [&str; 12] = [
    "\"java\"",
    "/java\"",
    "java -",
    "JAVA_",
    "JVM_",
    "-Xmx",
    "-XX:",
    "max-old-space-size",
    "max_old_space_size",
    "GOMEMLIMIT",
    "GCHeapHardLimit",
    "limits.memory",
];

/// Kept only for a pod that opts in, or that the scaler has resized.
pub struct Sizing {
    pub node: Arc<str>,
    /// Shared by the pods that are created alike: their owner, and its revision.
    pub template: String,
    pub resized_by: Resizer,
    /// Takes the spec for what it was created with. Absent if the pod cannot be resized.
    pub size: Option<Arc<PodSize>>,
    /// In the order of `size.containers`.
    pub instances: Vec<Instance>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resizer {
    Nobody,
    SomeoneElse,
    Scaler,
}

pub struct Instance {
    /// The runtime's, while the container runs.
    pub id: Option<Arc<str>>,
    pub is_native_sidecar: bool,
}

impl Sizing {
    /// `opts_in` is given the UID of the pod's owner.
    pub fn of(pod: &DynamicObject, opts_in: impl Fn(&str) -> bool) -> Option<Arc<Self>> {
        let (metadata, spec, status) = (&pod.metadata, &pod.data["spec"], &pod.data["status"]);
        let resizes =
            metadata.managed_fields.iter().flatten().filter(|it| it.subresource.as_deref() == Some("resize"));
        let resizers = resizes.map(|entry| match entry.manager.as_deref() {
            Some(FIELD_MANAGER) => Resizer::Scaler,
            _ => Resizer::SomeoneElse,
        });
        let resized_by = resizers.max().unwrap_or(Resizer::Nobody);
        let owner =
            controller(metadata).filter(|owner| resized_by == Resizer::Scaler || opts_in(&owner.uid))?;
        let revision = metadata.labels.as_ref().and_then(|labels| labels.get("controller-revision-hash"));

        let statuses = || container_statuses(status);
        let ordinary = items(&spec["containers"]).len();
        let (containers, instances) = running_containers(spec)
            .enumerate()
            .map(|(index, spec)| {
                let status = statuses().find(|it| it["name"] == spec["name"]).unwrap_or(&Value::Null);
                let id = status["containerID"].as_str().filter(|_| status["state"]["running"].is_object());
                let id = id.and_then(|id| Some(id.split_once("://")?.1.into()));
                (container(spec, status), Instance { id, is_native_sidecar: index >= ordinary })
            })
            .unzip();
        // Only a kubelet that can resize puts resources in the status.
        let is_resizable = statuses().any(|status| status["resources"].is_object())
            && resources(&spec["resources"]) == Resources::default()
            && spec["os"]["name"] != "windows";
        let qos = match status["qosClass"].as_str() {
            Some("Guaranteed") => Qos::Guaranteed,
            Some("Burstable") => Qos::Burstable,
            _ => Qos::BestEffort,
        };
        let resize = resize_state(status, metadata.generation);
        Some(Arc::new(Self {
            node: spec["nodeName"].as_str().unwrap_or_default().into(),
            template: format!("{}/{}", owner.uid, revision.map_or("", String::as_str)),
            resized_by,
            size: is_resizable.then(|| Arc::new(PodSize { qos, resize, containers })),
            instances,
        }))
    }

    pub fn containers(&self) -> impl Iterator<Item = (&Container, &Instance)> {
        self.size.iter().flat_map(|size| &size.containers).zip(&self.instances)
    }
}

/// Bounds that name a container which no pod runs. They leave the policy in force, since what injection
/// adds can change with no edit of the workload.
pub fn unknown_containers(own: &Annotations, pods: &[Pod]) -> Vec<Problem> {
    let containers = pods.iter().flat_map(|pod| &pod.size).flat_map(|size| &size.containers);
    let mut names: BTreeSet<&str> = containers.map(|container| &*container.name).collect();
    if names.is_empty() {
        return Vec::new();
    }
    names.insert(PROXY_CONTAINER);
    let (min_size, max_size) = (own.min_size.clone(), own.max_size.clone());
    let mut bounds = Annotations { min_size, max_size, ..Annotations::default() };
    bounds.check_containers(&Vec::from_iter(names), false);
    bounds.problems
}

fn container(spec: &Value, status: &Value) -> Container {
    let wanted = resources(&spec["resources"]);
    let endings = [&status["state"]["terminated"], &status["lastState"]["terminated"]];
    let launch = [&spec["command"], &spec["args"], &spec["env"]].map(Value::to_string).concat();
    Container {
        name: spec["name"].as_str().unwrap_or_default().into(),
        wanted,
        applied: status.get("resources").map_or(wanted, resources),
        original: wanted,
        restarts_on_resize: each(|resource| {
            let restarts = |it: &Value| it["restartPolicy"] == "RestartContainer";
            items(&spec["resizePolicy"])
                .iter()
                .any(|it| it["resourceName"] == resource.to_string() && restarts(it))
        }),
        last_oom_kill: endings
            .iter()
            .find(|it| it["reason"] == "OOMKilled")
            .and_then(|it| time(&it["finishedAt"])),
        has_fixed_heap: FIXED_HEAP_SIGNS.iter().any(|sign| launch.contains(sign)),
    }
}

fn resize_state(status: &Value, generation: Option<i64>) -> ResizeState {
    let [pending, applying] = ["PodResizePending", "PodResizeInProgress"].map(|name| condition(status, name));
    // The verdict on an earlier resize says nothing of the latest.
    let is_current = pending["observedGeneration"].as_i64().is_none_or(|seen| Some(seen) >= generation);
    match pending["reason"].as_str().filter(|_| pending["status"] == "True" && is_current) {
        Some("Infeasible") => ResizeState::Infeasible,
        Some(_) => ResizeState::Deferred,
        None if pending["status"] == "True" || applying["status"] == "True" => ResizeState::InProgress,
        None => ResizeState::Settled,
    }
}

fn resources(holder: &Value) -> Resources {
    each(|resource| Allotment {
        request: amount(&holder["requests"], resource),
        limit: amount(&holder["limits"], resource),
    })
}

pub fn amount(list: &Value, resource: Resource) -> Option<u64> {
    let text = list[resource.to_string()].as_str()?;
    let amount = match resource {
        Resource::Cpu => (cpu_quantity(text)? * 1e3).round() as u64,
        Resource::Memory => memory_quantity(text)?,
    };
    (amount > 0).then_some(amount)
}

pub fn each<T>(of: impl Fn(Resource) -> T) -> PerResource<T> {
    PerResource { cpu: of(Resource::Cpu), memory: of(Resource::Memory) }
}
