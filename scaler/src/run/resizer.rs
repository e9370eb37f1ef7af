//! Writes to pods' `resize` subresource, at a bounded rate.

use std::collections::{BTreeMap, HashMap};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{Patch, PatchParams};
use meshscale_core::size::{PodResize, SizeReason};
use meshscale_core::{Decision, Engine, Time, WorkloadId};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::events::{Events, Severity};
use super::scaler::Scaler;
use crate::connection::{cause, status_code, within};
use crate::names::FIELD_MANAGER;
use crate::watch::{Sizing, View};

const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// In one round, counting those still under way. The core asks again for what is left out.
const MAX_WRITES: usize = 100;
const MAX_SHRINKS: usize = 25;
/// A busy pod may be resized every second, so a workload gets one Event of each [`News`] in this time.
const EVENT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(PartialEq, Eq, Hash)]
enum News {
    Resized { grows: bool, reason: Option<Discriminant<SizeReason>> },
    Failed,
}

pub struct Resizer {
    scaler: Arc<Scaler>,
    events: Events,
    tasks: JoinSet<(WorkloadId, PodResize, anyhow::Result<()>)>,
    last_served: BTreeMap<WorkloadId, Time>,
    last_told: HashMap<(WorkloadId, News), Time>,
}

impl Resizer {
    pub fn new(scaler: Arc<Scaler>, events: Events) -> Self {
        Self {
            scaler,
            events,
            tasks: JoinSet::new(),
            last_served: BTreeMap::new(),
            last_told: HashMap::new(),
        }
    }

    /// Tells the engine and the user how the writes that have ended went.
    pub fn reconcile(&mut self, now: Time, view: &View, engine: &mut Engine) {
        self.last_served.retain(|id, _| view.sources.contains_key(id));
        self.last_told.retain(|_, told| now.since(*told) < EVENT_INTERVAL);
        while let Some(Ok((id, resize, outcome))) = self.tasks.try_join_next() {
            let counts = &self.scaler.counts;
            let (news, severity, name, text) = match outcome {
                Ok(()) => {
                    counts.resizes.fetch_add(1, Ordering::Relaxed);
                    let reason = resize.changes.first().map(|change| discriminant(&change.reason));
                    (
                        News::Resized { grows: resize.grows(), reason },
                        Severity::Normal,
                        "Resized",
                        resize.to_string(),
                    )
                }
                // The pod is gone.
                Err(error) if status_code(&error) == Some(404) => continue,
                Err(error) => {
                    counts.failed_resizes.fetch_add(1, Ordering::Relaxed);
                    if matches!(status_code(&error), Some(400 | 403 | 422)) {
                        engine.resize_refused(now, &id, &resize);
                    }
                    let text = format!("cannot resize {}: {}", resize.pod, cause(&error));
                    (News::Failed, Severity::Warning, "FailedResize", text)
                }
            };
            let key = (id.clone(), news);
            match view.sources.get(&id).filter(|_| !self.last_told.contains_key(&key)) {
                Some(source) => {
                    self.last_told.insert(key, now);
                    self.events.publish(source.reference(&id), severity, name, &text);
                }
                None => tracing::debug!(workload = %id, "{text}"),
            }
        }
    }

    pub fn write(&mut self, now: Time, view: &View, decisions: &[Decision], engine: &mut Engine) {
        let Some(time_left) = self.scaler.leadership().time_to_write() else { return };
        let due =
            decisions.iter().flat_map(|it| it.due_resizes().iter().map(|resize| (&it.workload, resize)));
        let room = MAX_WRITES.saturating_sub(self.tasks.len());
        for (id, resize) in first_in_line(due.collect(), &self.last_served, room) {
            let pod = view.pods.get(&(id.namespace.clone(), resize.pod.clone()));
            let Some(sizing) = pod.and_then(|pod| pod.sizing.as_ref()) else { continue };
            engine.resize_sent(now, id, resize);
            self.last_served.insert(id.clone(), now);
            let (scaler, id, resize, patch) =
                (self.scaler.clone(), id.clone(), resize.clone(), patch(resize, sizing));
            self.tasks.spawn(async move {
                let outcome =
                    within(WRITE_TIMEOUT.min(time_left), send(&scaler, &id, &resize.pod, patch)).await;
                (id, resize, outcome)
            });
        }
    }
}

/// Growth goes first, and then the workload that has waited longest, so that a large one starves no other.
fn first_in_line<'a>(
    mut due: Vec<(&'a WorkloadId, &'a PodResize)>,
    last_served: &BTreeMap<WorkloadId, Time>,
    room: usize,
) -> Vec<(&'a WorkloadId, &'a PodResize)> {
    due.sort_by_cached_key(|(id, resize)| (!resize.grows(), last_served.get(id).copied()));
    due.truncate(room.min(due.partition_point(|(_, resize)| resize.grows()) + MAX_SHRINKS));
    due
}

async fn send(scaler: &Scaler, id: &WorkloadId, pod: &str, patch: Value) -> anyhow::Result<()> {
    scaler.leadership().time_to_write().context("the Lease has run out")?;
    let api = Api::<Pod>::namespaced(scaler.client.clone(), &id.namespace);
    api.patch_subresource("resize", pod, &PatchParams::apply(FIELD_MANAGER), &Patch::Strategic(patch))
        .await?;
    Ok(())
}

/// Names only the amounts that change.
fn patch(resize: &PodResize, sizing: &Sizing) -> Value {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for (container, instance) in sizing.containers() {
        let mut resources = Value::Null;
        for change in resize.changes.iter().filter(|change| change.container == container.name) {
            let (from, to) = (change.from, change.to);
            for (list, from, to) in [("requests", from.request, to.request), ("limits", from.limit, to.limit)]
            {
                if let Some(amount) = to.filter(|_| to != from) {
                    resources[list][change.resource.to_string()] = change.resource.quantity(amount).into();
                }
            }
        }
        if !resources.is_null() {
            let list = if instance.is_native_sidecar { "initContainers" } else { "containers" };
            lists.entry(list).or_default().push(json!({"name": container.name, "resources": resources}));
        }
    }
    json!({"spec": lists})
}

#[cfg(test)]
mod tests {
    use meshscale_core::size::{Allotment, Change, Resource};

    use super::*;

    #[test]
    fn the_rate_is_bounded_growth_goes_first_and_no_workload_is_starved() {
        let [growth, shrink] = [200, 50].map(|request| {
            let [from, to] = [100, request].map(|request| Allotment { request: Some(request), limit: None });
            let change = Change {
                container: "app".into(),
                resource: Resource::Cpu,
                from,
                to,
                reason: SizeReason::CpuUse,
            };
            PodResize { pod: "pod".into(), changes: vec![change] }
        });
        let [large, small] = ["large", "small"].map(|name| WorkloadId::deployment("shop", name));
        let served = BTreeMap::from([(large.clone(), Time(9)), (small.clone(), Time(1))]);

        let due =
            [vec![(&large, &shrink); 500], vec![(&large, &growth); 500], vec![(&small, &growth)]].concat();
        let chosen = first_in_line(due.clone(), &served, MAX_WRITES);
        assert_eq!((chosen.len(), chosen[0].0), (MAX_WRITES, &small));
        assert!(chosen.iter().all(|(_, resize)| resize.grows()));
        assert_eq!(first_in_line(due[..503].into(), &served, MAX_WRITES).len(), 3 + MAX_SHRINKS);
    }
}
