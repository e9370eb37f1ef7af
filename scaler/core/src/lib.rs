//! Every decision that meshscale makes.
//!
//! The core takes reports, cluster state and the time, and returns decisions with typed reasons. It has
//! no I/O, clock or OS randomness, so the live scaler and the simulator drive the same code.

mod application;
mod auto;
mod cluster;
mod decision;
mod diagnose;
mod engine;
mod forecast;
mod gaussian;
mod graph;
mod learn;
mod microscaler;
mod observe;
mod plan;
pub mod policy;
mod safety;
mod settings;
pub mod size;
mod smoothing;
mod state;
mod step_down;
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
    AdviceOnly, CallEvidence, CalleeEvidence, ColdStart, CpuLimit, Decision, Evidence, Finding, Hold, Reason,
    SloStatus,
};
pub use engine::{Checkpoint, Engine, Expendable, SavedWorkload};
pub use observe::RepeatedReport;
pub use policy::{Mode, Policy, Priority, Slo, Strategy};
pub use settings::{Settings, Stage, UnknownStage};
pub use time::Time;
pub use writes::{WriteOutcome, Writes};

/// The point in a range from which on `is_past` holds, to about one part in 65,000 of the range.
fn bisect(
    std::ops::Range { mut start, mut end }: std::ops::Range<f64>,
    is_past: impl Fn(f64) -> bool,
) -> f64 {
    for _ in 0..16 {
        let middle = start.midpoint(end);
        *(if is_past(middle) { &mut end } else { &mut start }) = middle;
    }
    start.midpoint(end)
}
