//! The mesh itself, in virtual time: pods, the requests in them, and their proxies.

mod balancer;
mod cfs;
mod containers;
mod faults;
mod pods;
mod proxies;
mod requests;
mod view;
mod warming;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rand::RngExt;
use rand_distr::Exp1;
use slab::Slab;

use crate::clock::{Instant, SECOND, micros};
use crate::scenario::Scenario;
use crate::scoreboard::Scoreboard;
use crate::{Random, Stream};
pub(crate) use cfs::{CpuCounters, PERIOD};
pub(crate) use containers::{ContainerView, Resize};
use pods::{Deployment, Pod};
use proxies::Proxies;
pub(crate) use proxies::{Delivery, NAMESPACE, Sender};
use requests::Visit;
pub(crate) use view::{Counters, DeploymentView, LATENCY_BUCKETS_MS, PodView, wall_clock};

/// The instruments that cost time, and so run only for a strategy that reads them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Instruments {
    pub reports: bool,
    pub latency_buckets: bool,
    /// Every pod has a quota that can be changed.
    pub quotas: bool,
    /// The strategy also acts in each CFS period.
    pub periods: bool,
}

/// The end of a visit's work, as one integer because this queue is where a run spends its time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WorkEnd(u64);

impl WorkEnd {
    /// Leaves 42 bits for the time: fifty days.
    const VISIT_BITS: u32 = 22;

    fn new(at: Instant, visit: usize) -> Self {
        Self(at << Self::VISIT_BITS | visit as u64)
    }

    fn at(self) -> Instant {
        self.0 >> Self::VISIT_BITS
    }

    fn visit(self) -> usize {
        (self.0 & ((1 << Self::VISIT_BITS) - 1)) as usize
    }
}

/// Everything else that happens within a second. Slots are reused, so a serial tells a stale timer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    PodStarted { pod: usize, serial: u64 },
    Probe { pod: usize, serial: u64 },
    Cpu { pod: usize, serial: u64 },
    Resize { pod: usize, serial: u64 },
    DelayEnded { visit: usize },
    CallTimedOut { visit: usize, serial: u64 },
}

