//! A stand-in for one namespace's kubelets and proxies. It writes each pod's status, and shares each
//! service's load among its Ready pods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use futures_util::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, ResourceExt};
use meshscale_testbed::process::Task;
use meshscale_testbed::queue::{Queue, Traffic};
use serde_json::{Value, json};
use tokio::sync::watch;

pub const MISSING_IMAGE: &str = "missing";
/// So a pod serves 40 requests a second.
const WORK: Duration = Duration::from_millis(25);

#[derive(Clone, Default)]
pub struct Conditions {
    /// Requests a second, by service. One that is not here sends no reports.
    pub rates: BTreeMap<&'static str, f64>,
    /// A service, and the one that it calls for each request.
    pub calls: BTreeMap<&'static str, &'static str>,
    /// Names of pods.
    pub crashing: BTreeSet<String>,
    pub silent: BTreeSet<String>,
    pub startup: SignedDuration,
    /// How far the node's clock is ahead.
    pub clock_error: SignedDuration,
}

pub fn run(api: Api<Pod>, reports_port: u16, conditions: watch::Receiver<Conditions>) -> Task {
    let (store, writer) = reflector::store();
    let events = reflector(writer, watcher(api.clone(), watcher::Config::default())).default_backoff();
    let sync = async move {
        let (mut states, mut queues) = (BTreeMap::new(), BTreeMap::new());
        loop {
            let (pods, conditions) = (store.state(), conditions.borrow().clone());
            for pod in &pods {
                let (name, (state, status)) = (pod.name_any(), status_of(pod, &conditions));
                if states.get(&name) != Some(&state)
                    && api.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await.is_ok()
                {
                    states.insert(name, state);
                }
            }
            let ready: Vec<_> =
                pods.iter().filter(|pod| states.get(&pod.name_any()) == Some(&"Ready")).collect();
            share_load(&ready, &conditions, reports_port, &mut queues);
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    Task::spawn(join(events.for_each(|_| async {}), sync).map(drop))
}

fn status_of(pod: &Pod, conditions: &Conditions) -> (&'static str, Value) {
    let created = pod.creation_timestamp().unwrap().0;
    let image = pod.spec.as_ref().unwrap().containers[0].image.as_deref();
    let state = if image == Some(MISSING_IMAGE) {
        "ImagePullBackOff"
    } else if conditions.crashing.contains(&pod.name_any()) {
        "CrashLoopBackOff"
    } else if Timestamp::now() < created + conditions.startup {
        "ContainerCreating"
    } else {
        "Ready"
    };
    let [start, now] = [created, Timestamp::now()].map(|time| (time + conditions.clock_error).to_string());
    let (is_ready, changed, container) = match state {
        "Ready" => ("True", &now, json!({"running": {"startedAt": start}})),
        "CrashLoopBackOff" => ("False", &now, json!({"waiting": {"reason": state}})),
        _ => ("False", &start, json!({"waiting": {"reason": state}})),
    };
    let status = json!({
        "startTime": start,
        "conditions": [{"type": "Ready", "status": is_ready, "lastTransitionTime": changed}],
        "containerStatuses": [{"name": "app", "state": container}],
    });
    (state, json!({"status": status}))
}

fn share_load(ready: &[&Arc<Pod>], conditions: &Conditions, port: u16, queues: &mut BTreeMap<String, Queue>) {
    let mut before = std::mem::take(queues);
    for (&service, rate) in &conditions.rates {
        let pods: Vec<_> = ready.iter().filter(|pod| pod.labels()["app"] == service).collect();
        let call = conditions.calls.get(service).map(|&callee| (callee, WORK));
        let traffic = Traffic { rate: rate / pods.len() as f64, work: WORK, call };
        for pod in pods.iter().filter(|pod| !conditions.silent.contains(&pod.name_any())) {
            let start = || Queue::start(port, &pod.namespace().unwrap(), &pod.name_any(), traffic);
            let queue = before.remove(&pod.name_any()).unwrap_or_else(start);
            queue.traffic.send_replace(traffic);
            queues.insert(pod.name_any(), queue);
        }
    }
}
