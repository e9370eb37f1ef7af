//! A stand-in for the scheduler, the kubelet and istiod, in one namespace. It runs each pod as an
//! application process and an Envoy, writes its status, and publishes ready pods as endpoints.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, ResourceExt};
use meshscale_report::Role;
use serde_json::json;

use crate::application::{APPLICATION_IMAGE, GATEWAY_IMAGE, Service};
use crate::cgroup::Cgroup;
use crate::envoy::{Envoy, Launch};
use crate::http::Client;
use crate::istio::{Endpoints, Patches, Proxy};
use crate::process::{Process, Task};
use crate::servers::Server;
use crate::tools;

const SYNC_PERIOD: Duration = Duration::from_millis(100);
/// Istio's default time for a proxy to drain.
const DRAIN: Duration = Duration::from_secs(5);

struct RunningPod {
    application: Option<Process>,
    _cgroup: Option<Cgroup>,
    envoy: Envoy,
    /// Its `app` label, which its Service selects.
    service: String,
    is_ready: bool,
    draining_since: Option<Instant>,
}

impl RunningPod {
    fn is_endpoint(&self) -> bool {
        self.is_ready && self.draining_since.is_none()
    }
}

#[derive(Default)]
struct Node {
    pods: BTreeMap<String, RunningPod>,
    endpoints: Endpoints,
    failure: Option<String>,
    is_stopped: bool,
}

pub struct Kubelet {
    node: Arc<Mutex<Node>>,
    _tasks: [Task; 2],
}

impl Kubelet {
    /// Pods can call the `services` named here.
    pub fn start(api: Api<Pod>, patches: Patches, services: impl Iterator<Item = String>) -> Self {
        let endpoints = services.map(|service| (service, Vec::new())).collect();
        let node = Arc::new(Mutex::new(Node { endpoints, ..Node::default() }));
        let (store, writer) = reflector::store();
        let events = reflector(writer, watcher(api.clone(), watcher::Config::default())).default_backoff();
        let worker = Worker { api, patches, node: node.clone(), client: Client::default() };
        let sync = async move {
            loop {
                if let Err(error) = worker.sync(&store.state()).await {
                    lock(&worker.node).failure.get_or_insert(format!("{error:#}"));
                }
                tokio::time::sleep(SYNC_PERIOD).await;
            }
        };
        Self { node, _tasks: [Task::spawn(events.for_each(|_| async {})), Task::spawn(sync)] }
    }

    /// The proxies of a service's ready pods. Fails if any pod's process has died.
    pub fn proxies(&self, service: &str) -> Result<Vec<Proxy>> {
        let node = lock(&self.node);
        node.failure.clone().map_or(Ok(()), |failure| Err(anyhow::Error::msg(failure)))?;
        let ready = node.pods.values().filter(|pod| pod.service == service && pod.is_endpoint());
        Ok(ready.map(|pod| pod.envoy.proxy.clone()).collect())
    }

    /// The process id of one of a service's Envoys.
    pub fn envoy_process_id(&self, service: &str) -> Option<u32> {
        lock(&self.node).pods.values().find(|pod| pod.service == service).map(|pod| pod.envoy.process.id())
    }
}

/// Stops the pods now, not whenever the runtime gets round to the cancelled tasks.
impl Drop for Kubelet {
    fn drop(&mut self) {
        *lock(&self.node) = Node { is_stopped: true, ..Node::default() };
    }
}

fn lock(node: &Mutex<Node>) -> std::sync::MutexGuard<'_, Node> {
    node.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

struct Worker {
    api: Api<Pod>,
    patches: Patches,
    node: Arc<Mutex<Node>>,
    client: Client,
}

/// A call to the API server that fails is simply made again on the next sync.
impl Worker {
    async fn sync(&self, pods: &[Arc<Pod>]) -> Result<()> {
        lock(&self.node).pods.retain(|name, _| pods.iter().any(|pod| pod.name_any() == *name));
        for pod in pods {
            let Some(spec) = &pod.spec else { continue };
            let Some(container) = spec.containers.iter().find(|container| role_of(container).is_some())
            else {
                continue;
            };
            if pod.metadata.deletion_timestamp.is_some() {
                self.drain(&pod.name_any()).await;
            } else if spec.node_name.is_none() {
                self.schedule(pod, container, pods).await;
            } else {
                self.run(pod, container).await?;
            }
        }
        self.publish_endpoints()
    }

