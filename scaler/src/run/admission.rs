//! Bounds the memory and time that reports may take, fairly between those who send them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use meshscale_core::Time;

use crate::watch::Key;

/// For reports that are being read or waiting for the engine.
const BUDGET_BYTES: usize = 96 << 20;
const SLOWING_BYTES: usize = BUDGET_BYTES / 4;
/// What a request holds besides its body.
const OVERHEAD_BYTES: usize = 6 << 10;
/// Each report uses this much of its pod's allowance, and as much again for each [`BYTES_PER_SHARE`].
const SHARE: Duration = Duration::from_millis(200);
const BYTES_PER_SHARE: usize = 64 << 10;
const BURST: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Admission {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: usize,
    held_by_sender: HashMap<String, usize>,
    /// When each pod will have its whole allowance back.
    rested_at: HashMap<Key, Time>,
}

/// A report's place, given back when this is dropped.
pub struct Ticket<'a> {
    admission: &'a Admission,
    sender: String,
    bytes: usize,
}

impl Admission {
    /// A sender may hold no more than it leaves free, so there is always room for a quieter one.
    pub fn admit(&self, sender: String, body_bytes: usize) -> Option<Ticket<'_>> {
        let bytes = body_bytes + OVERHEAD_BYTES;
        let mut state = self.lock();
        let own = state.held_by_sender.get(&sender).copied().unwrap_or_default() + bytes;
        if own + state.held + bytes > BUDGET_BYTES {
            return None;
        }
        state.held += bytes;
        state.held_by_sender.insert(sender.clone(), own);
        Some(Ticket { admission: self, sender, bytes })
    }

    /// Five reports a second, in bursts of twenty.
    pub fn is_within_rate(&self, now: Time, pod: Key, body_bytes: usize) -> bool {
        let mut state = self.lock();
        let rested_at = state.rested_at.entry(pod).or_default();
        let is_within = rested_at.since(now) < BURST;
        if is_within {
            *rested_at = now.max(*rested_at) + SHARE * (1 + body_bytes / BYTES_PER_SHARE) as u32;
        }
        is_within
    }

    pub fn is_idle(&self) -> bool {
        self.lock().held == 0
    }

    pub fn forget_rested_pods(&self, now: Time) {
        self.lock().rested_at.retain(|_, rested_at| *rested_at > now);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ticket<'_> {
    /// Seconds between reports to ask of its sender: more as the backlog nears what is refused. Each
    /// other sender counts for no more than this one holds, so a flood slows only whoever sends it.
    pub fn interval_seconds(&self) -> u32 {
        let state = self.admission.lock();
        if state.held < SLOWING_BYTES {
            return 1;
        }
        let own = state.held_by_sender.get(&self.sender).copied().unwrap_or_default();
        1 + (state.held_by_sender.values().map(|&held| held.min(own)).sum::<usize>() / SLOWING_BYTES) as u32
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut state = self.admission.lock();
        state.held -= self.bytes;
        if let Some(own) = state.held_by_sender.remove(&self.sender).filter(|own| *own > self.bytes) {
            state.held_by_sender.insert(std::mem::take(&mut self.sender), own - self.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_slowed_and_capped_and_leaves_room_for_others() {
        let admission = Admission::default();
        let flood: Vec<_> = std::iter::from_fn(|| admission.admit("noisy".into(), 500_000)).collect();
        assert!((BUDGET_BYTES / 3..=BUDGET_BYTES / 2).contains(&(flood.len() * 500_000)));
        assert_eq!(admission.admit("quiet".into(), 500_000).unwrap().interval_seconds(), 1);
        assert_eq!(flood[0].interval_seconds(), 2);
        drop(flood);

        let crowd: Vec<_> = (0..).map_while(|sender| admission.admit(format!("{sender}"), 500_000)).collect();
        assert_eq!(crowd[0].interval_seconds(), 4);
        drop(crowd);
        assert!(admission.is_idle() && admission.lock().held_by_sender.is_empty());
    }

    #[test]
    fn a_pod_has_a_burst_and_then_a_rate_of_its_own() {
        let admission = Admission::default();
        let admitted = |second, pod: &str, bytes| {
            let is_within =
                || admission.is_within_rate(Time::from_secs(second), ("a".into(), pod.into()), bytes);
            (0..100).filter(|_| is_within()).count()
        };
        assert_eq!([admitted(1, "x", 900), admitted(2, "x", 900), admitted(2, "y", 900)], [20, 5, 20]);
        assert_eq!(admitted(2, "large", 500_000), 3);
        admission.forget_rested_pods(Time::from_secs(10));
        assert!(admission.lock().rested_at.is_empty());
    }
}
