//! Whether the pods added to an overload raise its throughput.
//!
//! Both answers that stop growth, "wait and see" and "they do not help", must end by themselves: an
//! overload that is never grown out of is an outage.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;

/// How long added pods get to raise the throughput, and the calm that ends an overload.
const TRIAL_ROUNDS: u32 = 15;
const COLD_TRIAL_ROUNDS: u32 = 90;
/// The metrics API has figures within this time, if there is one.
const METRICS_ROUNDS: u32 = 45;
/// An overload can seem to pause for this long.
const LULL_ROUNDS: u32 = 3;
/// Fewer added pods than this share tell nothing.
pub(super) const TELLING_GROWTH: f64 = 0.39;
/// Throughput that moves by this share has changed.
const CHANGE: f64 = 0.2;
/// Once it has moved by this factor, the start of the overload says nothing more.
const NEW_REGIME: f64 = 1.5;
/// A hidden bottleneck may go with no sign, so pods are tried again: after twice as long each time, or after the
/// longest time while all requests are still served.
const FIRST_RETRY: Duration = Duration::from_secs(120);
const LONGEST_RETRY: Duration = Duration::from_secs(900);

/// One round of an overload.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overload {
    pub pods: u32,
    pub throughput: f64,
    pub is_behind: bool,
    pub is_skewed: bool,
    pub has_cold_pods: bool,
    /// Its pods before some were lately added, if it has never been seen calm.
    pub earlier_pods: Option<u32>,
    pub has_idle_cpu: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum Verdict {
    #[default]
    Untried,
    /// Pods were added before the scaler started, and it waits to learn their use of CPU.
    Inherited { rounds: u32 },
    /// Measured against the size at which it began.
    Open { pods: u32, throughput: f64, rounds_since_growth: u32 },
    /// Pods beyond this count did not raise the throughput. That is proven if there were requests left for them.
    Futile { pods: u32, throughput: f64, since: Time, is_proven: bool, changed_rounds: u32 },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Growth {
    verdict: Verdict,
    /// The pods and the throughput before any were added.
    first: Option<(u32, f64)>,
    retry_after: Option<Duration>,
    calm_rounds: u32,
}

impl Growth {
    pub fn futile_above(&self) -> Option<u32> {
        if let Verdict::Futile { pods, .. } = self.verdict { Some(pods) } else { None }
    }

    pub fn is_on_trial(&self) -> bool {
        self.calm_rounds < LULL_ROUNDS
            && matches!(
                self.verdict,
                Verdict::Inherited { .. } | Verdict::Open { rounds_since_growth: 1.., .. }
            )
    }

    pub fn was_overloaded_lately(&self) -> bool {
        !matches!(self.verdict, Verdict::Untried)
    }

    pub fn pods_before_trial(&self) -> Option<u32> {
        match self.verdict {
            Verdict::Open { pods, .. } if self.calm_rounds < LULL_ROUNDS => Some(pods.max(1)),
            _ => None,
        }
    }

    /// What a pod served before pods were added to this overload. A hidden bottleneck shares the same
    /// throughput among more pods, and each then seems to need yet more.
    pub fn first_rate_per_pod(&self) -> Option<f64> {
        self.first.map(|(pods, throughput)| throughput / f64::from(pods.max(1))).filter(|&rate| rate > 0.0)
    }

    /// A round with no overload. While requests fail, it may only be hidden, but some services always fail.
    pub fn rest(&mut self, is_failing: bool) {
        self.calm_rounds = self.calm_rounds.saturating_add(1);
        let enough = if is_failing { LONGEST_RETRY.as_secs() as u32 } else { TRIAL_ROUNDS };
        if self.calm_rounds >= enough {
            *self = Self::default();
        }
    }

    pub fn judge(&mut self, now: Time, overload: Overload) {
        self.calm_rounds = 0;
        let still_holds = |&(pods, throughput): &(u32, f64)| {
            overload.pods > pods
                && (1.0 / NEW_REGIME..NEW_REGIME).contains(&(overload.throughput / throughput))
        };
        let first = self.first.filter(still_holds).unwrap_or((overload.pods, overload.throughput));
        self.first = (!overload.is_skewed).then_some(first);

        let anew =
            Verdict::Open { pods: overload.pods, throughput: overload.throughput, rounds_since_growth: 0 };
        self.verdict = match self.verdict {
            Verdict::Futile { pods, throughput, since, is_proven, changed_rounds } => {
                let wait = self.retry_after.filter(|_| overload.is_behind).unwrap_or(LONGEST_RETRY);
                let change = overload.throughput / throughput - 1.0;
                let changed_rounds =
                    if change > CHANGE || change < -CHANGE && !is_proven { changed_rounds + 1 } else { 0 };
                // The bottleneck has eased, or the pods that were given up did help. Departing pods take a share
                // of a bottleneck for a while, so all but a large rise has to last.
                let has_changed =
                    changed_rounds >= if 1.0 + change > NEW_REGIME { LULL_ROUNDS } else { TRIAL_ROUNDS };
                if has_changed || !now.is_within(wait, since) {
                    anew
                } else {
                    Verdict::Futile { pods, throughput, since, is_proven, changed_rounds }
                }
            }
            _ if overload.is_skewed => Verdict::Untried,
            Verdict::Untried if overload.earlier_pods.is_some() => Verdict::Inherited { rounds: 0 },
            Verdict::Inherited { rounds } => match (overload.has_idle_cpu, overload.earlier_pods) {
                // They are tried by giving them up, so that one trial does not build on another.
                (Some(true), Some(pods)) => self.give_up(now, pods, overload.throughput, false),
                (None, Some(_)) if rounds < METRICS_ROUNDS => Verdict::Inherited { rounds: rounds + 1 },
                _ => anew,
            },
            Verdict::Open { pods, throughput, rounds_since_growth } if overload.pods > pods => {
                let growth = f64::from(overload.pods) / f64::from(pods.max(1)) - 1.0;
                let rounds_since_growth = if growth < TELLING_GROWTH { 0 } else { rounds_since_growth + 1 };
                let has_helped = overload.throughput > throughput * (1.0 + CHANGE * growth.min(1.0));
                let patience = if overload.has_cold_pods { COLD_TRIAL_ROUNDS } else { TRIAL_ROUNDS };
                if rounds_since_growth > 0 && has_helped {
                    anew
                } else if rounds_since_growth >= patience {
                    self.give_up(now, pods, overload.throughput, overload.is_behind)
                } else {
                    Verdict::Open { pods, throughput, rounds_since_growth }
                }
            }
            Verdict::Untried | Verdict::Open { .. } => anew,
        };
    }

    fn give_up(&mut self, now: Time, pods: u32, throughput: f64, is_proven: bool) -> Verdict {
        self.retry_after = Some(self.retry_after.map_or(FIRST_RETRY, |wait| LONGEST_RETRY.min(2 * wait)));
        Verdict::Futile { pods: pods.max(1), throughput, since: now, is_proven, changed_rounds: 0 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Plays spells of an overload, as rounds, pods and throughput. Gives each round's state.
    fn play(spells: &[(u32, u32, f64)], has_cold_pods: bool) -> Vec<Growth> {
        let mut growth = Growth::default();
        let rounds = spells.iter().flat_map(|&(rounds, pods, throughput)| {
            std::iter::repeat_n(
                Overload {
                    pods,
                    throughput,
                    is_behind: true,
                    is_skewed: false,
                    has_cold_pods,
                    earlier_pods: None,
                    has_idle_cpu: None,
                },
                rounds as usize,
            )
        });
        let judge = |(overload, second)| {
            growth.judge(Time::from_secs(second), overload);
            growth.clone()
        };
        rounds.zip(0..).map(judge).collect()
    }

    fn holds(growth: &Growth) -> bool {
        growth.is_on_trial() || growth.futile_above().is_some()
    }

    #[test]
    fn a_trial_ends_when_its_pods_go_before_it_is_judged() {
        let rounds = play(&[(5, 5, 120.0), (3, 11, 125.0), (1, 6, 125.0)], false);
        assert!(holds(&rounds[7]) && !holds(&rounds[8]));
    }

    #[test]
    fn pods_that_serve_no_more_are_futile_until_the_throughput_rises() {
        let rounds = play(&[(5, 3, 60.0), (20, 8, 60.0), (30, 3, 60.0), (3, 3, 130.0)], false);
        assert_eq!(rounds[54].futile_above(), Some(3));
        assert!(!holds(&rounds[57]));
    }

    #[test]
    fn a_verdict_outlasts_a_lull_with_failures_but_not_for_good() {
        let mut growth = play(&[(5, 3, 60.0), (20, 8, 60.0)], false).pop().unwrap();
        (0..100).for_each(|_| growth.rest(true));
        assert!(holds(&growth));
        (0..800).for_each(|_| growth.rest(true));
        assert!(!holds(&growth));
    }

    #[test]
    fn cold_pods_get_longer_but_buy_no_second_step() {
        let rounds = play(&[(5, 2, 80.0), (100, 7, 80.0)], true);
        assert!(rounds[5..].iter().all(holds));
        assert_eq!((rounds[60].futile_above(), rounds[104].futile_above()), (None, Some(2)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_came_before_a_steady_overload_may_soon_grow(
            mut spells in prop::collection::vec((1..25u32, 1..12u32, 50.0..200.0), 1..6),
            has_cold_pods: bool,
        ) {
            let steady = COLD_TRIAL_ROUNDS + 2 * FIRST_RETRY.as_secs() as u32 + 2;
            spells.last_mut().unwrap().0 = steady;
            let rounds = play(&spells, has_cold_pods);
            prop_assert!(!rounds.iter().rev().take(steady as usize).all(holds));
        }
    }
}
