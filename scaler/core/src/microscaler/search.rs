//! The paper's search for one service's count: a few rounds of GP-UCB, and then step-down.

use std::ops::RangeInclusive;

use crate::Reason;
use crate::gaussian::{self, Prior};

const TRIALS: u32 = 4;
/// GP-UCB's weight on doubt.
const EXPLORATION: f64 = 2.0;
/// The paper's ω, as a multiple of the dearest count's cost: any count in the band beats any that is late.
const LATE_PENALTY: f64 = 1.0;
/// Candidates weighed in one trial; a wider range is thinned out.
const MOST_CANDIDATES: u32 = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Bayesian { trial: u32 },
    SteppingDown,
    Done,
}

#[derive(Clone, Debug)]
pub(super) struct Search {
    range: RangeInclusive<u32>,
    /// Counts tried, with their latency over the target.
    tried: Vec<(u32, f64)>,
    phase: Phase,
    pub count: u32,
}

impl Search {
    /// Starts from the count that the service has, and its latency over the target.
    pub fn new(range: RangeInclusive<u32>, count: u32, lateness: f64) -> Self {
        let mut search = Self { range, tried: Vec::new(), phase: Phase::Bayesian { trial: 0 }, count };
        search.observe(count, lateness);
        search
    }

    pub fn is_done(&self) -> bool {
        self.phase == Phase::Done
    }

    /// It grew the service, and was still late.
    pub fn needs_more(&self) -> bool {
        self.count > *self.range.start() && self.tried.iter().all(|&(_, lateness)| lateness > 1.0)
    }

    pub fn reason(&self) -> Reason {
        match self.phase {
            Phase::Bayesian { trial } => Reason::Searching { trial },
            Phase::SteppingDown => Reason::SteppingDown,
            Phase::Done => Reason::Settled,
        }
    }

    /// Takes a window's result at the count that the service really had, and picks the next.
    pub fn observe(&mut self, count: u32, lateness: f64) {
        let was_refused = count > self.count;
        self.tried.push((count, lateness));
        let fewest_in_time =
            self.tried.iter().filter(|(_, lateness)| *lateness <= 1.0).map(|&(count, _)| count).min();
        let most_late = self.tried.iter().filter(|&&(count, lateness)| {
            lateness > 1.0 && fewest_in_time.is_none_or(|fewest| count < fewest)
        });
        // Fewer replicas than were late are late too, and more than were in time only cost more.
        let first = most_late.map(|&(count, _)| count + 1).fold(*self.range.start(), u32::max);
        let last = fewest_in_time.map_or(*self.range.end(), |fewest| fewest.saturating_sub(1));
        (self.phase, self.count) = match (self.phase, fewest_in_time) {
            (Phase::Bayesian { trial }, _) if trial < TRIALS && first <= last && !was_refused => {
                (Phase::Bayesian { trial: trial + 1 }, self.most_promising(first, last))
            }
            (_, Some(_)) if first <= last && !was_refused => (Phase::SteppingDown, last),
            (_, Some(fewest)) => (Phase::Done, fewest),
            (_, None) => (Phase::Done, self.least_late()),
        };
    }

    /// With every count late: the fewest replicas that did about as well as any.
    fn least_late(&self) -> u32 {
        let best = self.tried.iter().map(|&(_, lateness)| lateness).fold(f64::MAX, f64::min);
        let good = self.tried.iter().filter(|(_, lateness)| *lateness <= 1.2 * best);
        good.map(|&(count, _)| count).min().unwrap_or(self.count)
    }

    /// The count with the lowest confidence bound on cost.
    fn most_promising(&self, first: u32, last: u32) -> u32 {
        let (start, end) = (f64::from(*self.range.start()), f64::from(*self.range.end()));
        let place = |count: u32| (f64::from(count) - start) / (end - start).max(1.0);
        let cost = |&(count, lateness): &(u32, f64)| {
            let penalty = if lateness > 1.0 { LATE_PENALTY + lateness.ln().min(1.0) } else { 0.0 };
            (place(count), f64::from(count) / end * lateness.clamp(0.5, 1.0) + penalty)
        };
        let points: Vec<(f64, f64)> = self.tried.iter().map(cost).collect();
        let counts: Vec<u32> =
            (first..=last).step_by(((last - first) / MOST_CANDIDATES + 1) as usize).collect();
        let places: Vec<f64> = counts.iter().map(|&count| place(count)).collect();
        let prior = Prior { mean: LATE_PENALTY, deviation: 0.5, noise: 0.05, length_scale: 0.25 };
        let bounds = gaussian::regress(prior, &points, &places)
            .into_iter()
            .map(|belief| belief.mean - EXPLORATION * belief.deviation);
        counts.iter().zip(bounds).min_by(|a, b| a.1.total_cmp(&b.1)).map_or(first, |(&count, _)| count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(range: RangeInclusive<u32>, start: u32, lateness: impl Fn(u32) -> f64) -> Search {
        let mut search = Search::new(range, start, lateness(start));
        while !search.is_done() {
            search.observe(search.count, lateness(search.count));
        }
        search
    }

    #[test]
    fn it_ends_on_the_fewest_replicas_that_meet_the_slo_from_either_side() {
        for needed in 1..=15 {
            for start in [1, 15] {
                let search = run(1..=15, start, |count| (f64::from(needed) / f64::from(count)).powi(2));
                assert_eq!(search.count, needed, "from {start}: {:?}", search.tried);
            }
        }
    }

    #[test]
    fn replicas_that_do_not_help_are_not_kept() {
        assert_eq!(run(3..=12, 3, |_| 2.0).count, 3);
    }
}
