//! An amount of CPU for each of a pod's containers.

use meshscale_core::policy::cpu_quantity;
use serde_json::Value;

/// Cores, by container.
#[derive(Default)]
pub struct Cores(Vec<(Box<str>, f64)>);

impl Cores {
    /// Reads each container's amount at a JSON pointer. A pod's own `resources` have no name.
    pub fn read<'a>(containers: impl Iterator<Item = &'a Value>, pointer: &str) -> Self {
        let entry = |container: &Value| {
            let cores = cpu_quantity(container.pointer(pointer)?.as_str()?)?;
            Some((container["name"].as_str().unwrap_or_default().into(), cores))
        };
        Self(containers.filter_map(entry).collect())
    }

    pub fn total(&self) -> f64 {
        self.0.iter().map(|(_, cores)| cores).sum()
    }

    /// The highest share of any limit.
    pub fn share_of(&self, limits: &Self) -> f64 {
        let used = |name: &str| {
            self.0.iter().filter(|it| name.is_empty() || *it.0 == *name).map(|it| it.1).sum::<f64>()
        };
        limits
            .0
            .iter()
            .filter(|(_, limit)| *limit > 0.0)
            .map(|(name, limit)| used(name) / limit)
            .fold(0.0, f64::max)
    }
}
