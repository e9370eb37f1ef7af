//! What `meshscale doctor` finds, each with its fix.

use std::collections::BTreeSet;
use std::time::Duration;

use meshscale_core::{AdviceOnly, Decision, Finding, Hold, Mode, Pause, Reason, Workload};

use super::access::{Readable, is_allowed};
use super::scaler::{FIELD_MANAGER, Scaler};
use crate::connection::within;
use crate::insight::{Fault, bounds};
use crate::pauses::EVERYWHERE;
use crate::watch::{Apply, Source, View};

const REVIEW_TIMEOUT: Duration = Duration::from_secs(2);

/// A cause and its fix.
type Advice = (String, String);

pub async fn faults(scaler: &Scaler, view: &View, decisions: &[Decision], readable: &Readable) -> Vec<Fault> {
    let mut faults = Vec::new();
    let mut add = |namespace, subject: &str, (cause, fix): Advice| {
        faults.push(Fault { namespace, subject: subject.into(), cause, fix })
    };

    // These name objects of any namespace.
    if view.sources.keys().all(|id| readable.allows(&id.namespace)) {
        for table in &scaler.index.lock().await.tables {
            let fix = "grant it list and watch; for a custom kind, add it to the chart's customKinds";
            table.refusal.iter().for_each(|cause| add(None, "the scaler", (cause.clone(), fix.into())));
        }
        for (class, tally) in scaler.refusals.recent() {
            let cause = format!(
                "reports were refused, {} in all; the last because {}",
                tally.count, tally.last_cause
            );
            fix_for_refusals(class)
                .into_iter()
                .for_each(|fix| add(None, "the scaler", (cause.clone(), fix.into())));
        }
    }
    if view.is_stale {
        let cause = "a watch of the cluster is broken, so nothing shrinks";
        add(None, "the scaler", (cause.into(), "see its log, which names the kind and the cause".into()));
    }
    // A pause with an end needs no reminder.
    let pauses = scaler.pauses.borrow().clone().unwrap_or_default();
    for (key, entry) in pauses.0.iter().filter(|(_, entry)| entry.until.is_none()) {
        let what = if entry.scope == Pause::Shrinking { "shrinking is" } else { "all changes are" };
        let cause = format!("{what} paused with no end");
        if key == EVERYWHERE {
            add(None, "Every namespace", (cause, "run `meshscale resume -A`".into()));
        } else if readable.allows(key) {
            let fix = format!("run `meshscale resume -n {key}`");
            add(Some(key.as_str().into()), &format!("Namespace {key}"), (cause, fix));
        }
    }
    for (namespace, problems) in view.namespace_problems.iter().filter(|(name, _)| readable.allows(name)) {
        for problem in problems {
            add(
                Some(namespace.clone()),
                &format!("Namespace {namespace}"),
                (format!("{}: {}", problem.key, problem.cause), problem.fix.clone()),
            );
        }
    }
    let mut acted_in = BTreeSet::new();
    for decision in decisions.iter().filter(|decision| readable.allows(&decision.workload.namespace)) {
        let id = &decision.workload;
        let Some((workload, source)) = view.cluster.workloads.get(id).zip(view.sources.get(id)) else {
            continue;
        };
        for advice in of_workload(decision, workload, source) {
            add(Some(id.namespace.clone()), &format!("{} {id}", id.kind), advice);
        }
        if decision.advice_only.is_none() {
            acted_in.insert((
                id.namespace.clone(),
                source.resource.group.clone(),
                source.resource.plural.clone(),
            ));
        }
    }
    let mut reviews = Vec::new();
    for (namespace, group, plural) in &acted_in {
        let review = is_allowed(
            scaler.client.clone(),
            Some(namespace.to_string()),
            ["update", group, plural, "scale"],
        );
        reviews.push(within(REVIEW_TIMEOUT, review));
    }
    for ((namespace, _, plural), review) in acted_in.iter().zip(futures_util::future::join_all(reviews).await)
    {
        if review.is_ok_and(|is_allowed| !is_allowed) {
            let fix = "add the namespace to the chart's actIn, or the kind to its customKinds";
            add(
                Some(namespace.clone()),
                &format!("Namespace {namespace}"),
                (format!("the scaler may not update {plural}/scale"), fix.into()),
            );
        }
    }
    faults
}

/// `None` for refusals that are normal as pods come and go.
fn fix_for_refusals(class: &str) -> Option<&'static str> {
    Some(match class {
        "no_proxy" => {
            "check that the scaler's pods have an istio-proxy container; with revisions, set istio.io/rev in scaler.podLabels"
        }
        "no_identity" => "check that the sender uses mTLS, and that istio.trustDomain is the mesh's",
        "wrong_identity" => "find out why that service account reports for a pod that is not its own",
        "not_a_peer" => "restart the scaler's pods so that they share one key, and check their nodes' clocks",
        "not_an_agent" => "find out what calls the agents' port; agents need Kubernetes 1.33 or later",
        "no_review" => "let the scaler create TokenReviews, as the chart does with agent.enabled",
        "invalid" | "too_large" => "upgrade the scaler to the filter's version",
        "overloaded" => "give the scaler more CPU, or split the mesh over several",
        _ => return None,
    })
}

