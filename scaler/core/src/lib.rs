//! Every decision that meshscale makes.
//!
//! The core takes reports, cluster state and the time, and returns decisions with typed reasons. It has
//! no I/O, clock or OS randomness, so the live scaler and the simulator drive the same code.

mod cluster;
mod decision;
mod engine;
pub mod policy;
mod settings;
mod time;

pub use cluster::{Cluster, Pause, Pod, PodState, Workload, WorkloadId};
pub use decision::{AdviceOnly, CalleeEvidence, Decision, Evidence, Finding, Hold, Reason, SloStatus};
pub use engine::{Checkpoint, Engine, RepeatedReport};
pub use policy::{Mode, Policy, Priority, Slo, Strategy};
pub use settings::{Settings, Stage, UnknownStage};
pub use time::Time;
