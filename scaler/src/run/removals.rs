//! Notices when a workload in `auto`, or its namespace, loses all of its annotations. A tool that replaces
//! objects can do that, and the workload would then look like one that never opted in.

use std::collections::BTreeMap;
use std::time::Duration;

use meshscale_core::{Mode, Time, WorkloadId};
use serde::{Deserialize, Serialize};

use super::checkup::Advice;
use super::events::{Events, Severity};
use crate::insight::FaultKind;
use crate::watch::{Annotated, View};

/// After this, the removal is taken as meant.
const REPORTED_FOR: Duration = Duration::from_secs(7 * 24 * 3_600);
/// An object may be replaced by deleting it and creating it again.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// Kept in the checkpoint, so that a removal is noticed across a restart.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Removals(BTreeMap<WorkloadId, Record>);

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    /// When it was last in `auto` with nothing missing.
    had: Annotated,
    last_seen: Time,
    removed: Option<(Holder, Time)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Holder {
    Workload,
    Namespace,
}

impl Removals {
    pub fn update(&mut self, now: Time, view: &View, events: &Events) {
        for ((id, workload), source) in view.cluster.workloads.iter().zip(view.sources.values()) {
            let (has, is_auto) = (source.annotated, workload.policy.mode == Mode::Auto);
            let (had, earlier) = self.0.get(id).map_or((has, None), |record| (record.had, record.removed));
            // Beside another autoscaler, a removal is the last step of handing back.
            let is_meant = workload.rival.is_some()
                || workload.policy.mode == Mode::Off
                || earlier.is_some_and(|(_, at)| !now.is_within(REPORTED_FOR, at));
            let holder = [
                (had.workload && !has.workload).then_some(Holder::Workload),
                (had.namespace && !has.namespace && !is_auto).then_some(Holder::Namespace),
            ];
            let holder = holder.into_iter().flatten().next().filter(|_| !is_meant);
            let removed = holder.map(|holder| (holder, earlier.map_or(now, |(_, at)| at)));
            if removed.is_some() || is_auto {
                let had = if removed.is_some() { had } else { has };
                self.0.insert(id.clone(), Record { had, last_seen: now, removed });
            } else {
                self.0.remove(id);
            }
            if let Some(fault) = self.fault_of(id).filter(|_| earlier.is_none()) {
                let text = format!("{}; {}", fault.cause, fault.fix);
                events.publish(source.reference(id), Severity::Warning, "AnnotationsRemoved", &text);
            }
        }
        self.0.retain(|_, record| now.is_within(REMEMBERED_FOR, record.last_seen));
    }

    pub fn fault_of(&self, id: &WorkloadId) -> Option<Advice> {
        let whose = match self.0.get(id)?.removed?.0 {
            Holder::Workload => "its",
            Holder::Namespace => "its namespace's",
        };
        let cause =
            format!("it was in mode auto, and {whose} meshscale.dev annotations have all been removed");
        let fix = "put them back, and have whatever rewrote the object keep them; if it was meant, set meshscale.dev/mode there";
        Some(Advice::new(FaultKind::AnnotationsRemoved, &cause, fix))
    }
}
