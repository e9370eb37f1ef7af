//! Puts each decision beside what the cluster and the history say of its workload.

use std::collections::{BTreeMap, BTreeSet};

use meshscale_core::{Decision, Hold, Mode, Pause, Pod, PodState, Reason, Slo, Workload, WorkloadId};

use super::access::Readable;
use super::health::missed_slo;
use super::history::{History, Past};
use crate::insight::{Detail, PauseSource, Paused, Row, State, shortfall, troubles};
use crate::pauses::Pauses;
use crate::watch::View;

/// What one caller may see of the latest round.
pub struct Summary<'a> {
    pub view: &'a View,
    pub decisions: &'a [Decision],
    pub history: &'a History,
    pub pauses: &'a Pauses,
    pub readable: &'a Readable,
}

impl<'a> Summary<'a> {
    pub fn visible(&self) -> impl Iterator<Item = &'a Decision> {
        self.decisions.iter().filter(|decision| self.readable.allows(&decision.workload.namespace))
    }

    pub fn rows(&self) -> Vec<Row> {
        self.visible().filter_map(|decision| self.row(decision)).collect()
    }

    /// Several kinds may share a name.
    pub fn details(&self, namespace: &str, name: &str) -> Vec<Detail> {
        let named =
            self.visible().filter(|it| *it.workload.namespace == *namespace && *it.workload.name == *name);
        named.filter_map(|decision| self.detail(decision)).collect()
    }

    /// `None` if the workload has gone since the decision.
    fn row(&self, decision: &Decision) -> Option<Row> {
        let (id, evidence) = (&decision.workload, &decision.evidence);
        let (workload, past) = (self.view.cluster.workloads.get(id)?, self.history.0.get(id));
        let rates = past.and_then(Past::rates);
        let mut pauses: Vec<_> = self.pauses.on(&id.namespace).collect();
        if self.view.is_stale || self.view.behind_unreadable_kinds.contains(id) {
            let source =
                if self.view.is_stale { PauseSource::BrokenWatch } else { PauseSource::UnreadableKind };
            pauses.push(Paused { scope: Pause::Shrinking, source, until: None });
        }
        let (state, trouble) = self.state(workload, decision, past, !pauses.is_empty());
        let called =
            evidence.callees.iter().filter_map(|callee| self.view.cluster.services.get(&callee.name));
        Some(Row {
            workload: id.clone(),
            mode: workload.policy.mode,
            slos: evidence.slos.iter().map(|status| status.slo).collect(),
            p50: evidence.p50,
            p90: evidence.p90,
            service_power: evidence.service_power,
            rate: rates.map(|[rate, _]| rate),
            ready: evidence.ready,
            replicas: decision.replicas,
            target: decision.target,
            state,
            trouble,
            pauses,
            estimated_saving: past.and_then(|past| past.saving),
            callees: called
                .flatten()
                .filter(|callee| self.readable.allows(&callee.namespace))
                .cloned()
                .collect(),
        })
    }

    /// With what is wrong, if it needs an operator.
    fn state(
        &self,
        workload: &Workload,
        decision: &Decision,
        past: Option<&Past>,
        is_paused: bool,
    ) -> (State, Option<String>) {
        let is_wanted = decision.reason != Reason::NoSlo;
        let (rates, failing) = (past.and_then(Past::rates), past.and_then(Past::failing));
        let missed = missed_slo(decision);
        let fault = past.and_then(|past| past.health.faults().next()).map(|fault| fault.cause.clone());
        let finding = fault.or_else(|| troubles(decision).next().map(ToString::to_string));
        let with_cause = |text: String| finding.iter().fold(text, |text, cause| format!("{text}; {cause}"));
        let is_expected = (!workload.policy.slos.is_empty() || is_wanted) && decision.replicas > 0;
        let is_acting = workload.policy.mode == Mode::Auto && decision.advice_only.is_none();
        let is_scaling =
            decision.change().is_some() || is_acting && decision.evidence.ready < decision.replicas;

        let trouble = |text: Option<String>| text.map(Some);
        let plain = |holds: bool| holds.then_some(None);
        [
            (State::BadAnnotation, trouble(self.problems(&decision.workload).next())),
            (State::Failing, trouble(failing.map(with_cause))),
            (State::OverSlo, trouble(missed.map(with_cause))),
            (State::Paused, plain(is_paused)),
            (State::NoData, rates.is_none().then(|| is_expected.then(|| "none of its pods reports".into()))),
            (State::Degraded, trouble(finding.clone())),
            (State::NoSlo, plain(!is_wanted)),
            (State::AtBound, trouble(shortfall(decision))),
            (State::Scaling, plain(is_scaling)),
            (State::Learning, plain(decision.reason == Reason::Learning)),
            (State::Advising, plain(!is_acting)),
            (State::Held, plain(decision.hold.as_ref().is_some_and(|hold| *hold != Hold::MinReplicas))),
        ]
        .into_iter()
        .find_map(|(state, trouble)| Some((state, trouble?)))
        .unwrap_or((State::Steady, None))
    }

    fn problems(&self, id: &WorkloadId) -> impl Iterator<Item = String> {
        let own = self.view.sources.get(id).map(|source| &source.problems);
        own.into_iter()
            .chain(self.view.namespace_problems.get(&id.namespace))
            .flatten()
            .map(ToString::to_string)
    }

    fn detail(&self, decision: &Decision) -> Option<Detail> {
        let (id, past) = (&decision.workload, self.history.0.get(&decision.workload));
        let (workload, source) = self.view.cluster.workloads.get(id).zip(self.view.sources.get(id))?;
        let requested = workload.cores_per_pod * f64::from(decision.evidence.ready);
        Some(Detail {
            row: self.row(decision)?,
            api_version: source.resource.api_version.clone(),
            policy: workload.policy.clone(),
            scheduled_floor: workload.scheduled_floor,
            decision: decision.clone(),
            problems: self.problems(id).collect(),
            serves: self.slos_upstream(id),
            cpu_utilisation: workload.cores_used.filter(|_| requested > 0.0).map(|used| used / requested),
            resized_pods: workload.pods.iter().filter(|pod| is_resized(pod)).count(),
            pods: workload.pods.clone(),
            changes: past.iter().flat_map(|past| past.changes().cloned()).collect(),
            samples: past.iter().flat_map(|past| past.samples.iter().copied()).collect(),
        })
    }

    fn slos_upstream(&self, id: &WorkloadId) -> Vec<(WorkloadId, Slo)> {
        let mut callers = BTreeMap::<_, Vec<_>>::new();
        for caller in self.visible() {
            caller.evidence.calls.iter().for_each(|call| callers.entry(&call.to).or_default().push(caller));
        }
        let (mut seen, mut waiting, mut slos) = (BTreeSet::from([id]), vec![id], Vec::new());
        while let Some(callee) = waiting.pop() {
            for caller in callers.get(callee).into_iter().flatten().filter(|it| seen.insert(&it.workload)) {
                slos.extend(caller.evidence.slos.iter().map(|status| (caller.workload.clone(), status.slo)));
                waiting.push(&caller.workload);
            }
        }
        slos
    }
}

fn is_resized(pod: &Pod) -> bool {
    let mut containers = pod.size.iter().flat_map(|size| &size.containers);
    pod.state != PodState::Terminating
        && containers.any(|container| {
            let (wanted, original) = (container.wanted, container.original);
            wanted.cpu != original.cpu
                || wanted.memory.request < original.memory.request
                || wanted.memory.limit < original.memory.limit
        })
}
