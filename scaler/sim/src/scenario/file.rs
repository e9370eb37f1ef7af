//! A scenario as it is written. `docs/scenarios.md` describes each field.

use indexmap::IndexMap;
use meshscale_core::{Mode, Priority};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::written::{CountOr, WrittenCores, WrittenDuration, WrittenPercentile};
use super::{Balancing, Distribution};

pub type Number = Spanned<f64>;
pub type Count = Spanned<u32>;
pub type Name = Spanned<String>;
pub type Time = Spanned<WrittenDuration>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ScenarioFile {
    #[serde(default)]
    pub seed: u64,
    pub duration: Time,
    pub warmup: Option<Time>,
    pub timeout: Option<Time>,
    pub slo: SloFile,
    pub load: Spanned<LoadFile>,
    #[serde(default)]
    pub clients: ClientsFile,
    pub start: Option<Name>,
    #[serde(default)]
    pub entries: Vec<EntryFile>,
    pub services: IndexMap<Name, ServiceFile>,
    #[serde(default)]
    pub events: Vec<EventFile>,
    #[serde(default)]
    pub priority: Priority,
    pub metrics_api: Option<bool>,
    pub resize_delay: Option<Time>,
    #[serde(default)]
    pub reports: ReportFaultsFile,
    #[serde(default)]
    pub writes: WriteFaultsFile,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EntryFile {
    pub slo: SloFile,
    pub load: Spanned<LoadFile>,
    #[serde(default)]
    pub clients: ClientsFile,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientsFile {
    pub retries: Option<Count>,
    pub timeout: Option<Time>,
    pub users: Option<Count>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SloFile {
    pub service: Name,
    pub percentile: WrittenPercentile,
    pub latency: Time,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LoadFile {
    pub rps: Option<Number>,
    pub points: Option<Vec<(Number, Number)>>,
    pub trace: Option<Name>,
    pub column: Option<String>,
    pub per: Option<Name>,
    pub every: Option<Time>,
    pub sum: Option<Spanned<bool>>,
    pub from: Option<Time>,
    pub speed: Option<Number>,
    pub repeat: Option<Time>,
    pub noise: Option<NoiseFile>,
    pub peak: Option<Number>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoiseFile {
    pub cv: Number,
    pub every: Time,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ServiceFile {
    pub work: Time,
    pub cv: Option<Number>,
    #[serde(default)]
    pub distribution: Distribution,
    pub delay: Option<Time>,
    pub workers: Option<Count>,
    pub cpu: Option<Spanned<WrittenCores>>,
    pub memory: Option<Name>,
    pub startup: Option<Time>,
    pub replicas: Option<Spanned<CountOr<ReplicasFile>>>,
    #[serde(default)]
    pub calls: Vec<Spanned<StepFile>>,
    #[serde(default)]
    pub blocking: bool,
    pub mode: Option<Mode>,
    pub sidecar: Option<bool>,
    pub cold: Option<ColdFile>,
    pub room: Option<Count>,
    pub endpoint_lag: Option<Time>,
    pub version_of: Option<Name>,
    pub share: Option<Number>,
    pub probes: Option<ProbesFile>,
    pub resize: Option<Name>,
    pub worker_cpu: Option<Number>,
    pub cpu_limit: Option<Name>,
    pub kernel_tick: Option<Time>,
    pub memory_limit: Option<Name>,
    pub memory_use: Option<MemoryUseFile>,
    pub node_room: Option<Number>,
    pub min_cpu: Option<Name>,
    pub max_cpu: Option<Name>,
    pub min_memory: Option<Name>,
    pub max_memory: Option<Name>,
    pub startup_cv: Option<Number>,
    pub speed_cv: Option<Number>,
    #[serde(default)]
    pub balancing: Balancing,
    pub slow_start: Option<Time>,
    pub queue: Option<Count>,
    pub abandons: Option<bool>,
    pub idle_cpu: Option<Number>,
    #[serde(default)]
    pub routes: Vec<RouteFile>,
    pub connections: Option<ConnectionsFile>,
    pub schedule: Option<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RouteFile {
    pub name: Option<Name>,
    pub share: Number,
    pub work_factor: Number,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ConnectionsFile {
    pub limit: Count,
    pub per_pod: Count,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MemoryUseFile {
    pub steady: Option<Name>,
    pub boot: Option<Name>,
    pub per_request: Option<Name>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplicasFile {
    pub initial: Option<Count>,
    pub min: Option<Count>,
    pub max: Option<Count>,
}

/// One call, or with `parallel` a group of them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepFile {
    pub to: Option<Name>,
    pub count: Option<Number>,
    pub retries: Option<Count>,
    pub timeout: Option<Time>,
    #[serde(default)]
    pub cycle: bool,
    pub parallel: Option<Vec<Spanned<StepFile>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ColdFile {
    #[serde(rename = "for")]
    pub lasting: Time,
    pub work_factor: Number,
    #[serde(default)]
    pub fades: bool,
    pub compiling: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProbesFile {
    pub rps: Count,
    pub work: Time,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct EventFile {
    pub at: Time,
    #[serde(rename = "for")]
    pub lasting: Option<Time>,
    pub every: Option<Time>,
    pub service: Option<Name>,
    pub work_factor: Option<Number>,
    pub delay: Option<Time>,
    #[serde(default)]
    pub calls: IndexMap<Name, Number>,
    pub share: Option<Number>,
    pub failing: Option<bool>,
    pub unready: Option<bool>,
    pub crashing: Option<bool>,
    pub skew: Option<Number>,
    pub streams: Option<Count>,
    pub rollout: Option<Number>,
    pub release: Option<Number>,
    pub evict: Option<Number>,
    pub paused: Option<Count>,
    pub node_cores: Option<Number>,
    pub idle_cpu: Option<Number>,
    #[serde(default)]
    pub routes: IndexMap<Name, Number>,
    pub scale_to: Option<Count>,
    pub silent: Option<Number>,
    pub dead_worker: Option<bool>,
    pub empty_reports: Option<bool>,
    pub spike: Option<Name>,
    pub leak: Option<Name>,
    #[serde(default)]
    pub restart: bool,
    #[serde(default)]
    pub restart_scaler: bool,
    #[serde(default)]
    pub scaler_unreachable: bool,
    #[serde(default)]
    pub watch_stalled: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReportFaultsFile {
    pub lost: Option<Number>,
    pub doubled: Option<Number>,
    pub late: Option<Number>,
    pub delay: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteFaultsFile {
    pub refused: Option<Number>,
    pub conflicting: Option<Number>,
    pub unanswered: Option<Number>,
    pub delay: Option<Time>,
}
