//! Two pods of one workload on a node that applies each resize at once. It refuses what the API server would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use meshscale_core::policy::{Annotations, Place};
use meshscale_core::size::{
    Allotment, Container, PerResource, PodResize, PodSize, Qos, ResizeState, Resource, Resources,
    SizeFinding, Usage,
};
use meshscale_core::{
    Cluster, Decision, Engine, Finding, Pod, PodState, Policy, Settings, Time, Workload, WorkloadId,
};
use meshscale_report::{LocalGauges, Outcome, Recorder, Report};

pub const MI: u64 = 1 << 20;
const START: u64 = 1_800_000_000;

pub fn tied(amount: u64) -> Allotment {
    Allotment { request: Some(amount), limit: Some(amount) }
}

pub fn loose(request: u64, limit: Option<u64>) -> Allotment {
    Allotment { request: Some(request), limit }
}

pub fn container(name: &str, cpu: Allotment, memory: Allotment) -> Container {
    let original = PerResource { cpu, memory };
    Container { name: name.into(), wanted: original, applied: original, original, ..Container::default() }
}

fn qos_of(containers: &[Container]) -> Qos {
    let all = |is_so: fn(Allotment) -> bool| {
        containers.iter().all(|it| is_so(it.wanted.cpu) && is_so(it.wanted.memory))
    };
    match (all(Allotment::is_tied), all(|it| it == Allotment::default())) {
        (true, _) => Qos::Guaranteed,
        (_, true) => Qos::BestEffort,
        _ => Qos::Burstable,
    }
}

pub struct Node {
    pub engine: Engine,
    pub cluster: Cluster,
    pub second: u64,
    /// By container: the millicores that it asks for, and its working set.
    pub demand: BTreeMap<&'static str, (u64, u64)>,
    pub peak_memory: Option<u64>,
    pub has_agent: bool,
    pub applies: bool,
    pub refuses: bool,
    pub writes: Vec<PodResize>,
    pub decision: Option<Decision>,
}

pub fn id() -> WorkloadId {
    WorkloadId::deployment("shop", "cart")
}

impl Node {
    pub fn new(annotations: &[(&str, &str)], containers: &[Container]) -> Self {
        let size =
            PodSize { qos: qos_of(containers), resize: ResizeState::Settled, containers: containers.into() };
        let pod = |number| Pod {
            name: format!("cart-{number}").into(),
            revision: "".into(),
            state: PodState::Ready,
            created: Time::from_secs(START - 1_000),
            ready_since: Some(Time::from_secs(START - 995)),
            size: Some(Arc::new(size.clone())),
        };
        let workload = Workload { pods: vec![pod(0), pod(1)], ..Workload::new(2, Policy::default()) };
        let mut node = Self {
            engine: Engine::new(Settings::default()),
            cluster: Cluster { workloads: [(id(), workload)].into(), ..Cluster::default() },
            second: START,
            demand: BTreeMap::new(),
            peak_memory: None,
            has_agent: true,
            applies: true,
            refuses: false,
            writes: Vec::new(),
            decision: None,
        };
        node.annotate(annotations);
        node
    }

    pub fn annotate(&mut self, annotations: &[(&str, &str)]) -> &mut Self {
        let all =
            [("slo", "p90 < 500ms"), ("max-replicas", "2")].into_iter().chain(annotations.iter().copied());
        let keys: Vec<_> = all.map(|(name, value)| (format!("meshscale.dev/{name}"), value)).collect();
        let mut own = Annotations::default();
        own.read(Place::Workload, keys.iter().map(|(key, value)| (key.as_str(), *value)));
        assert_eq!(own.problems, []);
        self.workload().policy = Policy::resolve(&Annotations::default(), &own, None);
        self
    }

    pub fn workload(&mut self) -> &mut Workload {
        self.cluster.workloads.get_mut(&id()).unwrap()
    }

    pub fn pod(&mut self, number: usize) -> &mut PodSize {
        Arc::make_mut(self.workload().pods[number].size.as_mut().unwrap())
    }

    /// Of the first pod.
    pub fn size(&mut self, container: &str) -> Resources {
        self.pod(0).containers.iter().find(|it| &*it.name == container).unwrap().wanted
    }

