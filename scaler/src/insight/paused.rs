//! A pause, as it bears on one workload.

use meshscale_core::Pause;
use serde::{Deserialize, Serialize};

use super::clock;
use crate::watch::to_time;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Paused {
    pub scope: Pause,
    pub source: PauseSource,
    pub until: Option<jiff::Timestamp>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PauseSource {
    Namespace,
    Everywhere,
    BrokenWatch,
    /// The workload's own custom kind, or its owner's, cannot be read.
    UnreadableKind,
}

impl Paused {
    pub fn sentence(&self, namespace: &str) -> String {
        let what = if self.scope == Pause::Shrinking { "Shrinking is" } else { "All changes are" };
        let (place, end) = match self.source {
            PauseSource::Namespace => (namespace, "resumed"),
            PauseSource::Everywhere => ("every namespace", "resumed with -A"),
            PauseSource::BrokenWatch => ("every namespace", "a broken watch of the cluster is restored"),
            PauseSource::UnreadableKind => {
                (namespace, "a custom kind can be read, for the workloads that it owns")
            }
        };
        let end = self.until.map_or(end.into(), |until| clock(to_time(until)));
        format!("{what} paused in {place} until {end}.")
    }
}
