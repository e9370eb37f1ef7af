//! What `auto` remembers of one workload.

use serde::{Deserialize, Serialize};

use super::demand::Source;
use super::entry::Entry;
use super::survey::Survey;
use super::trim::Trim;
use crate::Time;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    pub(super) source: Source,
    pub(super) entries: Vec<Entry>,
    pub(super) trim: Trim,
    /// The last count planned, before any backlog.
    pub(super) planned: Option<u32>,
    /// That or an earlier, higher plan, and the rounds in a row in which fewer would have done.
    #[serde(skip)]
    pub(super) kept: u32,
    #[serde(skip)]
    pub(super) surplus_rounds: u32,
    /// Of its application, if it is the first member.
    #[serde(skip)]
    pub(super) survey: Survey,
    /// The share of its load that is bought on top, to work off its queue.
    #[serde(skip)]
    pub(super) drain_share: f64,
}

impl Memory {
    pub fn outside_load(&self) -> Vec<(Time, f64)> {
        self.source.forecaster.as_ref().map(|forecaster| forecaster.history()).unwrap_or_default()
    }

    /// Both return whether there was any load history.
    pub fn forget_old_load(&mut self) -> bool {
        self.source.forecaster.as_mut().map(|forecaster| forecaster.forget_old_load()).is_some()
    }

    pub fn forget_load(&mut self) -> bool {
        self.source.forecaster.take().is_some()
    }
}
