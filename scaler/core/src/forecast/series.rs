//! Load history: the mean rate in each slot of time.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::Time;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Series<const SLOT_SECONDS: u64, const SLOTS: usize> {
    /// Closed slots, newest first.
    slots: VecDeque<f32>,
    open_slot: u64,
    open_sum: f64,
    open_count: u32,
}

impl<const SLOT_SECONDS: u64, const SLOTS: usize> Series<SLOT_SECONDS, SLOTS> {
    /// Returns the number and mean of a slot that this sample closed.
    pub fn add(&mut self, now: Time, rate: f64) -> Option<(u64, f64)> {
        let slot = now.as_secs() / SLOT_SECONDS;
        let closed = (slot != self.open_slot && self.open_count > 0).then(|| {
            let mean = std::mem::take(&mut self.open_sum) / f64::from(std::mem::take(&mut self.open_count));
            // A gap takes the last rate, so that what came before keeps its place in time.
            for _ in 0..slot.saturating_sub(self.open_slot).clamp(1, SLOTS as u64) {
                self.slots.push_front(mean as f32);
            }
            self.slots.truncate(SLOTS);
            (self.open_slot, mean)
        });
        self.open_slot = slot;
        self.open_sum += rate;
        self.open_count += 1;
        closed
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The closed slots from this far back, newest first.
    pub fn back(&self, slots: usize) -> impl Iterator<Item = f64> {
        self.slots.iter().skip(slots).map(|&rate| f64::from(rate))
    }

    /// The middle and the mean of each closed slot, newest first.
    pub fn points(&self) -> impl Iterator<Item = (Time, f64)> {
        let middle = |slot| Time::from_secs(slot * SLOT_SECONDS + SLOT_SECONDS / 2);
        (0..self.open_slot).rev().map(middle).zip(self.back(0))
    }

    /// The mean of up to `count` slots, from this far back.
    pub fn mean(&self, back: usize, count: usize) -> Option<f64> {
        let count = count.min(self.len().saturating_sub(back));
        (count > 0).then(|| self.back(back).take(count).sum::<f64>() / count as f64)
    }

    /// How many slots after the open one the next `lead` seconds reach into.
    pub fn slots_ahead(now: Time, lead: u32) -> usize {
        ((now.as_secs() % SLOT_SECONDS + u64::from(lead)) / SLOT_SECONDS) as usize
    }
}