fn of_workload(decision: &Decision, workload: &Workload, source: &Source) -> Vec<Advice> {
    let mut advice: Vec<_> =
        source.problems.iter().map(|it| (format!("{}: {}", it.key, it.cause), it.fix.clone())).collect();
    let is_wanted = !workload.policy.slos.is_empty() || decision.reason != Reason::NoSlo;
    let is_silent = decision.evidence.ready > 0 && decision.evidence.rate.is_none();
    if is_silent && source.has_proxy {
        let fix = "check that its namespace is in the chart's namespaces, and that its pods can reach the scaler's Service";
        advice.push(("its pods have a proxy, but send no reports".into(), fix.into()));
    } else if is_silent && is_wanted {
        advice.push(("its pods have no proxy".into(), "turn on sidecar injection, and restart them".into()));
    }
    if let Some(rival) = workload.rival.as_ref().filter(|_| is_wanted) {
        advice.push((
            format!("{rival} also controls it, so it is only advised"),
            take_over(rival, decision, workload, source),
        ));
    }
    let may_act = decision.advice_only.is_none() || workload.rival.is_some() && is_wanted;
    if let Some(apply) = source.replicas_applied.filter(|_| may_act) {
        let cause = "its manifest sets spec.replicas: each apply resets the count, and dropping the field resets it to 1";
        advice.push((cause.into(), let_go_of_replicas(apply, decision, source)));
    }
    if decision.advice_only == Some(AdviceOnly::Stateful) && is_wanted {
        advice.push((
            AdviceOnly::Stateful.to_string(),
            "if it is safe to scale, annotate it with meshscale.dev/mode=auto; if not, with off".into(),
        ));
    }
    if let (Some(hold @ (Hold::MaxReplicas | Hold::CoreBudget)), Mode::Auto) =
        (&decision.hold, workload.policy.mode)
    {
        advice.push((
            format!("it needs more replicas than {}, but {hold}", decision.target),
            "raise that bound, or loosen the SLO".into(),
        ));
    }
    let findings = decision.findings.iter().filter(|_| is_wanted && !is_silent);
    advice.extend(findings.map(|finding| (finding.to_string(), fix_for(finding).into())));
    advice
}

fn take_over(rival: &str, decision: &Decision, workload: &Workload, source: &Source) -> String {
    let Some((theirs_min, theirs_max)) = source.rival_bounds else {
        return format!("to let meshscale act, delete {rival}");
    };
    let (id, (min, max)) = (&decision.workload, bounds(&workload.policy));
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

fn fix_for(finding: &Finding) -> &'static str {
    match finding {
        Finding::StaleData { .. } => {
            "look for wasm errors in the logs of its proxies, and restart the silent pods"
        }
        Finding::Unschedulable { .. } => "add nodes, or lower its pods' requests",
        Finding::Crashing { .. } => "see why with kubectl describe pod",
        Finding::Skew { .. } => "check for session affinity or consistent hashing in its DestinationRule",
        Finding::SlowCallee { .. } => "run meshscale explain on that service, and let meshscale manage it",
        Finding::UnseenDownstream => "look at what it calls over plain TCP, such as a database",
        Finding::UnattainableSlo { .. } => "loosen the SLO, or make requests faster",
        Finding::Size { finding } => finding.fix(),
        Finding::RivalWriter { .. } => "remove spec.replicas from the manifest that it applies",
    }
}

#[cfg(test)]
mod tests {
    use meshscale_core::Policy;
    use meshscale_sim::{Scenario, Simulation};

    use super::*;

    /// Telling this from a queue takes more requests than the local mesh can spare.
    #[test]
    fn a_slow_database_outside_the_mesh_is_found() {
        let yaml = "duration: 5m
slo: {service: api, percentile: 90, latency: 200ms}
load: {rps: 300}
services:
  api: {work: 8ms, replicas: {initial: 4}, calls: [{to: database}]}
  database: {work: 5ms, workers: 8, sidecar: false}
events: [{at: 3m, service: database, delay: 495ms}]";
        let (scenario, setup) =
            (Scenario::parse("slow", yaml, "".as_ref()).unwrap(), "auto".parse().unwrap());
        let mut simulation = Simulation::new(&scenario, &setup);
        while simulation.step().is_some() {}
        let source = Source {
            resource: kube::api::ApiResource::erase::<k8s_openapi::api::apps::v1::Deployment>(&()).into(),
            uid: String::new(),
            generation: 1,
            problems: Vec::new(),
            has_proxy: true,
            rival_bounds: None,
            replicas_applied: None,
        };
        let advice = of_workload(&simulation.decisions()[0], &Workload::new(4, Policy::default()), &source);
        assert!(
            advice.iter().any(|(cause, fix)| cause.contains("outside the mesh") && fix.contains("database")),
            "{advice:?}"
        );
    }
}
