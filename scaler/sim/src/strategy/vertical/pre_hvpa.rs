//! Pre-HVPA's Algorithm 2, on a Bayesian ridge forecast: grow pods and then add some; remove some and then shrink them.

use meshscale_core::Mode;

use super::with_cores;
use crate::strategy::papers::RidgeForecast;
use crate::strategy::{Arrivals, Autoscaler};
use crate::world::{DeploymentView, Resize};
use crate::{Scenario, Service};

const PERIOD: u32 = 5;
const TOLERANCE: f64 = 0.1;
/// The paper gives no ceiling for a pod, so it has meshscale's.
const DEFAULT_GROWTH: f64 = 4.0;

pub(super) struct PreHvpa<'a>(Vec<Sizer<'a>>);

struct Sizer<'a> {
    index: usize,
    service: &'a Service,
    target: f64,
    arrivals: Arrivals,
    forecast: RidgeForecast,
    cores_per_pod: f64,
}

impl<'a> PreHvpa<'a> {
    pub fn new(scenario: &'a Scenario, target: f64) -> Self {
        let managed = scenario.services.iter().enumerate().filter(|(_, service)| service.mode == Mode::Auto);
        let sizers = managed.map(|(index, service)| Sizer {
            index,
            service,
            target,
            arrivals: Arrivals::default(),
            forecast: RidgeForecast::new(1 + (service.startup.as_secs() / u64::from(PERIOD)) as usize),
            cores_per_pod: service.cpu,
        });
        Self(sizers.collect())
    }
}

impl Sizer<'_> {
    /// It is told the CPU of a request, and how much of it a pod's workers can use.
    fn replicas(&mut self, deployment: &DeploymentView) -> Option<u32> {
        let (service, sizes) = (self.service, &self.service.sizes);
        let rate = self.forecast.advance(self.arrivals.since_last_look(deployment)? / f64::from(PERIOD));
        let cost = service.work.as_secs_f64() * sizes.worker_cores;
        let utilisation = rate * cost / (f64::from(deployment.replicas) * self.cores_per_pod);
        if (utilisation - self.target).abs() <= TOLERANCE {
            return None;
        }
        let ceiling =
            sizes.max.cpu.of(&service.name).map_or(DEFAULT_GROWTH * service.cpu, |most| most as f64 / 1e3);
        let largest =
            ceiling.min(service.cpu + sizes.node_room as f64 / 1e3).min(service.worker_capacity() * cost);
        let needed = rate * cost / self.target;
        let fewest = |cores: f64| (needed / cores).ceil() as u32;
        let replicas = if utilisation > self.target {
            fewest(largest).max(deployment.replicas)
        } else {
            fewest(self.cores_per_pod).min(deployment.replicas)
        };
        let replicas = replicas.clamp(service.min_replicas, service.max_replicas);
        self.cores_per_pod = (needed / f64::from(replicas)).min(largest).max(super::LEAST_CORES);
        Some(replicas)
    }
}

impl Autoscaler for PreHvpa<'_> {
    fn decide(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<(usize, u32)> {
        let due = self.0.iter_mut().filter(|_| second.is_multiple_of(PERIOD));
        due.filter_map(|sizer| Some((sizer.index, sizer.replicas(&deployments[sizer.index])?))).collect()
    }

    fn resizes(&mut self, _: u32, deployments: &[DeploymentView]) -> Vec<Resize> {
        let pods =
            self.0.iter().flat_map(|sizer| deployments[sizer.index].pods.iter().map(move |pod| (sizer, pod)));
        let resizes = pods.filter_map(|(sizer, pod)| {
            let to = with_cores(pod.container.as_deref()?, sizer.cores_per_pod);
            Some(Resize { service: sizer.index, pod: pod.serial, to, is_direct: false })
        });
        resizes.collect()
    }
}
