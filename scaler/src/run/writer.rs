//! Writes replica counts. Each write is a task of its own, so one that hangs delays no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::autoscaling::v1::ScaleSpec;
use kube::Api;
use kube::api::{DynamicObject, PostParams};
use meshscale_core::{Decision, Engine, Time, WorkloadId};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::events::{Events, Severity};
use super::scaler::{FIELD_MANAGER, Scaler};
use crate::connection::{cause, status_code, within};
use crate::watch::{Source, View, replicas};

const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_GROWING_AT_ONCE: usize = 256;
/// Shrinking can wait, so it never takes the places that growing needs.
const MAX_SHRINKING_AT_ONCE: usize = 32;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(16);
/// For how long a write that timed out may yet land, or the watch may lag behind one that did.
const MEMORY: Duration = Duration::from_secs(90);
/// A controller's status updates also change the resource version.
const TRIES_ON_CONFLICT: usize = 4;

pub struct Writer {
    scaler: Arc<Scaler>,
    events: Events,
    tasks: JoinSet<()>,
    attempts: BTreeMap<WorkloadId, Attempt>,
}

/// The latest write to one workload, kept until the watch shows it.
struct Attempt {
    from: u32,
    to: u32,
    generation: i64,
    began: Time,
    /// Failures in a row before this one.
    failures: u32,
    progress: Progress,
}

enum Progress {
    Sent(oneshot::Receiver<Outcome>),
    Failed {
        retry_at: Time,
    },
    /// The engine has been told.
    Applied,
}

enum Outcome {
    Written,
    /// The count is no longer the one that the decision began from.
    Superseded,
    Failed,
}

impl Writer {
    pub fn new(scaler: Arc<Scaler>, events: Events) -> Self {
        Self { scaler, events, tasks: JoinSet::new(), attempts: BTreeMap::new() }
    }

    /// Brings the engine and the view to agree on the scaler's own writes.
    ///
    /// A write's answer and its echo in the watch come in either order, and either may be lost. If the
    /// engine saw one without the other, it would take its own change for someone else's.
    pub fn reconcile(&mut self, now: Time, view: &mut View, engine: &mut Engine) {
        while self.tasks.try_join_next().is_some() {}
        self.attempts.retain(|id, attempt| {
            let Some((workload, source)) = view.cluster.workloads.get_mut(id).zip(view.sources.get(id))
            else {
                return false;
            };
            if attempt.advance(now, workload.replicas) {
                engine.applied(now, id, attempt.to);
            }
            if matches!(attempt.progress, Progress::Applied) {
                if (workload.replicas, source.generation) != (attempt.from, attempt.generation) {
                    return false;
                }
                workload.replicas = attempt.to;
            }
            now.since(attempt.began) < MEMORY
        });
    }

    pub fn write(&mut self, now: Time, view: &View, decisions: &[Decision]) {
        for decision in decisions {
            let (id, Some(to)) = (&decision.workload, decision.change()) else { continue };
            let failures = match self.attempts.get(id) {
                None => 0,
                Some(Attempt { progress: Progress::Failed { retry_at }, failures, .. })
                    if now >= *retry_at =>
                {
                    failures + 1
                }
                Some(_) => continue,
            };
            let limit = if to > decision.replicas { MAX_GROWING_AT_ONCE } else { MAX_SHRINKING_AT_ONCE };
            if self.tasks.len() < limit && self.scaler.leadership().time_to_write().is_some() {
                let source = &view.sources[id];
                let progress = Progress::Sent(self.send(decision.clone(), source, failures));
                let (from, generation) = (decision.replicas, source.generation);
                self.attempts
                    .insert(id.clone(), Attempt { from, to, generation, began: now, failures, progress });
            }
        }
    }

