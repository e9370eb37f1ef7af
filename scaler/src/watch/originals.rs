//! The sizes that pods were created with.
//!
//! A resize overwrites them in the pod, and its template lacks what injection and LimitRanges added.
//! So they are taken from a pod that nobody has resized, and kept in the checkpoint.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use meshscale_core::Time;
use meshscale_core::size::{PodSize, Resources};
use serde::{Deserialize, Serialize};

use super::sizing::{Resizer, Sizing};

/// By template, then by container.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Originals(BTreeMap<String, BTreeMap<Arc<str>, Resources>>);

impl Originals {
    /// Takes every pod with a [`Sizing`], and when it was created. Forgets templates that have none.
    pub fn learn<'a>(&mut self, pods: impl Iterator<Item = (Time, &'a Sizing)>) {
        let mut newest_untouched = HashMap::<&str, Option<(Time, &Sizing)>>::new();
        for (created, sizing) in pods {
            let newest = newest_untouched.entry(&sizing.template).or_default();
            let is_untouched = sizing.resized_by == Resizer::Nobody && sizing.size.is_some();
            if is_untouched && newest.is_none_or(|(other, _)| created > other) {
                *newest = Some((created, sizing));
            }
        }
        self.0.retain(|template, _| newest_untouched.contains_key(template.as_str()));
        for (_, sizing) in newest_untouched.into_values().flatten() {
            let sizes = sizing.containers().map(|(container, _)| (container.name.clone(), container.wanted));
            self.0.insert(sizing.template.clone(), sizes.collect());
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What this process has seen for itself is the newer.
    pub fn restore(&mut self, mut saved: Self) {
        saved.0.append(&mut self.0);
        *self = saved;
    }

    /// A resize by someone else is not the scaler's to undo.
    pub fn size_of(&self, sizing: &Sizing) -> Option<Arc<PodSize>> {
        let mut size = sizing.size.clone()?;
        if let Some(originals) = self.0.get(&sizing.template).filter(|_| sizing.resized_by == Resizer::Scaler)
        {
            for container in &mut Arc::make_mut(&mut size).containers {
                container.original = originals.get(&container.name).copied().unwrap_or(container.wanted);
            }
        }
        Some(size)
    }
}
