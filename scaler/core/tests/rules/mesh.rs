//! A mesh with no randomness: requests are evenly spaced, and pods start at once.

use std::collections::BTreeMap;

use meshscale_core::{
    Cluster, Decision, Engine, Mode, Pod, PodState, Policy, Settings, Slo, Time, Workload, WorkloadId,
};
use meshscale_report::{LocalGauges, Outcome, Recorder, Report};

const START: u64 = 1_800_000_000;
/// So a pod serves at most 100 requests a second.
const WORK_MICROS: u64 = 10_000;

pub struct Mesh {
    pub engine: Engine,
    pub cluster: Cluster,
    pub second: u64,
    /// Requests a second from outside. The workload `front` calls `back` once for each.
    pub rates: BTreeMap<WorkloadId, u64>,
    pub back: WorkloadId,
    pub decisions: Vec<Decision>,
}

/// Long enough to shrink from twelve to two, a trial at a time.
pub const SETTLED: u64 = 400;

pub fn front() -> WorkloadId {
    WorkloadId::deployment("shop", "front")
}

impl Mesh {
    /// Twelve pods each of `front`, which has an SLO, and of `back`, whose namespace is opted in.
    /// Two each would do.
    pub fn new(back_namespace: &str) -> Self {
        let back = WorkloadId::deployment(back_namespace, "back");
        let managed = Policy { mode: Mode::Auto, ..Policy::default() };
        let slo = Slo { percentile: 90.0, latency: std::time::Duration::from_millis(500) };
        let entry = Policy { slos: vec![slo], opted_in_itself: true, ..managed.clone() };
        let cluster = Cluster {
            workloads: [(front(), Workload::new(12, entry)), (back.clone(), Workload::new(12, managed))]
                .into(),
            services: [("back".to_owned(), vec![back.clone()])].into(),
            ..Cluster::default()
        };
        let rates = [(front(), 72)].into();
        Self {
            engine: Engine::new(Settings::default()),
            cluster,
            second: START,
            rates,
            back,
            decisions: Vec::new(),
        }
    }

    pub fn workload(&mut self, id: &WorkloadId) -> &mut Workload {
        self.cluster.workloads.get_mut(id).unwrap()
    }

    pub fn decision(&self, id: &WorkloadId) -> &Decision {
        self.decisions.iter().find(|decision| decision.workload == *id).unwrap()
    }

    pub fn run(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds {
            self.second += 1;
            let now = Time::from_secs(self.second);
            for (id, report) in self.reports() {
                self.engine.ingest(now, &id, report).unwrap();
            }
            self.decisions = self.engine.decide(now, &self.cluster);
            for decision in &self.decisions {
                if let Some(replicas) = decision.change() {
                    self.cluster.workloads.get_mut(&decision.workload).unwrap().replicas = replicas;
                    self.engine.applied(now, &decision.workload, replicas);
                }
            }
        }
        self
    }

    pub fn reports(&mut self) -> Vec<(WorkloadId, Report)> {
        let mut reports = Vec::new();
        for (id, workload) in &mut self.cluster.workloads {
            let pod = |number| Pod {
                name: format!("{}-{number}", id.name).into(),
                revision: "".into(),
                state: PodState::Ready,
                created: Time::from_secs(START - 1_000),
                ready_since: Some(Time::from_secs(START - 995)),
                size: None,
            };
            workload.pods = (0..workload.replicas).map(pod).collect();
            let calls = *id == front();
            let rate = self.rates.get(id).unwrap_or(&0) + if calls { 0 } else { self.rates[&front()] };
            for (number, pod) in (0..).zip(&workload.pods) {
                let requests = (rate + number) / u64::from(workload.replicas);
                let identity = |report| Report {
                    namespace: id.namespace.to_string(),
                    pod: pod.name.to_string(),
                    sequence: self.second,
                    interval_micros: 1_000_000,
                    ..report
                };
                reports.push((id.clone(), identity(record(self.second, requests, calls))));
            }
        }
        reports
    }
}

fn record(second: u64, requests: u64, calls: bool) -> Report {
    let (mut recorder, mut gauges) = (Recorder::default(), LocalGauges::default());
    let served = requests.min(99);
    for number in 0..served {
        let began = second * 1_000_000 + number * (WORK_MICROS + 100);
        let request = recorder.request_began(&mut gauges, began);
        if calls {
            let call = recorder.call_began(&mut gauges, began + WORK_MICROS, "back");
            recorder.call_ended(&mut gauges, began + WORK_MICROS, call, Outcome::Success);
        }
        recorder.request_ended(&mut gauges, began + WORK_MICROS, request, Outcome::Success);
    }
    let mut report = recorder.flush();
    report.inbound.arrivals = requests;
    report
}
