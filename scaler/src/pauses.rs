//! The stop button: a ConfigMap beside the Lease, which neither the chart nor GitOps manages.

use std::collections::BTreeMap;

use meshscale_core::{Pause, Time};
use serde::{Deserialize, Serialize};

use crate::insight::{PauseSource, Paused};
use crate::watch::to_time;

/// The key for every namespace. No namespace can have this name.
pub const EVERYWHERE: &str = "_all";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub scope: Pause,
    pub until: Option<jiff::Timestamp>,
}

impl Entry {
    pub fn under(self, key: &str) -> Paused {
        let source = if key == EVERYWHERE { PauseSource::Everywhere } else { PauseSource::Namespace };
        Paused { scope: self.scope, source, until: self.until }
    }
}

/// By namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Pauses(pub BTreeMap<String, Entry>);

pub fn object_name(scaler: &str) -> String {
    format!("{scaler}-pause")
}

impl Pauses {
    /// Those in force. Someone who wrote an entry that cannot be read wanted a stop, and gets a full one.
    pub fn read(data: Option<BTreeMap<String, String>>, now: Time) -> Self {
        let full_stop = Entry { scope: Pause::AllChanges, until: None };
        let entries = data
            .into_iter()
            .flatten()
            .map(|(key, text)| (key, serde_json::from_str(&text).unwrap_or(full_stop)));
        Self(entries.filter(|(_, entry)| entry.until.is_none_or(|until| to_time(until) > now)).collect())
    }

    pub fn of(&self, namespace: &str) -> Option<Pause> {
        self.on(namespace).map(|pause| pause.scope).max()
    }

    /// Its own, and the one on every namespace.
    pub fn on(&self, namespace: &str) -> impl Iterator<Item = Paused> {
        [namespace, EVERYWHERE].into_iter().filter_map(|key| Some(self.0.get(key)?.under(key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stricter_pause_holds_until_it_runs_out() {
        let data = BTreeMap::from([
            (EVERYWHERE.into(), r#"{"scope": "allChanges", "until": "1970-01-01T00:01:00Z"}"#.into()),
            ("a".into(), r#"{"scope": "shrinking"}"#.into()),
            ("b".into(), "stop!".into()),
        ]);
        let at = |second| {
            ["a", "b", "c"].map(|name| Pauses::read(Some(data.clone()), Time::from_secs(second)).of(name))
        };
        assert_eq!(at(59), [Some(Pause::AllChanges); 3]);
        assert_eq!(at(60), [Some(Pause::Shrinking), Some(Pause::AllChanges), None]);
    }
}
