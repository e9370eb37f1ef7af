//! The usual load at each time of the week.

use serde::{Deserialize, Serialize};

use super::series::Series;
use crate::Time;

pub(super) const SLOT_SECONDS: u64 = 300;
const WEEK_SLOTS: u64 = 7 * 24 * 3_600 / SLOT_SECONDS;
/// Slots over which this week is set against the usual: about two hours.
const SCALE_MEMORY: f64 = 24.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Calendar {
    /// By slot of the week, from `first_slot` on. It fills up during the first week.
    usual: Vec<Option<f32>>,
    first_slot: u64,
    /// Recent load, and the usual load at the same times.
    recent: (f64, f64),
}

impl Calendar {
    pub fn add(&mut self, slot: u64, rate: f64) {
        if self.usual.is_empty() {
            self.first_slot = slot;
        }
        let index = self.index(slot);
        self.usual.resize(self.usual.len().max(index + 1), None);
        let usual = self.usual[index].map(f64::from);
        if let Some(usual) = usual {
            let keep = 1.0 - 1.0 / SCALE_MEMORY;
            self.recent = (self.recent.0 * keep + rate, self.recent.1 * keep + usual);
        }
        self.usual[index] = Some(usual.map_or(rate, |usual| rate.midpoint(usual)) as f32);
    }

    /// The highest rate in the next `lead` seconds, if this week goes on as earlier ones did.
    pub fn peak(&self, now: Time, lead: u32) -> Option<f64> {
        let slot = now.as_secs() / SLOT_SECONDS;
        let slots = slot..=slot + Series::<SLOT_SECONDS, 0>::slots_ahead(now, lead) as u64;
        let usual = slots.filter_map(|slot| *self.usual.get(self.index(slot))?).reduce(f32::max)?;
        let scale = if self.recent.1 > 0.0 { self.recent.0 / self.recent.1 } else { 1.0 };
        Some(f64::from(usual) * scale.min(2.0))
    }

    fn index(&self, slot: u64) -> usize {
        ((slot + WEEK_SLOTS - self.first_slot % WEEK_SLOTS) % WEEK_SLOTS) as usize
    }
}
