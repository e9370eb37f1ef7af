//! A pod's state, and when it was created and turned Ready by the scaler's own clock.
//!
//! The API server stamps a pod's creation and its node stamps the rest, and either clock may be minutes
//! from the scaler's. So a stamp is believed only as far as it fits when the scaler first saw it.

use meshscale_core::{PodState, Time};
use serde_json::Value;

use super::fields::{condition, container_statuses, time};

const CRASH_REASONS: [&str; 8] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];

pub struct PodLife {
    pub state: PodState,
    created: Stamp,
    /// When it was last seen to turn Ready.
    ready: Option<Stamp>,
    /// Its status shows that it has been Ready, though not when.
    was_ready: bool,
}

#[derive(Clone, Copy)]
struct Stamp {
    written: Time,
    /// By the scaler's clock. Absent until a view has held it.
    placed: Option<Time>,
}

impl Stamp {
    fn new(written: Time) -> Self {
        Self { written, placed: None }
    }

    fn place(&mut self, earliest: Time, now: Time) -> Time {
        *self.placed.get_or_insert(self.written.max(earliest).min(now))
    }

    fn time(self) -> Time {
        self.placed.unwrap_or(self.written)
    }
}

impl PodLife {
    pub fn read(status: &Value, created: Time, is_deleted: bool) -> Self {
        let ready = condition(status, "Ready");
        let (is_ready, changed) = (ready["status"] == "True", time(&ready["lastTransitionTime"]));
        let containers = || container_statuses(status);
        let crashes = |container: &Value| {
            let state = &container["state"];
            CRASH_REASONS.iter().any(|reason| state["waiting"]["reason"] == *reason)
                || state["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0)
        };
        // The kubelet first sets the condition as it takes the pod on, so a later change means that it was true.
        let has_changed_since = |start: Option<Time>| start.is_some() && changed > start;
        let started =
            containers().filter_map(|container| time(&container["state"]["running"]["startedAt"])).max();
        let state = if is_deleted {
            PodState::Terminating
        } else if is_ready {
            PodState::Ready
        } else if condition(status, "PodScheduled")["reason"] == "Unschedulable" {
            PodState::Unschedulable
        } else if containers().any(crashes) {
            PodState::Crashing
        } else if has_changed_since(started) {
            PodState::Unready
        } else {
            PodState::Starting
        };
        Self {
            state,
            created: Stamp::new(created),
            ready: is_ready.then(|| Stamp::new(changed.unwrap_or(created))),
            was_ready: state == PodState::Unready || has_changed_since(time(&status["startTime"])),
        }
    }

    /// Keeps what an earlier status of the same pod showed.
    pub fn follow(&mut self, before: &Self) {
        // A StatefulSet gives a new pod the name of the old.
        if self.created.written != before.created.written {
            return;
        }
        self.created = before.created;
        self.was_ready |= before.was_ready;
        if self.ready.is_none_or(|ready| before.ready.is_some_and(|earlier| earlier.written == ready.written))
        {
            self.ready = before.ready;
        }
        if self.state == PodState::Starting && matches!(before.state, PodState::Ready | PodState::Unready) {
            self.state = PodState::Unready;
        }
    }

    /// Whatever no view has held yet happened after `last_view`.
    pub fn place(&mut self, last_view: Time, now: Time) {
        let created = self.created.place(last_view, now);
        if let Some(ready) = &mut self.ready {
            ready.place(last_view.max(created), now);
        }
    }

    pub fn created(&self) -> Time {
        self.created.time()
    }

    pub fn ready_since(&self) -> Option<Time> {
        self.ready.or(self.was_ready.then_some(self.created)).map(Stamp::time)
    }
}
