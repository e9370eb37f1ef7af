//! Pods, and the controller that keeps each service at its replica count.

use std::collections::VecDeque;
use std::sync::Arc;

use meshscale_core::PodState;
use rand::RngExt;
use rand_distr::{Exp1, StandardNormal};

use super::containers::Container;
use super::{Counters, Timer, World};
use crate::Random;
use crate::clock::{Instant, SECOND, micros};
use crate::scenario::{Conditions, Distribution, Service};

/// The pods that were there before the run also had to find a node and pull an image.
const FIRST_START_FACTOR: std::ops::Range<f64> = 1.0..1.5;

pub(super) struct Pod {
    pub serial: u64,
    pub name: Arc<str>,
    pub service: usize,
    pub state: PodState,
    /// `None` for one that was there before the run.
    pub created: Option<Instant>,
    pub ready_since: Option<Instant>,
    /// With a compiler, this is in the work that it has done.
    pub warm_at: Instant,
    /// For a terminating pod: until when callers still pick it.
    pub routed_until: Instant,
    pub revision: u32,
    pub is_outdated: bool,
    /// On its work, for life: its release's cost and its node's speed.
    pub work_factor: f64,
    /// Core-seconds that it has used on other things than requests.
    pub idle_core_seconds: f64,
    /// Its open requests from each caller, by [`super::proxies::Reporter::index`]. Kept only for local balancing.
    pub open_from: Vec<u32>,
    /// Requests in hand, those that wait for callees included.
    pub open: u32,
    pub free_workers: u32,
    pub queue: VecDeque<usize>,
    /// Workers that compute now. The sum of ends less starts then gives the busy time without a clock.
    pub computing: u32,
    pub ends_less_starts: i64,
    pub counters: Counters,
    /// When its latest start is over. For one that was there before the run, how long its start took.
    pub started_at: Instant,
    /// Absent unless its quota or its memory is simulated.
    pub container: Option<Box<Container>>,
}

pub(super) struct Deployment {
    pub replicas: u32,
    /// Oldest first, without the terminating ones.
    pub pods: Vec<usize>,
    pub terminating: Vec<usize>,
    /// The pods that callers pick from.
    pub endpoints: Vec<usize>,
    /// Under skew, only pods with a serial below this get traffic.
    pub pinned_below: u64,
    /// Callers' pods with a serial of this or more have no connection to it.
    pub connected_below: u64,
    /// When the last of its pods leaves the balancer's slow start.
    pub slow_start_ends: Instant,
    /// Rollouts so far.
    pub revision: u32,
    pub conditions: Conditions,
    /// Entry requests that have ended, and those of them that were late or failed.
    pub entry_totals: (u64, u64),
    mean_work: f64,
    /// Of the logarithm of the work, or `None` for exponential work.
    deviation: Option<f64>,
}

impl Deployment {
    pub fn new(service: &Service) -> Self {
        Self {
            replicas: service.initial_replicas,
            pods: Vec::new(),
            terminating: Vec::new(),
            endpoints: Vec::new(),
            pinned_below: u64::MAX,
            connected_below: u64::MAX,
            slow_start_ends: 0,
            revision: 0,
            conditions: Conditions::at_start(service),
            entry_totals: (0, 0),
            mean_work: service.work.as_secs_f64() * SECOND as f64,
            deviation: (service.distribution == Distribution::LogNormal).then(|| log_deviation(service.cv)),
        }
    }

    /// In microseconds.
    pub fn draw_work(&self, service: &Service, random: &mut Random) -> f64 {
        let unit = match self.deviation {
            Some(deviation) => unit_log_normal(deviation, random),
            None => random.sample(Exp1),
        };
        let mut left = if service.runtime.routes.is_empty() { 0.0 } else { random.random::<f64>() };
        let route = service.runtime.routes.iter().zip(&self.conditions.route_shares).find(|(_, share)| {
            left -= **share;
            left < 0.0
        });
        unit * self.mean_work
            * self.conditions.work_factor
            * route.map_or(1.0, |(route, _)| route.work_factor)
    }
}

fn log_deviation(cv: f64) -> f64 {
    cv.powi(2).ln_1p().sqrt()
}

/// A factor with a mean of 1.
fn unit_log_normal(deviation: f64, random: &mut Random) -> f64 {
    (deviation * (random.sample::<f64, _>(StandardNormal) - deviation / 2.0)).exp()
}

