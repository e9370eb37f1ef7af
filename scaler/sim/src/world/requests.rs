//! A request's life: it queues, holds a worker, makes its calls and answers.

use std::cmp::Reverse;
use std::time::Duration;

use meshscale_core::PodState;
use rand::RngExt;

use super::proxies::Reporter;
use super::{Timer, WorkEnd, World};
use crate::Balancing;
use crate::clock::{Instant, SECOND, micros};

/// Past this many open requests new work fails at once, which bounds a run's memory.
const MOST_VISITS: usize = 1 << (WorkEnd::VISIT_BITS - 1);
/// Queued this long past its time-out, a request fails even if no worker ever comes free.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(60);
const LONGEST_WORK: f64 = 86_400.0 * SECOND as f64;

/// Who waits for a visit's answer.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Entry {
        entry: u32,
        attempt: u8,
    },
    Caller {
        visit: u32,
        call: u8,
        attempt: u8,
    },
    /// Its caller has timed out.
    Nobody,
    Probe,
}

/// One request to one service.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    serial: u64,
    origin: Origin,
    /// The proxy whose balancer counts it as open, under local balancing.
    counted_by: Option<Reporter>,
    service: usize,
    /// `None` if the service had no endpoints.
    pod: Option<usize>,
    began: Instant,
    /// When its entry request times out.
    deadline: Instant,
    next_step: u32,
    /// Of the present step's calls in series.
    calls_left: u32,
    calls_open: u32,
    holds_worker: bool,
    has_failed: bool,
}

