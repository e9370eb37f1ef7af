//! A Deployment whose pods take time to start, queue their requests, and can go wrong.

use std::collections::VecDeque;

use meshscale_core::{Pod, PodState, Time, Workload};
use meshscale_report::{LocalGauges, OpenRequest, Outcome, Recorder, Report};
use rand::RngExt;
use rand_distr::Exp1;
use rand_pcg::Pcg64;

const SECOND: u64 = 1_000_000;
/// Requests a second that keep a pod's one worker busy.
pub const CAPACITY: f64 = 10.0;
/// It fails any more at once.
const MOST_IN_HAND: usize = 30;
const STARTUP_SECONDS: u64 = 5;

/// What is wrong with the pods now.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub oldest_crashes: bool,
    pub oldest_is_unready: bool,
    pub oldest_is_silent: bool,
    pub new_ones_crash: bool,
    /// A quarter of the replicas, and as many again, are of a revision whose image cannot be pulled.
    pub rollout_is_stuck: bool,
}

struct Server {
    name: String,
    created: u64,
    ready_since: Option<u64>,
    state: PodState,
    recorder: Recorder,
    gauges: LocalGauges,
    /// Each with the time at which it ends.
    in_hand: VecDeque<(u64, OpenRequest)>,
}

#[derive(Default)]
pub struct Pods {
    /// Oldest first.
    servers: Vec<Server>,
    stuck_since: Option<u64>,
}

impl Pods {
    /// Acts as the controller and the kubelet do, and describes the pods to the core.
    pub fn tend(&mut self, second: u64, faults: Faults, workload: &mut Workload) {
        self.stuck_since = faults.rollout_is_stuck.then(|| self.stuck_since.unwrap_or(second));
        let unavailable = if faults.rollout_is_stuck { workload.replicas / 4 } else { 0 };
        let mut number = 0;
        self.servers.resize_with((workload.replicas - unavailable) as usize, || {
            number += 1;
            Server::new(format!("{second}-{number}"), second)
        });
        for (index, server) in self.servers.iter_mut().enumerate() {
            let state = match server.ready_since {
                Some(_) if index == 0 && faults.oldest_crashes => PodState::Crashing,
                Some(_) if index == 0 && faults.oldest_is_unready => PodState::Unready,
                None if second < server.created + STARTUP_SECONDS => PodState::Starting,
                None if faults.new_ones_crash => PodState::Crashing,
                _ => PodState::Ready,
            };
            if std::mem::replace(&mut server.state, state) != state && state == PodState::Ready {
                server.ready_since = Some(second);
            }
        }
        let pod = |name: &str, revision: &str, state, created, ready_since: Option<u64>| Pod {
            name: name.into(),
            revision: revision.into(),
            state,
            created: Time::from_secs(created),
            ready_since: ready_since.map(Time::from_secs),
            size: None,
        };
        workload.is_rolling_out = faults.rollout_is_stuck;
        workload.pods = self
            .servers
            .iter()
            .map(|it| pod(&it.name, "old", it.state, it.created, it.ready_since))
            .collect();
        if let Some(since) = self.stuck_since {
            let stuck = |number| pod(&format!("stuck-{number}"), "new", PodState::Crashing, since, None);
            workload.pods.extend((0..unavailable + workload.replicas.div_ceil(4)).map(stuck));
        }
    }

    /// Shares one second's requests among the Ready pods. Each request calls `callee` as it ends.
    pub fn serve(
        &mut self,
        second: u64,
        rate: f64,
        callee: Option<&str>,
        faults: Faults,
        random: &mut Pcg64,
    ) -> Vec<Report> {
        let ready = self.servers.iter().filter(|it| it.state == PodState::Ready).count() as f64;
        let reports = self.servers.iter_mut().enumerate().filter_map(|(index, server)| {
            let share = if server.state == PodState::Ready { rate / ready } else { 0.0 };
            let report = server.serve(second, share, callee, random);
            (server.state == PodState::Ready && !(index == 0 && faults.oldest_is_silent)).then_some(report)
        });
        reports.collect()
    }
}

impl Server {
    fn new(name: String, created: u64) -> Self {
        let (recorder, gauges, in_hand) = Default::default();
        Self { name, created, ready_since: None, state: PodState::Starting, recorder, gauges, in_hand }
    }

    fn serve(&mut self, second: u64, rate: f64, callee: Option<&str>, random: &mut Pcg64) -> Report {
        let (mut now, end) = (second * SECOND, (second + 1) * SECOND);
        loop {
            now = now.saturating_add((random.sample::<f64, _>(Exp1) / rate * 1e6) as u64).min(end);
            while let Some((ends, request)) = self.in_hand.pop_front_if(|(ends, _)| *ends <= now) {
                if let Some(callee) = callee {
                    let call = self.recorder.call_began(&mut self.gauges, ends, callee);
                    self.recorder.call_ended(&mut self.gauges, ends, call, Outcome::Success);
                }
                self.recorder.request_ended(&mut self.gauges, ends, request, Outcome::Success);
            }
            if now == end {
                break;
            }
            let request = self.recorder.request_began(&mut self.gauges, now);
            if self.in_hand.len() < MOST_IN_HAND {
                let work = (random.random_range(0.5..1.5) * 1e6 / CAPACITY) as u64;
                self.in_hand.push_back((self.in_hand.back().map_or(now, |(ends, _)| *ends) + work, request));
            } else {
                self.recorder.request_ended(&mut self.gauges, now, request, Outcome::Error);
            }
        }
        Report { pod: self.name.clone(), sequence: second, interval_micros: SECOND, ..self.recorder.flush() }
    }
}
