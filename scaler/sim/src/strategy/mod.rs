//! The autoscalers that a scenario can be run under.

mod agent;
mod api_server;
mod foresight;
mod hpa;
mod keda;
mod kpa;
mod meshscale;
mod metrics_server;
pub mod papers;
mod printing;
mod spelling;
mod vertical;

use std::collections::BTreeMap;
use std::time::Duration;

use meshscale_core::size::PerResource;
use meshscale_core::{Decision, Mode, Settings, Slo};

use crate::world::{Delivery, DeploymentView, Instruments, Resize};
use crate::{Scenario, Service};
use papers::Paper;
pub use spelling::InvalidStrategy;
pub use vertical::Vertical;

/// The utilisations that a tuned rival tries.
const TARGETS: [f64; 7] = [0.6, 0.5, 0.7, 0.4, 0.8, 0.3, 0.9];

/// What `--strategy` names.
#[derive(Clone, Debug, PartialEq)]
pub enum Strategy {
    Exact(Setup),
    /// Whichever of the family's setups has the lowest bill for the scenario.
    Tuned(Family),
}

/// An autoscaler with all of its settings.
#[derive(Clone, Debug, PartialEq)]
pub enum Setup {
    Fixed,
    Meshscale {
        strategy: meshscale_core::Strategy,
        settings: Settings,
        /// Replaces the `resize` of every service.
        resize: Option<PerResource<bool>>,
    },
    Hpa {
        target: f64,
        hold: Duration,
    },
    Keda {
        target: f64,
        hold: Duration,
        latency: Option<Duration>,
    },
    Kpa {
        target: f64,
        panic: f64,
    },
    Paper(Paper),
    Vertical(Vertical),
    /// `budget` is the predicted queueing that it allows, as a share of the SLO's latency.
    Foresight {
        budget: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Hpa,
    Keda,
    Kpa,
    Foresight,
    K8sCpu,
    K8sCpuFast,
    Autothrottle,
}

impl Strategy {
    /// The likelier winners come first, so that the others can be abandoned sooner.
    pub fn candidates(&self) -> Vec<Setup> {
        let for_each_target =
            |setups: &dyn Fn(f64) -> [Setup; 2]| TARGETS.into_iter().flat_map(setups).collect();
        let holds = [60, 300].map(Duration::from_secs);
        match self {
            Self::Exact(setup) => vec![setup.clone()],
            Self::Tuned(Family::Hpa) => {
                for_each_target(&|target| holds.map(|hold| Setup::Hpa { target, hold }))
            }
            Self::Tuned(Family::Keda) => {
                for_each_target(&|target| holds.map(|hold| Setup::Keda { target, hold, latency: None }))
            }
            Self::Tuned(Family::Kpa) => {
                for_each_target(&|target| [1.1, 2.0].map(|panic| Setup::Kpa { target, panic }))
            }
            Self::Tuned(family @ (Family::K8sCpu | Family::K8sCpuFast)) => {
                let is_fast = *family == Family::K8sCpuFast;
                TARGETS.map(|target| Setup::Vertical(Vertical::K8sCpu { target, is_fast })).into()
            }
            Self::Tuned(Family::Autothrottle) => {
                let targets = [0.06, 0.1, 0.02, 0.2, 0.0];
                let pairs = targets.into_iter().flat_map(|heavy| targets.map(|light| (light, heavy)));
                pairs.map(|(light, heavy)| Setup::Vertical(Vertical::Captains { light, heavy })).collect()
            }
            Self::Tuned(Family::Foresight) => {
                [0.25, 0.15, 0.4, 0.1, 0.7, 0.05, 0.01].map(|budget| Setup::Foresight { budget }).into()
            }
        }
    }
}

impl Setup {
    pub(crate) fn instruments(&self) -> Instruments {
        Instruments {
            reports: matches!(self, Self::Meshscale { .. } | Self::Paper(Paper::Printed(_))),
            latency_buckets: matches!(self, Self::Keda { latency: Some(_), .. }),
            quotas: matches!(self, Self::Vertical(_) | Self::Meshscale { resize: Some(_), .. }),
            periods: matches!(
                self,
                Self::Vertical(Vertical::Captains { .. } | Vertical::Autothrottle { .. })
            ),
        }
    }