    fn send(&mut self, decision: Decision, source: &Source, failures: u32) -> oneshot::Receiver<Outcome> {
        let (scaler, events, id) = (self.scaler.clone(), self.events.clone(), &decision.workload);
        let api = Api::namespaced_with(scaler.client.clone(), &id.namespace, &*source.resource);
        let object = source.reference(id);
        let (sender, receiver) = oneshot::channel();
        self.tasks.spawn(async move {
            let outcome = within(WRITE_TIMEOUT, set_replicas(&scaler, &api, &decision, &object.uid)).await;
            scaler.counts.writes.fetch_add(matches!(outcome, Ok(Outcome::Written)).into(), Ordering::Relaxed);
            scaler.counts.failed_writes.fetch_add(outcome.is_err().into(), Ordering::Relaxed);
            match &outcome {
                Ok(Outcome::Written) => {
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
            sender.send(outcome.unwrap_or(Outcome::Failed)).ok();
        });
        receiver
    }

    /// Returns once no write is under way.
    pub async fn flush(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

impl Attempt {
    /// True at the one call where the write is first known to have landed.
    fn advance(&mut self, now: Time, watched_replicas: u32) -> bool {
        let outcome = match &mut self.progress {
            Progress::Applied => return false,
            _ if watched_replicas == self.to => Outcome::Written,
            Progress::Failed { .. } => return false,
            Progress::Sent(answer) => match answer.try_recv() {
                Err(oneshot::error::TryRecvError::Empty) => return false,
                outcome => outcome.unwrap_or(Outcome::Failed),
            },
        };
        self.progress = match outcome {
            Outcome::Written => Progress::Applied,
            Outcome::Superseded => Progress::Failed { retry_at: now },
            Outcome::Failed => {
                let delay = Duration::from_secs(2u64.saturating_pow(self.failures) - 1);
                Progress::Failed { retry_at: now + delay.min(MAX_RETRY_DELAY) }
            }
        };
        matches!(self.progress, Progress::Applied)
    }
}

/// A compare-and-swap, so that it undoes neither a change by hand nor a later leader's.
async fn set_replicas(
    scaler: &Scaler,
    api: &Api<DynamicObject>,
    decision: &Decision,
    uid: &Option<String>,
) -> anyhow::Result<Outcome> {
    let name = &decision.workload.name;
    let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
    for _ in 0..TRIES_ON_CONFLICT {
        let mut scale = api.get_scale(name).await?;
        if replicas(&scale) != decision.replicas || scale.metadata.uid != *uid {
            return Ok(Outcome::Superseded);
        }
        scale.spec = Some(ScaleSpec { replicas: Some(decision.target.try_into()?) });
        let time_left = scaler.leadership().time_to_write().context("the Lease has run out")?;
        match within(time_left, api.replace_scale(name, &params, &scale)).await {
            Err(error) if status_code(&error) == Some(409) => {}
            written => return written.map(|_| Outcome::Written),
        }
    }
    Ok(Outcome::Superseded)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(failures: u32) -> (oneshot::Sender<Outcome>, Attempt) {
        let (sender, receiver) = oneshot::channel();
        (
            sender,
            Attempt {
                from: 2,
                to: 5,
                generation: 1,
                began: Time(0),
                failures,
                progress: Progress::Sent(receiver),
            },
        )
    }

    #[test]
    fn a_write_lands_once_whether_its_answer_or_its_echo_comes_first() {
        let (answer, mut attempt) = sent(0);
        assert!(!attempt.advance(Time(0), 2));
        answer.send(Outcome::Written).ok();
        assert_eq!([2, 2, 5].map(|watched| attempt.advance(Time(0), watched)), [true, false, false]);

        let (_unanswered, mut attempt) = sent(0);
        assert_eq!([2, 5, 5].map(|watched| attempt.advance(Time(0), watched)), [false, true, false]);
    }

    #[test]
    fn a_write_that_timed_out_backs_off_and_may_still_land() {
        for (failures, delay) in [(0, 0), (2, 3), (200, 16)] {
            let (answer, mut attempt) = sent(failures);
            answer.send(Outcome::Failed).ok();
            assert!(!attempt.advance(Time(0), 2));
            assert!(
                matches!(attempt.progress, Progress::Failed { retry_at } if retry_at == Time::from_secs(delay))
            );
            assert!(attempt.advance(Time(0), 5));
        }
    }
}
