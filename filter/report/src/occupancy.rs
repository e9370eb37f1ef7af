//! How many requests a pod has in hand, and how many of those only wait for callees, in the integer gauges
//! that are all that a proxy's workers share.

use crate::Micros;

pub(crate) const GROUP_WORDS: u8 = 32;
const ONE_IN_HAND: i64 = 1;
const ONE_WAITING: i64 = 1 << 32;

/// An integer that all of a proxy's workers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauge(u8);

impl Gauge {
    /// Requests in hand in the low half, and requests waiting for callees in the high half.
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

    pub(crate) fn begin_wait(gauges: &mut impl Gauges) {
        gauges.add(Gauge::OCCUPANCY, ONE_WAITING);
    }

    pub(crate) fn end_wait(gauges: &mut impl Gauges) {
        gauges.add(Gauge::OCCUPANCY, -ONE_WAITING);
    }
}
