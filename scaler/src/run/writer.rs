//! Writes replica counts. Each write is a task of its own, so one that hangs delays no other.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Context;
use k8s_openapi::api::autoscaling::v1::ScaleSpec;
use kube::Api;
use kube::api::{DynamicObject, PostParams};
use meshscale_core::{Decision, Engine, Time, WorkloadId, WriteOutcome, Writes};
use tokio::task::JoinSet;

use super::events::{Events, Severity};
use super::scaler::Scaler;
use crate::connection::{cause, status_code, within};
use crate::names::FIELD_MANAGER;
use crate::watch::{Source, View, replicas};

const MAX_GROWING_AT_ONCE: usize = 256;
/// Shrinking can wait, so it never takes the places that growing needs.
const MAX_SHRINKING_AT_ONCE: usize = 32;
/// A controller's status updates also change the resource version.
const TRIES_ON_CONFLICT: usize = 4;

pub struct Writer {
    scaler: Arc<Scaler>,
    events: Events,
    /// Each gives its workload, and when it began.
    tasks: JoinSet<(WorkloadId, Time, WriteOutcome)>,
    writes: Writes,
}

impl Writer {
    pub fn new(scaler: Arc<Scaler>, events: Events) -> Self {
        Self { scaler, events, tasks: JoinSet::new(), writes: Writes::default() }
    }

    /// Tells the engine how the writes that have ended went, and has the view show those that landed.
    pub fn reconcile(&mut self, now: Time, view: &mut View, engine: &mut Engine) {
        while let Some(Ok((id, began, outcome))) = self.tasks.try_join_next() {
            self.writes.end(now, engine, &id, began, outcome);
        }
        self.writes.reconcile(now, engine, &mut view.cluster);
    }

    pub fn write(&mut self, now: Time, view: &View, decisions: &[Decision]) {
        for decision in decisions {
            let Some(to) = decision.change() else { continue };
            let limit = if to > decision.replicas { MAX_GROWING_AT_ONCE } else { MAX_SHRINKING_AT_ONCE };
            if self.tasks.len() < limit
                && self.scaler.leadership().time_to_write().is_some()
                && let Some(failures) = self.writes.begin(now, &view.cluster, decision)
            {
                self.send(now, decision.clone(), &view.sources[&decision.workload], failures);
            }
        }
    }

    fn send(&mut self, now: Time, decision: Decision, source: &Source, failures: u32) {
        let (scaler, events, id) = (self.scaler.clone(), self.events.clone(), &decision.workload);
        let api = Api::namespaced_with(scaler.client.clone(), &id.namespace, &*source.resource);
        let object = source.reference(id);
        self.tasks.spawn(async move {
            let outcome = within(Writes::TIMEOUT, set_replicas(&scaler, &api, &decision, &object.uid)).await;
            scaler
                .counts
                .writes
                .fetch_add(matches!(outcome, Ok(WriteOutcome::Written)).into(), Ordering::Relaxed);
            scaler.counts.failed_writes.fetch_add(outcome.is_err().into(), Ordering::Relaxed);
            match &outcome {
                Ok(WriteOutcome::Written) => {
                    events.publish(object, Severity::Normal, "Scaled", &decision.to_string())
                }
                Err(error) if (failures + 1).is_power_of_two() => {
                    let text = format!(
                        "cannot scale from {} to {}: {}",
                        decision.replicas,
                        decision.target,
                        cause(error)
                    );
                    events.publish(object, Severity::Warning, "FailedScale", &text);
                }
                _ => {}
            }
            (decision.workload, now, outcome.unwrap_or(WriteOutcome::Failed))
        });
    }

    /// Returns once no write is under way.
    pub async fn flush(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

/// A compare-and-swap, so that it undoes neither a change by hand nor a later leader's.
async fn set_replicas(
    scaler: &Scaler,
    api: &Api<DynamicObject>,
    decision: &Decision,
    uid: &Option<String>,
) -> anyhow::Result<WriteOutcome> {
    let name = &decision.workload.name;
    let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
    for _ in 0..TRIES_ON_CONFLICT {
        let mut scale = api.get_scale(name).await?;
        if replicas(&scale) != decision.replicas || scale.metadata.uid != *uid {
            return Ok(WriteOutcome::Superseded);
        }
        scale.spec = Some(ScaleSpec { replicas: Some(decision.target.try_into()?) });
        let time_left = scaler.leadership().time_to_write().context("the Lease has run out")?;
        match within(time_left, api.replace_scale(name, &params, &scale)).await {
            Err(error) if status_code(&error) == Some(409) => {}
            written => return written.map(|_| WriteOutcome::Written),
        }
    }
    Ok(WriteOutcome::Superseded)
}
