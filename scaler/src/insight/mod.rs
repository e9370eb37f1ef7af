//! What the API tells operators. The commands and the dashboard both render these.

mod facts;
mod fault;
mod paused;
mod slow_start;
mod units;

use std::collections::BTreeSet;

use meshscale_core::{Decision, Finding, Hold, Mode, Policy, Reason, Slo, Time, WorkloadId};
use serde::{Deserialize, Serialize};

pub use self::fault::{Fault, FaultKind};
pub use self::paused::{PauseSource, Paused};
pub use self::slow_start::SlowStart;
pub use self::units::{clock, latency, latency_over, rate, timestamp};
use self::units::{shown, span};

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
    /// Over the last ten seconds, as the latencies are.
    pub rate: Option<f64>,
    pub ready: u32,
    pub replicas: u32,
    /// What the safety rules allow now.
    pub target: u32,
    pub state: State,
    /// What is wrong, if it needs an operator.
    pub trouble: Option<String>,
    /// Those in force on it, whatever its state.
    pub pauses: Vec<Paused>,
    /// For a workload that is only advised.
    pub estimated_saving: Option<Saving>,
    pub callees: Vec<WorkloadId>,
}

/// What following the advice would have saved. Nothing was tried, so it is an estimate.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saving {
    /// At the present load.
    pub cores: f64,
    /// Over the `seconds` for which this leader has advised it, out of those that its pods reserved.
    pub core_hours: f64,
    pub reserved_core_hours: f64,
    pub seconds: f64,
}

/// The first of these that holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    BadAnnotation,
    Failing,
    OverSlo,
    Paused,
    NoData,
    Degraded,
    NoSlo,
    AtBound,
    Scaling,
    Learning,
    Advising,
    Held,
    Steady,
}

impl std::fmt::Display for State {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, formatter)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    pub row: Row,
    pub api_version: String,
    pub policy: Policy,
    /// What its `schedule` sets now.
    pub scheduled_floor: u32,
    pub decision: Decision,
    pub problems: Vec<String>,
    /// The SLOs of the workloads that call it, directly or not.
    pub serves: Vec<(WorkloadId, Slo)>,
    /// CPU used over CPU requested, where the metrics API gives it.
    pub cpu_utilisation: Option<f64>,
    /// Pods with other CPU, or less memory, than they were created with.
    pub resized_pods: usize,
    /// As the core is told of them.
    #[serde(default)]
    pub pods: Vec<meshscale_core::Pod>,
    /// Newest first.
    pub changes: Vec<Change>,
    /// Oldest first.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub at: Time,
    pub from: u32,
    pub to: u32,
    pub origin: Origin,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Decided,
    Advised,
    /// Made by a person or another controller.
    Outside,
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
            format!("{}/{}", self.ready, self.replicas),
            self.target.to_string(),
            self.states(),
        ]
    }

    /// Trouble outranks a pause but must not hide it, since the pause may be why the trouble lasts.
    pub fn states(&self) -> String {
        let hides_a_pause = self.state != State::Paused && !self.pauses.is_empty();
        format!("{}{}", self.state, if hides_a_pause { ",Paused" } else { "" })
    }
}

/// A sentence for each pause that holds any of them.
pub fn pauses<'a>(rows: impl IntoIterator<Item = &'a Row>) -> BTreeSet<String> {
    let of = |row: &'a Row| row.pauses.iter().map(|pause| pause.sentence(&row.workload.namespace));
    rows.into_iter().flat_map(of).collect()
}

/// What following all advice would do, if there is any.
pub fn estimate<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Option<String> {
    let total = rows.into_iter().filter_map(|row| row.estimated_saving).reduce(|sum, saving| Saving {
        cores: sum.cores + saving.cores,
        core_hours: sum.core_hours + saving.core_hours,
        reserved_core_hours: sum.reserved_core_hours + saving.reserved_core_hours,
        seconds: sum.seconds.max(saving.seconds),
    })?;
    let now = match total.cores {
        ..-0.05 => format!("add {:.1} cores now", -total.cores),
        0.05.. => format!("free {:.1} cores now", total.cores),
        _ => "free no cores now".into(),
    };
    let share = 100.0 * total.core_hours.abs() / total.reserved_core_hours.max(f64::MIN_POSITIVE);
    Some(format!(
        "Estimate: the advice would {now}, and over the last {} would have {} {:.2} core-hours ({share:.0}%).",
        span(total.seconds),
        if total.core_hours < 0.0 { "cost" } else { "saved" },
        total.core_hours.abs(),
    ))
}

/// Those that need an operator. A workload under no SLO has only asked to be resized, if that.
pub fn troubles(decision: &Decision) -> impl Iterator<Item = &Finding> {
    // These holds are named from their first second, each with a state of its own.
    let is_repeat = |finding: &&Finding| {
        matches!(
            finding,
            Finding::LongHold {
                hold: Hold::MaxReplicas | Hold::CoreBudget | Hold::BrokenPolicy | Hold::Paused { .. },
                ..
            }
        )
    };
    decision.findings.iter().filter(move |finding| !is_repeat(finding)).filter(|finding| {
        decision.reason != Reason::NoSlo
            || **finding == Finding::SloGone
            || matches!(finding, Finding::Size { .. } | Finding::ScaledAboveMax { .. })
                && decision.advice_only.is_none()
    })
}

/// What `max-replicas` or `max-cores` keeps from it, if either does.
pub fn shortfall(decision: &Decision) -> Option<String> {
    let hold = decision.hold.as_ref().filter(|hold| matches!(hold, Hold::MaxReplicas | Hold::CoreBudget))?;
    Some(format!("it needs more replicas than {}, but {hold}", decision.target))
}

/// With the defaults filled in.
pub fn bounds(policy: &Policy, decision: &Decision) -> (u32, u32) {
    let default = decision.evidence.default_max_replicas.max(Policy::DEFAULT_MAX_REPLICAS);
    let max = policy.max_replicas.unwrap_or(default.max(policy.min_replicas.unwrap_or(0)));
    (policy.min_replicas.unwrap_or(Policy::DEFAULT_MIN_REPLICAS.min(max)), max)
}
