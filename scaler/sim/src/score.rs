//! What a run gives: its score and its timeline.

use indexmap::IndexMap;
use serde::Serialize;

/// 1% of the time out of the SLO costs as much as 10% more cores.
const VIOLATION_PRICE: f64 = 10.0;

/// What a run costs. While it runs, both only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    pub violation_seconds: u32,
    pub cores_over_least: f64,
}

impl Cost {
    pub fn bill(self, scored_seconds: u32) -> f64 {
        self.cores_over_least
            + VIOLATION_PRICE * (f64::from(self.violation_seconds) / f64::from(scored_seconds))
    }
}

/// A run's result, over the scored time.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    pub scenario: String,
    pub strategy: String,
    /// The share of the time in which every SLO was kept.
    pub inside_slo: f64,
    /// At all entries.
    pub failed_requests: u64,
    pub cores_over_least: f64,
    pub bill: f64,
    pub violation_seconds: u32,
    pub core_hours: f64,
    pub least_core_hours: f64,
    pub scale_actions: u32,
    pub pod_hours: f64,
    /// Requested, on average over time and in all pods together.
    pub memory_mib: f64,
    /// Of one pod each.
    pub resizes: u32,
    pub oom_kills: u32,
    pub scored_seconds: u32,
    pub entries: Vec<EntryScore>,
    pub services: IndexMap<String, ServiceScore>,
}

impl Score {
    pub(crate) fn cost(&self) -> Cost {
        Cost { violation_seconds: self.violation_seconds, cores_over_least: self.cores_over_least }
    }
}

/// The result of one or more runs, one for each scenario of a set.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    /// Of all the scored time together.
    pub inside_slo: f64,
    pub failed_requests: u64,
    /// The mean over the scenarios.
    pub cores_over_least: f64,
    pub scale_actions: u64,
    pub mean_bill: f64,
    pub violation_seconds: u64,
    pub core_hours: f64,
}

impl Totals {
    pub fn of(scores: &[Score]) -> Self {
        let count = |part: fn(&Score) -> u32| scores.iter().map(|score| u64::from(part(score))).sum::<u64>();
        let sum = |part: fn(&Score) -> f64| scores.iter().map(part).sum::<f64>();
        let violation_seconds = count(|score| score.violation_seconds);
        Self {
            inside_slo: 1.0 - violation_seconds as f64 / count(|score| score.scored_seconds) as f64,
            failed_requests: scores.iter().map(|score| score.failed_requests).sum(),
            cores_over_least: sum(|score| score.cores_over_least) / scores.len() as f64,
            scale_actions: count(|score| score.scale_actions),
            mean_bill: sum(|score| score.bill) / scores.len() as f64,
            violation_seconds,
            core_hours: sum(|score| score.core_hours),
        }
    }
}

/// Latencies are of the requests that succeeded.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EntryScore {
    pub service: String,
    pub violation_seconds: u32,
    pub requests: u64,
    pub late: u64,
    pub failed: u64,
    pub mean_ms: f64,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub slo_percentile_ms: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceScore {
    pub peak_replicas: u32,
    pub final_replicas: u32,
    pub core_hours: f64,
    pub least_core_hours: f64,
    pub scale_actions: u32,
    pub pod_hours: f64,
    pub memory_mib: f64,
    pub resizes: u32,
    pub oom_kills: u32,
}

/// One second of a run, warm-up included, or several seconds of a long one.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    pub second: u32,
    /// By entry: arrivals a second.
    pub load: Vec<f64>,
    /// By entry: the SLO's percentile over the requests that ended, failures included.
    pub latency_ms: Vec<Option<f64>>,
    /// It overlaps a scored window that missed an SLO.
    pub is_violation: bool,
    /// The same, by entry.
    pub violations: Vec<bool>,
    /// By service, in its first second.
    pub replicas: Vec<u32>,
    pub ready: Vec<u32>,
    pub least_replicas: Vec<u32>,
    /// By service: what its pods request, and the least cores that would do.
    pub cores: Vec<f64>,
    pub memory_mib: Vec<f64>,
    pub least_cores: Vec<f64>,
}
