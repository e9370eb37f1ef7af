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
    #[serde(skip)]
    seen: Option<u32>,
    /// Counts asked for since the last one seen. A write may show before it is confirmed.
    #[serde(skip)]
    asked: VecDeque<(u32, Time)>,
    #[serde(skip)]
    written: Option<(u32, Time)>,
    #[serde(skip)]
    foreign_changes: VecDeque<Time>,
    /// Kept, since the scaler's own answer to a change makes it the last writer.
    #[serde(skip)]
    pub last_foreign_writer: Option<String>,
    #[serde(skip)]
    is_acting: bool,
}

impl Writers {
    /// Takes the count in the cluster's view, and returns the count to work from.
    pub fn observe(&mut self, now: Time, workload: &Workload) -> u32 {
        let replicas = workload.replicas;
        self.asked.retain(|&(_, at)| now.is_within(LONGEST_STALL, at));
        self.written
            .take_if(|&mut (count, at)| count == replicas || !now.is_within(WRITE_SHOWS_WITHIN / 6, at));
        self.scaled_up_by_hand.take_if(|&mut (_, at)| !now.is_within(BY_HAND_FLOOR_FOR, at));
        self.foreign_changes.retain(|&at| now.is_within(RIVAL_WITHIN, at));
        if let Some(before) = self.seen.replace(replicas).filter(|&before| before != replicas) {
            if let Some(position) = self.asked.iter().rposition(|&(count, _)| count == replicas) {
                self.asked.drain(..=position);
            } else if self.is_acting {
                self.written = None;
                self.scaled_up_by_hand = (replicas > before).then_some((replicas, now));
                self.last_foreign_writer.clone_from(&workload.last_writer);
                self.foreign_changes.push_front(now);
                self.foreign_changes.truncate(RIVAL_CHANGES);
            }
            self.asked.retain(|&(_, at)| now.is_within(WRITE_SHOWS_WITHIN, at));
        }
        self.written.map_or(replicas, |(count, _)| count)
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

    pub fn has_rival(&self) -> bool {
        self.foreign_changes.len() >= RIVAL_CHANGES
    }
}
