//! What Kubernetes, the kubelet and Envoy's own counters would show of the mesh.

use std::sync::Arc;

use meshscale_core::{PodState, Time};

use super::{ContainerView, World};
use crate::clock::{Instant, SECOND};

/// Only schedules depend on the date, so all else counts from this one.
const START: Time = crate::scenario::USUAL_START;
/// The age of the pods that are Ready at second 0.
const INITIAL_AGE: Instant = 3_600 * SECOND;

/// The upper bounds of Envoy's default histogram buckets.
pub(crate) const LATENCY_BUCKETS_MS: [f64; 19] = [
    0.5, 1.0, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0, 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 3e5, 6e5, 1.8e6,
    3.6e6,
];

pub(crate) fn wall_clock(instant: Instant) -> Time {
    Time(START.0 + instant)
}

/// Totals since a pod began.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    pub arrivals: u64,
    pub completions: u64,
    /// The times of completions less those of arrivals, which gives time in the pod without a clock.
    pub ends_less_arrivals: i64,
    /// Completions in each of [`LATENCY_BUCKETS_MS`].
    pub latencies: [u32; LATENCY_BUCKETS_MS.len()],
}

impl Counters {
    /// The time that all requests have spent in the pod by `now`. Its rate is the mean concurrency.
    pub fn request_seconds(&self, now: Instant) -> f64 {
        let open = (self.arrivals - self.completions) as i64;
        (self.ends_less_arrivals + open * now as i64) as f64 / SECOND as f64
    }

    pub(super) fn record_latency(&mut self, latency: Instant) {
        let bucket = LATENCY_BUCKETS_MS.partition_point(|&bound| bound * 1e3 < latency as f64);
        self.latencies[bucket.min(LATENCY_BUCKETS_MS.len() - 1)] += 1;
    }
}

#[derive(Clone)]
pub(crate) struct PodView {
    pub serial: u64,
    pub name: Arc<str>,
    pub state: PodState,
    /// Rollouts before it was made.
    pub revision: u32,
    pub created: Time,
    pub ready_since: Option<Time>,
    /// CPU time since it began, in seconds of its whole reservation.
    pub busy_seconds: f64,
    pub counters: Counters,
    pub container: Option<Box<ContainerView>>,
}

#[derive(Clone, Default)]
pub(crate) struct DeploymentView {
    pub replicas: u32,
    pub is_rolling_out: bool,
    pub pods: Vec<PodView>,
    /// As a load generator counts them: entry requests that have ended, and those that were late or failed.
    pub entry_totals: (u64, u64),
}

impl DeploymentView {
    pub fn ready(&self) -> u32 {
        self.pods.iter().filter(|pod| pod.state == PodState::Ready).count() as u32
    }
}

impl World<'_> {
    pub fn look(&self, service: usize, view: &mut DeploymentView) {
        let deployment = &self.deployments[service];
        let worker_second = f64::from(self.scenario.services[service].workers) * SECOND as f64;
        let long_ago = Time(START.0 - INITIAL_AGE);
        view.replicas = deployment.replicas;
        view.is_rolling_out = self.count(service, |pod| pod.is_outdated) > 0;
        view.entry_totals = deployment.entry_totals;
        view.pods.clear();
        view.pods.extend(deployment.pods.iter().chain(&deployment.terminating).map(|&slot| {
            let pod = &self.pods[slot];
            let busy = pod.ends_less_starts + i64::from(pod.computing) * self.now as i64;
            let ready_since = match (pod.created, pod.ready_since) {
                (None, Some(0)) => Some(Time(long_ago.0 + pod.started_at.min(INITIAL_AGE))),
                (_, since) => since.map(wall_clock),
            };
            let container = pod.container.as_ref().map(|container| Box::new(container.view()));
            let on_requests = container.as_ref().map_or(busy as f64 / worker_second, |it| it.busy_seconds);
            PodView {
                serial: pod.serial,
                name: pod.name.clone(),
                state: pod.state,
                revision: pod.revision,
                created: pod.created.map_or(long_ago, wall_clock),
                ready_since,
                busy_seconds: on_requests + pod.idle_core_seconds / self.scenario.services[service].cpu,
                container,
                counters: pod.counters,
            }
        }));
    }
}
