//! Tells users of conditions that last: once when each begins, and not every second.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use meshscale_core::{Decision, Finding, Mode, Time, WorkloadId};
use tracing::info;

use super::events::{Events, Severity};
use crate::watch::View;

/// Events expire after an hour.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// Most findings also show for a moment while pods start.
const FINDING_PATIENCE: Duration = Duration::from_secs(10);
const ADVICE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Notices {
    /// By the object's namespace and UID, and the problem's text.
    problems: BTreeMap<(Arc<str>, Arc<str>, String), Time>,
    findings: BTreeMap<(WorkloadId, String), Condition>,
    advice: BTreeMap<WorkloadId, (u32, Time)>,
}

struct Condition {
    /// Absent while it does not hold.
    since: Option<Time>,
    told_at: Option<Time>,
}

impl Notices {
    pub fn tell(&mut self, now: Time, view: &View, decisions: &[Decision], events: &Events) {
        self.tell_problems(now, view, events);
        self.tell_findings(now, view, decisions, events);
        self.advice.retain(|id, _| view.sources.contains_key(id));
        for decision in decisions.iter().filter(|it| it.advice_only.is_some() && it.target != it.replicas) {
            let WorkloadId { namespace, name, kind } = &decision.workload;
            let last = self.advice.get(&decision.workload);
            if last.is_none_or(|(target, at)| *target != decision.target && now.since(*at) >= ADVICE_INTERVAL)
            {
                self.advice.insert(decision.workload.clone(), (decision.target, now));
                info!(
                    namespace = &**namespace,
                    kind = &**kind,
                    name = &**name,
                    reason = "Recommended",
                    "{decision}"
                );
            }
        }
    }

    fn tell_problems(&mut self, now: Time, view: &View, events: &Events) {
        let broken = view.sources.iter().filter(|(_, source)| !source.problems.is_empty());
        let of_workloads = broken
            .map(|(id, source)| (&id.namespace, source.uid.as_str(), source.reference(id), &source.problems));
        let of_namespaces = view.namespace_problems.iter().map(|(name, problems)| {
            // Set in its own namespace, where its users look for Events.
            let [api_version, kind, namespace, own] =
                ["v1", "Namespace", name, name].map(|text| Some(text.into()));
            (
                name,
                "",
                ObjectReference { api_version, kind, namespace, name: own, ..Default::default() },
                problems,
            )
        });
        let before = std::mem::take(&mut self.problems);
        for (namespace, uid, object, problems) in of_workloads.chain(of_namespaces) {
            for problem in problems {
                let key = (namespace.clone(), uid.into(), problem.to_string());
                let told_at = before.get(&key).copied().filter(|at| now.since(*at) < REPEAT_INTERVAL);
                if told_at.is_none() {
                    events.publish(object.clone(), Severity::Warning, "InvalidAnnotation", &key.2);
                }
                self.problems.insert(key, told_at.unwrap_or(now));
            }
        }
    }

    fn tell_findings(&mut self, now: Time, view: &View, decisions: &[Decision], events: &Events) {
        let mut before = std::mem::take(&mut self.findings);
        let opted_in =
            decisions.iter().filter(|it| view.cluster.workloads[&it.workload].policy.mode == Mode::Auto);
        for Decision { workload, findings, advice_only, .. } in opted_in {
            let rival =
                advice_only.as_ref().filter(|why| matches!(why, meshscale_core::AdviceOnly::Rival { .. }));
            let findings = findings.iter().filter(|it| advice_only.is_none() || **it == Finding::SloGone);
            let texts = findings.map(|finding| (kind_of(finding), finding.to_string()));
            for (kind, text) in texts.chain(rival.map(|why| (kind_of(why), format!("only advising: {why}"))))
            {
                let key = (workload.clone(), kind);
                let known = before.remove(&key).or_else(|| self.findings.remove(&key));
                let mut condition = known.unwrap_or(Condition { since: None, told_at: None });
                if now.since(*condition.since.get_or_insert(now)) >= FINDING_PATIENCE
                    && condition.may_tell(now)
                {
                    condition.told_at = Some(now);
                    events.publish(
                        view.sources[workload].reference(workload),
                        Severity::Warning,
                        "NeedsAttention",
                        &text,
                    );
                }
                self.findings.insert(key, condition);
            }
        }
        // One that comes and goes is not told each time.
        let lapsed = before.into_iter().filter(|(_, condition)| !condition.may_tell(now));
        self.findings.extend(lapsed.map(|(key, condition)| (key, Condition { since: None, ..condition })));
    }
}

impl Condition {
    fn may_tell(&self, now: Time) -> bool {
        self.told_at.is_none_or(|told_at| now.since(told_at) >= REPEAT_INTERVAL)
    }
}

/// The name of a variant, without the numbers that change each second.
fn kind_of(value: &impl serde::Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    format!("{}{}{}", value["kind"], value["finding"]["kind"], value["hold"]["kind"])
}
