//! How many requests a pod has in hand, and how many of those only wait for callees.
//!
//! A proxy cannot tell which request made which call, and its workers share only integer gauges.
//! Each call in series stands for one waiting request. Calls that begin together are taken to belong
//! to one request, which waits until the last of them ends.

use crate::Micros;

/// Calls this close together may be one request's fan-out.
const TOGETHER_MICROS: u64 = 1_000;
const GROUP_WORDS: u8 = 8;
/// Each word counts the open calls of eight groups, a byte each.
const GROUPS: u8 = GROUP_WORDS * 8;
/// Well short of a full byte, since two workers may add at the same moment.
const LARGEST_GROUP: u64 = 120;
const ONE_IN_HAND: i64 = 1;
const ONE_WAITING: i64 = 1 << 32;

/// An integer that all of a proxy's workers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauge(u8);

impl Gauge {
    /// Requests in hand in the low half, and requests waiting for callees in the high half.
    const OCCUPANCY: Self = Self(0);
    const LAST_CHANGE: Self = Self(1);
    const LAST_CALL: Self = Self(2);
    pub const COUNT: usize = 3 + GROUP_WORDS as usize;

    /// Below [`Self::COUNT`].
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// The shared gauges. Each call is atomic; a sequence of them is not.
pub trait Gauges {
    fn get(&self, gauge: Gauge) -> u64;
    fn set(&mut self, gauge: Gauge, value: u64);
    /// Wraps around.
    fn add(&mut self, gauge: Gauge, change: i64);
}

/// Gauges for recorders on one thread.
#[derive(Clone, Debug, Default)]
pub struct LocalGauges([u64; Gauge::COUNT]);

impl Gauges for LocalGauges {
    #[inline]
    fn get(&self, gauge: Gauge) -> u64 {
        self.0.get(gauge.index()).copied().unwrap_or_default()
    }

    #[inline]
    fn set(&mut self, gauge: Gauge, value: u64) {
        if let Some(cell) = self.0.get_mut(gauge.index()) {
            *cell = value;
        }
    }

