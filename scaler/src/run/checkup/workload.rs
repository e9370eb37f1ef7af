//! The faults of one workload.

use meshscale_core::size::SizeFinding;
use meshscale_core::{AdviceOnly, Decision, Finding, Hold, Mode, PodState, Reason, Workload};

use super::Advice;
use crate::insight::{FaultKind, bounds, shortfall, troubles};
use crate::names::FIELD_MANAGER;
use crate::run::history::Past;
use crate::watch::{Apply, Source};

pub fn advice(decision: &Decision, workload: &Workload, source: &Source, past: Option<&Past>) -> Vec<Advice> {
    let mut advice: Vec<_> = source.problems.iter().map(Advice::from).collect();
    advice.extend(past.iter().flat_map(|past| past.health.faults().cloned()));
    let mut add = |kind, cause: &str, fix: &str| advice.push(Advice::new(kind, cause, fix));
    let is_wanted = !workload.policy.slos.is_empty() || decision.reason != Reason::NoSlo;
    if let Some(cause) = past.and_then(Past::failing) {
        add(
            FaultKind::Failing,
            &cause,
            "run meshscale explain on it, and see the logs of its pods and its callees",
        );
    }
    if let Some(cause) = past.and_then(|past| past.health.lasting_miss()) {
        add(
            FaultKind::SloMissed,
            &cause,
            "run meshscale explain on it, which says what keeps it or its callees from growing",
        );
    }
    if is_wanted && decision.evidence.ready == 0 && workload.count(PodState::Unready) > 0 {
        add(FaultKind::NoneReady, "none of its pods is Ready any more", "see why with kubectl describe pod");
    }
    let is_silent = decision.evidence.ready > 0 && decision.evidence.rate.is_none();
    if is_silent && source.has_proxy {
        let fix = "check that its namespace is in the chart's namespaces, and that its pods can reach the scaler's Service";
        add(FaultKind::NoReports, "its pods have a proxy, but send no reports", fix);
    } else if is_silent && is_wanted {
        add(FaultKind::NoProxy, "its pods have no proxy", "turn on sidecar injection, and restart them");
    }
    if let Some(rival) = workload.rival.as_ref().filter(|_| is_wanted) {
        let cause = format!("{rival} also controls it, so it is only advised");
        add(FaultKind::RivalScaler, &cause, &take_over(rival, decision, workload, source));
    }
    let may_act = decision.advice_only.is_none() || workload.rival.is_some() && is_wanted;
    if let Some(apply) = source.replicas_applied.filter(|_| may_act) {
        let cause = "its manifest sets spec.replicas: each apply resets the count, and dropping the field resets it to 1";
        add(FaultKind::ReplicasInManifest, cause, &let_go_of_replicas(apply, decision, source));
    }
    if decision.advice_only == Some(AdviceOnly::Stateful) && is_wanted {
        let fix = "if it is safe to scale, annotate it with meshscale.dev/mode=auto; if not, with off";
        add(FaultKind::NotOptedIn, &AdviceOnly::Stateful.to_string(), fix);
    }
    if let Some(cause) = shortfall(decision).filter(|_| workload.policy.mode == Mode::Auto) {
        add(FaultKind::AtBound, &cause, "raise that bound, or loosen the SLO");
    }
    // Silence has been named above, with its cause.
    for finding in troubles(decision).filter(|it| !(is_silent && matches!(it, Finding::StaleData { .. }))) {
        let (kind, fix) = remedy(finding);
        add(kind, &finding.to_string(), fix);
    }
    advice
}

fn take_over(rival: &str, decision: &Decision, workload: &Workload, source: &Source) -> String {
    let Some((theirs_min, theirs_max)) = source.rival_bounds else {
        return format!("to let meshscale act, delete {rival}");
    };
    let (id, (min, max)) = (&decision.workload, bounds(&workload.policy, decision));
    if (min, max) == (theirs_min, theirs_max) {
        return format!("its bounds are carried over; to let meshscale act, delete {rival}");
    }
    let warning = (min < theirs_min || max > theirs_max)
        .then(|| format!(". As it stands, taking over would widen its bounds to {min} and {max}"));
    format!(
        "to take over, run `kubectl -n {} annotate --overwrite {} {} meshscale.dev/min-replicas={theirs_min} \
         meshscale.dev/max-replicas={theirs_max}`, then delete {rival}{}",
        id.namespace,
        id.kind.to_lowercase(),
        id.name,
        warning.unwrap_or_default(),
    )
}

