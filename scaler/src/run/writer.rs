//! Writes replica counts. Each write is a task of its own, so one that hangs delays no other.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::Api;
use meshscale_core::{Decision, Engine, Time, WorkloadId, WriteOutcome, Writes};
use tokio::task::JoinSet;

use super::checkup::Advice;
use super::events::{Events, Severity};
use super::scale::{Stored, set_replicas};
use super::scaler::Scaler;
use crate::connection::{cause, within};
use crate::insight::FaultKind;
use crate::watch::{Source, View};

const MAX_GROWING_AT_ONCE: usize = 256;
/// Shrinking can wait, so it never takes the places that growing needs.
const MAX_SHRINKING_AT_ONCE: usize = 32;

pub struct EndedWrite {
    pub workload: WorkloadId,
    began: Time,
    pub from: u32,
    pub outcome: WriteOutcome,
    /// The new count, and the words for the change, if there was one.
    pub change: Option<(u32, String)>,
    /// Why the count is not the one that was asked for.
    pub fault: Option<Advice>,
}

pub struct Writer {
    scaler: Arc<Scaler>,
    events: Events,
    tasks: JoinSet<EndedWrite>,
    writes: Writes,
}

impl Writer {
    pub fn new(scaler: Arc<Scaler>, events: Events) -> Self {
        Self { scaler, events, tasks: JoinSet::new(), writes: Writes::default() }
    }

    /// Tells the engine how the writes that have ended went, and has the view show those that landed.
    pub fn reconcile(&mut self, now: Time, view: &mut View, engine: &mut Engine) -> Vec<EndedWrite> {
        let ended: Vec<_> = std::iter::from_fn(|| self.tasks.try_join_next()).flatten().collect();
        for write in &ended {
            self.writes.end(now, engine, &write.workload, write.began, write.outcome);
        }
        self.writes.reconcile(now, engine, &mut view.cluster);
        ended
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
            let answer = within(Writes::TIMEOUT, set_replicas(&scaler, &api, &decision, &object.uid)).await;
            let write = EndedWrite::of(now, &decision, answer);
            if let Some((_, text)) = &write.change {
                scaler.counts.writes.fetch_add(1, Ordering::Relaxed);
                events.publish(object, Severity::Normal, "Scaled", text);
            } else if let Some(fault) = &write.fault {
                scaler.counts.failed_writes.fetch_add(1, Ordering::Relaxed);
                if (failures + 1).is_power_of_two() {
                    events.publish(object, Severity::Warning, "FailedScale", &fault.cause);
                }
            }
            write
        });
    }

    /// Returns once no write is under way.
    pub async fn flush(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

impl EndedWrite {
    fn of(began: Time, decision: &Decision, answer: anyhow::Result<Option<Stored>>) -> Self {
        let (workload, from, target) = (decision.workload.clone(), decision.replicas, decision.target);
        let ended = |outcome, change, fault| Self { workload, began, from, outcome, change, fault };
        let cannot = |kind, from, why: &str| {
            let fix = "allow that count in the admission policy or webhook, or set min-replicas and max-replicas to what it allows";
            Some(Advice::new(kind, &format!("cannot scale from {from} to {target}: {why}"), fix))
        };
        match answer {
            Err(error) => {
                ended(WriteOutcome::Failed, None, cannot(FaultKind::WriteRefused, from, &cause(&error)))
            }
            Ok(None) => ended(WriteOutcome::Superseded, None, None),
            Ok(Some(Stored { replicas, .. })) if replicas == target => {
                ended(WriteOutcome::Written, Some((target, decision.to_string())), None)
            }
            Ok(Some(Stored { replicas, refusal })) => {
                let (kind, why) = match refusal {
                    Some(refusal) => (FaultKind::WriteRefused, refusal),
                    None => (FaultKind::WriteAltered, format!("admission changed the count to {replicas}")),
                };
                let text = format!("Scaling from {from} to {replicas}, and not to {target}: {why}");
                let change = (replicas != from).then_some((replicas, text));
                ended(WriteOutcome::Altered(replicas), change, cannot(kind, replicas, &why))
            }
        }
    }
}
