//! A pod of a [`crowd`] with a queue: one worker, Poisson arrivals, and reports from the filter's recorder.

use std::collections::BTreeMap;
use std::time::Duration;

use meshscale_report::{LocalGauges, OpenCall, OpenRequest, Outcome, Recorder, Report};
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use rand_pcg::Pcg64;
use tokio::sync::watch;

use crate::crowd;
use crate::http::Client;
use crate::process::Task;

const SECOND: u64 = 1_000_000;
/// Its clients send no more while this many wait.
const MOST_IN_HAND: usize = 60;

#[derive(Clone, Copy)]
pub struct Traffic {
    pub rate: f64,
    /// The mean time for which a request holds the worker.
    pub work: Duration,
    /// A call that each request makes afterwards, and how long it takes.
    pub call: Option<(&'static str, Duration)>,
}

/// Reports once a second until it is dropped.
pub struct Queue {
    pub traffic: watch::Sender<Traffic>,
    _task: Task,
}

impl Queue {
    pub fn start(port: u16, namespace: &str, pod: &str, traffic: Traffic) -> Self {
        let (traffic, current) = watch::channel(traffic);
        let (namespace, pod) = (namespace.to_owned(), pod.to_owned());
        let task = Task::spawn(async move {
            let (client, mut state) = (Client::sidecar(), State::new());
            let mut ticks = tokio::time::interval(Duration::from_secs(1));
            for sequence in 1.. {
                ticks.tick().await;
                let counts = state.run_until(sequence * SECOND, *current.borrow());
                let (namespace, pod) = (namespace.clone(), pod.clone());
                let report =
                    Report { namespace, pod, sequence, epoch_micros: 1, interval_micros: SECOND, ..counts };
                crowd::deliver(&client, port, &report.namespace, report.to_bytes()).await.ok();
            }
        });
        Self { traffic, _task: task }
    }
}

enum Step {
    Arrival,
    WorkDone(OpenRequest),
    CallDone(OpenRequest, OpenCall),
}

struct State {
    recorder: Recorder,
    gauges: LocalGauges,
    random: Pcg64,
    /// By time, and then by the order in which they were planned.
    steps: BTreeMap<(u64, u64), Step>,
    planned: u64,
    worker_free_at: u64,
}

impl State {
    fn new() -> Self {
        Self {
            recorder: Recorder::default(),
            gauges: LocalGauges::default(),
            random: Pcg64::seed_from_u64(1),
            steps: [((0, 0), Step::Arrival)].into(),
            planned: 0,
            worker_free_at: 0,
        }
    }

    fn run_until(&mut self, end: u64, traffic: Traffic) -> Report {
        while let Some(next) = self.steps.first_entry().filter(|next| next.key().0 < end) {
            let ((now, _), step) = next.remove_entry();
            match (step, traffic.call) {
                (Step::Arrival, _) => self.arrive(now, traffic),
                (Step::WorkDone(request), Some((callee, time))) => {
                    let call = self.recorder.call_began(&mut self.gauges, now, callee);
                    self.plan(now + time.as_micros() as u64, Step::CallDone(request, call));
                }
                (Step::WorkDone(request), None) => {
                    self.recorder.request_ended(&mut self.gauges, now, request, Outcome::Success);
                }
                (Step::CallDone(request, call), _) => {
                    self.recorder.call_ended(&mut self.gauges, now, call, Outcome::Success);
                    self.recorder.request_ended(&mut self.gauges, now, request, Outcome::Success);
                }
            }
        }
        self.recorder.flush()
    }

    fn arrive(&mut self, now: u64, traffic: Traffic) {
        if self.steps.len() < MOST_IN_HAND {
            let work = traffic.work.mul_f64(self.random.random_range(0.5..1.5));
            self.worker_free_at = self.worker_free_at.max(now) + work.as_micros() as u64;
            let request = self.recorder.request_began(&mut self.gauges, now);
            self.plan(self.worker_free_at, Step::WorkDone(request));
        }
        let gap = self.random.sample::<f64, _>(Exp1) / traffic.rate;
        self.plan(now + (gap * SECOND as f64) as u64, Step::Arrival);
    }

    fn plan(&mut self, at: u64, step: Step) {
        self.planned += 1;
        self.steps.insert((at, self.planned), step);
    }
}