    pub(crate) fn start<'a>(&self, scenario: &'a Scenario) -> Box<dyn Autoscaler + 'a> {
        // The rate-based rivals are told each pod's capacity, as after a load test.
        match *self {
            Self::Fixed => Box::new(Fixed),
            Self::Meshscale { strategy, ref settings, resize } => {
                Box::new(meshscale::Driver::new(scenario, strategy, settings.clone(), resize))
            }
            Self::Hpa { target, hold } => EachAlone::start(scenario, |_, _| hpa::Hpa::new(target, hold)),
            Self::Keda { target, hold, latency } => EachAlone::start(scenario, |index, service| {
                let entry = scenario.entries.iter().find(|entry| entry.service == index);
                let trigger = entry.zip(latency).map(|(entry, latency)| Slo { latency, ..entry.slo });
                keda::Keda::new(target * service.capacity(), trigger, hold)
            }),
            Self::Kpa { target, panic } => {
                EachAlone::start(scenario, |_, service| kpa::Kpa::new(target * service.capacity(), panic))
            }
            Self::Paper(ref paper) => paper.start(scenario),
            Self::Vertical(vertical) => vertical.start(scenario),
            Self::Foresight { budget } => Box::new(foresight::Foresight::new(scenario, budget)),
        }
    }
}

pub(crate) trait Autoscaler {
    /// Called at the top of each second. Returns services with the replica counts to write.
    fn decide(&mut self, _second: u32, _: &[DeploymentView]) -> Vec<(usize, u32)> {
        Vec::new()
    }

    /// Called after `decide`.
    fn resizes(&mut self, _second: u32, _: &[DeploymentView]) -> Vec<Resize> {
        Vec::new()
    }

    /// Called at the end of each CFS period, if its instruments ask for that.
    fn each_period(&mut self, _: &[DeploymentView]) -> Vec<Resize> {
        Vec::new()
    }

    /// Called before `decide`, while the scaler can be reached.
    fn receive_usage(&mut self, _second: u32, _: &[DeploymentView]) {}

    fn receive(&mut self, _: Delivery) {}

    fn decisions(&self) -> &[Decision] {
        &[]
    }
}

/// Lends a rival to a run in which it trains.
impl<Rival: Autoscaler> Autoscaler for &mut Rival {
    fn decide(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<(usize, u32)> {
        (**self).decide(second, deployments)
    }

    fn resizes(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<Resize> {
        (**self).resizes(second, deployments)
    }

    fn each_period(&mut self, deployments: &[DeploymentView]) -> Vec<Resize> {
        (**self).each_period(deployments)
    }
}

struct Fixed;

impl Autoscaler for Fixed {}

/// Counts a service's arrivals from its pods' totals.
#[derive(Default)]
struct Arrivals(Option<BTreeMap<u64, u64>>);

impl Arrivals {
    /// `None` at the first look.
    fn since_last_look(&mut self, deployment: &DeploymentView) -> Option<f64> {
        let latest = || deployment.pods.iter().map(|pod| (pod.serial, pod.counters.arrivals));
        let earlier = self.0.replace(latest().collect())?;
        Some(latest().map(|(pod, count)| count - earlier.get(&pod).unwrap_or(&0)).sum::<u64>() as f64)
    }
}

/// A rival's control law for one service.
trait ControlLaw {
    fn replicas(&mut self, second: u32, deployment: &DeploymentView) -> Option<u32>;
}

struct Bounded<Law> {
    service: usize,
    min: u32,
    max: u32,
    law: Law,
}

/// One control law for each service that may be scaled.
struct EachAlone<Law>(Vec<Bounded<Law>>);

impl<Law: ControlLaw + 'static> EachAlone<Law> {
    fn start(scenario: &Scenario, law: impl Fn(usize, &Service) -> Law) -> Box<dyn Autoscaler> {
        let scaled = scenario.services.iter().enumerate().filter(|(_, service)| service.mode == Mode::Auto);
        let bounded = scaled.map(|(service, it)| Bounded {
            service,
            min: it.min_replicas,
            max: it.max_replicas,
            law: law(service, it),
        });
        Box::new(Self(bounded.collect()))
    }
}

impl<Law: ControlLaw> Autoscaler for EachAlone<Law> {
    fn decide(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<(usize, u32)> {
        let decide = |Bounded { service, min, max, law }: &mut Bounded<Law>| {
            Some((*service, law.replicas(second, &deployments[*service])?.clamp(*min, *max)))
        };
        self.0.iter_mut().filter_map(decide).collect()
    }
}