    pub fn uses(&mut self, container: &'static str, millicores: u64, mebibytes: u64) -> &mut Self {
        self.demand.insert(container, (millicores, mebibytes * MI));
        self
    }

    pub fn findings(&self) -> Vec<SizeFinding> {
        let findings = self.decision.iter().flat_map(|decision| &decision.findings);
        findings
            .filter_map(|it| if let Finding::Size { finding } = it { Some(finding.clone()) } else { None })
            .collect()
    }

    /// Through the bytes of a checkpoint.
    pub fn restart_scaler(&mut self) -> &mut Self {
        let bytes = serde_json::to_vec(&self.engine.checkpoint()).unwrap();
        self.engine = Engine::restore(Settings::default(), serde_json::from_slice(&bytes).unwrap());
        self
    }

    pub fn run(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds {
            self.second += 1;
            let now = Time::from_secs(self.second);
            self.report(now);
            self.decision = self.engine.decide(now, &self.cluster).pop();
            let resizes = self.decision.iter().flat_map(Decision::due_resizes).cloned().collect::<Vec<_>>();
            resizes.into_iter().for_each(|resize| self.write(now, resize));
        }
        self
    }

    fn report(&mut self, now: Time) {
        for pod in self.cluster.workloads[&id()].pods.iter().filter(|pod| pod.state == PodState::Ready) {
            let report = Report { pod: pod.name.to_string(), sequence: self.second, ..traffic(now) };
            self.engine.ingest(now, &id(), report).unwrap();
            let usage = pod.size.iter().flat_map(|size| &size.containers).map(|container| {
                let (asked, working_set) = self.demand.get(&*container.name).copied().unwrap_or_default();
                let limit = container.applied.cpu.limit;
                let throttled_share =
                    limit.map_or(0.0, |limit| (asked as f64 / limit as f64).min(1.0).powi(12));
                Usage {
                    container: container.name.clone(),
                    interval: Duration::from_secs(1),
                    cpu_time: Duration::from_millis(asked.min(limit.unwrap_or(asked))),
                    periods: limit.map_or(0, |_| 10),
                    throttled_periods: (10.0 * throttled_share) as u32,
                    working_set,
                    peak_memory: self.peak_memory,
                    oom_kills: 0,
                }
            });
            if self.has_agent {
                self.engine.ingest_usage(now, &id(), &pod.name, &usage.collect::<Vec<_>>());
            }
        }
    }

    fn write(&mut self, now: Time, resize: PodResize) {
        self.engine.resize_sent(now, &id(), &resize);
        self.writes.push(resize.clone());
        if self.refuses {
            return self.engine.resize_refused(now, &id(), &resize);
        }
        let (applies, range) =
            (self.applies, self.cluster.limit_ranges.get("shop").copied().unwrap_or_default());
        let number = self.workload().pods.iter().position(|pod| pod.name == resize.pod).unwrap();
        let pod = self.pod(number);
        for change in &resize.changes {
            let container = pod.containers.iter_mut().find(|it| it.name == change.container).unwrap();
            assert_eq!(change.from, container.wanted[change.resource]);
            assert!(change.to != change.from && change.to.map(|_| 0) == change.from.map(|_| 0), "{resize}");
            assert!(change.to.request <= change.to.limit.or(change.to.request), "{resize}");
            assert!(!container.restarts_on_resize[change.resource], "{resize}");
            container.wanted[change.resource] = change.to;
            if applies {
                container.applied = container.wanted;
            }
        }
        assert_eq!(qos_of(&pod.containers), pod.qos, "{resize}");
        for resource in Resource::ALL {
            let limits: u64 = pod.containers.iter().filter_map(|it| it.wanted[resource].limit).sum();
            assert!(limits <= range.pod[resource].max.unwrap_or(limits), "{resize}");
        }
    }
}

/// Twenty quick requests, none of which overlap.
fn traffic(now: Time) -> Report {
    let (mut recorder, mut gauges) = (Recorder::default(), LocalGauges::default());
    for number in 0..20 {
        let began = now.0 + number * 50_000;
        let request = recorder.request_began(&mut gauges, began);
        recorder.request_ended(&mut gauges, began + 2_000, request, Outcome::Success);
    }
    Report { namespace: "shop".into(), interval_micros: 1_000_000, ..recorder.flush() }
}
