//! The share of the time that must be inside the SLO.

use std::fmt;
use std::str::FromStr;

use crate::Scenario;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Promise {
    percent_inside: f64,
}

/// That of the priority `balanced`.
impl Default for Promise {
    fn default() -> Self {
        Self { percent_inside: 99.5 }
    }
}

impl Promise {
    /// The share of the time that may be outside.
    pub fn outside(self) -> f64 {
        (100.0 - self.percent_inside) / 100.0
    }

    /// The seconds that these scenarios may be outside, together.
    pub fn allowance(self, scenarios: &[Scenario]) -> u64 {
        // The slack keeps 0.1% of 10,000 s at 10 s, whatever the rounding.
        (self.outside() * scored_seconds(scenarios) + 1e-6) as u64
    }

    /// The shares of time outside between which a frontier is followed: 0.1% and 5% by default.
    pub fn frontier_range(self) -> (f64, f64) {
        (self.outside() / 5.0, (2.0 * self.outside()).max(0.05))
    }
}

pub(super) fn scored_seconds(scenarios: &[Scenario]) -> f64 {
    scenarios.iter().map(|scenario| f64::from(scenario.scored_seconds())).sum()
}

impl FromStr for Promise {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.trim().trim_end_matches('%').trim_end().parse().ok();
        percent
            .filter(|percent| (50.0..=100.0).contains(percent))
            .map(|percent_inside| Self { percent_inside })
            .ok_or_else(|| "write the share of time inside the SLO, from 50% to 100%, such as 99.5%".into())
    }
}

impl fmt::Display for Promise {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}%", self.percent_inside)
    }
}