    /// Those that are bound keep their places, and the oldest of the rest come next.
    async fn schedule(&self, pod: &Pod, container: &Container, pods: &[Arc<Pod>]) {
        let service = container.args.iter().flatten().find_map(|it| serde_json::from_str::<Service>(it).ok());
        let turn = |pod: &Pod| {
            let is_waiting = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none());
            (is_waiting, pod.creation_timestamp(), pod.name_any())
        };
        let ahead = pods
            .iter()
            .filter(|it| it.labels().get("app") == pod.labels().get("app") && turn(it) < turn(pod));
        let ahead = ahead.count();
        if service.and_then(|service| service.room).is_none_or(|room| ahead < room) {
            self.bind(&pod.name_any()).await;
        } else if pod.status.as_ref().is_none_or(|status| status.conditions.is_none()) {
            let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
            let status = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
            self.api.patch_status(&pod.name_any(), &PatchParams::default(), &status).await.ok();
        }
    }

    async fn bind(&self, name: &str) {
        let binding = json!({"kind": "Binding", "apiVersion": "v1", "metadata": {"name": name}, "target": {"name": "local"}});
        let result: kube::Result<serde_json::Value> =
            self.api.create_subresource("binding", name, &PostParams::default(), &binding).await;
        result.ok();
    }

    async fn run(&self, pod: &Pod, container: &Container) -> Result<()> {
        let name = pod.name_any();
        let Some(proxy) = self.unready_proxy(pod, container)? else { return Ok(()) };
        let is_ready = self.client.is_ok(proxy.admin_port, "/ready").await
            && (proxy.role != Role::Sidecar || self.client.is_ok(proxy.application_port, "/healthz").await);
        let is_pending = pod.status.as_ref().is_none_or(|status| status.start_time.is_none());
        if is_ready || is_pending {
            let status = Patch::Strategic(status_of(container, is_ready));
            let written = self.api.patch_status(&name, &PatchParams::default(), &status).await;
            if let Some(running) = lock(&self.node).pods.get_mut(&name) {
                running.is_ready = is_ready && written.is_ok();
            }
        }
        Ok(())
    }

    /// Starts the pod if it is new, and returns its proxy until it is ready.
    fn unready_proxy(&self, pod: &Pod, container: &Container) -> Result<Option<Proxy>> {
        let (name, mut node) = (pod.name_any(), lock(&self.node));
        if !node.pods.contains_key(&name) && !node.is_stopped {
            let running = self.launch(pod, container, &node.endpoints)?;
            node.pods.insert(name.clone(), running);
        }
        let Some(running) = node.pods.get_mut(&name) else { return Ok(None) };
        running.envoy.process.check_running()?;
        running.application.as_mut().map_or(Ok(()), Process::check_running)?;
        Ok((!running.is_ready).then(|| running.envoy.proxy.clone()))
    }

    fn launch(&self, pod: &Pod, container: &Container, endpoints: &Endpoints) -> Result<RunningPod> {
        let role = role_of(container).unwrap_or_default();
        let proxy = Proxy::new(role, &pod.namespace().unwrap_or_default(), &pod.name_any())?;
        let mut command = Command::new(tools::built(APPLICATION_IMAGE)?);
        command.args([
            "--port",
            &proxy.application_port.to_string(),
            "--proxy-port",
            &proxy.outbound_port.to_string(),
        ]);
        command.args(container.args.iter().flatten());
        let cgroup = Server::of(container).map(|it| it.replace(&mut command, &proxy)).transpose()?;
        let envoy = Launch::new(proxy, &self.patches, endpoints)?.spawn()?;
        Ok(RunningPod {
            application: (role == Role::Sidecar)
                .then(|| Process::start("app", envoy.folder(), &mut command))
                .transpose()?,
            _cgroup: cgroup,
            envoy,
            service: pod.labels().get("app").cloned().unwrap_or_default(),
            is_ready: false,
            draining_since: None,
        })
    }

    async fn drain(&self, name: &str) {
        let is_drained = lock(&self.node).pods.get_mut(name).is_none_or(|running| {
            !running.is_ready || running.draining_since.get_or_insert_with(Instant::now).elapsed() > DRAIN
        });
        if is_drained {
            lock(&self.node).pods.remove(name);
            self.api.delete(name, &DeleteParams::default().grace_period(0)).await.ok();
        }
    }

    fn publish_endpoints(&self) -> Result<()> {
        let Node { pods, endpoints, .. } = &mut *lock(&self.node);
        let ports_of = |service: &String| {
            let ready = pods.values().filter(|pod| pod.service == *service && pod.is_endpoint());
            ready.map(|pod| pod.envoy.proxy.inbound_port).collect()
        };
        let current: Endpoints =
            endpoints.keys().map(|service| (service.clone(), ports_of(service))).collect();
        if current != *endpoints {
            pods.values().try_for_each(|pod| pod.envoy.publish_endpoints(&current))?;
            *endpoints = current;
        }
        Ok(())
    }
}

fn role_of(container: &Container) -> Option<Role> {
    match container.image.as_deref()? {
        APPLICATION_IMAGE => Some(Role::Sidecar),
        GATEWAY_IMAGE => Some(Role::Gateway),
        _ => None,
    }
}

fn status_of(container: &Container, is_ready: bool) -> serde_json::Value {
    let now = Timestamp::now().to_string();
    let status = if is_ready { "True" } else { "False" };
    let conditions = ["ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": status, "lastTransitionTime": now}));
    json!({"status": {
        "phase": "Running",
        "startTime": now,
        "podIP": "127.0.0.1",
        "conditions": conditions,
        "containerStatuses": [{
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": is_ready,
            "restartCount": 0,
            "state": {"running": {"startedAt": now}},
            "resources": container.resources,
        }],
    }})
}
