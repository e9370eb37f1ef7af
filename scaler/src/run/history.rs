//! Each workload's recent past, for `explain` and the dashboard. It is kept only while this replica leads.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use meshscale_core::{Cluster, Decision, Reason, Time, WorkloadId, WriteOutcome};

use super::health::Health;
use super::writer::EndedWrite;
use crate::insight::{Change, Origin, Sample, Saving};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);
const MAX_SAMPLES: usize = 256;
const MAX_CHANGES: usize = 20;
/// One second's count is too noisy to show.
const AVERAGED_ROUNDS: usize = 10;
/// A workload is failing above this share of errors.
const FAILING_ABOVE: f64 = 0.05;
/// A write shows in the cluster within this.
const ECHO: Duration = Duration::from_secs(90);
/// Advice that wavers is one entry for this long, so that it does not push the others out.
const ADVICE_SETTLES: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct History(pub BTreeMap<WorkloadId, Past>);

#[derive(Default)]
pub struct Past {
    pub samples: VecDeque<Sample>,
    changes: VecDeque<Change>,
    pub saving: Option<Saving>,
    pub health: Health,
    /// Requests and errors in each of the last rounds.
    traffic: VecDeque<[f32; 2]>,
    /// The last round's time, count and target.
    last: Option<(Time, u32, u32)>,
}

impl History {
    pub fn record(&mut self, now: Time, cluster: &Cluster, decisions: &[Decision]) {
        let mut before = std::mem::take(&mut self.0);
        for decision in decisions {
            let mut past = before.remove(&decision.workload).unwrap_or_default();
            let writer = cluster.workloads.get(&decision.workload).and_then(|it| it.last_writer.as_deref());
            past.record(now, decision, writer);
            self.0.insert(decision.workload.clone(), past);
        }
    }

    /// Call it before the round's [`Self::record`], so that an altered write is not taken for someone else's.
    pub fn record_write(&mut self, now: Time, write: EndedWrite) {
        let EndedWrite { workload, from, outcome, change, fault, .. } = write;
        let Some(past) = self.0.get_mut(&workload).filter(|_| outcome != WriteOutcome::Superseded) else {
            return;
        };
        if let Some((to, text)) = change.filter(|_| outcome != WriteOutcome::Written) {
            while past.changes.pop_front_if(|change| is_decided_from(change, from)).is_some() {}
            past.add_change(Change { at: now, from, to, origin: Origin::Decided, text });
        }
        past.health.write = fault;
    }
}

impl Past {
    /// Requests and errors a second. `None` while no pod reports.
    pub fn rates(&self) -> Option<[f64; 2]> {
        let total = |part: usize| self.traffic.iter().map(|round| f64::from(round[part])).sum::<f64>();
        (!self.traffic.is_empty()).then(|| [0, 1].map(|part| total(part) / self.traffic.len() as f64))
    }

    pub fn failing(&self) -> Option<String> {
        let [rate, errors] =
            self.rates().filter(|[rate, errors]| *errors > (FAILING_ABOVE * rate).max(0.2))?;
        Some(format!("{:.0}% of its requests fail", 100.0 * errors / rate.max(errors)))
    }

