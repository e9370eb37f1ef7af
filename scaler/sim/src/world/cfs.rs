//! A CPU quota, as Linux enforces it: once a period's share is used, every thread stops until the next period.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::clock::{Instant, SECOND};

pub(crate) const PERIOD: Instant = SECOND / 10;
/// In place of a visit, for work that nobody waits for.
const BACKGROUND: usize = usize::MAX;

/// Totals since the pod began, as in `cpu.stat`.
#[derive(Clone, Copy, Default)]
pub(crate) struct CpuCounters {
    pub micros: f64,
    pub periods: u32,
    pub throttled_periods: u32,
}

pub(super) struct Cfs {
    worker_cores: f64,
    /// In microseconds of CPU, for each period and in this one.
    quota: f64,
    used: f64,
    /// Threads run on past the quota until the kernel's next tick, and the next period pays for that.
    tick: Instant,
    overrun_end: Instant,
    /// Cores that its node can give it. Threads that want more all run slower.
    supply: f64,
    period_end: Instant,
    has_run: bool,
    was_throttled: bool,
    updated: Instant,
    /// Time for which it has run, and each working visit with the reading at which it is done.
    clock: Instant,
    ends: BinaryHeap<Reverse<(Instant, usize)>>,
    pub counters: CpuCounters,
    /// When the timer that is set for it fires.
    pub alarm: Instant,
}

impl Cfs {
    /// The periods of different pods are out of step, by `phase`.
    pub fn new(now: Instant, phase: u64, worker_cores: f64, limit: Option<u64>, tick: Instant) -> Self {
        let mut cfs = Self {
            worker_cores,
            quota: 0.0,
            used: 0.0,
            tick,
            overrun_end: 0,
            supply: f64::INFINITY,
            period_end: now + 1 + phase % PERIOD,
            has_run: false,
            was_throttled: false,
            updated: now,
            clock: 0,
            ends: BinaryHeap::new(),
            counters: CpuCounters::default(),
            alarm: Instant::MAX,
        };
        cfs.set_limit(now, limit);
        cfs
    }

    pub fn set_limit(&mut self, now: Instant, millicores: Option<u64>) {
        self.advance(now);
        self.quota = millicores.map_or(f64::INFINITY, |limit| (limit * PERIOD) as f64 / 1e3);
        self.used = self.used.min(self.quota);
    }

    pub fn set_supply(&mut self, now: Instant, cores: f64) {
        self.advance(now);
        self.supply = cores;
    }

    pub fn begin(&mut self, now: Instant, visit: usize, work: Instant) {
        self.advance(now);
        self.ends.push(Reverse((self.clock + work, visit)));
    }

    /// The threads share the work, which replaces any that is left from before a restart.
    pub fn begin_in_background(&mut self, now: Instant, threads: u64, work: Instant) {
        self.advance(now);
        self.ends.retain(|end| end.0.1 != BACKGROUND);
        (0..threads).for_each(|_| self.begin(now, BACKGROUND, work / threads));
    }

    /// The work that a thread would have done by now, had it always had some.
    pub fn thread_time(&mut self, now: Instant) -> Instant {
        self.advance(now);
        self.clock
    }

    /// A visit whose work is done.
    pub fn take_finished(&mut self) -> Option<usize> {
        loop {
            self.ends.peek().filter(|next| next.0.0 <= self.clock)?;
            match self.ends.pop()?.0.1 {
                BACKGROUND => {}
                visit => return Some(visit),
            }
        }
    }

    /// When it must next be advanced.
    pub fn next_event(&self) -> Option<Instant> {
        let work_left = self.ends.peek()?.0.0.saturating_sub(self.clock);
        let wait = self.speed().map_or(work_left, |speed| (work_left as f64 / speed).ceil() as Instant);
        let is_in_this_period = wait < self.period_end - self.updated && wait <= self.running_time();
        Some(if is_in_this_period { self.updated + wait } else { self.period_end })
    }

    pub fn advance(&mut self, now: Instant) {
        while self.updated < now {
            let until = now.min(self.period_end);
            if !self.ends.is_empty() {
                let running_time = self.running_time();
                let ran = (until - self.updated).min(running_time);
                let used = ran as f64 * self.cores();
                if self.used + used >= self.quota {
                    self.overrun_end = self.updated.saturating_add(running_time);
                }
                self.was_throttled |= ran < until - self.updated;
                let done = self.speed().map_or(ran, |speed| (ran as f64 * speed).ceil() as Instant);
                (self.clock, self.used, self.has_run) = (self.clock + done, self.used + used, true);
                self.counters.micros += used;
            }
            self.updated = until;
            if until == self.period_end {
                self.close_period();
            }
        }
    }

    fn close_period(&mut self) {
        self.counters.periods += u32::from(std::mem::take(&mut self.has_run) && self.quota.is_finite());
        self.counters.throttled_periods += u32::from(std::mem::take(&mut self.was_throttled));
        self.used = (self.used - self.quota).max(0.0);
        self.period_end += PERIOD;
    }

    fn cores(&self) -> f64 {
        self.wanted_cores().min(self.supply)
    }

    fn wanted_cores(&self) -> f64 {
        self.ends.len() as f64 * self.worker_cores
    }

    /// `None` at full speed.
    fn speed(&self) -> Option<f64> {
        (self.supply < self.wanted_cores()).then(|| self.supply / self.wanted_cores())
    }

    /// Until its threads are stopped.
    fn running_time(&self) -> Instant {
        if self.supply == 0.0 {
            return Instant::MAX;
        }
        let within_quota = ((self.quota - self.used) / self.cores()).ceil() as Instant;
        if self.tick == 0 {
            within_quota
        } else if within_quota == 0 {
            self.overrun_end.saturating_sub(self.updated)
        } else {
            let next_tick = self.updated.saturating_add(within_quota).checked_next_multiple_of(self.tick);
            next_tick.map_or(Instant::MAX, |at| at - self.updated)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the last of some visits, all begun at the start of a period, ends.
    fn finish(limit: u64, visits: usize, work: Instant) -> (Instant, CpuCounters) {
        finish_with_tick(limit, visits, work, 0)
    }

    fn finish_with_tick(limit: u64, visits: usize, work: Instant, tick: Instant) -> (Instant, CpuCounters) {
        let mut cfs = Cfs::new(0, PERIOD - 1, 1.0, Some(limit), tick);
        (0..visits).for_each(|visit| cfs.begin(0, visit, work));
        let mut now = 0;
        while let Some(next) = cfs.next_event() {
            now = next;
            cfs.advance(now);
            while cfs.take_finished().is_some() {}
        }
        cfs.advance(now + SECOND);
        (now, cfs.counters)
    }

    #[test]
    fn work_past_the_quota_waits_for_later_periods() {
        let (end, counters) = finish(400, 1, 190_000);
        assert_eq!((end, counters.periods, counters.throttled_periods), (430_000, 5, 4));
        assert_eq!(counters.micros, 190_000.0);
    }

    #[test]
    fn work_runs_on_to_the_next_tick_and_later_periods_pay_for_it() {
        assert_eq!(finish(130, 1, 15_000).0, 102_000);
        assert_eq!(finish_with_tick(130, 1, 15_000, 4_000).0, 15_000);
        // The periods run 16, 12, 12 and 12 ms, which is four quotas.
        assert_eq!(finish_with_tick(130, 1, 53_000, 4_000).0, 401_000);
    }

    #[test]
    fn threads_share_the_quota() {
        assert_eq!(finish(1_000, 4, 25_000).0, 25_000);
        assert_eq!(finish(1_000, 4, 30_000).0, 105_000);
    }
}
