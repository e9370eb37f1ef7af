//! The report that a proxy sends each second, and the recorder that makes it.
//!
//! Nothing here calls a host, so the filter, the scaler and the simulator all share it.

mod depth;
mod grouping;
mod latencies;
mod occupancy;
mod recorder;
mod spacing;
mod wire;

pub use depth::{DepthRow, DepthTable};
pub use grouping::recount_groups;
pub use latencies::{Latencies, new_histogram};
pub use occupancy::{Gauge, Gauges, LocalGauges};
pub use recorder::{OTHER_CALLEES, OpenCall, OpenRequest, Outcome, Recorder, callee_name, hash_of};
pub use wire::{Callee, InvalidReport, Reply, Report, Role, Traffic, WorkerMark, limits};

/// Wall-clock time, in microseconds since the Unix epoch.
pub type Micros = u64;
