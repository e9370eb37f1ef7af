//! A pod's one container: its quota and memory, and the kubelet that resizes and restarts it.

use std::time::Duration;

use meshscale_core::size::{ResizeState, Resources};
use meshscale_core::{PodState, Time};

use super::cfs::{Cfs, CpuCounters};
use super::{Timer, World, wall_clock};
use crate::clock::{Instant, SECOND, micros};
use crate::scenario::{Conditions, Sizes};

/// The kubelet's back-off after a crash doubles from the first to the second.
const BACK_OFF: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(300));

pub(super) struct Container {
    pub cfs: Cfs,
    status: ContainerView,
    /// When `wanted` is due to be applied.
    due: Instant,
    leaked: u64,
    restart_at: Option<Instant>,
}

/// What its pod's status and its cgroup show.
#[derive(Clone, Copy)]
pub(crate) struct ContainerView {
    pub wanted: Resources,
    pub applied: Resources,
    pub resize: ResizeState,
    pub cpu: CpuCounters,
    /// CPU time in seconds of the request that it had at the time.
    pub busy_seconds: f64,
    pub working_set: u64,
    pub peak_memory: u64,
    pub oom_kills: u32,
    pub last_oom_kill: Option<Time>,
}

/// A new size for one pod.
#[derive(Clone, Copy)]
pub(crate) struct Resize {
    pub service: usize,
    /// Its serial.
    pub pod: u64,
    pub to: Resources,
    /// Written to the cgroup, and not through the API server.
    pub is_direct: bool,
}

impl Container {
    /// One that was there before the run has booted.
    pub fn new(now: Instant, serial: u64, sizes: &Sizes) -> Self {
        let status = ContainerView {
            wanted: sizes.original,
            applied: sizes.original,
            resize: ResizeState::Settled,
            cpu: CpuCounters::default(),
            busy_seconds: 0.0,
            working_set: 0,
            peak_memory: if now == 0 { sizes.boot_memory } else { 0 },
            oom_kills: 0,
            last_oom_kill: None,
        };
        // The golden ratio spreads the phases evenly.
        let cfs = Cfs::new(
            now,
            serial * 61_803,
            sizes.worker_cores,
            sizes.original.cpu.limit,
            micros(sizes.kernel_tick),
        );
        Self { cfs, status, due: 0, leaked: 0, restart_at: None }
    }

    pub fn view(&self) -> ContainerView {
        self.status
    }

    fn read_counters(&mut self, now: Instant) {
        self.cfs.advance(now);
        let used = self.cfs.counters.micros - self.status.cpu.micros;
        self.status.busy_seconds += used / 1e3 / self.status.applied.cpu.request.unwrap_or(1) as f64;
        self.status.cpu = self.cfs.counters;
    }

    fn apply(&mut self, now: Instant, sizes: &Sizes) {
        self.read_counters(now);
        let status = &mut self.status;
        status.resize = if status.wanted.cpu.request > Some(most_cpu(sizes)) {
            ResizeState::Deferred
        } else if status.wanted.memory.limit.is_some_and(|limit| limit < status.working_set) {
            ResizeState::InProgress
        } else {
            status.applied = status.wanted;
            self.cfs.set_limit(now, status.applied.cpu.limit);
            ResizeState::Settled
        };
    }
}

fn most_cpu(sizes: &Sizes) -> u64 {
    sizes.original.cpu.request.unwrap_or(0) + sizes.node_room
}

