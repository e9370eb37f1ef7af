//! Virtual time.

use std::time::Duration;

/// Microseconds since the run began.
pub(crate) type Instant = u64;
pub(crate) const SECOND: Instant = 1_000_000;

pub(crate) fn micros(duration: Duration) -> Instant {
    duration.as_micros() as Instant
}
