//! What a workload's owner asked for.

mod annotations;
mod schedule;
mod sizes;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::size::PerResource;

pub use annotations::{Annotations, MAX_PROBLEMS, Place, Problem, is_ours};
pub use schedule::Schedule;
pub use sizes::{Bound, memory_quantity, parse_resize};
pub use values::{Fault, cpu_quantity, parse_slos};

/// One latency target, such as `p90 < 250ms`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slo {
    /// Above 0 and below 100.
    pub percentile: f64,
    pub latency: Duration,
}

impl Slo {
    pub fn quantile(self) -> f64 {
        self.percentile / 100.0
    }
}

impl fmt::Display for Slo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "p{} < {:?}", self.percentile, self.latency)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Auto,
    #[default]
    Recommend,
    Off,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Auto,
    Microscaler,
}

/// How much of the time the SLO is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    Cost,
    #[default]
    Balanced,
    Latency,
}

impl Priority {
    /// The share of ten-second windows that may be outside the SLO.
    pub fn allowed_share(self) -> f64 {
        match self {
            Self::Cost => 0.02,
            Self::Balanced => 0.005,
            Self::Latency => 0.001,
        }
    }

    /// What time out of the SLO costs when pods are resized: at 10, 1% of the time costs as much as 10% more cores.
    pub(crate) fn price(self) -> f64 {
        match self {
            Self::Cost => 2.5,
            Self::Balanced => 10.0,
            Self::Latency => 40.0,
        }
    }
}

/// A workload's annotations laid over its namespace's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub slos: Vec<Slo>,
    pub mode: Mode,
    /// The workload's own `mode` or `slo` opted it in, and not only its namespace's.
    pub opted_in_itself: bool,
    pub min_replicas: Option<u32>,
    pub max_replicas: Option<u32>,
    /// Its namespace's, so that the budget lasts as long as the last valid policy does.
    pub max_cores: Option<f64>,
    pub strategy: Strategy,
    pub priority: Priority,
    pub ignore_paths: Vec<String>,
    /// The caller turns it into [`crate::Workload::scheduled_floor`].
    pub schedule: Option<Schedule>,
    /// What is resized in place, and the bounds of each container.
    pub resize: PerResource<bool>,
    pub min_size: PerResource<Bound>,
    pub max_size: PerResource<Bound>,
}

impl Policy {
    /// Without `min-replicas`, nothing is shrunk below this. A smaller workload is not grown to it.
    pub const DEFAULT_MIN_REPLICAS: u32 = 2;
    /// Without `max-replicas`, the ceiling is this, or twice the highest count that someone else has set.
    pub const DEFAULT_MAX_REPLICAS: u32 = 100;
}
