//! What a PodDisruptionBudget asks of a workload's size.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;

use super::fields::{Labels, count, labels};

pub struct Budget {
    pub selector: Selector,
    /// The selector's exact matches alone, to narrow the search.
    pub exact_labels: Labels,
    /// The fewest pods at which it allows one eviction. `None` if it never does.
    pods_needed: Option<u32>,
}

impl Budget {
    /// `None` for a budget with no selector, which covers no pod.
    pub fn from_spec(spec: &Value) -> Option<Self> {
        let selector = LabelSelector::deserialize(spec.get("selector")?).ok()?.try_into().ok()?;
        let percent = |amount: &Value| amount.as_str()?.strip_suffix('%')?.parse::<u32>().ok();
        let (available, unavailable) = (&spec["minAvailable"], &spec["maxUnavailable"]);
        // Kubernetes rounds a percentage up, on either side: 80% of 4 pods is 4, and of 5 it is 4.
        let pods_needed =
            match (count(available), percent(available), count(unavailable).or(percent(unavailable))) {
                (Some(available), ..) => Some(available.saturating_add(1)),
                (_, Some(100..), _) | (_, _, Some(0)) => None,
                (_, Some(percent), _) => Some(100u32.div_ceil(100 - percent)),
                _ => Some(1),
            };
        Some(Self { selector, exact_labels: labels(&spec["selector"]["matchLabels"]), pods_needed })
    }

    /// The floor for a workload with `own` of the `covered` replicas.
    ///
    /// Workloads under one budget share it by their sizes, so that it holds if all shrink at once.
    /// A budget that allows no eviction at any size asks for one more, which keeps the count where it is.
    pub fn floor(&self, own: u32, covered: u64) -> u32 {
        let share = |needed: u32| (u64::from(needed) * u64::from(own)).div_ceil(covered.max(1));
        self.pods_needed.map_or(own.saturating_add(1), |needed| share(needed).try_into().unwrap_or(u32::MAX))
    }
}
