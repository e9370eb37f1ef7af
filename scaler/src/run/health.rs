//! What is wrong with a workload that one round's decision does not show. `status`, `doctor` and the metrics
//! all read it here.

use std::time::Duration;

use meshscale_core::{Decision, PodState, Reason, SloStatus, Time, Workload};

use super::checkup::Advice;
use crate::insight::{FaultKind, latency_over};
use crate::watch::Source;

/// A surge may break an SLO until new pods start. Missing it in this many of the last 64 rounds is a fault.
const MISSED_ROUNDS: u32 = 30;
/// Slow requests end seldom, so the misses are kept through this long without a latency.
const MISSES_KEPT: Duration = Duration::from_secs(300);
/// A StatefulSet creates its next pod as soon as the others are Ready.
const POD_CREATED_WITHIN: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Health {
    /// A bit for each of the last rounds that had a latency.
    misses: u64,
    last_measured: Time,
    last_miss: String,
    lacks_pods_since: Option<Time>,
    /// Why the last write fell short. It stands while a change is still wanted.
    pub write: Option<Advice>,
    pods: Option<Advice>,
    pub removed_annotations: Option<Advice>,
}

impl Health {
    pub fn update(&mut self, now: Time, decision: &Decision, workload: &Workload, source: &Source) {
        if decision.evidence.slos.iter().any(|status| status.observed.is_some()) {
            let miss = missed_slo(decision);
            (self.misses, self.last_measured) = (self.misses << 1 | u64::from(miss.is_some()), now);
            miss.into_iter().for_each(|text| self.last_miss = text);
        } else if decision.evidence.slos.is_empty() || !now.is_within(MISSES_KEPT, self.last_measured) {
            self.misses = 0;
        }
        self.write.take_if(|_| decision.change().is_none());

        // Unlike the other kinds, a StatefulSet has no condition that tells of a refused pod.
        let (ready, replicas) = (workload.count(PodState::Ready), workload.replicas);
        let lacks_pods = *decision.workload.kind == *"StatefulSet"
            && ready as usize == workload.pods.len()
            && ready < replicas;
        self.lacks_pods_since = lacks_pods.then(|| self.lacks_pods_since.unwrap_or(now));
        let is_overdue = self.lacks_pods_since.is_some_and(|since| now.since(since) >= POD_CREATED_WITHIN);
        let why = source
            .pod_refusal
            .clone()
            .or_else(|| is_overdue.then(|| format!("it has {ready} of {replicas}")));
        let matters = decision.advice_only.is_none() || decision.reason != Reason::NoSlo;
        self.pods = why.filter(|_| matters).map(|why| {
            let fix = "raise the namespace's ResourceQuota, or mend what else its FailedCreate Events name";
            Advice::new(FaultKind::PodsRefused, &format!("its pods cannot be created: {why}"), fix)
        });
    }

    /// What keeps it from the pods that were decided on.
    pub fn obstacles(&self) -> impl Iterator<Item = &Advice> {
        self.write.iter().chain(&self.pods)
    }

    pub fn faults(&self) -> impl Iterator<Item = &Advice> {
        self.obstacles().chain(&self.removed_annotations)
    }

    pub fn lasting_miss(&self) -> Option<String> {
        let rounds = self.misses.count_ones();
        (rounds >= MISSED_ROUNDS).then(|| {
            format!("it has missed its SLO for {rounds} of the last {} s: {}", u64::BITS, self.last_miss)
        })
    }
}

/// The first target that the last ten seconds missed.
pub fn missed_slo(decision: &Decision) -> Option<String> {
    decision.evidence.slos.iter().find_map(|SloStatus { slo, observed }| {
        let observed = observed.filter(|&seconds| seconds > slo.latency.as_secs_f64())?;
        Some(format!(
            "p{} is {}, against {:?}",
            slo.percentile,
            latency_over(observed, slo.latency),
            slo.latency
        ))
    })
}
