//! Every decision that meshscale makes.
//!
//! The core takes reports, cluster state and the time, and returns decisions with typed reasons. It has
//! no I/O, clock or OS randomness, so the live scaler and the simulator drive the same code.

mod auto;
mod cluster;
mod correction;
mod decision;
mod engine;
mod forecast;
mod gaussian;
mod graph;
mod learn;
mod microscaler;
mod observe;
pub mod policy;
mod safety;
mod settings;
pub mod size;
mod state;
mod time;
mod writes;

/// Pieces of `auto` that capacity plans and the papers' methods are built from.
pub mod parts {
    pub use crate::forecast::ridge::Ridge;
    pub use crate::gaussian::{Belief, Prior, regress};
    pub use crate::learn::PodModel;
    pub use crate::size::targets::two_means;
}

pub use cluster::{Cluster, Pause, Pod, PodState, Workload, WorkloadId};
pub use decision::{
    AdviceOnly, CallEvidence, CalleeEvidence, Decision, Evidence, Finding, Hold, Reason, SloStatus,
};
pub use engine::{Checkpoint, Engine, Expendable, SavedWorkload};
pub use observe::RepeatedReport;
pub use policy::{Mode, Policy, Priority, Slo, Strategy};
pub use settings::{Settings, Stage, UnknownStage};
pub use time::Time;
pub use writes::{WriteOutcome, Writes};
