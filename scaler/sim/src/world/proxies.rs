//! Each pod's proxy, and the way from it to the scaler.
//!
//! A proxy has two workers, each with the filter's own recorder, which share only integer gauges. It
//! is told when a request or a call begins and ends, and never which request made which call.

use std::collections::BTreeMap;

use meshscale_report::{LocalGauges, OpenCall, OpenRequest, Outcome, Recorder, Report, Role, WorkerMark};
use rand::RngExt;

use super::wall_clock;
use crate::clock::{Instant, SECOND, micros};
use crate::scenario::{ReportFaults, Scenario};
use crate::{Random, Stream};

pub(crate) const NAMESPACE: &str = "sim";
const WORKERS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reporter {
    Gateway,
    Pod(usize),
}

impl Reporter {
    pub fn index(self) -> usize {
        match self {
            Self::Gateway => 0,
            Self::Pod(slot) => slot + 1,
        }
    }
}

/// The workload that a report speaks for.
#[derive(Clone, Copy)]
pub(crate) enum Sender {
    Gateway,
    Service(usize),
}

impl Sender {
    pub const GATEWAY_NAME: &str = "(gateway)";
}

#[derive(Clone)]
pub(crate) struct Delivery {
    pub at: Instant,
    pub sender: Sender,
    pub report: Report,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Flaws {
    pub is_silent: bool,
    pub has_dead_worker: bool,
    pub is_empty: bool,
}

struct Proxy {
    pod: String,
    recorders: [Recorder; WORKERS],
    flushes: [u64; WORKERS],
    gauges: LocalGauges,
    started: Instant,
    reported: Instant,
    sequence: u64,
    phase: Instant,
}

/// A visit as the proxies at its two ends hold it, each with the worker that took it.
#[derive(Clone, Copy, Default)]
struct Records {
    call: Option<(Reporter, usize, OpenCall)>,
    /// A gateway records each exchange both as a request in and as a call out.
    into_gateway: Option<OpenRequest>,
    request: Option<(usize, OpenRequest)>,
}

/// An open stream: its service, its pod's slot and name, and the worker that holds it.
type OpenStream = (usize, usize, String, usize);

pub(super) struct Proxies {
    /// By [`Reporter::index`].
    proxies: Vec<Option<Box<Proxy>>>,
    /// By the visit's slot.
    records: Vec<Records>,
    /// By service. A call to one with no sidecar is plain TCP, which the filter does not see.
    callee_names: Vec<Option<String>>,
    streams: Vec<OpenStream>,
    faults: ReportFaults,
    delayed: BTreeMap<(Instant, u64), Delivery>,
    delayed_so_far: u64,
    random: Random,
}

impl Proxies {
    pub fn new(scenario: &Scenario) -> Self {
        let names =
            scenario.services.iter().map(|it| it.has_sidecar.then(|| format!("{}.{NAMESPACE}", it.name)));
        let mut proxies = Self {
            proxies: Vec::new(),
            records: Vec::new(),
            callee_names: names.collect(),
            streams: Vec::new(),
            faults: scenario.report_faults,
            delayed: BTreeMap::new(),
            delayed_so_far: 0,
            random: crate::random(scenario.seed, Stream::Proxies),
        };
        proxies.add(Reporter::Gateway, Sender::GATEWAY_NAME, 0);
        proxies
    }

    pub fn start(&mut self, pod: usize, name: &str, now: Instant) {
        self.add(Reporter::Pod(pod), name, now);
    }

    pub fn stop(&mut self, pod: usize) {
        if let Some(proxy) = self.proxies.get_mut(Reporter::Pod(pod).index()) {
            *proxy = None;
        }
    }

    /// When in the coming second each proxy reports, in order.
    pub fn schedule(&self) -> Vec<(Instant, Reporter)> {
        let reporters = [Reporter::Gateway].into_iter().chain((0..).map(Reporter::Pod));
        let mut schedule: Vec<_> = self
            .proxies
            .iter()
            .zip(reporters)
            .filter_map(|(it, reporter)| Some((it.as_ref()?.phase, reporter)))
            .collect();
        schedule.sort_unstable();
        schedule
    }

    pub fn call_began(&mut self, visit: usize, from: Reporter, to: usize, now: Instant) {
        if self.records.len() <= visit {
            self.records.resize(visit + 1, Records::default());
        }
        let (Some(Some(proxy)), Some(callee)) = (self.proxies.get_mut(from.index()), &self.callee_names[to])
        else {
            return;
        };
        let worker = usize::from(self.random.random::<bool>());
        let (recorder, gauges, now) = (&mut proxy.recorders[worker], &mut proxy.gauges, wall_clock(now).0);
        self.records[visit].into_gateway =
            (from == Reporter::Gateway).then(|| recorder.request_began(gauges, now));
        let call = recorder.call_began(gauges, now, callee);
        self.records[visit].call = Some((from, worker, call));
    }

