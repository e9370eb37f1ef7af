//! The settings that a tuned strategy chooses from.

use std::time::Duration;

use crate::{Family, KpaMetric, Setup, Vertical};

/// Targets are counted in twentieths, so that they print as they would be typed.
pub(super) const STEPS_IN_ONE: f64 = 20.0;
pub(super) const LOWEST_TARGET: u32 = 4;
pub(super) const HIGHEST_TARGET: u32 = 19;
/// Concurrency counts the requests that queue, so its targets go on past a full pod.
const FURTHER_CONCURRENCY: [u32; 8] = [20, 22, 25, 30, 35, 40, 50, 60];
const FIRST_TARGET: f64 = 0.55;
const HOLDS: [Duration; 2] = [Duration::from_secs(300), Duration::from_secs(60)];
const KPA_DELAYS: [Duration; 3] = [Duration::from_secs(300), Duration::from_secs(60), Duration::ZERO];

/// Setups that differ only in their target, from the lowest up. Each has fewer cores and more time outside.
pub(super) struct Series {
    pub setups: Vec<(f64, Setup)>,
    /// The one to try first.
    pub start: usize,
}

impl Series {
    fn of_targets(further: &[u32], setup: impl Fn(f64) -> Setup) -> Self {
        let steps = (LOWEST_TARGET..=HIGHEST_TARGET).chain(further.iter().copied());
        let setups: Vec<_> = steps
            .map(|steps| f64::from(steps) / STEPS_IN_ONE)
            .map(|target| (target, setup(target)))
            .collect();
        Self { start: setups.partition_point(|&(target, _)| target < FIRST_TARGET), setups }
    }

    /// For a setup whose result says nothing of another's.
    fn alone(setup: Setup) -> Self {
        Self { setups: vec![(1.0, setup)], start: 0 }
    }
}

impl Family {
    /// Every setup that tuning may try.
    pub fn candidates(self) -> Vec<Setup> {
        self.series().into_iter().flat_map(|series| series.setups).map(|(_, setup)| setup).collect()
    }

    /// The likelier winners come first, so that the others can be stopped sooner.
    pub(super) fn series(self) -> Vec<Series> {
        match self {
            Self::Hpa => HOLDS
                .map(|hold| {
                    Series::of_targets(&[], |target| Setup::Hpa { target, hold, by_service: Vec::new() })
                })
                .into(),
            Self::Keda => HOLDS
                .map(|hold| Series::of_targets(&[], |target| Setup::Keda { target, hold, latency: None }))
                .into(),
            Self::Kpa => {
                let mut all = Vec::new();
                for delay in KPA_DELAYS {
                    for panic in [1.1, 2.0] {
                        let setup = |metric| move |target| Setup::Kpa { target, panic, metric, delay };
                        all.push(Series::of_targets(&[], setup(KpaMetric::Rate)));
                        all.push(Series::of_targets(&FURTHER_CONCURRENCY, setup(KpaMetric::Concurrency)));
                    }
                }
                all
            }
            Self::K8sCpu | Self::K8sCpuFast => {
                let setup =
                    |target| Setup::Vertical(Vertical::K8sCpu { target, is_fast: self == Self::K8sCpuFast });
                [0.6, 0.5, 0.7, 0.4, 0.8, 0.3, 0.9].map(setup).map(Series::alone).into()
            }
            Self::Autothrottle => {
                let targets = [0.06, 0.1, 0.02, 0.2, 0.0];
                let pairs = targets.into_iter().flat_map(|heavy| targets.map(|light| (light, heavy)));
                pairs
                    .map(|(light, heavy)| Series::alone(Setup::Vertical(Vertical::Captains { light, heavy })))
                    .collect()
            }
            Self::Foresight => [0.25, 0.15, 0.4, 0.1, 0.7, 0.05, 0.01]
                .map(|budget| Series::alone(Setup::Foresight { budget }))
                .into(),
        }
    }
}