impl World<'_> {
    pub fn scale(&mut self, service: usize, replicas: u32) {
        self.deployments[service].replicas = replicas;
        self.reconcile(service);
    }

    pub fn replicas(&self, service: usize) -> u32 {
        self.deployments[service].replicas
    }

    /// The replicas, and any more that a rollout has added.
    pub fn billed_pods(&self, service: usize) -> u32 {
        self.deployments[service].pods.len() as u32
    }

    /// The cores and bytes that the billed pods request, where their sizes can change.
    pub fn reserved(&self, service: usize) -> Option<(f64, u64)> {
        self.has_containers(service).then(|| {
            let containers = self.deployments[service].pods.iter().flat_map(|&pod| &self.pods[pod].container);
            containers.map(|container| container.view().applied).fold(
                (0.0, 0u64),
                |(cores, bytes), applied| {
                    let [cpu, memory] = [applied.cpu, applied.memory].map(|it| it.request.unwrap_or(0));
                    (cores + cpu as f64 / 1e3, bytes.saturating_add(memory))
                },
            )
        })
    }

    pub fn ready_pods(&self, service: usize) -> u32 {
        self.count(service, |pod| pod.state == PodState::Ready)
    }

    pub(super) fn add_initial_pods(&mut self) {
        for service in 0..self.deployments.len() {
            for _ in 0..self.deployments[service].replicas {
                let pod = self.add_pod(service);
                self.pods[pod].created = None;
                let took =
                    self.draw_startup(service) as f64 * self.pod_random.random_range(FIRST_START_FACTOR);
                self.pods[pod].started_at = took as Instant;
                self.turn_ready(pod);
            }
            self.update_endpoints(service);
        }
    }

    pub(super) fn reconcile(&mut self, service: usize) {
        let replicas = self.deployments[service].replicas;
        while self.count(service, |pod| !pod.is_outdated) > replicas {
            self.remove_newest(service, |pod| !pod.is_outdated);
        }
        // A rollout gives up an old pod only for a new one that is Ready.
        let replacements = self.count(service, |pod| !pod.is_outdated && pod.state == PodState::Ready);
        let mut outdated = self.count(service, |pod| pod.is_outdated);
        while outdated + replacements > replicas {
            self.remove_newest(service, |pod| pod.is_outdated);
            outdated -= 1;
        }
        let surge = (self.deployments[service].conditions.surge * f64::from(replicas)).ceil().max(1.0) as u32;
        for _ in self.billed_pods(service)..replicas + surge.min(outdated) {
            self.add_pod(service);
        }
        self.schedule_pods(service);
        self.forget_finished_pods(service);
        self.update_endpoints(service);
    }

    pub(super) fn pod_started(&mut self, pod: usize) {
        let Pod { service, state, started_at, .. } = self.pods[pod];
        if state != PodState::Starting || started_at != self.now {
            return;
        }
        if self.deployments[service].conditions.new_pods_crash {
            self.pods[pod].state = PodState::Crashing;
            return;
        }
        let runtime = &self.scenario.services[service].runtime;
        self.deployments[service].slow_start_ends = self.now + micros(runtime.slow_start);
        self.begin_warming(pod);
        self.turn_ready(pod);
        self.update_endpoints(service);
    }

    pub(super) fn start(&mut self, pod: usize) {
        let Pod { serial, service, .. } = self.pods[pod];
        self.pods[pod].state = PodState::Starting;
        // Just short of the time, so that a pod due at the top of a second is Ready when strategies look.
        let startup = self.draw_startup(service).saturating_sub(1);
        self.pods[pod].started_at = self.now + startup;
        self.set_timer(startup, Timer::PodStarted { pod, serial });
    }

    fn draw_startup(&mut self, service: usize) -> Instant {
        let written = &self.scenario.services[service];
        let factor = unit_log_normal(log_deviation(written.runtime.startup_cv), &mut self.pod_random);
        micros(written.startup.mul_f64(factor))
    }

    /// The oldest go first, and the Deployment replaces them.
    pub(super) fn evict(&mut self, service: usize, share: f64) {
        // The slack keeps a tenth of thirty pods at three, whatever the rounding.
        let pods = (share * f64::from(self.billed_pods(service)) - 1e-9).ceil() as u32;
        (0..pods).for_each(|_| self.remove(service, 0));
    }

    pub(super) fn use_idle_cpu(&mut self, service: usize) {
        let Deployment { pods, conditions, .. } = &self.deployments[service];
        for &slot in pods {
            let pod = &mut self.pods[slot];
            if matches!(pod.state, PodState::Starting | PodState::Ready | PodState::Unready) {
                pod.idle_core_seconds += conditions.idle_cores;
            }
        }
    }

    pub(super) fn update_endpoints(&mut self, service: usize) {
        let Deployment { pods, terminating, endpoints, pinned_below, .. } = &mut self.deployments[service];
        let is_routed = |&&pod: &&usize| {
            let pod = &self.pods[pod];
            (pod.state == PodState::Ready || pod.routed_until > self.now) && pod.serial < *pinned_below
        };
        endpoints.clear();
        endpoints.extend(pods.iter().chain(&*terminating).filter(is_routed));
    }

    pub(super) fn count(&self, service: usize, matches: impl Fn(&Pod) -> bool) -> u32 {
        self.deployments[service].pods.iter().filter(|&&pod| matches(&self.pods[pod])).count() as u32
    }

    fn add_pod(&mut self, service: usize) -> usize {
        let (serial, written) = (self.pods_made, &self.scenario.services[service]);
        self.pods_made += 1;
        let container =
            self.has_containers(service).then(|| Box::new(Container::new(self.now, serial, &written.sizes)));
        let speed = unit_log_normal(log_deviation(written.runtime.speed_cv), &mut self.pod_random);
        let pod = self.pods.insert(Pod {
            serial,
            name: format!("{}-{serial}", written.name).into(),
            service,
            state: PodState::Unschedulable,
            created: Some(self.now),
            ready_since: None,
            warm_at: 0,
            routed_until: 0,
            revision: self.deployments[service].revision,
            is_outdated: false,
            work_factor: speed * self.deployments[service].conditions.release_factor,
            idle_core_seconds: 0.0,
            open_from: Vec::new(),
            open: 0,
            free_workers: written.workers,
            queue: VecDeque::new(),
            computing: 0,
            ends_less_starts: 0,
            counters: Counters::default(),
            started_at: 0,
            container,
        });
        self.deployments[service].pods.push(pod);
        pod
    }

    fn schedule_pods(&mut self, service: usize) {
        let room = self.scenario.services[service].room as usize;
        for index in 0..self.deployments[service].pods.len().min(room) {
            let pod = self.deployments[service].pods[index];
            if self.pods[pod].state == PodState::Unschedulable {
                self.start(pod);
            }
        }
    }

    fn turn_ready(&mut self, slot: usize) {
        let pod = &mut self.pods[slot];
        pod.state = PodState::Ready;
        // A restarted container keeps its proxy and its probes.
        if pod.ready_since.replace(self.now).is_some() {
            return;
        }
        let (serial, written) = (pod.serial, &self.scenario.services[pod.service]);
        if let Some(proxies) = self.proxies.as_mut().filter(|_| written.has_sidecar) {
            proxies.start(slot, &pod.name, self.now);
        }
        if written.probes_per_second > 0 {
            self.set_timer(0, Timer::Probe { pod: slot, serial });
        }
    }

    fn remove_newest(&mut self, service: usize, matches: impl Fn(&Pod) -> bool) {
        if let Some(index) = self.deployments[service].pods.iter().rposition(|&pod| matches(&self.pods[pod]))
        {
            self.remove(service, index);
        }
    }

    fn remove(&mut self, service: usize, index: usize) {
        let deployment = &mut self.deployments[service];
        let slot = deployment.pods.remove(index);
        deployment.terminating.push(slot);
        let pod = &mut self.pods[slot];
        let was_ready = std::mem::replace(&mut pod.state, PodState::Terminating) == PodState::Ready;
        let lag = if was_ready { micros(self.scenario.services[service].endpoint_lag) } else { 0 };
        pod.routed_until = self.now + lag;
    }

    /// Each stays for at least a second, which lets its proxy send a last report.
    fn forget_finished_pods(&mut self, service: usize) {
        self.deployments[service].terminating.retain(|&slot| {
            let is_finished = self.pods[slot].open == 0 && self.pods[slot].routed_until + SECOND < self.now;
            if is_finished {
                self.pods.remove(slot);
                self.proxies.iter_mut().for_each(|proxies| proxies.stop(slot));
            }
            !is_finished
        });
    }
}