    #[inline]
    fn add(&mut self, gauge: Gauge, change: i64) {
        self.set(gauge, self.get(gauge).wrapping_add_signed(change));
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Occupancy {
    pub(crate) in_hand: u32,
    pub(crate) waiting: u32,
}

impl Occupancy {
    /// The occupancy now, and how long it has lasted. The caller is about to change it.
    pub(crate) fn close_period(gauges: &mut impl Gauges, now: Micros) -> (Self, u64) {
        let word = gauges.get(Gauge::OCCUPANCY);
        let since = gauges.get(Gauge::LAST_CHANGE);
        gauges.set(Gauge::LAST_CHANGE, now);
        let lasted = if since == 0 { 0 } else { now.saturating_sub(since).min(u32::MAX.into()) };
        (Self { in_hand: word as u32, waiting: (word >> 32) as u32 }, lasted)
    }

    /// Requests that are queued or being worked on.
    pub(crate) fn own_depth(self) -> u32 {
        self.in_hand.saturating_sub(self.waiting)
    }

    pub(crate) fn enter(gauges: &mut impl Gauges) {
        gauges.add(Gauge::OCCUPANCY, ONE_IN_HAND);
    }

    pub(crate) fn leave(gauges: &mut impl Gauges) {
        gauges.add(Gauge::OCCUPANCY, -ONE_IN_HAND);
    }
}

/// Calls that one request waits for together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Group(u8);

impl Group {
    fn place(self) -> (Gauge, u32) {
        (Gauge((self.0 / 8).saturating_add(3)), u32::from(self.0 % 8) << 3)
    }

    fn open_calls(self, gauges: &impl Gauges) -> u64 {
        let (gauge, shift) = self.place();
        gauges.get(gauge) >> shift & 0xff
    }

    fn add(self, gauges: &mut impl Gauges, calls: i64) {
        let (gauge, shift) = self.place();
        gauges.add(gauge, calls << shift);
    }
}

/// The pod's latest call event, packed into one gauge.
#[derive(Clone, Copy)]
struct LastCall {
    /// The low 48 bits of its time.
    at: u64,
    /// Requests whose wait has just ended, each of which may make its next call at once.
    resumed: u8,
    was_start: bool,
    /// The group begun last, and whether the latest call is in it.
    group: u8,
    is_grouped: bool,
}

impl LastCall {
    const TIME_MASK: u64 = (1 << 48) - 1;

    /// The event, and how long ago it was.
    fn read(gauges: &impl Gauges, now: Micros) -> (Self, u64) {
        let word = gauges.get(Gauge::LAST_CALL);
        let at = word >> 16;
        // Another worker may have read its clock after this one did.
        let age = (now & Self::TIME_MASK).abs_diff(at);
        let resumed = if age <= TOGETHER_MICROS { (word >> 8) as u8 } else { 0 };
        let group = word as u8 % GROUPS;
        (Self { at, resumed, was_start: word & 0x80 != 0, is_grouped: word & 0x40 != 0, group }, age)
    }

    fn write(self, gauges: &mut impl Gauges) {
        let flags = u8::from(self.was_start) << 7 | u8::from(self.is_grouped) << 6 | self.group;
        gauges.set(Gauge::LAST_CALL, self.at << 16 | u64::from(self.resumed) << 8 | u64::from(flags));
    }
}

/// Sorts one worker's calls into groups.
///
/// Unrelated calls also begin together by chance, but then as many begin one to two windows apart as
/// within one. Grouping is on only while close starts clearly outnumber those.
#[derive(Default)]
pub(crate) struct CallGrouper {
    close_starts: u32,
    chance_starts: u32,
}

impl CallGrouper {
    /// Returns the call's group, and whether it joined one that had already begun.
    pub(crate) fn begin(
        &mut self,
        gauges: &mut impl Gauges,
        now: Micros,
        occupancy: Occupancy,
    ) -> (Option<Group>, bool) {
        let (mut last, age) = LastCall::read(gauges, now);
        let follows_a_start = last.was_start && last.resumed == 0 && occupancy.in_hand > 0;
        // With every request already waiting, no other request can have made this call.
        let is_close = follows_a_start && (age <= TOGETHER_MICROS || occupancy.own_depth() == 0);
        self.count(is_close, follows_a_start && !is_close && age <= 2 * TOGETHER_MICROS);

        let joins =
            is_close && last.is_grouped && (1..LARGEST_GROUP).contains(&Group(last.group).open_calls(gauges));
        if !joins {
            gauges.add(Gauge::OCCUPANCY, ONE_WAITING);
            let free = self.fans_out().then(|| free_group_after(gauges, last.group)).flatten();
            last.is_grouped = free.is_some();
            last.group = free.map_or(last.group, |group| group.0);
        }
        let group = last.is_grouped.then_some(Group(last.group));
        group.inspect(|group| group.add(gauges, 1));
        LastCall { at: now, resumed: last.resumed.saturating_sub(1), was_start: true, ..last }.write(gauges);
        (group, joins)
    }

    /// Returns whether this ended a request's wait.
    pub(crate) fn end(gauges: &mut impl Gauges, now: Micros, group: Option<Group>) -> bool {
        if let Some(group) = group {
            group.add(gauges, -1);
            if group.open_calls(gauges) > 0 {
                return false;
            }
        }
        gauges.add(Gauge::OCCUPANCY, -ONE_WAITING);
        let (last, _) = LastCall::read(gauges, now);
        LastCall { at: now, resumed: last.resumed.saturating_add(1), was_start: false, ..last }.write(gauges);
        true
    }

    fn count(&mut self, is_close: bool, is_chance: bool) {
        self.close_starts = self.close_starts.saturating_add(is_close.into());
        self.chance_starts = self.chance_starts.saturating_add(is_chance.into());
        if self.close_starts.max(self.chance_starts) > 1_000 {
            self.close_starts /= 2;
            self.chance_starts /= 2;
        }
    }

    fn fans_out(&self) -> bool {
        self.close_starts > self.chance_starts.saturating_mul(4)
    }
}

fn free_group_after(gauges: &impl Gauges, previous: u8) -> Option<Group> {
    (1..=8)
        .map(|step| Group(previous.wrapping_add(step) % GROUPS))
        .find(|group| group.open_calls(gauges) == 0)
}
