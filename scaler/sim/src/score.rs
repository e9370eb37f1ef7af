//! What a run gives: its score and its timeline.

use indexmap::IndexMap;
use serde::Serialize;

/// A run's result, over the scored time.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    pub scenario: String,
    pub strategy: String,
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
