//! What meshscale's agent and the API server would say of a simulated container.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use meshscale_core::PodState;
use meshscale_core::size::{Container, PodSize, Qos, Resource, Usage};

use crate::Service;
use crate::world::{ContainerView, DeploymentView, PodView};

/// A pod's one container is named after its service.
pub(super) fn pod_size(service: &Service, pod: &PodView) -> Option<Arc<PodSize>> {
    let view = pod.container.as_deref().filter(|_| pod.state != PodState::Unschedulable)?;
    let original = service.sizes.original;
    let is_guaranteed = Resource::ALL.into_iter().all(|resource| original[resource].is_tied());
    let container = Container {
        name: service.name.as_str().into(),
        wanted: view.wanted,
        applied: view.applied,
        original,
        last_oom_kill: view.last_oom_kill,
        ..Container::default()
    };
    let qos = if is_guaranteed { Qos::Guaranteed } else { Qos::Burstable };
    Some(Arc::new(PodSize { qos, resize: view.resize, containers: vec![container] }))
}

/// For the pods of one service: the second of the last look, and what each showed.
#[derive(Default)]
pub(super) struct Agent(u32, BTreeMap<u64, ContainerView>);

impl Agent {
    /// What each running container did since the last look.
    pub fn look<'a>(
        &mut self,
        second: u32,
        service: &Service,
        deployment: &'a DeploymentView,
    ) -> Vec<(&'a str, Usage)> {
        let running = deployment
            .pods
            .iter()
            .filter(|pod| !matches!(pod.state, PodState::Unschedulable | PodState::Crashing));
        let views = running.filter_map(|pod| Some((pod, *pod.container.as_deref()?)));
        let latest = Self(second, views.clone().map(|(pod, view)| (pod.serial, view)).collect());
        let Self(then, earlier) = std::mem::replace(self, latest);
        let usage = views.filter_map(|(pod, view)| {
            let before = earlier.get(&pod.serial)?;
            let usage = Usage {
                container: service.name.as_str().into(),
                interval: Duration::from_secs((second - then).into()),
                cpu_time: Duration::from_secs_f64((view.cpu.micros - before.cpu.micros) / 1e6),
                periods: view.cpu.periods - before.cpu.periods,
                throttled_periods: view.cpu.throttled_periods - before.cpu.throttled_periods,
                working_set: view.working_set,
                peak_memory: Some(view.peak_memory),
                oom_kills: view.oom_kills - before.oom_kills,
            };
            Some((&*pod.name, usage))
        });
        usage.collect()
    }
}
