//! The published methods that `auto` draws on, each as its paper gives it.

mod ladder;
mod printed;
mod threshold;

use meshscale_core::Mode;

use super::{Autoscaler, EachAlone};
use crate::Scenario;
pub use ladder::{Ladder, Signal};
pub use printed::{Printed, Search};
pub use threshold::RidgeForecast;

#[derive(Clone, Debug, PartialEq)]
pub enum Paper {
    Local(Ladder),
    Global(Ladder),
    Printed(Printed),
    Threshold { target: f64, forecasts: bool },
}

impl Paper {
    pub(super) fn start<'a>(&self, scenario: &'a Scenario) -> Box<dyn Autoscaler + 'a> {
        let scaled = (0..scenario.services.len())
            .filter(|&index| scenario.services[index].mode == Mode::Auto)
            .collect();
        match *self {
            Self::Local(ladder) => Box::new(ladder::Monitors::local(scenario, scaled, ladder)),
            Self::Global(ladder) => Box::new(ladder::Monitors::global(scenario, scaled, ladder)),
            Self::Printed(settings) => Box::new(printed::Microscaler::new(scenario, scaled, settings)),
            Self::Threshold { target, forecasts } => EachAlone::start(scenario, |_, service| {
                threshold::Threshold::new(target, service.capacity(), forecasts.then_some(service.startup))
            }),
        }
    }
}
