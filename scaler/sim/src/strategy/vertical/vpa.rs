//! The HPA on CPU, beside the VPA in its in-place mode.

use std::collections::BTreeMap;

use meshscale_core::size::{PerResource, Resource};
use meshscale_core::{Mode, PodState};

use super::{Vertical, ready_containers};
use crate::strategy::Autoscaler;
use crate::strategy::hpa::DEFAULT_HOLD;
use crate::world::{DeploymentView, Resize};
use crate::{Scenario, Setup, Simulation};

const PERIOD: u32 = 60;
const MARGIN: f64 = 1.15;
const HALF_LIFE_SECONDS: f64 = 86_400.0;
const BUCKET_GROWTH: f64 = 1.05;
const LEAST: PerResource<u64> = PerResource { cpu: 25, memory: 250 << 20 };
const OOM_BUMP: (f64, u64) = (1.2, 100 << 20);
/// A pod is updated once it is off by this share. It must be 12 hours old, as those from before the run are taken to be.
const TOLERANCE: f64 = 0.1;
/// Days of history, which set how far apart its bounds are.
const CONFIDENCE: f64 = 8.0;

pub(super) struct HpaVpa<'a> {
    scenario: &'a Scenario,
    hpa: Box<dyn Autoscaler + 'a>,
    resize: PerResource<bool>,
    /// By service.
    histories: Vec<History>,
    /// By pod: CPU so far and OOM kills at the last look.
    readings: BTreeMap<u64, (f64, u32)>,
    /// Of a new sample. It doubles each half-life.
    weight: f64,
}

#[derive(Clone, Default)]
struct History {
    /// Weights by bucket of millicores.
    cpu: BTreeMap<i32, f64>,
    /// It keeps one peak a day, and each day is like this run.
    peak_memory: u64,
}

impl History {
    fn percentile(&self, resource: Resource, share: f64) -> f64 {
        let mut left = share * self.cpu.values().sum::<f64>();
        let mut buckets = self.cpu.iter().skip_while(|(_, weight)| {
            left -= *weight;
            left > 0.0
        });
        let amount = match resource {
            Resource::Cpu => buckets.next().map_or(0.0, |(&bucket, _)| BUCKET_GROWTH.powi(bucket)),
            Resource::Memory => self.peak_memory as f64,
        };
        (MARGIN * amount).max(LEAST[resource] as f64)
    }
}

impl<'a> HpaVpa<'a> {
    /// A VPA with no history changes almost nothing, so one run under the HPA alone stands for its past days.
    pub fn with_history(scenario: &'a Scenario, target: f64, resize: PerResource<bool>) -> Self {
        let hpa = Setup::Hpa { target, hold: DEFAULT_HOLD, by_service: Vec::new() };
        let mut vpa = Self {
            scenario,
            hpa: hpa.start(scenario),
            resize: PerResource::default(),
            histories: vec![History::default(); scenario.services.len()],
            readings: BTreeMap::new(),
            weight: 1.0,
        };
        let setup = Setup::Vertical(Vertical::HpaVpa { target, resize });
        Simulation::driven_by(scenario, &setup, Box::new(&mut vpa)).finish();
        let share_of_history = f64::from(scenario.seconds) * 2f64.ln() / HALF_LIFE_SECONDS;
        let weight = vpa.weight * share_of_history.min(1.0);
        Self { hpa: hpa.start(scenario), resize, readings: BTreeMap::new(), weight, ..vpa }
    }

    fn recommend(&mut self, deployments: &[DeploymentView]) {
        self.weight *= (f64::from(PERIOD) / HALF_LIFE_SECONDS).exp2();
        let earlier = std::mem::take(&mut self.readings);
        for (service, pod, container) in ready_containers(self.scenario, deployments) {
            self.readings.insert(pod, (container.cpu.micros, container.oom_kills));
            let Some(&(micros, oom_kills)) = earlier.get(&pod) else { continue };
            let history = &mut self.histories[service];
            let millicores = (container.cpu.micros - micros) / 1e3 / f64::from(PERIOD);
            *history.cpu.entry(millicores.max(1.0).log(BUCKET_GROWTH).ceil() as i32).or_default() +=
                self.weight;
            history.peak_memory = history.peak_memory.max(container.working_set);
            if let Some(request) =
                container.applied.memory.request.filter(|_| container.oom_kills > oom_kills)
            {
                let bumped = ((OOM_BUMP.0 * request as f64) as u64).max(request + OOM_BUMP.1);
                history.peak_memory = history.peak_memory.max(bumped);
            }
        }
    }
}

impl Autoscaler for HpaVpa<'_> {
    fn decide(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<(usize, u32)> {
        self.hpa.decide(second, deployments)
    }

    fn resizes(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<Resize> {
        let is_due = second.is_multiple_of(PERIOD);
        if is_due {
            self.recommend(deployments);
        }
        let mut resizes = Vec::new();
        for (service, (deployment, written)) in deployments.iter().zip(&self.scenario.services).enumerate() {
            let history = &self.histories[service];
            for pod in
                deployment.pods.iter().filter(|_| written.mode == Mode::Auto && !history.cpu.is_empty())
            {
                let Some(container) = pod.container.as_deref() else { continue };
                // Its admission controller sizes new pods.
                let is_new = pod.state == PodState::Starting && container.wanted == written.sizes.original;
                let mut to = container.wanted;
                for resource in Resource::ALL.into_iter().filter(|&it| self.resize[it] && (is_new || is_due))
                {
                    let request = to[resource].request.unwrap_or(1) as f64;
                    let [low, target, high] =
                        [0.5, 0.9, 0.95].map(|share| history.percentile(resource, share));
                    let is_old = container.wanted[resource] == written.sizes.original[resource];
                    if !(low..=high * (1.0 + 1.0 / CONFIDENCE)).contains(&request)
                        || is_new
                        || is_old && (target / request - 1.0).abs() >= TOLERANCE
                    {
                        to[resource] =
                            to[resource].map(|amount| (amount as f64 * target / request).round() as u64);
                    }
                }
                resizes.push(Resize { service, pod: pod.serial, to, is_direct: false });
            }
        }
        resizes
    }
}
