//! Once a second: describe the cluster and, on the leader, decide and write.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use meshscale_core::{Decision, Mode, Pause, Time};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, timeout};

use super::args::Args;
use super::events::Events;
use super::intake::REPORT_PATH;
use super::long_requests;
use super::notices::Notices;
use super::resizer::Resizer;
use super::scaler::Scaler;
use super::writer::{EndedWrite, Writer};
use crate::pauses::Pauses;
use crate::watch::View;

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

struct Rounds {
    scaler: Arc<Scaler>,
    writer: Writer,
    resizer: Resizer,
    notices: Notices,
    events: Events,
}

/// Returns once `stopping` is true and the last writes have ended.
pub async fn run(scaler: Arc<Scaler>, mut stopping: watch::Receiver<bool>) {
    let events = Events::new(scaler.clone());
    let writer = Writer::new(scaler.clone(), events.clone());
    let resizer = Resizer::new(scaler.clone(), events.clone());
    let mut rounds = Rounds { scaler, writer, resizer, notices: Notices::default(), events };
    let mut ticks = tokio::time::interval(ROUND_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            _ = stopping.changed() => break,
        }
        // A round takes long enough to stall the other tasks of its thread.
        tokio::task::block_in_place(|| rounds.round());
    }
    timeout(FLUSH_TIMEOUT, rounds.writer.flush()).await.ok();
    timeout(FLUSH_TIMEOUT, rounds.events.flush()).await.ok();
}

impl Rounds {
    fn round(&mut self) {
        let (scaler, began) = (&*self.scaler, Instant::now());
        let Some(pauses) = scaler.pauses.borrow().clone() else { return };
        let mut view = {
            let mut index = scaler.index.blocking_lock();
            if scaler.view().is_none() && !index.is_complete() {
                return;
            }
            index.view(scaler.now(), &mut scaler.valid_policies.blocking_lock())
        };
        apply_overrides(scaler.now(), &scaler.args, &pauses, &mut view);
        ignore_own_reports(scaler, &mut view);

        let mut engine = scaler.engine.blocking_lock();
        let now = scaler.now();
        let mut ended = Vec::new();
        let decisions = engine.as_mut().map(|engine| {
            ended = self.writer.reconcile(now, &mut view, engine);
            self.resizer.reconcile(now, &view, engine);
            let decisions = engine.decide(now, &view.cluster);
            self.resizer.write(now, &view, &decisions, engine);
            Arc::new(decisions)
        });
        drop(engine);
        if let Some(decisions) = &decisions {
            self.writer.write(now, &view, decisions);
            self.notices.tell(now, &view, decisions, &self.events);
            scaler.removals.blocking_lock().update(now, &view, &self.events);
            scaler.longest_requests.send_replace(long_requests::limits(decisions));
        }
        remember(now, scaler, &view, decisions.as_deref().map_or(&[], Vec::as_slice), ended);
        scaler.view.send_replace(Some(Arc::new(view)));
        scaler.decisions.send_replace(decisions);
        scaler.admission.forget_rested_pods(now);
        let micros = began.elapsed().as_micros() as u64;
        scaler.counts.last_round_micros.store(micros, Ordering::Relaxed);
        tracing::debug!(micros, "ran a round");
    }
}

fn remember(now: Time, scaler: &Scaler, view: &View, decisions: &[Decision], ended: Vec<EndedWrite>) {
    let (mut history, removals) = (scaler.history.blocking_lock(), scaler.removals.blocking_lock());
    ended.into_iter().for_each(|write| history.record_write(now, write));
    history.record(now, &view.cluster, decisions);
    for (decision, past) in decisions.iter().zip(history.0.values_mut()) {
        let id = &decision.workload;
        past.health.update(now, decision, &view.cluster.workloads[id], &view.sources[id]);
        past.health.removed_annotations = removals.fault_of(id);
    }
}

/// Adds what does not come from the watched objects alone: the time, the flags and the pauses.
fn apply_overrides(now: Time, args: &Args, pauses: &Pauses, view: &mut View) {
    for (id, workload) in &mut view.cluster.workloads {
        if workload.policy.mode == Mode::Auto && !args.may_write_in(&id.namespace) {
            workload.policy.mode = Mode::Recommend;
        }
        workload.scheduled_floor =
            workload.policy.schedule.as_ref().map_or(0, |schedule| schedule.floor(now));
        workload.speaks_for_others =
            args.gateways.iter().any(|(namespace, name)| **namespace == *id.namespace && **name == *id.name);
        // A broken watch may hide a new budget, rival or rollout.
        let is_stale = view.is_stale || view.behind_unreadable_kinds.contains(id);
        workload.pause = pauses.of(&id.namespace).max(is_stale.then_some(Pause::Shrinking));
    }
}

/// Where the scaler is a container of a front end, reports come in through that pod's filter, and would
/// pass for its load. A gateway takes them on a listener of their own, and passes them to loopback.
fn ignore_own_reports(scaler: &Scaler, view: &mut View) {
    let own_pod = view.pods.get(&(scaler.state_namespace().into(), scaler.host.as_str().into()));
    if let Some(host) = own_pod.and_then(|pod| view.cluster.workloads.get_mut(pod.workload.as_ref()?))
        && !scaler.args.reports_address.ip().is_loopback()
    {
        host.policy.ignore_paths.insert(0, REPORT_PATH.into());
    }
}
