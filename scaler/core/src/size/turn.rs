//! What the rules for a resize are told of one pod.

use super::{LimitRange, PodSize};
use crate::{Pod, Time};

/// One pod in one round.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    pub now: Time,
    pub pod: &'a Pod,
    pub size: &'a PodSize,
    pub range: LimitRange,
    /// The safety rules let its workload shrink.
    pub is_calm: bool,
    /// And so do its own usage and age.
    pub may_shrink: bool,
    /// Cores that its requests may grow by.
    pub spare: f64,
}
