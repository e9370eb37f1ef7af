//! Sorts calls into the groups that one request waits for together.
//!
//! A proxy cannot tell which request made which call. Each call in series stands for one waiting request.
//! Calls that begin together are taken to belong to one request, which waits until the last of them ends.

use crate::occupancy::{Change, GROUP_WORDS, Occupancy};
use crate::spacing::Spacing;
use crate::{Gauge, Gauges, Micros};

/// Well short of a full byte, since two workers may add at the same moment.
const LARGEST_GROUP: u64 = 120;
/// Words searched for a free group.
const SEARCHED_WORDS: u8 = 4;
const MOST_JOINED: u8 = 2;
const MEAN_OF_GAPS: u64 = 64;
/// One lull must not make a busy pod's calls look far apart.
const LONGEST_GAP: Micros = 16_384;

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

    /// This group if it is free, or else one in its word or the next few.
    fn nearest_free(self, gauges: &impl Gauges) -> Option<Self> {
        (0..SEARCHED_WORDS).map(|step| self.0.wrapping_add(step << 3)).find_map(|first| {
            let counts = gauges.get(Self(first).place().0);
            let mut groups = (0..8).map(|step| Self(first & !7 | first.wrapping_add(step) & 7));
            groups.find(|group| counts >> group.place().1 & 0xff == 0)
        })
    }
}

/// Recounts the open groups. Two workers that open or close one group at the same moment leave the count
/// off by one, so exactly one of a proxy's workers should call this now and then.
pub fn recount_groups(gauges: &mut impl Gauges) {
    Occupancy::correct_groups(gauges, |gauges| {
        let counts = (0..GROUP_WORDS).flat_map(|word| gauges.get(Gauge::group_word(word)).to_le_bytes());
        counts.filter(|&count| count > 0).count() as i64
    });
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

impl Wait {
    pub(crate) fn on_begin(self) -> Change {
        match self {
            Self::Alone => Change::LoneCalls(1),
            Self::Opened(_) => Change::Groups(1),
            Self::Joined(_) | Self::Untracked => Change::None,
        }
    }

    /// Changes nothing unless this ends a request's wait.
    pub(crate) fn end(self, gauges: &mut impl Gauges) -> Change {
        match self {
            Self::Alone => Change::LoneCalls(-1),
            Self::Untracked => Change::None,
            Self::Opened(group) | Self::Joined(group) => {
                group.add(gauges, -1);
                if group.open_calls(gauges) == 0 { Change::Groups(-1) } else { Change::None }
            }
        }
    }
}

/// The pod's latest call to begin, packed into one gauge.
#[derive(Clone, Copy)]
struct LastCall {
    /// The low bits of its time.
    at: u32,
    /// A hash of its callee's name.
    callee: u8,
    /// Calls that had joined its wait by then, itself included, up to [`MOST_JOINED`].
    joined: u8,
    /// The low bits of the number of waits once it had begun. Only a wait's end can have changed that since.
    waiting: u8,
    group: Option<Group>,
}

impl LastCall {
    fn read(gauges: &impl Gauges) -> Self {
        let word = gauges.get(Gauge::LAST_CALL);
        let [group, flags, callee, waiting, ..] = word.to_le_bytes();
        Self {
            at: (word >> 32) as u32,
            callee,
            joined: (flags >> 1).min(MOST_JOINED),
            waiting,
            group: (flags & 1 != 0).then_some(Group(group)),
        }
    }

    fn write(self, gauges: &mut impl Gauges) {
        let flags = self.joined << 1 | u8::from(self.group.is_some());
        let group = self.group.map_or(0, |group| group.0);
        let low = u32::from_le_bytes([group, flags, self.callee, self.waiting]);
        gauges.set(Gauge::LAST_CALL, u64::from(self.at) << 32 | u64::from(low));
    }
}

/// One worker's view of which of its pod's calls begin together.
///
/// Spacing is learned apart for each situation: whether a call has the same callee as the one before, and
/// how many that one's wait already had. So a pod that calls two services at once does not take the next
/// request's first call for a third.
#[derive(Default)]
pub(crate) struct CallGrouper {
    situations: [[Spacing; 2]; MOST_JOINED as usize + 1],
    /// Each worker tries groups in its own order, so that two seldom open the same one at once.
    next_group: u8,
    /// The last [`MEAN_OF_GAPS`] gaps between calls, as a fading sum.
    recent_gaps: u64,
}

impl CallGrouper {
    /// `callee` is a hash of its name.
    pub(crate) fn begin(
        &mut self,
        gauges: &mut impl Gauges,
        now: Micros,
        occupancy: Occupancy,
        callee: u8,
    ) -> Wait {
        let last = LastCall::read(gauges);
        // Another worker may have read its clock after this one did.
        let gap = u64::from(((now as u32).wrapping_sub(last.at) as i32).unsigned_abs());
        let is_latest_event = occupancy.waiting > 0 && last.waiting == occupancy.waiting as u8;
        let mean_gap = self.recent_gaps / MEAN_OF_GAPS;
        self.recent_gaps = self.recent_gaps.saturating_sub(mean_gap).saturating_add(gap.min(LONGEST_GAP));
        // With every request already waiting, no other request can have made this call.
        let is_certain = is_latest_event && occupancy.in_hand > 0 && occupancy.own_depth() == 0;
        let situation = self.situations.get_mut(usize::from(last.joined));
        let is_together = situation
            .and_then(|pair| pair.get_mut(usize::from(callee == last.callee)))
            .is_some_and(|spacing| {
                spacing.is_together(if occupancy.in_hand > 0 { gap } else { u64::MAX }, mean_gap, is_certain)
            });

        let wait = match last.group {
            Some(group) if is_together && (1..LARGEST_GROUP).contains(&group.open_calls(gauges)) => {
                Wait::Joined(group)
            }
            None if is_together && is_latest_event => Wait::Untracked,
            _ => self.open(gauges),
        };
        let one_more = last.joined.saturating_add(1).min(MOST_JOINED);
        let (group, joined) = match wait {
            Wait::Alone => (None, 0),
            Wait::Opened(group) => (Some(group), 0),
            Wait::Joined(group) => (Some(group), one_more),
            Wait::Untracked => (None, one_more),
        };
        group.inspect(|group| group.add(gauges, 1));
        let waiting = (occupancy.waiting as u8).wrapping_add((wait.on_begin() != Change::None).into());
        LastCall { at: now as u32, callee, joined, waiting, group }.write(gauges);
        wait
    }

    /// A pod that is not seen to fan out is spared the host calls of keeping groups.
    fn open(&mut self, gauges: &impl Gauges) -> Wait {
        self.next_group = self.next_group.wrapping_add(9);
        let fans_out = self.situations.as_flattened().iter().any(Spacing::fans_out);
        let group = fans_out.then(|| Group(self.next_group).nearest_free(gauges)).flatten();
        group.map_or(Wait::Alone, Wait::Opened)
    }
}
