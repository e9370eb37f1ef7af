//! Sorts calls into the groups that one request waits for together.
//!
//! A proxy cannot tell which request made which call. Each call in series stands for one waiting request.
//! Calls that begin together are taken to belong to one request, which waits until the last of them ends.

use crate::occupancy::Occupancy;
use crate::{Gauge, Gauges, Micros};

/// "Together" is within this many microseconds, times a power of two that is learned.
const NARROWEST_MICROS: u64 = 8;
const WINDOWS: usize = 8;
/// Well short of a full byte, since two workers may add at the same moment.
const LARGEST_GROUP: u64 = 120;
/// Words searched for a free group.
const SEARCHED_WORDS: u8 = 4;

/// One of 256 counts of open calls, a byte each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Group(u8);

impl Group {
    fn place(self) -> (Gauge, u32) {
        (Gauge::group_word(self.0 / 8), u32::from(self.0 % 8) << 3)
    }

    fn open_calls(self, gauges: &impl Gauges) -> u64 {
        let (gauge, shift) = self.place();
        gauges.get(gauge) >> shift & 0xff
    }

    fn add(self, gauges: &mut impl Gauges, calls: i64) {
        let (gauge, shift) = self.place();
        gauges.add(gauge, calls << shift);
    }

    /// A free group in the words after this one's, or the last one tried.
    fn next_free(self, gauges: &impl Gauges) -> Result<Self, Self> {
        let first_of = |step: u8| (self.0 & !7).wrapping_add(step << 3);
        let free_in = |first: u8| {
            let counts = gauges.get(Self(first).place().0).to_le_bytes();
            (first..=first | 7).zip(counts).find(|&(_, count)| count == 0).map(|(group, _)| Self(group))
        };
        (1..=SEARCHED_WORDS).map(first_of).find_map(free_in).ok_or(Self(first_of(SEARCHED_WORDS)))
    }
}

/// A call's part in its request's wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wait {
    Alone,
    Opened(Group),
    Joined(Group),
    /// It began together with a call for which no group was free, so the wait ends with that one.
    Untracked,
}

/// The pod's latest call to begin, packed into one gauge.
#[derive(Clone, Copy)]
struct LastCall {
    /// The low 48 bits of its time.
    at: u64,
    /// No wait has ended since.
    is_latest_event: bool,
    /// The group opened last, and whether this call is in it.
    group: Group,
    is_grouped: bool,
}

impl LastCall {
    const TIME_MASK: u64 = (1 << 48) - 1;

    fn read(gauges: &impl Gauges) -> Self {
        let word = gauges.get(Gauge::LAST_CALL);
        Self {
            at: word >> 16,
            is_latest_event: word & 0x200 != 0,
            is_grouped: word & 0x100 != 0,
            group: Group(word as u8),
        }
    }

    fn write(self, gauges: &mut impl Gauges) {
        let flags = u64::from(self.is_latest_event) << 9 | u64::from(self.is_grouped) << 8;
        gauges.set(Gauge::LAST_CALL, self.at << 16 | flags | u64::from(self.group.0));
    }
}

/// One worker's view of how its pod's calls are spaced.
#[derive(Default)]
pub(crate) struct CallGrouper {
    /// Gaps between one start and the next, by doublings of the narrowest window. The last holds all the rest.
    gaps: [u32; WINDOWS + 2],
    starts: u32,
    /// Absent while the pod is not seen to fan out.
    together_micros: Option<u64>,
}

impl CallGrouper {
    pub(crate) fn begin(&mut self, gauges: &mut impl Gauges, now: Micros, occupancy: Occupancy) -> Wait {
        let mut last = LastCall::read(gauges);
        // Another worker may have read its clock after this one did.
        let gap = (now & LastCall::TIME_MASK).abs_diff(last.at);
        // With every request already waiting, no other request can have made this call.
        let is_certain = last.is_latest_event && occupancy.in_hand > 0 && occupancy.own_depth() == 0;
        self.count(gap, last.is_latest_event && occupancy.in_hand > 0, is_certain);

        let is_together = self.together_micros.is_some_and(|window| gap <= window || is_certain);
        let wait = if is_together
            && last.is_grouped
            && (1..LARGEST_GROUP).contains(&last.group.open_calls(gauges))
        {
            Wait::Joined(last.group)
        } else if is_together && !last.is_grouped && last.is_latest_event {
            Wait::Untracked
        } else {
            Occupancy::begin_wait(gauges);
            let free = self.together_micros.map_or(Err(last.group), |_| last.group.next_free(gauges));
            let (Ok(group) | Err(group)) = free;
            (last.group, last.is_grouped) = (group, free.is_ok());
            free.map_or(Wait::Alone, Wait::Opened)
        };
        if let Wait::Opened(group) | Wait::Joined(group) = wait {
            group.add(gauges, 1);
        }
        LastCall { at: now, is_latest_event: true, ..last }.write(gauges);
        wait
    }

    /// Returns whether this ended a request's wait.
    pub(crate) fn end(gauges: &mut impl Gauges, wait: Wait) -> bool {
        let ends_wait = match wait {
            Wait::Alone => true,
            Wait::Untracked => false,
            Wait::Opened(group) | Wait::Joined(group) => {
                group.add(gauges, -1);
                group.open_calls(gauges) == 0
            }
        };
        if ends_wait {
            Occupancy::end_wait(gauges);
            let last = LastCall::read(gauges);
            if last.is_latest_event {
                LastCall { is_latest_event: false, ..last }.write(gauges);
            }
        }
        ends_wait
    }

    fn count(&mut self, gap: u64, follows_a_start: bool, is_certain: bool) {
        let doublings = (gap.saturating_sub(1) / NARROWEST_MICROS)
            .checked_ilog2()
            .map_or(0, |log| log.saturating_add(1)) as usize;
        let bin = match (follows_a_start, is_certain) {
            (true, true) if doublings >= WINDOWS => 0,
            (true, _) => doublings.min(WINDOWS + 1),
            (false, _) => WINDOWS + 1,
        };
        if let Some(count) = self.gaps.get_mut(bin) {
            *count = count.saturating_add(1);
        }
        self.starts = self.starts.saturating_add(1);
        if self.starts < 64 || self.starts.is_multiple_of(64) {
            self.together_micros = self.best_window();
        }
        if self.starts >= 4_096 {
            self.starts /= 2;
            self.gaps.iter_mut().for_each(|count| *count /= 2);
        }
    }

    /// Unrelated calls also begin together by chance, but then about as many begin one to two windows apart
    /// as within one. The best window joins the most calls rightly, less those that it joins by chance.
    fn best_window(&self) -> Option<u64> {
        let total = self.gaps.iter().fold(0u32, |total, &count| total.saturating_add(count));
        let (mut within, mut best_score, mut best) = (0u32, 0, None);
        for (doublings, (&count, &by_chance)) in
            self.gaps.iter().zip(self.gaps.iter().skip(1)).take(WINDOWS).enumerate()
        {
            within = within.saturating_add(count);
            let score = within.saturating_sub(by_chance.saturating_mul(2));
            // Where most gaps are this short, chance alone crowds the shortest.
            let is_sparse = total.saturating_sub(within) >= by_chance.saturating_mul(3);
            let is_clear = within > by_chance.saturating_mul(4) && within > total / 200;
            // A wider window must gain more than noise could.
            if is_sparse && is_clear && score > best_score {
                (best_score, best) = (score.saturating_add(score / 16), Some(NARROWEST_MICROS << doublings));
            }
        }
        best
    }
}
