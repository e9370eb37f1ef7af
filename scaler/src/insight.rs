//! What the API tells operators. The commands and the dashboard both render these.

use std::sync::Arc;

use meshscale_core::{Decision, Mode, Policy, Slo, Time, WorkloadId};
use serde::{Deserialize, Serialize};

/// One workload at a glance. Times are in seconds, and rates in requests a second.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub workload: WorkloadId,
    pub mode: Mode,
    pub slos: Vec<Slo>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub service_power: Option<f64>,
    pub rate: Option<f64>,
    pub replicas: u32,
    /// What the safety rules allow now.
    pub target: u32,
    pub state: State,
    /// For a workload that is only advised: the cores that the advice would free now. An estimate.
    pub estimated_cores_saved: Option<f64>,
    pub callees: Vec<WorkloadId>,
}

/// The first of these that holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    BadAnnotation,
    Paused,
    NoData,
    MissingSlo,
    Scaling,
    NoSlo,
    Learning,
    Advising,
    Held,
    Steady,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    pub row: Row,
    pub api_version: String,
    pub policy: Policy,
    pub decision: Decision,
    pub problems: Vec<String>,
    /// CPU used over CPU requested, where the metrics API gives it.
    pub cpu_utilisation: Option<f64>,
    /// Newest first.
    pub changes: Vec<Change>,
    /// Oldest first.
    pub samples: Vec<Sample>,
}

/// A change that was decided on or advised.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub at: Time,
    pub text: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub at: Time,
    pub rate: Option<f32>,
    pub planned_rate: Option<f32>,
    /// At the first SLO's percentile, or else P90.
    pub latency: Option<f32>,
    pub replicas: u32,
    pub target: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Fault {
    /// Absent where the fault is the scaler's own.
    pub namespace: Option<Arc<str>>,
    pub subject: String,
    pub cause: String,
    pub fix: String,
}

pub const COLUMNS: [&str; 8] = ["SLO", "P50", "P90", "POWER", "RATE", "REPLICAS", "WANTED", "STATE"];

impl Row {
    /// One for each of [`COLUMNS`].
    pub fn cells(&self) -> [String; 8] {
        let slos: Vec<_> = self.slos.iter().map(|slo| slo.to_string().replace(' ', "")).collect();
        [
            if slos.is_empty() { "-".into() } else { slos.join(",") },
            shown(self.p50, latency),
            shown(self.p90, latency),
            shown(self.service_power, |power| format!("{power:.2}")),
            shown(self.rate, rate),
            self.replicas.to_string(),
            self.target.to_string(),
            format!("{:?}", self.state),
        ]
    }
}

/// What following all advice would do, if there is any.
pub fn estimate(rows: &[Row]) -> Option<String> {
    let cores = rows.iter().filter_map(|row| row.estimated_cores_saved).reduce(|sum, cores| sum + cores)?;
    let verb = if cores < 0.0 { "add" } else { "free" };
    Some(format!("Estimate: following the advice would {verb} {:.1} cores at the present load.", cores.abs()))
}

impl Detail {
    /// The numbers behind the decision, in words.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let (evidence, policy) = (&self.decision.evidence, &self.policy);
        let slos = evidence
            .slos
            .iter()
            .map(|it| ("SLO", format!("{}, now {}", it.slo, shown(it.observed, latency))));
        let bound = if evidence.capacity_is_lower_bound { "at least " } else { "" };
        let total = evidence.capacity_per_pod.map(|capacity| capacity * f64::from(evidence.ready));
        let headroom = total.zip(evidence.rate).filter(|(total, _)| *total > 0.0).map(|(total, rate)| {
            format!(
                "{bound}{:.0}% of the {total:.0}/s that its Ready pods can serve",
                100.0 * (1.0 - rate / total)
            )
        });
        let power = evidence.service_power.map(|power| {
            format!(
                "{power:.2}, against {} unloaded",
                shown(evidence.unloaded_service_power, |it| format!("{it:.2}"))
            )
        });
        let (min, max) = self.bounds();
        let known = [
            (
                "Latency",
                evidence
                    .p50
                    .zip(evidence.p90)
                    .map(|(p50, p90)| format!("P50 {}, P90 {}", latency(p50), latency(p90))),
            ),
            ("Service power", power),
            (
                "Load",
                evidence.rate.map(|load| {
                    format!("{}, of which {} fail", rate(load), shown(evidence.error_rate, rate))
                }),
            ),
            (
                "Forecast",
                evidence
                    .planned_rate
                    .map(|load| format!("{}, one start-up time ahead, with its margin", rate(load))),
            ),
            (
                "Capacity",
                evidence.capacity_per_pod.map(|capacity| format!("{bound}{} a pod", rate(capacity))),
            ),
            ("Headroom", headroom),
            ("Start-up", evidence.startup.map(|seconds| format!("{seconds:.0}s"))),
            (
                "Policy",
                Some(
                    format!(
                        "mode {:?}, strategy {:?}, {min} to {max} replicas",
                        policy.mode, self.decision.strategy
                    )
                    .to_lowercase(),
                ),
            ),
            (
                "Held back",
                self.decision
                    .hold
                    .as_ref()
                    .map(|hold| format!("wanted {}, but {hold}", self.decision.wanted)),
            ),
        ];
        let known = known.into_iter().filter_map(|(name, text)| Some((name, text?)));
        slos.chain(known)
            .chain(self.problems.iter().map(|problem| ("Bad annotation", problem.clone())))
            .collect()
    }

    pub fn bounds(&self) -> (u32, u32) {
        bounds(&self.policy)
    }
}

/// With the defaults filled in.
pub fn bounds(policy: &Policy) -> (u32, u32) {
    let max =
        policy.max_replicas.unwrap_or(Policy::DEFAULT_MAX_REPLICAS.max(policy.min_replicas.unwrap_or(0)));
    (policy.min_replicas.unwrap_or(Policy::DEFAULT_MIN_REPLICAS.min(max)), max)
}

pub fn latency(seconds: f64) -> String {
    match seconds * 1e3 {
        millis @ ..10.0 => format!("{millis:.1}ms"),
        millis @ ..1000.0 => format!("{millis:.0}ms"),
        _ => format!("{seconds:.1}s"),
    }
}

pub fn rate(rate: f64) -> String {
    format!("{rate:.*}/s", usize::from(0.0 < rate && rate < 10.0))
}

pub fn clock(time: Time) -> String {
    let timestamp = jiff::Timestamp::from_second(time.as_secs().cast_signed()).unwrap_or_default();
    timestamp.strftime("%F %T UTC").to_string()
}

fn shown(value: Option<f64>, format: impl Fn(f64) -> String) -> String {
    value.map_or_else(|| "-".into(), format)
}
