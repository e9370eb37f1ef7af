//! The rivals that change the size of pods.

mod autothrottle;
mod k8s_cpu;
mod pre_hvpa;
mod tower;
mod vpa;

use std::collections::BTreeMap;
use std::time::Duration;

use meshscale_core::size::{PerResource, Resources};
use meshscale_core::{Mode, PodState};

use super::Autoscaler;
use crate::Scenario;
use crate::scenario::millicores;
use crate::world::{ContainerView, DeploymentView, Resize};

/// The least quota that Linux takes, in cores.
const LEAST_CORES: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vertical {
    K8sCpu {
        target: f64,
        is_fast: bool,
    },
    /// Autothrottle's Captains, with fixed throttle targets for its two clusters of services.
    Captains {
        light: f64,
        heavy: f64,
    },
    Autothrottle {
        training: Duration,
    },
    PreHvpa {
        target: f64,
    },
    HpaVpa {
        target: f64,
        resize: PerResource<bool>,
    },
}

impl Vertical {
    pub(super) fn start<'a>(self, scenario: &'a Scenario) -> Box<dyn Autoscaler + 'a> {
        match self {
            Self::K8sCpu { target, is_fast } => Box::new(k8s_cpu::K8sCpu::new(scenario, target, is_fast)),
            Self::Captains { light, heavy } => {
                Box::new(autothrottle::Captains::new(scenario, [light, heavy]))
            }
            Self::Autothrottle { training } => Box::new(tower::Tower::trained(scenario, training)),
            Self::PreHvpa { target } => Box::new(pre_hvpa::PreHvpa::new(scenario, target)),
            Self::HpaVpa { target, resize } => Box::new(vpa::HpaVpa::with_history(scenario, target, resize)),
        }
    }
}

/// The Ready pods of the services that may be changed, as service, serial and container.
fn ready_containers<'a>(
    scenario: &'a Scenario,
    deployments: &'a [DeploymentView],
) -> impl Iterator<Item = (usize, u64, &'a ContainerView)> {
    let managed =
        deployments.iter().enumerate().filter(|(service, _)| scenario.services[*service].mode == Mode::Auto);
    managed.flat_map(|(service, deployment)| {
        let ready = deployment.pods.iter().filter(|pod| pod.state == PodState::Ready);
        ready.filter_map(move |pod| Some((service, pod.serial, pod.container.as_deref()?)))
    })
}

/// Its resources with this request and limit of CPU.
fn with_cores(container: &ContainerView, cores: f64) -> Resources {
    let cpu = container.wanted.cpu.map(|_| millicores(cores.max(LEAST_CORES)));
    Resources { cpu, ..container.wanted }
}

/// Runs one controller for each pod, which may return cores to write to the pod's cgroup.
fn for_each_pod<Controller: Default>(
    controllers: &mut BTreeMap<u64, Controller>,
    scenario: &Scenario,
    deployments: &[DeploymentView],
    mut step: impl FnMut(&mut Controller, usize, &ContainerView) -> Option<f64>,
) -> Vec<Resize> {
    let mut earlier = std::mem::take(controllers);
    let resizes = ready_containers(scenario, deployments).filter_map(|(service, pod, container)| {
        let controller = controllers.entry(pod).or_insert(earlier.remove(&pod).unwrap_or_default());
        let to = with_cores(container, step(controller, service, container)?);
        Some(Resize { service, pod, to, is_direct: true })
    });
    resizes.collect()
}
