//! What can be set on the core as a whole.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// `microscaler`: the time over which each percentile is taken.
    pub microscaler_window: Duration,
    /// `microscaler`: after latency leaves the SLA band, the time before the band is judged again.
    pub microscaler_detection_window: Duration,
    /// A hold that keeps a workload from shrinking for this long becomes a finding.
    pub hold_warning_after: Duration,
    /// Stages of `auto` to leave out, to measure what they earn.
    pub without: BTreeSet<Stage>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            microscaler_window: Duration::from_secs(30),
            microscaler_detection_window: Duration::from_secs(300),
            hold_warning_after: Duration::from_secs(900),
            without: BTreeSet::new(),
        }
    }
}

impl Settings {
    pub fn uses(&self, stage: Stage) -> bool {
        !self.without.contains(&stage)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Forecast,
    CallGraph,
    ServicePower,
    GaussianProcess,
    StepDown,
}

impl Stage {
    pub const ALL: [Self; 5] =
        [Self::Forecast, Self::CallGraph, Self::ServicePower, Self::GaussianProcess, Self::StepDown];

    pub fn name(self) -> &'static str {
        match self {
            Self::Forecast => "forecast",
            Self::CallGraph => "call-graph",
            Self::ServicePower => "service-power",
            Self::GaussianProcess => "gaussian-process",
            Self::StepDown => "step-down",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a stage; the stages are {stages}", stages = Stage::ALL.map(Stage::name).join(", "))]
pub struct UnknownStage(String);

impl FromStr for Stage {
    type Err = UnknownStage;

    fn from_str(name: &str) -> Result<Self, UnknownStage> {
        Self::ALL.into_iter().find(|stage| stage.name() == name).ok_or_else(|| UnknownStage(name.to_owned()))
    }
}
