//! How many requests a pod has in hand, and how many of those only wait for callees, in the integer gauges
//! that are all that a proxy's workers share.

use crate::Micros;

pub(crate) const GROUP_WORDS: u8 = 32;
const ONE_IN_HAND: i64 = 1;
const ONE_LONE_CALL: i64 = 1 << LONE_CALLS_SHIFT;
const ONE_GROUP: i64 = 1 << GROUPS_SHIFT;
const LONE_CALLS_SHIFT: u32 = 24;
const GROUPS_SHIFT: u32 = 44;

/// An integer that all of a proxy's workers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauge(u8);

impl Gauge {
    /// From the low bits up: requests in hand, calls made alone, and groups of calls. The last is signed,
    /// since a race can take it below zero.
    const OCCUPANCY: Self = Self(0);
    const LAST_CHANGE: Self = Self(1);
    pub(crate) const LAST_CALL: Self = Self(2);
    pub const COUNT: usize = 3 + GROUP_WORDS as usize;

    pub(crate) fn group_word(word: u8) -> Self {
        Self((word % GROUP_WORDS).saturating_add(3))
    }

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
#[derive(Clone, Debug)]
pub struct LocalGauges([u64; Gauge::COUNT]);

impl Default for LocalGauges {
    fn default() -> Self {
        Self([0; Gauge::COUNT])
    }
}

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
        let lone_calls = ((word & (ONE_GROUP - 1) as u64) >> LONE_CALLS_SHIFT) as u32;
        let waiting = lone_calls.saturating_add_signed((word as i64 >> GROUPS_SHIFT) as i32);
        (Self { in_hand: (word & (ONE_LONE_CALL - 1) as u64) as u32, waiting }, lasted)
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

    pub(crate) fn begin_wait(gauges: &mut impl Gauges, is_group: bool) {
        gauges.add(Gauge::OCCUPANCY, if is_group { ONE_GROUP } else { ONE_LONE_CALL });
    }

    pub(crate) fn end_wait(gauges: &mut impl Gauges, is_group: bool) {
        gauges.add(Gauge::OCCUPANCY, if is_group { -ONE_GROUP } else { -ONE_LONE_CALL });
    }

    /// Sets the number of groups to what `count` finds, unless the number keeps changing meanwhile.
    pub(crate) fn correct_groups<G: Gauges>(gauges: &mut G, count: impl Fn(&G) -> i64) {
        let believed = |gauges: &G| gauges.get(Gauge::OCCUPANCY) as i64 >> GROUPS_SHIFT;
        for _ in 0..3 {
            let (before, found) = (believed(gauges), count(gauges));
            if believed(gauges) == before {
                return gauges.add(Gauge::OCCUPANCY, found.wrapping_sub(before) << GROUPS_SHIFT);
            }
        }
    }
}
