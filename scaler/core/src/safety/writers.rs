//! Tells the scaler's own changes of a count from everyone else's.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Time, Workload};

/// A write shows in a view that is moving well within this. One that stands still may have stalled for far longer.
const WRITE_SHOWS_WITHIN: Duration = Duration::from_secs(30);
const LONGEST_STALL: Duration = Duration::from_secs(3_600);
const BY_HAND_FLOOR_FOR: Duration = Duration::from_secs(3_600);
/// This many changes by others in this time are a rival.
const RIVAL_CHANGES: usize = 3;
const RIVAL_WITHIN: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Writers {
    scaled_up_by_hand: Option<(u32, Time)>,
    /// `max-replicas` when that floor was set.
    max_replicas_then: Option<u32>,
    highest_foreign_count: u32,
    seen: Option<u32>,
    foreign_changes: VecDeque<Time>,
    /// Kept, since the scaler's own answer to a change makes it the last writer.
    pub last_foreign_writer: Option<String>,
    is_acting: bool,
    /// Counts asked for since the last one seen. A write may show before it is confirmed.
    asked: VecDeque<(u32, Time)>,
    #[serde(skip)]
    written: Option<(u32, Time)>,
    /// `seen` is from a checkpoint, which the scaler's last writes may have come after.
    #[serde(skip)]
    is_restored: bool,
}

impl Writers {
    pub fn after_restart(self) -> Self {
        Self { written: None, is_restored: true, ..self }
    }

    /// Takes the count in the cluster's view, and returns the count to work from.
    pub fn observe(&mut self, now: Time, workload: &Workload) -> u32 {
        let replicas = workload.replicas;
        self.asked.retain(|&(_, at)| now.is_within(LONGEST_STALL, at));
        self.written
            .take_if(|&mut (count, at)| count == replicas || !now.is_within(WRITE_SHOWS_WITHIN / 6, at));
        self.scaled_up_by_hand.take_if(|&mut (_, at)| !now.is_within(BY_HAND_FLOOR_FOR, at));
        self.foreign_changes.retain(|&at| now.is_within(RIVAL_WITHIN, at));
        self.yield_to_new_max(workload.policy.max_replicas);
        let before = self.seen.replace(replicas);
        if before != Some(replicas) {
            if let Some(position) = self.asked.iter().rposition(|&(count, _)| count == replicas) {
                self.asked.drain(..=position);
            } else if !workload.scaler_set_replicas {
                self.note_foreign_count(now, workload, before);
            }
            self.asked.retain(|&(_, at)| now.is_within(WRITE_SHOWS_WITHIN, at));
        }
        self.is_restored = false;
        self.written.map_or(replicas, |(count, _)| count)
    }

    fn note_foreign_count(&mut self, now: Time, workload: &Workload, before: Option<u32>) {
        let replicas = workload.replicas;
        self.highest_foreign_count = self.highest_foreign_count.max(replicas);
        let Some(before) = before.filter(|_| self.is_acting) else { return };
        // A lower count corrects a floor that stands, and does not make it last longer.
        let standing_since = self.scaled_up_by_hand.map(|(_, at)| at);
        let since = if replicas > before || self.is_restored { Some(now) } else { standing_since };
        self.scaled_up_by_hand = since.map(|at| (replicas, at));
        self.max_replicas_then = workload.policy.max_replicas;
        self.written = None;
        self.last_foreign_writer.clone_from(&workload.last_writer);
        self.foreign_changes.push_front(now);
        self.foreign_changes.truncate(RIVAL_CHANGES);
    }

    /// Of a scale-up by hand and a lowering of `max-replicas`, the later stands.
    fn yield_to_new_max(&mut self, max_replicas: Option<u32>) {
        if let Some(((floor, _), max)) = self.scaled_up_by_hand.as_mut().zip(max_replicas)
            && self.max_replicas_then.is_none_or(|then| max < then)
        {
            *floor = max.min(*floor);
        }
    }

    pub fn decided(&mut self, now: Time, is_acting: bool, change: Option<u32>) {
        self.is_acting = is_acting;
        change.into_iter().for_each(|count| self.ask(now, count));
    }

    pub fn applied(&mut self, now: Time, replicas: u32) {
        if self.seen != Some(replicas) {
            self.ask(now, replicas);
            self.written = Some((replicas, now));
        }
    }

    /// The view goes back to `shown`, as it never caught up with a write. Neither that nor its catching up is
    /// someone else's change.
    pub fn still_unseen(&mut self, now: Time, shown: u32, written: u32) {
        self.seen = Some(shown);
        self.ask(now, written);
    }

    fn ask(&mut self, now: Time, count: u32) {
        self.asked.retain(|&(earlier, _)| earlier != count);
        self.asked.push_back((count, now));
    }

    pub fn floor_set_by_hand(&self) -> u32 {
        self.scaled_up_by_hand.map_or(0, |(replicas, _)| replicas)
    }

    pub fn highest_foreign_count(&self) -> u32 {
        self.highest_foreign_count
    }

    /// The scaler sets its count.
    pub fn is_acting(&self) -> bool {
        self.is_acting
    }

    pub fn has_rival(&self) -> bool {
        self.foreign_changes.len() >= RIVAL_CHANGES
    }
}