/// Kubernetes resets a field that its last owner lets go of, so something else must own it first.
fn let_go_of_replicas(
    apply: Apply,
    Decision { workload: id, replicas, .. }: &Decision,
    source: &Source,
) -> String {
    if apply == Apply::ClientSide {
        return "remove it from the file, and before the next apply run `kubectl apply set-last-applied -f FILE`".into();
    }
    let count = serde_json::json!({
        "apiVersion": source.resource.api_version, "kind": *id.kind,
        "metadata": {"namespace": *id.namespace, "name": *id.name}, "spec": {"replicas": replicas},
    });
    format!(
        "run `echo '{count}' | kubectl apply --server-side --field-manager={FIELD_MANAGER} -f -`, then remove it from the file"
    )
}

fn remedy(finding: &Finding) -> (FaultKind, &'static str) {
    match finding {
        Finding::StaleData { .. } => (
            FaultKind::StaleData,
            "look for wasm errors in the logs of its proxies, and restart the silent pods",
        ),
        Finding::Unschedulable { .. } => (FaultKind::Unschedulable, "add nodes, or lower its pods' requests"),
        Finding::Crashing { .. } => (FaultKind::Crashing, "see why with kubectl describe pod"),
        Finding::Skew { .. } => {
            (FaultKind::Skew, "check for session affinity or consistent hashing in its DestinationRule")
        }
        Finding::SlowCallee { .. } => {
            (FaultKind::SlowCallee, "run meshscale explain on that service, and set its mode if it has none")
        }
        Finding::UnseenDownstream => {
            (FaultKind::DelayOutsideMesh, "look at what it calls over plain TCP, such as a database")
        }
        Finding::UnattainableSlo { .. } => {
            (FaultKind::UnattainableSlo, "loosen the SLO, or make requests faster")
        }
        Finding::RivalWriter { .. } => {
            (FaultKind::RivalWriter, "remove spec.replicas from the manifest that it applies")
        }
        Finding::SloGone => (FaultKind::NotOptedIn, "give it or a caller an slo, or scale it by hand"),
        Finding::ScaledAboveMax { .. } => {
            (FaultKind::AboveBound, "raise max-replicas to keep these pods, or scale it back")
        }
        Finding::LongHold { hold, .. } => (FaultKind::LongHold, remedy_for_hold(hold)),
        Finding::Size { finding } => remedy_for_size(finding),
    }
}

fn remedy_for_hold(hold: &Hold) -> &'static str {
    match hold {
        Hold::RollingOut => "finish or undo the rollout",
        Hold::CallerFailing { .. } => "mend that caller, or scale it to zero",
        Hold::DisruptionBudget => "let its PodDisruptionBudget allow one eviction",
        Hold::UnseenWork | Hold::OpenStreams => {
            "scale it to the count that this work needs, and set min-replicas to that"
        }
        _ => "run meshscale explain on it, and remove the cause",
    }
}

fn remedy_for_size(finding: &SizeFinding) -> (FaultKind, &'static str) {
    match finding {
        SizeFinding::NotResizable => {
            (FaultKind::NotResizable, "give its containers requests, on Kubernetes 1.33 or later")
        }
        SizeFinding::NoUsage { .. } => (
            FaultKind::NoUsage,
            "check that meshscale's agent runs on their nodes (the chart's agent.enabled=true), or remove meshscale.dev/resize",
        ),
        SizeFinding::NotApplied { .. } => (FaultKind::ResizeNotApplied, "add nodes, or use larger ones"),
        SizeFinding::Refused { .. } => {
            (FaultKind::ResizeRefused, "check the namespace's ResourceQuota and admission policies")
        }
        SizeFinding::WouldRestart { .. } => (
            FaultKind::WouldRestart,
            "set its resizePolicy to NotRequired, or leave that resource out of resize",
        ),
        SizeFinding::AtCeiling { .. } => {
            (FaultKind::AtCeiling, "raise max-cpu or max-memory, or the namespace's LimitRange")
        }
    }
}
