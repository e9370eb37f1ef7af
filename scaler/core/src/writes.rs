//! The scaler's writes of replica counts, from their sending until the cluster's view shows them.
//!
//! A write's answer and its echo in the view come in either order, and either may be lost. If the engine
//! saw one without the other, it would take its own change for someone else's.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Cluster, Decision, Engine, Time, WorkloadId};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(16);
/// For how long a write that timed out may yet land, or the view is taken to lag behind one that did.
const MEMORY: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    Written,
    /// Admission changed or limited the write, and this is the count now. It may be the one from before.
    Altered(u32),
    /// The count is no longer the one that the decision began from.
    Superseded,
    /// Refused, or not answered. In the second case it may still land.
    Failed,
}

#[derive(Default)]
pub struct Writes {
    attempts: BTreeMap<WorkloadId, Attempt>,
}

/// The latest write to one workload.
struct Attempt {
    from: u32,
    to: u32,
    generation: i64,
    began: Time,
    /// Failures in a row before this one.
    failures: u32,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Sent,
    Failed {
        retry_at: Time,
    },
    /// The engine has been told.
    Applied,
}

impl Writes {
    /// How long to wait for an answer.
    pub const TIMEOUT: Duration = Duration::from_secs(5);

    /// Whether to send a decision's change now, as the number of failures in a row before it.
    pub fn begin(&mut self, now: Time, cluster: &Cluster, decision: &Decision) -> Option<u32> {
        let (id, to) = (&decision.workload, decision.change()?);
        let failures = match self.attempts.get(id) {
            None => 0,
            Some(Attempt { progress: Progress::Failed { retry_at }, failures, .. }) if now >= *retry_at => {
                failures + 1
            }
            Some(_) => return None,
        };
        let (from, generation) = (decision.replicas, cluster.workloads.get(id)?.generation);
        let attempt = Attempt { from, to, generation, began: now, failures, progress: Progress::Sent };
        self.attempts.insert(id.clone(), attempt);
        Some(failures)
    }

    /// Takes the answer to the write that [`Self::begin`] allowed at `began`.
    pub fn end(
        &mut self,
        now: Time,
        engine: &mut Engine,
        id: &WorkloadId,
        began: Time,
        outcome: WriteOutcome,
    ) {
        let is_awaited =
            |attempt: &&mut Attempt| (attempt.began, attempt.progress) == (began, Progress::Sent);
        let Some(attempt) = self.attempts.get_mut(id).filter(is_awaited) else { return };
        attempt.progress = match outcome {
            WriteOutcome::Written => {
                engine.applied(now, id, attempt.to);
                Progress::Applied
            }
            WriteOutcome::Altered(stored) if stored != attempt.from => {
                attempt.to = stored;
                engine.applied(now, id, stored);
                Progress::Applied
            }
            WriteOutcome::Superseded => Progress::Failed { retry_at: now },
            WriteOutcome::Altered(_) | WriteOutcome::Failed => {
                let delay = Duration::from_secs(2u64.saturating_pow(attempt.failures) - 1);
                Progress::Failed { retry_at: now + delay.min(MAX_RETRY_DELAY) }
            }
        };
    }

    /// Brings the engine and a fresh view to agree on the writes. Call it before each round.
    pub fn reconcile(&mut self, now: Time, engine: &mut Engine, cluster: &mut Cluster) {
        self.attempts.retain(|id, attempt| {
            let Some(workload) = cluster.workloads.get_mut(id) else { return false };
            if attempt.progress != Progress::Applied && workload.replicas == attempt.to {
                engine.applied(now, id, attempt.to);
                return false;
            }
            // Only the answer can say whether any other count is this write, altered, or someone else's.
            if attempt.progress == Progress::Sent && now.is_within(Self::TIMEOUT, attempt.began) {
                workload.replicas = attempt.from;
            }
            let is_recent = now.since(attempt.began) < MEMORY;
            if attempt.progress == Progress::Applied {
                if (workload.replicas, workload.generation) != (attempt.from, attempt.generation) {
                    return false;
                }
                if is_recent {
                    workload.replicas = attempt.to;
                } else {
                    engine.still_unseen(now, id, attempt.from, attempt.to);
                }
            }
            is_recent
        });
    }
}
