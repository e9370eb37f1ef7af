//! `/metrics`. Labels hold only the names of workloads, which the API server vouches for, and fixed words.

use std::sync::atomic::Ordering;

use meshscale_core::{Decision, Finding, Workload};
use prometheus::core::Collector;
use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder};

use super::health::Health;
use super::refusal::Refusal;
use super::scaler::Scaler;
use crate::insight::shortfall;

/// Prometheus gives `namespace` to the scaler's own.
const LABELS: [&str; 3] = ["workload_namespace", "workload", "kind"];

type Reading = fn(&Decision, &Workload) -> Option<f64>;

/// One series for each workload that has a value.
const OF_WORKLOADS: [(&str, &str, Reading); 16] = [
    ("replicas", "The count in the workload's spec", |it, _| Some(it.replicas.into())),
    ("wanted_replicas", "The count that meshscale sets, or would set", |it, _| Some(it.target.into())),
    ("acting", "1 unless the workload is only advised", |it, _| flag(it.advice_only.is_none())),
    ("pod_cpu_cores", "Cores that one pod reserves", |it, _| Some(it.evidence.cores_per_pod)),
    ("load_requests_per_second", "The load now", |it, _| it.evidence.rate),
    ("errors_per_second", "Requests that fail now", |it, _| it.evidence.error_rate),
    ("planned_requests_per_second", "The forecast load, with its margin", |it, _| it.evidence.planned_rate),
    ("pod_capacity_requests_per_second", "The learned capacity of a pod", |it, _| {
        it.evidence.capacity_per_pod
    }),
    ("service_power_ratio", "Median latency over the 90th percentile", |it, _| it.evidence.service_power),
    ("median_latency_seconds", "Over the last ten seconds", |it, _| it.evidence.p50),
    ("tail_latency_seconds", "The 90th percentile, over the last ten seconds", |it, _| it.evidence.p90),
    ("slo_usage_ratio", "Latency over its target, for the SLO nearest to being missed", |it, _| {
        let usages = it
            .evidence
            .slos
            .iter()
            .filter_map(|status| Some(status.observed? / status.slo.latency.as_secs_f64()));
        usages.reduce(f64::max)
    }),
    ("data_stale", "1 if some Ready pods do not report", |it, _| {
        flag(it.findings.iter().any(|finding| matches!(finding, Finding::StaleData { .. })))
    }),
    ("policy_invalid", "1 if its annotations, or its namespace's, have an error", |_, it| {
        flag(it.policy_is_broken)
    }),
    ("at_upper_bound", "1 if max-replicas or max-cores holds it below what it needs", |it, _| {
        flag(shortfall(it).is_some())
    }),
    ("paused", "1 if shrinking or all changes are paused", |_, it| flag(it.pause.is_some())),
];

type Sign = fn(&Health) -> bool;

const OF_HEALTH: [(&str, &str, Sign); 2] = [
    ("scaling_blocked", "1 if its writes are refused or altered, or its pods cannot be created", |it| {
        it.obstacles().next().is_some()
    }),
    ("annotations_removed", "1 if it was in auto and has lost its annotations", |it| {
        it.removed_annotations.is_some()
    }),
];

fn flag(is_so: bool) -> Option<f64> {
    Some(u8::from(is_so).into())
}

/// Built afresh for each scrape, so that a deleted workload or a lost Lease leaves no series behind.
pub async fn render(scaler: &Scaler) -> prometheus::Result<String> {
    let (registry, counts) = (Registry::new_custom(Some("meshscale".into()), None)?, &scaler.counts);
    for (name, help, count) in [
        ("reports_total", "Reports that this replica counted while leading", &counts.reports),
        ("scale_writes_total", "Changes of replicas that were written", &counts.writes),
        (
            "scale_write_failures_total",
            "Changes of replicas that were refused or timed out",
            &counts.failed_writes,
        ),
        ("resizes_total", "Resizes of pods that were written", &counts.resizes),
        ("resize_failures_total", "Resizes of pods that were refused or timed out", &counts.failed_resizes),
    ] {
        registered(&registry, IntCounter::new(name, help)?)?.inc_by(count.load(Ordering::Relaxed));
    }
    let refused = IntCounterVec::new(
        Opts::new("refused_reports_total", "Reports that this replica refused"),
        &["class"],
    )?;
    let refused = registered(&registry, refused)?;
    // Prometheus sees no rise in a counter that first appears at 1.
    Refusal::CLASSES.iter().for_each(|class| refused.with_label_values(&[class]).reset());
    for (class, tally) in scaler.refusals.all() {
        refused.with_label_values(&[class]).inc_by(tally.count);
    }
    let is_leader = scaler.leadership().time_to_write().is_some();
    for (name, help, value) in [
        ("leader", "1 on the replica that may write", u8::from(is_leader).into()),
        (
            "checkpoint_failing",
            "1 if this replica leads and cannot save its checkpoint",
            u8::from(scaler.checkpoint_failure.borrow().is_some()).into(),
        ),
        (
            "round_duration_seconds",
            "How long the last round took",
            counts.last_round_micros.load(Ordering::Relaxed) as f64 / 1e6,
        ),
    ] {
        registered(&registry, Gauge::new(name, help)?)?.set(value);
    }
    if let Some((view, decisions)) = scaler.view().zip(scaler.decisions()).filter(|_| is_leader) {
        for (name, help, reading) in OF_WORKLOADS {
            let gauges = registered(&registry, GaugeVec::new(Opts::new(name, help), &LABELS)?)?;
            for decision in decisions.iter() {
                let id = &decision.workload;
                if let Some(value) =
                    view.cluster.workloads.get(id).and_then(|workload| reading(decision, workload))
                {
                    gauges.with_label_values(&[&id.namespace, &id.name, &id.kind]).set(value);
                }
            }
        }
        let history = scaler.history.lock().await;
        for (name, help, sign) in OF_HEALTH {
            let gauges = registered(&registry, GaugeVec::new(Opts::new(name, help), &LABELS)?)?;
            for (id, past) in &history.0 {
                gauges
                    .with_label_values(&[&id.namespace, &id.name, &id.kind])
                    .set(u8::from(sign(&past.health)).into());
            }
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

fn registered<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> prometheus::Result<M> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}
