//! What every stage may know of one workload. A strategy keeps its own memory apart.

use crate::diagnose::Diagnosis;
use crate::learn::{Learned, Surroundings};
use crate::observe::Observer;
use crate::safety::guard::Guard;
use crate::size::sizing::Sizing;

#[derive(Default)]
pub(crate) struct State {
    pub observer: Observer,
    pub diagnosis: Diagnosis,
    pub learned: Learned,
    pub surroundings: Surroundings,
    pub guard: Guard,
    pub size: Sizing,
}