pub(crate) struct World<'a> {
    scenario: &'a Scenario,
    now: Instant,
    deployments: Vec<Deployment>,
    pods: Slab<Pod>,
    pods_made: u64,
    visits: Slab<Visit>,
    visits_made: u64,
    /// Visits that have ended and whose callers do not know yet. A list, so that nothing recurses.
    ended: Vec<usize>,
    work_ends: BinaryHeap<Reverse<WorkEnd>>,
    timers: BinaryHeap<Reverse<(Instant, Timer)>>,
    timeout: Instant,
    next_event: usize,
    /// Apart from `random`, so that every strategy meets the same arrivals.
    arrivals: Random,
    next_arrival: f64,
    total_rate: f64,
    random: Random,
    /// For each pod's speed and start-up time.
    pod_random: Random,
    /// By entry: requests that have had no last answer yet.
    waiting_clients: Vec<u32>,
    keeps_latency_buckets: bool,
    all_have_quotas: bool,
    proxies: Option<Proxies>,
    pub scoreboard: Scoreboard<'a>,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, instruments: Instruments) -> Self {
        let mut world = Self {
            scenario,
            now: 0,
            deployments: scenario.services.iter().map(Deployment::new).collect(),
            pods: Slab::new(),
            pods_made: 0,
            visits: Slab::new(),
            visits_made: 0,
            ended: Vec::new(),
            work_ends: BinaryHeap::new(),
            timers: BinaryHeap::new(),
            timeout: micros(scenario.timeout),
            next_event: 0,
            arrivals: crate::random(scenario.seed, Stream::Arrivals),
            next_arrival: f64::INFINITY,
            total_rate: 0.0,
            random: crate::random(scenario.seed, Stream::Requests),
            pod_random: crate::random(scenario.seed, Stream::Pods),
            waiting_clients: vec![0; scenario.entries.len()],
            keeps_latency_buckets: instruments.latency_buckets,
            all_have_quotas: instruments.quotas,
            proxies: instruments.reports.then(|| Proxies::new(scenario)),
            scoreboard: Scoreboard::new(scenario),
        };
        world.add_initial_pods();
        world
    }

    /// Does what is due at the top of a second, before a strategy looks.
    pub fn begin_second(&mut self) {
        self.apply_due_events();
        self.expire_stuck_requests();
        for service in 0..self.deployments.len() {
            if self.has_containers(service) {
                self.tend_containers(service);
                self.supply_cpu(service);
            }
            self.reconcile(service);
            self.use_idle_cpu(service);
        }
        self.hand_out_connections();
        self.read_cpu_counters();
    }

    /// Runs to the top of the next second, handing over each report as it reaches the scaler.
    pub fn run_second(&mut self, mut deliver: impl FnMut(Delivery)) {
        let start = self.now;
        self.begin_arrivals();
        for (phase, reporter) in self.proxies.as_ref().map(Proxies::schedule).unwrap_or_default() {
            self.run_until(start + phase);
            self.send_report(reporter, &mut deliver);
        }
        self.run_until(start + SECOND);
    }

    /// Runs one CFS period, for a strategy that reads no reports.
    pub fn run_period(&mut self) {
        if self.now.is_multiple_of(SECOND) {
            self.begin_arrivals();
        }
        self.run_until(self.now + PERIOD);
        self.read_cpu_counters();
    }

    fn begin_arrivals(&mut self) {
        let second = (self.now / SECOND) as usize;
        self.total_rate = self.scenario.entries.iter().map(|entry| entry.rate_ceiling(second)).sum();
        self.next_arrival = self.now as f64;
        self.draw_arrival();
    }

    fn has_containers(&self, service: usize) -> bool {
        self.all_have_quotas || self.scenario.services[service].sizes.is_modelled
    }

    /// Lets the requests in flight end, with no new ones.
    pub fn drain(&mut self) {
        self.next_arrival = f64::INFINITY;
        let patience = self.now + self.timeout + micros(requests::STUCK_AFTER);
        while self.scoreboard.has_open_requests() && self.now < patience {
            self.run_until(self.now + SECOND);
        }
    }

    fn run_until(&mut self, end: Instant) {
        loop {
            let work_end = self.work_ends.peek().map_or(Instant::MAX, |next| next.0.at());
            let timer = self.timers.peek().map_or(Instant::MAX, |next| next.0.0);
            let next = work_end.min(timer).min(self.next_arrival as Instant);
            if next >= end {
                self.now = end;
                return;
            }
            self.now = next;
            if next == work_end {
                if let Some(Reverse(ended)) = self.work_ends.pop() {
                    self.work_ended(ended.visit());
                }
            } else if next == timer {
                if let Some(Reverse((_, timer))) = self.timers.pop() {
                    self.fire(timer);
                }
            } else {
                if let Some(entry) = self.draw_entry() {
                    self.enter(entry);
                }
                self.draw_arrival();
            }
            self.settle();
        }
    }

    fn fire(&mut self, timer: Timer) {
        let is_pod = |pod, serial| self.pods.get(pod).is_some_and(|found| found.serial == serial);
        match timer {
            Timer::PodStarted { pod, serial } if is_pod(pod, serial) => self.pod_started(pod),
            Timer::Probe { pod, serial } if is_pod(pod, serial) => self.probe(pod),
            Timer::Cpu { pod, serial } if is_pod(pod, serial) => self.wake(pod),
            Timer::Resize { pod, serial } if is_pod(pod, serial) => self.apply_resize(pod),
            Timer::PodStarted { .. } | Timer::Probe { .. } | Timer::Cpu { .. } | Timer::Resize { .. } => {}
            Timer::DelayEnded { visit } => self.proceed(visit),
            Timer::CallTimedOut { visit, serial } => self.give_up_on(visit, serial),
        }
    }

    fn set_timer(&mut self, after: Instant, timer: Timer) {
        self.timers.push(Reverse((self.now + after, timer)));
    }

    fn draw_arrival(&mut self) {
        self.next_arrival = if self.total_rate > 0.0 {
            self.next_arrival + self.arrivals.sample::<f64, _>(Exp1) * SECOND as f64 / self.total_rate
        } else {
            f64::INFINITY
        };
    }

    /// Arrivals are drawn at the second's highest rate, so none is made where the rate is lower.
    fn draw_entry(&mut self) -> Option<usize> {
        let time = self.now as f64 / SECOND as f64;
        let mut left = self.arrivals.random::<f64>() * self.total_rate;
        let is_drawn = |entry: &crate::Entry| {
            left -= entry.rate_at(time);
            left < 0.0
        };
        self.scenario.entries.iter().position(is_drawn)
    }
}

#[cfg(test)]
mod tests {
    use meshscale_report::Report;

    use super::*;

    /// Reports reach the core without being encoded, so this shows that the live scaler would take them.
    #[test]
    fn reports_pass_the_wire_formats_checks_and_count_every_request() {
        let scenario = Scenario::parse("example", crate::EXAMPLE, std::path::Path::new("")).unwrap();
        let mut world = World::new(&scenario, Instruments { reports: true, ..Instruments::default() });
        let mut reported = 0;
        for _ in 0..60 {
            world.begin_second();
            world.run_second(|Delivery { sender, report, .. }| {
                reported += if matches!(sender, Sender::Service(0)) { report.inbound.arrivals } else { 0 };
                assert_eq!(Report::from_bytes(&report.to_bytes()), Ok(report));
            });
        }
        let arrived: u64 =
            world.deployments[0].pods.iter().map(|&pod| world.pods[pod].counters.arrivals).sum();
        assert!((arrived * 58 / 60..=arrived).contains(&reported), "{reported} of {arrived}");
    }
}