    pub fn call_ended(&mut self, visit: usize, now: Instant, succeeded: bool) {
        let into_gateway = self.records[visit].into_gateway.take();
        if let Some((from, worker, call)) = self.records[visit].call.take()
            && let Some(proxy) = self.proxy(from)
        {
            let (recorder, gauges, now) =
                (&mut proxy.recorders[worker], &mut proxy.gauges, wall_clock(now).0);
            recorder.call_ended(gauges, now, call, outcome(succeeded));
            if let Some(request) = into_gateway {
                recorder.request_ended(gauges, now, request, outcome(succeeded));
            }
        }
    }

    pub fn request_began(&mut self, visit: usize, pod: usize, now: Instant) {
        let worker = usize::from(self.random.random::<bool>());
        let begin =
            |proxy: &mut Proxy| proxy.recorders[worker].request_began(&mut proxy.gauges, wall_clock(now).0);
        self.records[visit].request = self.proxy(Reporter::Pod(pod)).map(|proxy| (worker, begin(proxy)));
    }

    pub fn request_ended(&mut self, visit: usize, pod: usize, now: Instant, succeeded: bool) {
        if let Some((worker, request)) = self.records[visit].request.take()
            && let Some(proxy) = self.proxy(Reporter::Pod(pod))
        {
            let now = wall_clock(now).0;
            proxy.recorders[worker].request_ended(&mut proxy.gauges, now, request, outcome(succeeded));
        }
    }

    /// Closes the service's streams, and opens `count` new ones, spread over `pods`.
    pub fn set_streams(&mut self, service: usize, pods: &[usize], count: u32, now: Instant) {
        for (_, pod, name, worker) in
            self.streams.extract_if(.., |stream| stream.0 == service).collect::<Vec<_>>()
        {
            if let Some(proxy) = self.proxy(Reporter::Pod(pod)).filter(|proxy| proxy.pod == name) {
                proxy.recorders[worker].request_stream_ended();
            }
        }
        for &pod in pods.iter().cycle().take(count as usize) {
            let (worker, now) = (usize::from(self.random.random::<bool>()), wall_clock(now).0);
            let Some(proxy) = self.proxy(Reporter::Pod(pod)) else { continue };
            let request = proxy.recorders[worker].request_began(&mut proxy.gauges, now);
            proxy.recorders[worker].request_ended(&mut proxy.gauges, now, request, Outcome::Stream);
            let name = proxy.pod.clone();
            self.streams.push((service, pod, name, worker));
        }
    }

    pub fn report(
        &mut self,
        reporter: Reporter,
        sender: Sender,
        flaws: Flaws,
        now: Instant,
        deliver: &mut impl FnMut(Delivery),
    ) {
        while let Some(due) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            deliver(Delivery { at: now, ..due.remove() });
        }
        let role = if reporter == Reporter::Gateway { Role::Gateway } else { Role::Sidecar };
        let Some(report) = self.proxy(reporter).and_then(|proxy| proxy.flush(role, flaws, now)) else {
            return;
        };
        if flaws.is_silent || self.happens(self.faults.lost) {
            return;
        }
        let delivery = Delivery { at: now, sender, report };
        if self.happens(self.faults.doubled) {
            self.delay(delivery.clone());
        }
        if self.happens(self.faults.late) { self.delay(delivery) } else { deliver(delivery) }
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.random_bool(chance)
    }

    fn delay(&mut self, delivery: Delivery) {
        let due = delivery.at + self.random.random_range(0..=micros(self.faults.longest_delay));
        self.delayed_so_far += 1;
        self.delayed.insert((due, self.delayed_so_far), delivery);
    }

    fn proxy(&mut self, reporter: Reporter) -> Option<&mut Proxy> {
        self.proxies.get_mut(reporter.index())?.as_deref_mut()
    }

    fn add(&mut self, reporter: Reporter, pod: &str, now: Instant) {
        if self.proxies.len() <= reporter.index() {
            self.proxies.resize_with(reporter.index() + 1, || None);
        }
        self.proxies[reporter.index()] = Some(Box::new(Proxy {
            pod: pod.to_owned(),
            recorders: Default::default(),
            flushes: [0; WORKERS],
            gauges: LocalGauges::default(),
            started: now,
            reported: now,
            sequence: 0,
            phase: self.random.random_range(0..SECOND),
        }));
    }
}

impl Proxy {
    fn flush(&mut self, role: Role, flaws: Flaws, now: Instant) -> Option<Report> {
        let interval = now - self.reported;
        if !meshscale_report::limits::INTERVAL_MICROS.contains(&interval) {
            return None;
        }
        self.reported = now;
        self.sequence += 1;
        let [mut counts, second] = self.recorders.each_mut().map(Recorder::flush);
        self.flushes[0] += 1;
        if !flaws.has_dead_worker {
            self.flushes[1] += 1;
            counts.add_worker(second);
        }
        Some(Report {
            version: Report::VERSION,
            namespace: NAMESPACE.to_owned(),
            pod: self.pod.clone(),
            role: role.into(),
            epoch_micros: wall_clock(self.started).0,
            sequence: self.sequence,
            interval_micros: interval,
            workers: (0..)
                .zip(self.flushes)
                .map(|(worker, sequence)| WorkerMark { worker, sequence })
                .collect(),
            ..if flaws.is_empty { Report::default() } else { counts }
        })
    }
}

fn outcome(succeeded: bool) -> Outcome {
    if succeeded { Outcome::Success } else { Outcome::Error }
}
