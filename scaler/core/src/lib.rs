//! Every decision that meshscale makes.
//!
//! The core takes reports, cluster state and the time, and returns decisions with typed reasons. It has
//! no I/O, clock or OS randomness, so the live scaler and the simulator drive the same code.

mod cluster;
pub mod policy;
mod time;

pub use cluster::{Cluster, Pause, Pod, PodState, Workload, WorkloadId};
pub use policy::{Mode, Policy, Priority, Slo, Strategy};
pub use time::Time;