impl World<'_> {
    pub(super) fn enter(&mut self, entry: usize) {
        // Each user who is not waiting sends at the same rate, so the load falls by the share who are.
        let users = self.scenario.entries[entry].clients.users;
        if users.is_some_and(|users| self.random.random_range(0..users) < self.waiting_clients[entry]) {
            return;
        }
        self.scoreboard.request_began(entry, self.now);
        if self.visits.len() >= MOST_VISITS {
            return self.scoreboard.request_ended(entry, self.now, self.now, false);
        }
        self.waiting_clients[entry] += 1;
        self.try_entry(entry, 0, self.now + self.timeout);
    }

    fn try_entry(&mut self, entry: usize, attempt: u8, deadline: Instant) {
        let written = &self.scenario.entries[entry];
        let origin = Origin::Entry { entry: entry as u32, attempt };
        let visit = self.send(Reporter::Gateway, origin, written.service, deadline);
        self.wait_at_most(written.clients.timeout, visit);
    }

    fn wait_at_most(&mut self, timeout: Option<Duration>, visit: usize) {
        if let Some(timeout) = timeout {
            self.set_timer(micros(timeout), Timer::CallTimedOut { visit, serial: self.visits[visit].serial });
        }
    }

    /// A probe takes a worker like any request, but the proxy leaves it out of its report.
    pub(super) fn probe(&mut self, pod: usize) {
        let (serial, service) = (self.pods[pod].serial, self.pods[pod].service);
        if self.pods[pod].state == PodState::Terminating || self.visits.len() >= MOST_VISITS {
            return;
        }
        let visit = self.add_visit(Origin::Probe, service, Some(pod), self.now + self.timeout);
        self.queue_at(pod, visit);
        let gap = SECOND / u64::from(self.scenario.services[service].probes_per_second);
        self.set_timer(gap, Timer::Probe { pod, serial });
    }

    pub(super) fn work_ended(&mut self, id: usize) {
        let visit = &mut self.visits[id];
        let (service, is_probe) = (visit.service, visit.origin == Origin::Probe);
        let Some(slot) = visit.pod else { return };
        let pod = &mut self.pods[slot];
        pod.computing -= 1;
        pod.ends_less_starts += self.now as i64;
        visit.holds_worker = self.scenario.services[service].is_blocking;
        if !visit.holds_worker {
            self.free_worker(slot);
        }
        let delay = self.deployments[service].conditions.delay;
        if is_probe {
            self.ended.push(id);
        } else if delay.is_zero() {
            self.proceed(id);
        } else {
            self.set_timer(micros(delay), Timer::DelayEnded { visit: id });
        }
    }

    /// Makes the visit's next calls, or ends it. It has none open.
    pub(super) fn proceed(&mut self, id: usize) {
        let is_crowded = self.visits.len() >= MOST_VISITS;
        let service = self.visits[id].service;
        let steps = &self.scenario.services[service].steps;
        self.visits[id].has_failed |= is_crowded;
        loop {
            let visit = &mut self.visits[id];
            if visit.has_failed {
                return self.ended.push(id);
            }
            if visit.calls_left > 0 {
                visit.calls_left -= 1;
                let call = steps[visit.next_step as usize - 1].calls.start;
                return self.call(id, call, 0);
            }
            let Some(step) = steps.get(visit.next_step as usize) else { return self.ended.push(id) };
            visit.next_step += 1;
            if !step.is_parallel {
                self.visits[id].calls_left = self.draw_count(service, step.calls.start);
                continue;
            }
            for call in step.calls.clone() {
                (0..self.draw_count(service, call)).for_each(|_| self.call(id, call, 0));
            }
            if self.visits[id].calls_open > 0 {
                return;
            }
        }
    }

    /// Hands each ended visit's answer to its caller.
    pub(super) fn settle(&mut self) {
        while let Some(id) = self.ended.pop() {
            let visit = self.visits.remove(id);
            if let Some(slot) = visit.pod {
                let pod = &mut self.pods[slot];
                pod.open -= 1;
                if visit.origin != Origin::Probe {
                    pod.counters.completions += 1;
                    pod.counters.ends_less_arrivals += self.now as i64;
                    if self.keeps_latency_buckets {
                        pod.counters.record_latency(self.now - visit.began);
                    }
                    if let Some(proxies) = &mut self.proxies {
                        proxies.request_ended(id, slot, self.now, !visit.has_failed);
                    }
                }
                if visit.holds_worker {
                    self.free_worker(slot);
                }
            }
            self.answer(id, &visit, !visit.has_failed);
        }
    }

    /// The caller stops waiting, but the callee cannot know and works on.
    pub(super) fn give_up_on(&mut self, id: usize, serial: u64) {
        if let Some(visit) = self.visits.get_mut(id).filter(|visit| visit.serial == serial) {
            let awaited =
                std::mem::replace(visit, Visit { origin: Origin::Nobody, counted_by: None, ..*visit });
            self.answer(id, &awaited, false);
        }
    }

    pub(super) fn expire_stuck_requests(&mut self) {
        for (_, pod) in &mut self.pods {
            let is_stuck = |id: &mut usize| self.visits[*id].deadline + micros(STUCK_AFTER) < self.now;
            let first_stuck = self.ended.len();
            self.ended.extend(std::iter::from_fn(|| pod.queue.pop_front_if(is_stuck)));
            self.ended[first_stuck..].iter().for_each(|&id| self.visits[id].has_failed = true);
        }
        self.settle();
    }

    fn answer(&mut self, id: usize, visit: &Visit, succeeded: bool) {
        let origin = visit.origin;
        if let Some((caller, slot)) = visit.counted_by.zip(visit.pod) {
            *self.pods[slot].open_requests_from(caller) -= 1;
        }
        if let (Some(proxies), Origin::Entry { .. } | Origin::Caller { .. }) = (&mut self.proxies, origin) {
            proxies.call_ended(id, self.now, succeeded);
        }
        match origin {
            Origin::Entry { entry, attempt } => {
                let written = &self.scenario.entries[entry as usize];
                if !succeeded && self.may_retry(attempt, written.clients.retries, visit.deadline) {
                    return self.try_entry(entry as usize, attempt + 1, visit.deadline);
                }
                self.waiting_clients[entry as usize] -= 1;
                let began = visit.deadline - self.timeout;
                let totals = &mut self.deployments[written.service].entry_totals;
                totals.0 += 1;
                totals.1 += u64::from(!succeeded || self.now - began > micros(written.slo.latency));
                self.scoreboard.request_ended(entry as usize, began, self.now, succeeded);
            }
            Origin::Caller { visit: id, call, attempt } => {
                let (id, call) = (id as usize, usize::from(call));
                self.visits[id].calls_open -= 1;
                if !succeeded {
                    let retries = self.scenario.services[self.visits[id].service].calls[call].retries;
                    if self.may_retry(attempt, retries, visit.deadline) {
                        return self.call(id, call, attempt + 1);
                    }
                    self.visits[id].has_failed = true;
                }
                if self.visits[id].calls_open == 0 {
                    self.proceed(id);
                }
            }
            Origin::Nobody | Origin::Probe => {}
        }
    }

    fn may_retry(&self, attempt: u8, retries: u8, deadline: Instant) -> bool {
        attempt < retries && self.now <= deadline && self.visits.len() < MOST_VISITS
    }

    fn draw_count(&mut self, service: usize, call: usize) -> u32 {
        let count = self.deployments[service].conditions.counts[call];
        let whole = count as u32;
        let fraction = count - f64::from(whole);
        whole + u32::from(fraction > 0.0 && self.random.random::<f64>() < fraction)
    }

    fn call(&mut self, id: usize, call: usize, attempt: u8) {
        let caller = &mut self.visits[id];
        caller.calls_open += 1;
        let written = &self.scenario.services[caller.service].calls[call];
        let (from, deadline) = (caller.pod.map_or(Reporter::Gateway, Reporter::Pod), caller.deadline);
        let origin = Origin::Caller { visit: id as u32, call: call as u8, attempt };
        let visit = self.send(from, origin, written.to, deadline);
        self.wait_at_most(written.timeout, visit);
    }

    fn send(&mut self, from: Reporter, origin: Origin, to: usize, deadline: Instant) -> usize {
        let service = match self.scenario.services[to].other_version {
            Some(version) if self.random.random_bool(self.deployments[version].conditions.share) => version,
            _ => to,
        };
        let pod = self.pick_pod(from, service);
        let id = self.add_visit(origin, service, pod, deadline);
        if let Some(proxies) = &mut self.proxies {
            proxies.call_began(id, from, to, self.now);
            if let Some(pod) = pod {
                proxies.request_began(id, pod, self.now);
            }
        }
        match pod {
            Some(pod) => {
                self.pods[pod].counters.arrivals += 1;
                self.pods[pod].counters.ends_less_arrivals -= self.now as i64;
                if self.scenario.services[service].runtime.balancing == Balancing::Local {
                    *self.pods[pod].open_requests_from(from) += 1;
                    self.visits[id].counted_by = Some(from);
                }
                self.queue_at(pod, id);
            }
            None => self.fail(id),
        }
        id
    }

    fn add_visit(&mut self, origin: Origin, service: usize, pod: Option<usize>, deadline: Instant) -> usize {
        self.visits_made += 1;
        self.visits.insert(Visit {
            serial: self.visits_made,
            origin,
            counted_by: None,
            service,
            pod,
            began: self.now,
            deadline,
            next_step: 0,
            calls_left: 0,
            calls_open: 0,
            holds_worker: false,
            has_failed: false,
        })
    }

    fn queue_at(&mut self, slot: usize, id: usize) {
        let pod = &mut self.pods[slot];
        pod.open += 1;
        if pod.state == PodState::Terminating || self.deployments[pod.service].conditions.is_failing {
            self.fail(id);
        } else if pod.free_workers == 0 {
            let has_room = pod.queue.len() < self.scenario.services[pod.service].runtime.queue_limit;
            if has_room { pod.queue.push_back(id) } else { self.fail(id) }
        } else if self.begin_work(slot, id) {
            self.pods[slot].free_workers -= 1;
        }
    }

    fn free_worker(&mut self, slot: usize) {
        while let Some(next) = self.pods[slot].queue.pop_front() {
            if self.begin_work(slot, next) {
                return;
            }
        }
        self.pods[slot].free_workers += 1;
    }

    /// False if the request has timed out, and so takes no worker.
    fn begin_work(&mut self, slot: usize, id: usize) -> bool {
        let Visit { deadline, service, origin, .. } = self.visits[id];
        if self.now > deadline && self.scenario.services[service].runtime.abandons {
            self.fail(id);
            return false;
        }
        let (pod, written) = (&mut self.pods[slot], &self.scenario.services[service]);
        let mut work = match origin {
            Origin::Probe => micros(written.probe_work) as f64,
            _ => self.deployments[service].draw_work(written, &mut self.random) * pod.work_factor,
        };
        if pod.warm_at > 0 {
            work *= pod.cold_factor(self.now, &written.runtime.cold);
        }
        pod.computing += 1;
        pod.ends_less_starts -= self.now as i64;
        let work = (work.min(LONGEST_WORK) + 0.5) as Instant;
        if let Some(container) = &mut pod.container {
            container.cfs.begin(self.now, id, work);
            self.set_alarm(slot);
        } else {
            self.work_ends.push(Reverse(WorkEnd::new(self.now + work, id)));
        }
        true
    }

    fn fail(&mut self, id: usize) {
        self.visits[id].has_failed = true;
        self.ended.push(id);
    }
}