impl World<'_> {
    pub fn resize(&mut self, Resize { service, pod, mut to, is_direct }: Resize) {
        let sizes = &self.scenario.services[service].sizes;
        let mut slots = self.deployments[service].pods.iter().copied();
        let Some(slot) = slots.find(|&slot| self.pods[slot].serial == pod) else { return };
        if is_direct {
            to.cpu = to.cpu.map(|amount| amount.min(most_cpu(sizes)));
        }
        let Some(container) = self.pods[slot].container.as_mut().filter(|it| it.status.wanted != to) else {
            return;
        };
        let delay = if is_direct { 0 } else { micros(self.scenario.resize_delay) };
        if container.status.wanted == container.status.applied {
            container.due = self.now + delay;
        }
        (container.status.wanted, container.status.resize) = (to, ResizeState::InProgress);
        self.scoreboard.resized(service, self.now);
        // Just short of the time, so that one due at the top of a second shows when strategies look.
        match container.due.saturating_sub(self.now) {
            0 => self.apply_resize(slot),
            delay => self.set_timer(delay - 1, Timer::Resize { pod: slot, serial: pod }),
        }
    }

    pub(super) fn apply_resize(&mut self, slot: usize) {
        let pod = &mut self.pods[slot];
        if let Some(container) = &mut pod.container {
            container.apply(self.now, &self.scenario.services[pod.service].sizes);
            self.set_alarm(slot);
        }
    }

    /// Makes sure that the container is woken for its next event.
    pub(super) fn set_alarm(&mut self, slot: usize) {
        let pod = &mut self.pods[slot];
        let Some(Container { cfs, .. }) = pod.container.as_deref_mut() else { return };
        if let Some(at) = cfs.next_event().filter(|&at| at < cfs.alarm) {
            cfs.alarm = at;
            let timer = Timer::Cpu { pod: slot, serial: pod.serial };
            self.set_timer(at - self.now, timer);
        }
    }

    pub(super) fn wake(&mut self, slot: usize) {
        let container = self.pods[slot].container.as_mut();
        let Some(container) = container.filter(|container| container.cfs.alarm == self.now) else { return };
        container.cfs.advance(self.now);
        while let Some(visit) = self.pods[slot].container.as_mut().and_then(|it| it.cfs.take_finished()) {
            self.work_ended(visit);
        }
        self.pods[slot].container.iter_mut().for_each(|container| container.cfs.alarm = Instant::MAX);
        self.set_alarm(slot);
    }

    pub(super) fn read_cpu_counters(&mut self) {
        let containers = self.pods.iter_mut().filter_map(|(_, pod)| pod.container.as_mut());
        containers.for_each(|container| container.read_counters(self.now));
    }

    /// The oldest pods are the paused ones, and the Ready ones share their nodes' cores evenly.
    pub(super) fn supply_cpu(&mut self, service: usize) {
        let Conditions { paused_pods, node_cores, .. } = self.deployments[service].conditions;
        let share = node_cores / f64::from(self.ready_pods(service).max(1));
        let deployment = &self.deployments[service];
        for (slot, age) in [&deployment.pods[..], &deployment.terminating].concat().into_iter().zip(0..) {
            let supply = if age < paused_pods { 0.0 } else { share };
            self.pods[slot].container.iter_mut().for_each(|it| it.cfs.set_supply(self.now, supply));
            self.set_alarm(slot);
        }
    }

    /// Once a second: memory changes, and the kubelet retries what it put off.
    pub(super) fn tend_containers(&mut self, service: usize) {
        let sizes = &self.scenario.services[service].sizes;
        for slot in self.deployments[service].pods.clone() {
            let (pod, conditions) = (&mut self.pods[slot], &self.deployments[service].conditions);
            let Some(container) = &mut pod.container else { continue };
            container.leaked = container.leaked.saturating_add(conditions.leak / 60);
            let in_hand = sizes.request_memory.saturating_mul(pod.open.into());
            let needed = match pod.state {
                PodState::Starting => sizes.boot_memory,
                PodState::Ready | PodState::Unready => [container.leaked, conditions.spike, in_hand]
                    .into_iter()
                    .fold(sizes.steady_memory, u64::saturating_add),
                _ => 0,
            };
            let status = &mut container.status;
            status.working_set = needed;
            let is_due = status.wanted != status.applied && container.due <= self.now;
            let may_restart = container.restart_at.take_if(|at| *at <= self.now).is_some();
            if status.applied.memory.limit.is_some_and(|limit| needed > limit) {
                (status.oom_kills, status.last_oom_kill) = (status.oom_kills + 1, Some(wall_clock(self.now)));
                let back_off = BACK_OFF.0.saturating_mul(2u32.saturating_pow(status.oom_kills - 1));
                self.scoreboard.killed(service, self.now);
                self.restart(slot, back_off.min(BACK_OFF.1));
            } else {
                status.peak_memory = status.peak_memory.max(needed);
            }
            if is_due {
                self.apply_resize(slot);
            }
            if may_restart {
                self.start(slot);
            }
        }
    }

    /// It leaves the endpoints, but finishes the requests that it has.
    pub(super) fn restart(&mut self, slot: usize, after: Duration) {
        let pod = &mut self.pods[slot];
        let Some(container) = &mut pod.container else { return };
        let status = &mut container.status;
        (status.working_set, status.peak_memory) = (0, 0);
        (container.leaked, container.restart_at) = (0, Some(self.now + micros(after).max(SECOND)));
        pod.state = PodState::Crashing;
    }
}
