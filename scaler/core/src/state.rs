//! What every stage may know of one workload. A strategy keeps its own memory apart.

use crate::learn::Learned;
use crate::observe::Observer;
use crate::safety::guard::Guard;
use crate::size::sizing::Sizing;

#[derive(Default)]
pub(crate) struct State {
    pub observer: Observer,
    pub learned: Learned,
    pub guard: Guard,
    pub size: Sizing,
}
