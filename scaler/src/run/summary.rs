//! Puts a decision beside what the cluster says of its workload.

use meshscale_core::{Decision, Reason, SloStatus, Workload};

use super::history::Past;
use crate::insight::{Detail, Row, State};
use crate::watch::View;

/// `None` if the workload has gone since the decision.
pub fn row(view: &View, decision: &Decision) -> Option<Row> {
    let (workload, evidence) = (view.cluster.workloads.get(&decision.workload)?, &decision.evidence);
    let called = evidence.callees.iter().filter_map(|callee| view.cluster.services.get(&callee.name));
    let saved = (f64::from(decision.replicas) - f64::from(decision.target)) * evidence.cores_per_pod;
    Some(Row {
        workload: decision.workload.clone(),
        mode: workload.policy.mode,
        slos: evidence.slos.iter().map(|status| status.slo).collect(),
        p50: evidence.p50,
        p90: evidence.p90,
        service_power: evidence.service_power,
        rate: evidence.rate,
        replicas: decision.replicas,
        target: decision.target,
        state: state(workload, decision),
        estimated_cores_saved: (decision.advice_only.is_some() && saved != 0.0).then_some(saved),
        callees: called.flatten().cloned().collect(),
    })
}

fn state(workload: &Workload, decision: &Decision) -> State {
    let is_missed = |status: &SloStatus| status.observed > Some(status.slo.latency.as_secs_f64());
    [
        (State::BadAnnotation, workload.policy_is_broken),
        (State::Paused, workload.pause.is_some()),
        (State::NoData, decision.evidence.rate.is_none()),
        (State::MissingSlo, decision.evidence.slos.iter().any(is_missed)),
        (State::Scaling, decision.change().is_some()),
        (State::NoSlo, decision.reason == Reason::NoSlo),
        (State::Learning, decision.reason == Reason::Learning),
        (State::Advising, decision.advice_only.is_some()),
        (State::Held, decision.hold.is_some()),
    ]
    .into_iter()
    .find_map(|(state, holds)| holds.then_some(state))
    .unwrap_or(State::Steady)
}

pub fn detail(view: &View, decision: &Decision, past: Option<&Past>) -> Option<Detail> {
    let id = &decision.workload;
    let (workload, source) = view.cluster.workloads.get(id).zip(view.sources.get(id))?;
    let problems =
        source.problems.iter().chain(view.namespace_problems.get(&id.namespace).into_iter().flatten());
    let requested = workload.cores_per_pod * f64::from(decision.evidence.ready);
    Some(Detail {
        row: row(view, decision)?,
        api_version: source.resource.api_version.clone(),
        policy: workload.policy.clone(),
        decision: decision.clone(),
        problems: problems.map(ToString::to_string).collect(),
        cpu_utilisation: workload.cores_used.filter(|_| requested > 0.0).map(|used| used / requested),
        changes: past.iter().flat_map(|past| past.changes.iter().cloned()).collect(),
        samples: past.iter().flat_map(|past| past.samples.iter().copied()).collect(),
    })
}
