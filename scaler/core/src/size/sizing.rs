//! What is remembered of one workload's sizes, and how each round's usage goes into it.

use std::collections::BTreeMap;
use std::sync::Arc;

use meshscale_report::Traffic;
use serde::{Deserialize, Serialize};

use super::action::{ContainerEvidence, PodResize};
use super::captain::Captain;
use super::cpu_round::{CpuRound, PodTraffic};
use super::facts::{PerResource, PodSize, Resource, Resources, Usage};
use super::records::PodRecord;
use super::tower::Tower;
use super::watermarks::Watermarks;
use crate::observe::Round;
use crate::{Mode, Pod, PodState, Time, Workload};

/// Rounds of usage from every Ready pod that a shrink needs.
pub(super) const FULL_WINDOW_ROUNDS: u32 = 30;
const QUICK_ROUNDS: f64 = 2.5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sizing {
    pub(super) containers: BTreeMap<Arc<str>, Sizer>,
    /// One for each of its SLOs.
    pub(super) towers: Vec<Tower>,
    /// A resize of this was sent, so it is ours to undo.
    pub(super) has_resized: PerResource<bool>,
    #[serde(skip)]
    pub(super) pods: BTreeMap<Arc<str>, PodRecord>,
    #[serde(skip)]
    pub(super) complete_rounds: u32,
    /// Rounds in a row that it was overloaded with CPU to spare, and when that last went on for long enough to tell.
    #[serde(skip)]
    pub(super) stuck_rounds: u32,
    pub(super) workers_bound: Option<Time>,
    /// Arrivals a second, hardly smoothed.
    #[serde(skip)]
    quick_rate: f64,
}

/// The controllers for the containers of one name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sizer {
    /// As the newest pod was created.
    pub(super) original: Resources,
    pub(super) cpu: Captain,
    pub(super) memory: Watermarks,
}

/// The pods that can be resized.
pub(super) fn sized_pods(workload: &Workload) -> impl Iterator<Item = (&Pod, &PodSize)> + Clone {
    let live = workload.pods.iter().filter(|pod| pod.state != PodState::Terminating);
    live.filter_map(|pod| Some((pod, pod.size.as_deref()?)))
}

impl Sizing {
    pub fn is_active(&self) -> bool {
        !self.containers.is_empty()
    }

    /// Drops what only recent usage could vouch for.
    pub fn after_restart(self) -> Self {
        Self { pods: BTreeMap::new(), complete_rounds: 0, ..self }
    }

    /// Only a pod that a cluster view has listed is kept track of.
    pub fn ingest(&mut self, now: Time, pod: &str, usage: &[Usage]) {
        if let Some(record) = self.pods.get_mut(pod) {
            record.ingest(now, usage);
        }
    }

    pub fn sent(&mut self, now: Time, resize: &PodResize) {
        resize.changes.iter().for_each(|change| self.has_resized[change.resource] = true);
        if let Some(record) = self.pods.get_mut(&resize.pod) {
            record.sent = Some((now, resize.clone()));
        }
    }

    pub fn refused(&mut self, now: Time, resize: &PodResize) {
        if let Some(record) = self.pods.get_mut(&resize.pod) {
            record.refuse(now, resize);
        }
    }

    /// Takes in the usage that came since the last round.
    pub fn observe<'a>(&mut self, now: Time, workload: &'a Workload, round: &Round) {
        let policy = &workload.policy;
        let is_wanted = |resource| policy.resize[resource] || self.has_resized[resource];
        if policy.mode == Mode::Off || !Resource::ALL.into_iter().any(is_wanted) {
            self.containers.clear();
            return self.pods.clear();
        }
        let mut earlier = std::mem::take(&mut self.pods);
        for (pod, size) in sized_pods(workload) {
            let mut record = earlier.remove(&pod.name).unwrap_or_else(|| PodRecord::new(now));
            record.update(now, pod, size);
            self.pods.insert(pod.name.clone(), record);
        }
        self.follow_template(workload);

        let ready = sized_pods(workload).filter(|(pod, _)| pod.state == PodState::Ready);
        let traffic = PodTraffic::of(round);
        let arrived = round.inbound(Traffic::demand).unwrap_or(0.0);
        self.quick_rate += (arrived - self.quick_rate) / QUICK_ROUNDS;
        for (name, sizer) in &mut self.containers {
            let of = |(pod, size): (&Pod, &'a PodSize)| {
                let container = size.containers.iter().find(|container| container.name == *name)?;
                Some((container, self.pods.get(&pod.name)?.containers.get(name)?))
            };
            sizer.cpu.observe(CpuRound::of(now, ready.clone().filter_map(of), traffic));
            sized_pods(workload).filter_map(of).for_each(|(_, record)| sizer.memory.observe(now, record));
        }
        let is_complete = ready.clone().next().is_some() && self.silent_pods(now, workload) == 0;
        self.complete_rounds = if is_complete { self.complete_rounds.saturating_add(1) } else { 0 };
    }

    /// The rate to size for. What the last seconds show above the smoothed `level`, beyond chance, is taken for a ramp.
    pub(super) fn rate_ahead(&self, level: f64) -> f64 {
        let chance = (level / (2.0 * QUICK_ROUNDS - 1.0)).sqrt();
        level + (self.quick_rate - level - chance).clamp(0.0, 0.25 * level)
    }

    /// Queues in a throttled pod tell of its quota, and not of its workers.
    pub fn is_throttled(&self) -> bool {
        self.containers.values().any(|sizer| sizer.cpu.is_throttled())
    }

    /// What a pod reserves now, on average.
    pub fn cores_per_pod(&self, workload: &Workload) -> f64 {
        if !self.is_active() {
            return workload.cores_per_pod;
        }
        let cores: Vec<f64> = sized_pods(workload).map(|(_, size)| size.cores()).collect();
        let mean = cores.iter().sum::<f64>() / cores.len() as f64;
        if mean > 0.0 { mean } else { workload.cores_per_pod }
    }

    pub fn evidence(&self) -> Vec<ContainerEvidence> {
        let describe = |(name, sizer): (&Arc<str>, &Sizer)| ContainerEvidence {
            name: name.clone(),
            original_cpu: sizer.original.cpu,
            cores_used: sizer.cpu.used(),
            cpu_per_request: sizer.cpu.cost(),
            throttle_ratio: sizer.cpu.throttle_ratio(),
            throttle_target: sizer.cpu.target,
            useful_cores: sizer.cpu.useful,
            peak_memory: sizer.memory.peak(),
        };
        self.containers.iter().map(describe).collect()
    }

    pub(super) fn silent_pods(&self, now: Time, workload: &Workload) -> u32 {
        let ready = sized_pods(workload).filter(|(pod, _)| pod.state == PodState::Ready);
        ready.filter(|(pod, _)| self.pods[&pod.name].is_silent(now)).count() as u32
    }

    /// An owner who writes new sizes knows something that the old pods did not show.
    fn follow_template(&mut self, workload: &Workload) {
        let Some((_, newest)) = sized_pods(workload).max_by_key(|(pod, _)| pod.created) else { return };
        self.containers.retain(|name, _| newest.containers.iter().any(|container| container.name == *name));
        for container in &newest.containers {
            let sizer = self.containers.entry(container.name.clone()).or_default();
            if sizer.original.memory != container.original.memory {
                sizer.memory = Watermarks::default();
            }
            sizer.original = container.original;
        }
    }
}
