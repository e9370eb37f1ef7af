//! AutoLimit's memory watermarks, set against peaks of the working set and not against the moment's use.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::records::ContainerRecord;
use super::{Allotment, SizeReason};
use crate::Time;

/// The paper's: a size is kept while use is between these shares of it, and is otherwise set this far above use.
const LOW: f64 = 0.7;
const HIGH: f64 = 0.9;
const HEADROOM: f64 = 1.3;
/// Passing a request kills nothing, so it needs less.
const REQUEST_HEADROOM: f64 = 1.2;
/// How long a peak counts. A low request risks an eviction from a full node, and a low limit a kill on any.
const REQUEST_MEMORY: Duration = Duration::from_secs(1_800);
const LIMIT_MEMORY: Duration = Duration::from_secs(8 * 86_400);
/// Peaks are kept by slot, a few dozen for each span.
const SLOTS: u32 = 32;
/// Nothing is lowered until the container has been watched for this long.
const WATCHED_FOR: Duration = Duration::from_secs(180);
const MEBIBYTE: u64 = 1 << 20;

/// The highest value in each slot of time, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Peaks(VecDeque<(Time, u64)>);

impl Peaks {
    /// Slots leave only as new ones come, so that a silence forgets nothing.
    fn add(&mut self, now: Time, bytes: u64, span: Duration) {
        match self.0.back_mut().filter(|(began, _)| now.is_within(span / SLOTS, *began)) {
            Some((_, peak)) => *peak = bytes.max(*peak),
            None => self.0.push_back((now, bytes)),
        }
        self.0.drain(..self.0.len().saturating_sub(SLOTS as usize + 1));
    }

    fn highest(&self) -> Option<u64> {
        self.0.iter().map(|&(_, peak)| peak).max()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Watermarks {
    recent: Peaks,
    lasting: Peaks,
    /// Of the last few dozen starts, however long ago.
    startup: Peaks,
    /// The kernel's high-water mark. It counts page cache, but misses neither a start nor a spike between samples.
    high_water: Option<u64>,
    /// The largest size at which one ran out of memory.
    killed_at: Option<u64>,
    watched_since: Option<Time>,
}

impl Watermarks {
    pub fn peak(&self) -> Option<u64> {
        self.recent.highest().max(self.startup.highest())
    }

    pub fn observe(&mut self, now: Time, record: &ContainerRecord) {
        self.killed_at = self.killed_at.max(record.killed_at);
        let Some(usage) = record.fresh(now).filter(|_| record.is_new) else { return };
        self.recent.add(now, usage.working_set, REQUEST_MEMORY);
        self.lasting.add(now, usage.working_set, LIMIT_MEMORY);
        self.high_water = self.high_water.max(usage.peak_memory);
        if record.is_starting {
            self.startup.add(now, usage.working_set, REQUEST_MEMORY);
        }
        if record.is_ready {
            self.watched_since.get_or_insert(now);
        }
    }

    pub fn may_lower(&self, now: Time) -> bool {
        self.watched_since.is_some_and(|since| now.since(since) >= WATCHED_FOR)
    }

    /// The least limit that is safe to lower to. A restarted container keeps its limit, so it must fit a start.
    pub fn safe_limit(&self) -> u64 {
        self.high_water.or(self.startup.highest()).map_or(u64::MAX, |peak| above(peak, HEADROOM))
    }

    /// Whether it needs more than this limit.
    pub fn outgrows(&self, limit: u64) -> bool {
        self.killed_at >= Some(limit)
            || self.recent.highest().is_some_and(|peak| peak as f64 > HIGH * limit as f64)
    }

    /// What these amounts should be, were there no bounds. A fixed heap would only grow into a higher limit.
    pub fn size(&self, now: Allotment, has_fixed_heap: bool) -> (Allotment, SizeReason) {
        let (peak, lasting) = (self.peak(), self.lasting.highest().max(self.startup.highest()));
        let request = now.request.map(|request| follow(request, peak.max(self.killed_at), REQUEST_HEADROOM));
        // A kill hides how much was wanted, and each further one costs a restart.
        let after_kill = self.killed_at.map_or(0, |at| at.saturating_mul(2));
        let limit = now
            .limit
            .map(|limit| follow(limit, lasting.filter(|_| !has_fixed_heap), HEADROOM).max(after_kill));
        let reason = match self.killed_at {
            Some(at) if peak <= Some(at) || limit == Some(after_kill) && limit > now.limit => {
                SizeReason::OomKilled { at }
            }
            _ => peak.map_or(SizeReason::Bounds, |peak| SizeReason::WorkingSet { peak }),
        };
        (Allotment { request, limit }, reason)
    }
}

fn follow(size: u64, peak: Option<u64>, headroom: f64) -> u64 {
    peak.filter(|&peak| !(LOW..=HIGH).contains(&(peak as f64 / size as f64)))
        .map_or(size, |peak| above(peak, headroom))
}

/// In whole mebibytes.
fn above(bytes: u64, headroom: f64) -> u64 {
    ((bytes as f64 * headroom / MEBIBYTE as f64).ceil() as u64).saturating_mul(MEBIBYTE)
}
