//! Drives the real core as the live scaler does: reports and cluster state in, replica counts out.

use std::collections::BTreeMap;
use std::ops::Range;

use meshscale_core::size::PerResource;
use meshscale_core::{
    Cluster, Decision, Engine, Pod, PodState, Policy, Settings, Strategy, Time, Workload, WorkloadId,
    WriteOutcome, Writes,
};

use super::Autoscaler;
use super::agent::{Agent, pod_size};
use super::api_server::{ApiServer, Spec};
use super::metrics_server::MetricsServer;
use crate::Scenario;
use crate::clock::SECOND;
use crate::world::{Delivery, DeploymentView, NAMESPACE, Resize, Sender, wall_clock};

/// Seconds between the live scaler's reads of the metrics API.
const METRICS_POLL: u32 = 15;

pub(super) struct Driver<'a> {
    scenario: &'a Scenario,
    engine: Engine,
    cluster: Cluster,
    gateway: WorkloadId,
    /// By service.
    ids: Vec<WorkloadId>,
    services: BTreeMap<WorkloadId, usize>,
    /// By service, as it is and as it was last read. Empty where the cluster has no metrics API.
    metrics: Vec<(MetricsServer, MetricsServer)>,
    /// By service.
    agents: Vec<Agent>,
    decisions: Vec<Decision>,
    api_server: ApiServer,
    /// By service, as the watch last showed them.
    watched: Vec<Spec>,
    first_second: Option<u32>,
    writes: Writes,
    /// When each began.
    unanswered: Vec<(WorkloadId, Time)>,
}

impl<'a> Driver<'a> {
    /// Takes from the scenario only what its manifests and annotations would say.
    pub fn new(
        scenario: &'a Scenario,
        strategy: Strategy,
        settings: Settings,
        resize: Option<PerResource<bool>>,
    ) -> Self {
        let ids: Vec<_> =
            scenario.services.iter().map(|it| WorkloadId::deployment(NAMESPACE, &it.name)).collect();
        let gateway = WorkloadId::deployment(NAMESPACE, Sender::GATEWAY_NAME);
        let mut cluster = Cluster::default();
        cluster.workloads.insert(gateway.clone(), gateway_workload());
        for (index, service) in
            scenario.services.iter().enumerate().filter(|(_, service)| service.has_sidecar)
        {
            let serves =
                |entry: usize| entry == index || scenario.services[entry].other_version == Some(index);
            let policy = Policy {
                slos: scenario
                    .entries
                    .iter()
                    .filter(|entry| serves(entry.service))
                    .map(|entry| entry.slo)
                    .collect(),
                mode: service.mode,
                opted_in_itself: true,
                min_replicas: Some(service.min_replicas),
                max_replicas: Some(service.max_replicas),
                strategy,
                priority: scenario.priority,
                schedule: service.schedule.clone(),
                resize: resize.unwrap_or(service.sizes.resize),
                min_size: service.sizes.min.clone(),
                max_size: service.sizes.max.clone(),
                ..Policy::default()
            };
            let workload =
                Workload { cores_per_pod: service.cpu, ..Workload::new(service.initial_replicas, policy) };
            cluster.workloads.insert(ids[index].clone(), workload);
            let behind = [index].into_iter().chain(service.other_version).map(|index| ids[index].clone());
            cluster.services.insert(format!("{}.{NAMESPACE}", service.name), behind.collect());
        }
        Self {
            scenario,
            agents: ids.iter().map(|_| Agent::default()).collect(),
            engine: Engine::new(settings),
            cluster,
            gateway,
            services: ids.iter().cloned().zip(0..).collect(),
            metrics: ids.iter().filter(|_| scenario.has_metrics_api).map(|_| Default::default()).collect(),
            ids,
            decisions: Vec::new(),
            api_server: ApiServer::new(scenario),
            watched: Vec::new(),
            first_second: None,
            writes: Writes::default(),
            unanswered: Vec::new(),
        }
    }

    /// A stalled watch gives no sign. A scaler that starts during one has a watch of its own.
    fn watch(&mut self, second: u32, deployments: &[DeploymentView]) {
        let first_second = *self.first_second.get_or_insert(second);
        let is_in = |stall: &Range<u32>| stall.contains(&second) && stall.start > first_second;
        self.api_server.follow(deployments);
        if !self.scenario.scaler_events.stalled_watches.iter().any(is_in) {
            self.watched.clone_from(&self.api_server.specs);
            deployments.iter().enumerate().for_each(|(service, it)| self.describe(second, service, it));
        }
        for (id, spec) in self.ids.iter().zip(&self.watched) {
            if let Some(workload) = self.cluster.workloads.get_mut(id) {
                (workload.replicas, workload.generation) = (spec.replicas, spec.generation);
            }
        }
    }

