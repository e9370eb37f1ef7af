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

use crate::scenario::mean_latencies;
use crate::world::{Counters, Delivery, DeploymentView, Instruments, Resize};
use crate::{Scenario, Service};
use papers::Paper;
pub use spelling::InvalidStrategy;
pub(crate) use spelling::spelt;
pub use vertical::Vertical;

/// What `--strategy` names.
#[derive(Clone, Debug, PartialEq)]
pub enum Strategy {
    Exact(Setup),
    /// Whichever of the family's setups has the lowest bill for the scenario.
    Tuned(Family),
    /// The HPA with a target for each service, chosen to keep the promise with the fewest cores.
    HpaPerService,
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
        /// Services with a target of their own, named as a strategy spells them.
        by_service: Vec<(String, f64)>,
    },
    Keda {
        target: f64,
        hold: Duration,
        latency: Option<Duration>,
    },
    Kpa {
        target: f64,
        panic: f64,
        metric: KpaMetric,
        /// The count is the highest that was wanted in this time.
        delay: Duration,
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

/// What Knative scales on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KpaMetric {
    Rate,
    Concurrency,
}

impl Strategy {
    /// Refuses a setting for a service that the scenario does not have.
    pub fn check(&self, scenario: &Scenario) -> Result<(), String> {
        let Self::Exact(Setup::Hpa { by_service, .. }) = self else { return Ok(()) };
        let is_known = |name: &str| scenario.services.iter().any(|service| spelt(&service.name) == name);
        match by_service.iter().find(|(name, _)| !is_known(name)) {
            Some((name, _)) => Err(format!("`target.{name}`: {} has no service `{name}`", scenario.name)),
            None => Ok(()),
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
            Self::Hpa { target, hold, ref by_service } => EachAlone::start(scenario, |_, service| {
                let own = by_service.iter().find(|(name, _)| *name == spelt(&service.name));
                hpa::Hpa::new(own.map_or(target, |own| own.1), hold)
            }),
            Self::Keda { target, hold, latency } => EachAlone::start(scenario, |index, service| {
                let entry = scenario.entries.iter().find(|entry| entry.service == index);
                let trigger = entry.zip(latency).map(|(entry, latency)| Slo { latency, ..entry.slo });
                keda::Keda::new(target * service.capacity(), trigger, hold)
            }),
            Self::Kpa { target, panic, metric, delay } => {
                let latencies = mean_latencies(&scenario.services);
                EachAlone::start(scenario, |index, service| {
                    let when_full = match metric {
                        KpaMetric::Rate => service.capacity(),
                        // Little's law, for a pod that is fully busy and has no queue.
                        KpaMetric::Concurrency => service.capacity() * latencies[index],
                    };
                    kpa::Kpa::new(metric, target * when_full, panic, delay)
                })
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

    fn cluster(&self) -> Option<&meshscale_core::Cluster> {
        None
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

/// Follows a service's total of one of its pods' counters.
#[derive(Default)]
struct Increase(Option<BTreeMap<u64, f64>>);

impl Increase {
    /// `None` at the first look.
    fn since_last_look(
        &mut self,
        deployment: &DeploymentView,
        counter: impl Fn(&Counters) -> f64,
    ) -> Option<f64> {
        let latest = || deployment.pods.iter().map(|pod| (pod.serial, counter(&pod.counters)));
        let earlier = self.0.replace(latest().collect())?;
        Some(latest().map(|(pod, count)| count - earlier.get(&pod).unwrap_or(&0.0)).sum())
    }
}

/// Counts a service's arrivals.
#[derive(Default)]
struct Arrivals(Increase);

impl Arrivals {
    fn since_last_look(&mut self, deployment: &DeploymentView) -> Option<f64> {
        self.0.since_last_look(deployment, |counters| counters.arrivals as f64)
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
