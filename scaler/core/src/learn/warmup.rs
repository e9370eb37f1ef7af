//! How slow a new pod is, and for how long.

use serde::{Deserialize, Serialize};

use super::estimate::Estimate;
use crate::ColdStart;
use crate::observe::{Sample, Work};
use crate::smoothing::Mean;

/// Pods are grouped by the seconds since they turned Ready: each group ends at one of these.
const AGES: [u64; 10] = [10, 20, 30, 45, 60, 75, 90, 120, 180, 300];
/// Pods differ, so only a cost above this multiple of a warm pod's is coldness.
const COLD_COST: f64 = 1.3;
/// A cost is measured over this many requests and seconds of pods.
const REQUESTS: f64 = 40.0;
const POD_SECONDS: f64 = 3.0;
/// Under slow start, a pod's first load is below this share of a warm pod's.
const EASED_IN: f64 = 0.3;
/// In measurements.
const MEMORY: f64 = 20.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Warmup {
    /// The log of the cost, by age.
    costs: [Mean; AGES.len()],
    /// The load on the youngest pods over that on warm ones.
    first_share: Mean,
    /// What pods of each age have done since they were last measured, and what warm pods did meanwhile.
    #[serde(skip)]
    open: [(Work, Work); AGES.len()],
}

impl Warmup {
    /// A new pod has been seen at work.
    pub fn is_known(&self) -> bool {
        self.costs.iter().any(|cost| cost.get().is_some())
    }

    /// The balancer keeps most load from new pods.
    pub fn is_eased_in(&self) -> bool {
        self.first_share.get().is_some_and(|share| share < EASED_IN)
    }

    /// An age that no pod has been seen at is taken to be as slow as those before it.
    pub fn cold_start(&self) -> Option<ColdStart> {
        let warm = self.first_warm_age().unwrap_or(AGES.len());
        let highest = self.costs[..warm].iter().filter_map(|cost| cost.get()).reduce(f64::max)?;
        // Ages that are about as slow as the slowest are averaged, since the highest of noisy means is too high.
        let mut slow = Mean::default();
        for cost in self.costs[..warm].iter().filter(|cost| cost.value() > highest - COLD_COST.ln()) {
            slow.add_weighted(cost.value(), cost.weight(), f64::MAX);
        }
        Some(ColdStart { cost: slow.value().exp(), seconds: AGES[warm - 1] })
    }

    /// The cost of a request has changed. Pods that never seemed to warm were of a dearer revision.
    pub(super) fn forget_if_never_warm(&mut self) {
        if self.first_warm_age().is_none() && self.costs[AGES.len() - 1].get().is_some() {
            *self = Self::default();
        }
    }

    pub(super) fn add<'a>(
        &mut self,
        estimate: &Estimate,
        pods: u32,
        warm: &Work,
        samples: impl Iterator<Item = &'a Sample>,
    ) {
        let (mut is_seen, mut youngest) = ([false; AGES.len()], Work::default());
        for sample in samples {
            if let Some(group) = sample.age.and_then(|age| AGES.iter().position(|&end| age.as_secs() < end)) {
                self.open[group].0.add(&sample.work, 1.0);
                youngest.add(&sample.work, f64::from(u8::from(group == 0)));
                is_seen[group] = true;
            }
        }
        if youngest.pod_seconds > 0.0 && warm.arrivals > 0.0 {
            let usual = youngest.pod_seconds * warm.arrivals / warm.pod_seconds;
            self.first_share.add_weighted(youngest.arrivals / usual, usual, MEMORY * REQUESTS);
        }
        for (((open, beside), cost), is_seen) in self.open.iter_mut().zip(&mut self.costs).zip(is_seen) {
            beside.add(warm, f64::from(u8::from(is_seen)));
            let weight = (open.served / REQUESTS).min(1.0);
            if weight == 1.0 && open.pod_seconds >= POD_SECONDS || !is_seen && weight >= 0.25 {
                let (open, beside) = (std::mem::take(open), std::mem::take(beside));
                // What slows the warm pods too is not coldness.
                let shared = Some(beside)
                    .filter(|it| it.served >= REQUESTS / 4.0)
                    .map(|it| estimate.cost_of(pods, &it));
                let shared = shared.filter(|&cost| cost > COLD_COST).unwrap_or(1.0);
                cost.add_weighted((estimate.cost_of(pods, &open) / shared).ln(), weight, MEMORY);
            }
        }
    }

    fn first_warm_age(&self) -> Option<usize> {
        self.costs.iter().position(|cost| cost.get().is_some_and(|cost| cost.exp() <= COLD_COST))
    }
}
