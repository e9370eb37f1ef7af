//! How many requests a pod has in hand, and how many of those only wait for callees, in the integer gauges
//! that are all that a proxy's workers share.

use crate::Micros;

pub(crate) const GROUP_WORDS: u8 = 32;

/// Bits of [`Gauge::OCCUPANCY`]. One gauge holds them all, since each call to the host has its price.
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

const IN_HAND: Field = Field { shift: 0, bits: 17 };
const LONE_CALLS: Field = Field { shift: 17, bits: 17 };
/// Signed, since a race can take it below zero.
const GROUPS: Field = Field { shift: 34, bits: 10 };
/// When the others last changed. It wraps after 67 s, and nothing stays in hand for that long.
const CHANGED: Field = Field { shift: 44, bits: 20 };
const TICK: Micros = 64;
/// A longer period is really a negative one: another worker read its clock later, but wrote first.
const LONGEST_PERIOD: Micros = 64_000_000;
/// From this length on, a period is checked against [`Gauge::LAST_LULL`].
const LULL: Micros = 250_000;

impl Field {
    fn of(self, word: u64) -> u64 {
        word >> self.shift & !(u64::MAX << self.bits)
    }

    fn signed(self, word: u64) -> i64 {
        let unused = u64::BITS.saturating_sub(self.bits);
        (self.of(word) << unused) as i64 >> unused
    }

    fn times(self, count: i64) -> i64 {
        count << self.shift
    }
}

/// An integer that all of a proxy's workers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauge(u8);

impl Gauge {
    const OCCUPANCY: Self = Self(0);
    pub(crate) const LAST_CALL: Self = Self(1);
    /// The tick at which a long period was last closed. Two workers that close one together both add its
    /// length, and the time that results could pass for the start of another.
    const LAST_LULL: Self = Self(2);
    pub const COUNT: usize = 3 + GROUP_WORDS as usize;

    pub(crate) fn group_word(word: u8) -> Self {
        Self((word % GROUP_WORDS).saturating_add(3))
    }

    /// Below [`Self::COUNT`].
    #[inline]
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
    /// Requests that are queued or being worked on.
    pub(crate) fn own_depth(self) -> u32 {
        self.in_hand.saturating_sub(self.waiting)
    }

    /// Sets the number of groups to what `count` finds, unless the number keeps changing meanwhile.
    pub(crate) fn correct_groups<G: Gauges>(gauges: &mut G, count: impl Fn(&G) -> i64) {
        let believed = |gauges: &G| GROUPS.signed(gauges.get(Gauge::OCCUPANCY));
        for _ in 0..3 {
            let (before, found) = (believed(gauges), count(gauges));
            if believed(gauges) == before {
                return gauges.add(Gauge::OCCUPANCY, GROUPS.times(found.wrapping_sub(before)));
            }
        }
    }
}

/// What one event does to a pod's occupancy.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    None,
    InHand(i64),
    LoneCalls(i64),
    Groups(i64),
}

/// The time since the occupancy last changed.
#[must_use]
pub(crate) struct Period {
    pub(crate) occupancy: Occupancy,
    pub(crate) micros: Micros,
    /// What takes [`CHANGED`] to the present.
    ticks: u64,
}

impl Period {
    #[inline]
    pub(crate) fn until(gauges: &mut impl Gauges, now: Micros) -> Self {
        let (word, tick) = (gauges.get(Gauge::OCCUPANCY), now / TICK);
        let waiting = (LONE_CALLS.of(word) as u32).saturating_add_signed(GROUPS.signed(word) as i32);
        let occupancy = Occupancy { in_hand: IN_HAND.of(word) as u32, waiting };
        let gap = tick.wrapping_sub(CHANGED.of(word)) << CHANGED.shift;
        let (ticks, ahead) = (CHANGED.of(gap), CHANGED.of(gap.wrapping_neg()));
        let micros = ticks.saturating_mul(TICK);
        if micros < LULL {
            return Self { occupancy, micros, ticks };
        }
        // A worker that was held up must not turn the time back, or others would count it twice.
        if ahead.saturating_mul(TICK) < LULL && occupancy.in_hand > 0 {
            return Self { occupancy, micros: 0, ticks: 0 };
        }
        let since_lull = tick.saturating_sub(gauges.get(Gauge::LAST_LULL)).saturating_mul(TICK);
        gauges.set(Gauge::LAST_LULL, tick);
        Self { occupancy, micros: if micros > LONGEST_PERIOD { 0 } else { micros.min(since_lull) }, ticks }
    }

    /// Starts the next period. If two workers close the same one, the next is shorter by as much.
    #[inline]
    pub(crate) fn close(self, gauges: &mut impl Gauges, change: Change) {
        let counts = match change {
            Change::None => 0,
            Change::InHand(count) => IN_HAND.times(count),
            Change::LoneCalls(count) => LONE_CALLS.times(count),
            Change::Groups(count) => GROUPS.times(count),
        };
        gauges.add(Gauge::OCCUPANCY, CHANGED.times(self.ticks as i64).wrapping_add(counts));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(gauges: &mut LocalGauges, now: Micros, change: Change) -> (u32, u32, Micros) {
        let period = Period::until(gauges, now);
        let seen = (period.occupancy.in_hand, period.occupancy.waiting, period.micros);
        period.close(gauges, change);
        seen
    }

    #[test]
    fn periods_are_right_across_the_wrap_of_the_clock_and_with_counts_below_zero() {
        let (gauges, start) = (&mut LocalGauges::default(), 67_000_000);
        step(gauges, start, Change::InHand(100_000));
        assert_eq!(step(gauges, start + 60_000_000, Change::LoneCalls(9)), (100_000, 0, 60_000_000));
        assert_eq!(step(gauges, start + 60_000_640, Change::Groups(-1)), (100_000, 9, 640));
        let (in_hand, waiting, micros) = step(gauges, start + 60_064_640, Change::None);
        assert_eq!((in_hand, waiting), (100_000, 8));
        assert!(micros.abs_diff(64_000) <= TICK);
    }

    #[test]
    fn two_workers_that_close_one_period_count_its_time_once_in_the_end() {
        let gauges = &mut LocalGauges::default();
        let [first, second] = [6_400, 6_400].map(|now| Period::until(gauges, now));
        let counted = first.micros + second.micros;
        first.close(gauges, Change::InHand(1));
        second.close(gauges, Change::InHand(1));
        assert_eq!(step(gauges, 64_000, Change::None), (2, 0, 64_000 - counted));
        assert_eq!(step(gauges, 63_000, Change::None).2, 0, "a clock read earlier gives no period");
        assert_eq!(step(gauges, 64_640, Change::None).2, 640, "nor does it lengthen the next");
    }

    #[test]
    fn two_workers_that_end_a_lull_together_invent_no_time() {
        for lull in (1..200).map(|steps| steps * 640_000) {
            let gauges = &mut LocalGauges::default();
            let periods = [lull, lull].map(|now| Period::until(gauges, now));
            periods.into_iter().for_each(|period| period.close(gauges, Change::InHand(1)));
            assert!(step(gauges, lull + 640, Change::None).2 < LULL, "after {lull} µs");
        }
    }
}