    fn write(&mut self, second: u32, now: Time) {
        for decision in &self.decisions {
            if self.writes.begin(now, &self.cluster, decision).is_some() {
                let id = &decision.workload;
                match self.api_server.write(second, self.services[id], decision.replicas, decision.target) {
                    Some(outcome) => self.writes.end(now, &mut self.engine, id, now, outcome),
                    None => self.unanswered.push((id.clone(), now)),
                }
            }
        }
    }

    fn describe(&mut self, second: u32, service: usize, deployment: &DeploymentView) {
        let Some(workload) = self.cluster.workloads.get_mut(&self.ids[service]) else { return };
        let now = self.scenario.wall_clock_at(second);
        workload.scheduled_floor = workload.policy.schedule.as_ref().map_or(0, |it| it.floor(now));
        workload.is_rolling_out = deployment.is_rolling_out;
        workload.pods.clear();
        workload.pods.extend(deployment.pods.iter().map(|pod| Pod {
            name: pod.name.clone(),
            revision: pod.revision.to_string().into(),
            state: pod.state,
            created: pod.created,
            ready_since: pod.ready_since,
            size: pod_size(&self.scenario.services[service], pod),
        }));
        if let Some((server, metrics)) = self.metrics.get_mut(service) {
            server.watch(second, deployment);
            if second.is_multiple_of(METRICS_POLL) {
                metrics.clone_from(server);
            }
            let used = deployment.pods.iter().filter_map(|pod| {
                let request = pod.container.as_ref().and_then(|container| container.applied.cpu.request);
                Some(
                    metrics.usage(pod.serial)? * request.map_or(workload.cores_per_pod, |it| it as f64 / 1e3),
                )
            });
            workload.cores_used = used.reduce(|sum, cores| sum + cores);
            let shares =
                deployment.pods.iter().filter(|pod| pod.state == PodState::Ready).filter_map(|pod| {
                    let cpu = pod.container.as_ref()?.applied.cpu;
                    Some((metrics.usage(pod.serial)? * cpu.request? as f64 / cpu.limit? as f64, 1.0))
                });
            let total = shares.reduce(|sum, share| (sum.0 + share.0, sum.1 + share.1));
            workload.cpu_limit_used = total.map(|(shares, pods)| shares / pods);
        }
    }
}

/// It calls the entries, and is neither scaled nor billed.
fn gateway_workload() -> Workload {
    let start = wall_clock(0);
    let pod = Pod {
        name: Sender::GATEWAY_NAME.into(),
        revision: "".into(),
        state: PodState::Ready,
        created: start,
        ready_since: Some(start),
        size: None,
    };
    Workload { pods: vec![pod], speaks_for_others: true, ..Workload::new(1, Policy::default()) }
}

impl Autoscaler for Driver<'_> {
    fn decide(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<(usize, u32)> {
        let now = wall_clock(u64::from(second) * SECOND);
        self.watch(second, deployments);
        for (id, began) in self.unanswered.extract_if(.., |(_, began)| now.since(*began) >= Writes::TIMEOUT) {
            self.writes.end(now, &mut self.engine, &id, began, WriteOutcome::Failed);
        }
        self.writes.reconcile(now, &mut self.engine, &mut self.cluster);
        self.decisions = self.engine.decide(now, &self.cluster);
        self.decisions.retain(|decision| decision.workload != self.gateway);
        self.write(second, now);
        self.api_server.land_stragglers(second);
        std::mem::take(&mut self.api_server.landed)
    }

    fn resizes(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<Resize> {
        let mut resizes = Vec::new();
        for decision in &self.decisions {
            for resize in decision.due_resizes() {
                self.engine.resize_sent(wall_clock(u64::from(second) * SECOND), &decision.workload, resize);
                let service = self.services[&decision.workload];
                let pod = deployments[service].pods.iter().find(|pod| pod.name == resize.pod);
                resizes.extend(pod.and_then(|pod| {
                    let mut to = pod.container.as_ref()?.wanted;
                    resize.changes.iter().for_each(|change| to[change.resource] = change.to);
                    Some(Resize { service, pod: pod.serial, to, is_direct: false })
                }));
            }
        }
        resizes
    }

    fn receive_usage(&mut self, second: u32, deployments: &[DeploymentView]) {
        let now = wall_clock(u64::from(second) * SECOND);
        for (service, (agent, deployment)) in self.agents.iter_mut().zip(deployments).enumerate() {
            for (pod, usage) in agent.look(second, &self.scenario.services[service], deployment) {
                self.engine.ingest_usage(now, &self.ids[service], pod, &[usage]);
            }
        }
    }

    fn receive(&mut self, Delivery { at, sender, report }: Delivery) {
        let id = match sender {
            Sender::Gateway => &self.gateway,
            Sender::Service(service) => &self.ids[service],
        };
        // The core refuses a repeat, and a proxy does nothing about a refusal.
        self.engine.ingest(wall_clock(at), id, report).ok();
    }

    fn decisions(&self) -> &[Decision] {
        &self.decisions
    }

    fn cluster(&self) -> Option<&Cluster> {
        Some(&self.cluster)
    }
}