    /// Newest first, without those that the API server has not let through.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        let stuck_at = self.last.map(|(_, replicas, _)| replicas).filter(|_| self.health.write.is_some());
        self.changes
            .iter()
            .skip_while(move |change| stuck_at.is_some_and(|from| is_decided_from(change, from)))
    }

    fn record(&mut self, now: Time, decision: &Decision, writer: Option<&str>) {
        let Decision { replicas, target, ref evidence, .. } = *decision;
        let (then, replicas_then, target_then) =
            self.last.replace((now, replicas, target)).unwrap_or((now, replicas, replicas));
        match evidence.rate.zip(evidence.error_rate) {
            Some((rate, errors)) => self.traffic.push_front([rate as f32, errors as f32]),
            None => self.traffic.clear(),
        }
        self.traffic.truncate(AVERAGED_ROUNDS);
        self.add_saving(now.since(then).as_secs_f64(), decision);

        let is_echo =
            |it: &Change| it.origin == Origin::Decided && it.to == replicas && now.since(it.at) < ECHO;
        let mut since_outside = self.changes.iter().take_while(|it| it.origin != Origin::Outside);
        if replicas != replicas_then && !since_outside.any(is_echo) {
            let text =
                format!("Set from {replicas_then} to {replicas} by {}", writer.unwrap_or("another writer"));
            self.add_change(Change {
                at: now,
                from: replicas_then,
                to: replicas,
                origin: Origin::Outside,
                text,
            });
        }
        if replicas != replicas_then {
            self.forget_unwritten(replicas_then, replicas);
        }
        if replicas == target && self.health.write.is_some() {
            while self.changes.pop_front_if(|change| is_decided_from(change, replicas)).is_some() {}
        }
        if replicas != target && (replicas, target) != (replicas_then, target_then) {
            let origin = if decision.advice_only.is_some() { Origin::Advised } else { Origin::Decided };
            self.add_change(Change {
                at: now,
                from: replicas,
                to: target,
                origin,
                text: decision.to_string(),
            });
        }
        let latency = evidence.slos.first().map_or(evidence.p90, |status| status.observed);
        let [rate, planned_rate, latency] =
            [self.rates().map(|[rate, _]| rate), evidence.planned_rate, latency]
                .map(|it| it.map(|it| it as f32));
        // The last sample is always the present, and stays once it is far enough from the one before.
        if let Some([before, last]) =
            self.samples.len().checked_sub(2).map(|at| [at, at + 1].map(|at| self.samples[at].at))
            && last.since(before) < SAMPLE_INTERVAL
        {
            self.samples.pop_back();
        } else if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample { at: now, rate, planned_rate, latency, replicas, target });
    }

    /// While one write is under way no other is sent, so the other decisions from that count came to nothing.
    fn forget_unwritten(&mut self, from: u32, to: u32) {
        let mut is_from_then = true;
        self.changes.retain(|change| {
            is_from_then &= is_decided_from(change, from);
            !is_from_then || change.to == to
        });
    }

    fn add_change(&mut self, mut change: Change) {
        let is_wavering = |last: &mut Change| {
            [last.origin, change.origin] == [Origin::Advised; 2] && change.at.since(last.at) < ADVICE_SETTLES
        };
        change.at = self.changes.pop_front_if(is_wavering).map_or(change.at, |last| last.at);
        self.changes.truncate(MAX_CHANGES - 1);
        self.changes.push_front(change);
    }

    fn add_saving(&mut self, seconds: f64, decision: &Decision) {
        if decision.advice_only.is_none() || decision.reason == Reason::NoSlo {
            self.saving = None;
            return;
        }
        let cores = |replicas: u32| f64::from(replicas) * decision.evidence.cores_per_pod;
        let saving = self.saving.get_or_insert_default();
        saving.cores = cores(decision.replicas) - cores(decision.target);
        saving.core_hours += saving.cores * seconds / 3_600.0;
        saving.reserved_core_hours += cores(decision.replicas) * seconds / 3_600.0;
        saving.seconds += seconds;
    }
}

fn is_decided_from(change: &Change, replicas: u32) -> bool {
    change.origin == Origin::Decided && change.from == replicas
}

#[cfg(test)]
mod tests {
    use meshscale_core::{AdviceOnly, Evidence, Strategy};

    use super::*;

    fn after(advice_only: Option<AdviceOnly>, counts: impl IntoIterator<Item = (u32, u32)>) -> Past {
        let mut past = Past::default();
        for ((replicas, target), second) in counts.into_iter().zip(0..) {
            let evidence = Evidence {
                cores_per_pod: 0.5,
                rate: Some((second % 2) as f64),
                error_rate: Some(0.0),
                ..Evidence::default()
            };
            let decision = Decision {
                workload: WorkloadId::deployment("shop", "cart"),
                strategy: Strategy::Auto,
                replicas,
                wanted: target,
                target,
                reason: Reason::Load,
                hold: None,
                advice_only: advice_only.clone(),
                findings: Vec::new(),
                resizes: Vec::new(),
                evidence,
            };
            past.record(Time::from_secs(second), &decision, Some("kubectl"));
        }
        past
    }

    #[test]
    fn a_change_by_someone_else_is_told_from_a_late_write() {
        let past = after(None, [(2, 4), (2, 5), (4, 5), (5, 5), (9, 9), (4, 4)]);
        let outside = past.changes.iter().filter(|it| it.origin == Origin::Outside).map(|it| &it.text);
        assert_eq!(outside.collect::<Vec<_>>(), ["Set from 9 to 4 by kubectl", "Set from 5 to 9 by kubectl"]);
    }

    #[test]
    fn a_decision_that_a_slow_write_overtook_is_not_listed() {
        let past = after(None, [(4, 10), (4, 5), (10, 11), (11, 11)]);
        assert_eq!(past.changes.iter().map(|it| (it.from, it.to)).collect::<Vec<_>>(), [(10, 11), (4, 10)]);
    }

    #[test]
    fn an_hour_of_wavering_advice_adds_up_and_stays_bounded() {
        let past =
            after(Some(AdviceOnly::RecommendMode), (0..=3_600).map(|second| (10, 5 + 2 * (second % 2))));
        let saving = past.saving.unwrap();
        assert!((saving.core_hours - 2.0).abs() < 1e-6 && (saving.reserved_core_hours - 5.0).abs() < 1e-6);
        assert_eq!((past.samples.len(), past.rates()), (MAX_SAMPLES, Some([0.5, 0.0])));
        assert_eq!(past.changes[0].at.since(past.changes[MAX_CHANGES - 1].at), ADVICE_SETTLES * 19);
    }
}
