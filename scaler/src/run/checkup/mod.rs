//! What `meshscale doctor` finds, each with its fix.

mod workload;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use meshscale_core::policy::Problem;
use meshscale_core::{Decision, Pause};

use super::access::{Readable, is_allowed};
use super::scaler::Scaler;
use crate::connection::within;
use crate::insight::{Fault, FaultKind};
use crate::pauses::EVERYWHERE;
use crate::watch::View;

const REVIEW_TIMEOUT: Duration = Duration::from_secs(2);

/// A fault that has no subject yet.
#[derive(Clone)]
pub struct Advice {
    kind: FaultKind,
    pub cause: String,
    pub fix: String,
}

impl Advice {
    pub fn new(kind: FaultKind, cause: &str, fix: &str) -> Self {
        Self { kind, cause: cause.into(), fix: fix.into() }
    }

    fn about(self, namespace: Option<Arc<str>>, subject: &str) -> Fault {
        Fault { kind: self.kind, namespace, subject: subject.into(), cause: self.cause, fix: self.fix }
    }

    fn about_namespace(self, namespace: &str) -> Fault {
        self.about(Some(namespace.into()), &format!("Namespace {namespace}"))
    }
}

impl From<&Problem> for Advice {
    fn from(Problem { key, cause, fix }: &Problem) -> Self {
        Self::new(FaultKind::BadAnnotation, &format!("{key}: {cause}"), fix)
    }
}

pub async fn faults(scaler: &Scaler, view: &View, decisions: &[Decision], readable: &Readable) -> Vec<Fault> {
    let own = of_the_scaler(scaler, view, readable).await.into_iter();
    let mut faults: Vec<_> = own.map(|advice| advice.about(None, "the scaler")).collect();
    faults.extend(endless_pauses(scaler, readable));
    for (namespace, problems) in view.namespace_problems.iter().filter(|(name, _)| readable.allows(name)) {
        faults.extend(problems.iter().map(|problem| Advice::from(problem).about_namespace(namespace)));
    }
    let mut acted_in = BTreeSet::new();
    let history = scaler.history.lock().await;
    for decision in decisions.iter().filter(|decision| readable.allows(&decision.workload.namespace)) {
        let id = &decision.workload;
        let Some((workload, source)) = view.cluster.workloads.get(id).zip(view.sources.get(id)) else {
            continue;
        };
        let advice = workload::advice(decision, workload, source, history.0.get(id)).into_iter();
        faults.extend(advice.map(|it| it.about(Some(id.namespace.clone()), &format!("{} {id}", id.kind))));
        if decision.advice_only.is_none() {
            acted_in.insert([&*id.namespace, &source.resource.group, &source.resource.plural]);
        }
    }
    drop(history);
    let reviews: Vec<_> = acted_in.into_iter().map(|place| missing_right(scaler, place)).collect();
    for missing in join_all(reviews).await.into_iter().flatten() {
        // The missing right is why the writes there are refused.
        faults.retain(|it| !matches!(it.kind, FaultKind::WriteRefused) || it.namespace != missing.namespace);
        faults.push(missing);
    }
    faults
}

async fn of_the_scaler(scaler: &Scaler, view: &View, readable: &Readable) -> Vec<Advice> {
    let mut advice = Vec::new();
    // These name objects of any namespace.
    if view.sources.keys().all(|id| readable.allows(&id.namespace)) {
        for table in &scaler.index.lock().await.tables {
            let fix = "grant it list and watch; for a custom kind, add it to the chart's customKinds";
            advice.extend(table.refusal.iter().map(|cause| Advice::new(FaultKind::CannotList, cause, fix)));
            advice.extend(table.failure.iter().map(|cause| {
                let cause = format!("it cannot read {}: {cause}", table.resource.plural);
                let fix = "mend what the cause names, such as the kind's conversion webhook";
                Advice::new(FaultKind::BrokenWatch, &cause, fix)
            }));
        }
        for (class, tally) in scaler.refusals.recent() {
            let cause = format!(
                "reports were refused, {} in all; the last because {}",
                tally.count, tally.last_cause
            );
            advice.extend(remedy_for_refusals(class).map(|(kind, fix)| Advice::new(kind, &cause, fix)));
        }
    }
    if let Some(cause) = &*scaler.checkpoint_failure.borrow() {
        let fix = "let it read and write ConfigMaps in its namespace; until then a restart loses what it has learned";
        advice.push(Advice::new(FaultKind::CheckpointNotSaved, cause, fix));
    }
    if view.is_stale {
        let cause = "a watch of the cluster is broken, so nothing shrinks";
        advice.push(Advice::new(
            FaultKind::BrokenWatch,
            cause,
            "see its log, which names the kind and the cause",
        ));
    }
    advice
}

/// A pause with an end needs no reminder.
fn endless_pauses(scaler: &Scaler, readable: &Readable) -> Vec<Fault> {
    let mut faults = Vec::new();
    let pauses = scaler.pauses.borrow().clone().unwrap_or_default();
    for (key, entry) in pauses.0.iter().filter(|(_, entry)| entry.until.is_none()) {
        let what = if entry.scope == Pause::Shrinking { "shrinking is" } else { "all changes are" };
        let advice =
            |fix: &str| Advice::new(FaultKind::EndlessPause, &format!("{what} paused with no end"), fix);
        if key == EVERYWHERE {
            faults.push(advice("run `meshscale resume -A`").about(None, "Every namespace"));
        } else if readable.allows(key) {
            faults.push(advice(&format!("run `meshscale resume -n {key}`")).about_namespace(key));
        }
    }
    faults
}

async fn missing_right(scaler: &Scaler, [namespace, group, plural]: [&str; 3]) -> Option<Fault> {
    let review =
        is_allowed(scaler.client.clone(), Some(namespace.into()), ["update", group, plural, "scale"]);
    let is_refused = !within(REVIEW_TIMEOUT, review).await.ok()?;
    let cause = format!("the scaler may not update {plural}/scale");
    let fix = "add the namespace to the chart's actIn, or the kind to its customKinds";
    is_refused.then(|| Advice::new(FaultKind::CannotScale, &cause, fix).about_namespace(namespace))
}

/// `None` for refusals that are normal as pods come and go.
fn remedy_for_refusals(class: &str) -> Option<(FaultKind, &'static str)> {
    Some(match class {
        "no_proxy" => (
            FaultKind::ScalerHasNoProxy,
            "check that the scaler's pods have an istio-proxy container; with revisions, set istio.io/rev in scaler.podLabels",
        ),
        "no_identity" => (
            FaultKind::NoIdentity,
            "check that the sender uses mTLS, and that istio.trustDomain is the mesh's",
        ),
        "wrong_identity" => (
            FaultKind::WrongIdentity,
            "find out why that service account reports for a pod that is not its own",
        ),
        "not_a_peer" => (
            FaultKind::NotAPeer,
            "restart the scaler's pods so that they share one key, and check their nodes' clocks",
        ),
        "not_an_agent" => (
            FaultKind::NotAnAgent,
            "find out what calls the agents' port; agents need Kubernetes 1.33 or later",
        ),
        "no_review" => (
            FaultKind::NoTokenReview,
            "let the scaler create TokenReviews, as the chart does with agent.enabled",
        ),
        "invalid" | "too_large" => (FaultKind::InvalidReport, "upgrade the scaler to the filter's version"),
        "overloaded" => (FaultKind::Overloaded, "give the scaler more CPU, or split the mesh over several"),
        _ => return None,
    })
}
