//! Turns any hold that lasts into a finding.
//!
//! It times the gap between the count that is wanted and the one allowed, and not each rule, since rules
//! take turns: a restart, for one, puts `IncompleteData` in the place of whatever held before.

use std::cmp::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Requests may be failing while growth is held, so that is told sooner.
const LONGEST_GROWTH_HOLD: Duration = Duration::from_secs(120);

/// Rounds held, less rounds not held. So a lull does not start it again, and time spent down does not count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct HeldRounds {
    above: u64,
    below: u64,
    /// The count in the last round.
    replicas: u32,
}

impl HeldRounds {
    /// `held` compares the allowed count with the wanted one. Gives the limit that this hold has outlasted.
    pub fn add(&mut self, replicas: u32, held: Ordering, limit: Duration) -> Option<Duration> {
        let moved = replicas.cmp(&std::mem::replace(&mut self.replicas, replicas));
        let mut outlasted = None;
        for (rounds, side, limit) in [
            (&mut self.above, Ordering::Greater, limit),
            (&mut self.below, Ordering::Less, limit.min(LONGEST_GROWTH_HOLD)),
        ] {
            *rounds = if moved == side.reverse() {
                0
            } else if held == side {
                (*rounds + 1).min(limit.as_secs() * 3 / 2)
            } else {
                rounds.saturating_sub(1)
            };
            outlasted = outlasted.or((held == side && *rounds >= limit.as_secs()).then_some(limit));
        }
        outlasted
    }
}
