//! One worker's record of the requests that it proxies.

use crate::grouping::{CallGrouper, Wait};
use crate::latencies::LatencyTally;
use crate::occupancy::{Change, Occupancy, Period};
use crate::{Callee, DepthTable, Gauges, Micros, Report, Traffic, limits};

/// Stands for every callee past [`limits::CALLEES_PER_WORKER`].
pub const OTHER_CALLEES: &str = "(other)";

/// Places that only a name that may be a Service can take, since only those can be scaled.
const PLACES_FOR_SERVICES: usize = 16;

/// The callee behind an Envoy cluster: `outbound|80|v1|cart.shop.svc.cluster.local` is `cart.shop`.
pub fn callee_name(cluster: &str) -> &str {
    let host = cluster.rsplit('|').next().unwrap_or(cluster);
    let name = host.split_once(".svc.").map_or(host, |(service, _)| service);
    if (1..=limits::NAME_BYTES).contains(&name.len()) { name } else { OTHER_CALLEES }
}

/// FNV-1a, which is the same in every VM and every release.
pub fn hash_of(name: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Answered, client errors included.
    Success,
    Error,
    /// Turned away by the proxy's authorisation or rate limit.
    Refused,
    /// Turned out to be a stream. Follow with `stream_ended` when it closes.
    Stream,
}

/// A request in. Hand it back to the same recorder exactly once.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct OpenRequest {
    pub began: Micros,
    found: Occupancy,
}

/// A call out. Hand it back to the same recorder exactly once.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct OpenCall {
    pub began: Micros,
    callee: u8,
    wait: Wait,
}

#[derive(Default)]
struct TrafficTally {
    counts: Traffic,
    latencies: LatencyTally,
}

impl TrafficTally {
    fn begin(&mut self) {
        increment(&mut self.counts.arrivals);
        increment(&mut self.counts.in_flight);
    }

    fn end(&mut self, outcome: Outcome, latency: u32) {
        self.counts.in_flight = self.counts.in_flight.saturating_sub(1);
        match outcome {
            Outcome::Success => {
                self.latencies.record(latency);
                self.counts.latency_micros = self.counts.latency_micros.saturating_add(latency.into());
            }
            Outcome::Error => increment(&mut self.counts.errors),
            Outcome::Refused => increment(&mut self.counts.refused),
            Outcome::Stream => {
                increment(&mut self.counts.streams);
                increment(&mut self.counts.streams_opened);
            }
        }
    }

    fn end_stream(&mut self) {
        self.counts.streams = self.counts.streams.saturating_sub(1);
    }

    fn is_idle(&self) -> bool {
        self.counts == Traffic::default()
    }

    fn take(&mut self) -> Traffic {
        let still_open =
            Traffic { in_flight: self.counts.in_flight, streams: self.counts.streams, ..Traffic::default() };
        Traffic { latencies: self.latencies.take(), ..std::mem::replace(&mut self.counts, still_open) }
    }
}

#[derive(Default)]
struct CalleeTally {
    name: String,
    /// The same in every worker, which the callee's place is not.
    hash: u8,
    traffic: TrafficTally,
    joined: u64,
    awaited: u64,
    /// It had traffic in the last report, and in some earlier one.
    is_regular: bool,
    was_reported: bool,
}

impl CalleeTally {
    fn named(name: &str) -> Self {
        Self { name: name.to_owned(), hash: hash_of(name) as u8, ..Self::default() }
    }

    fn is_idle(&self) -> bool {
        self.awaited == 0 && self.traffic.is_idle()
    }

    /// With nothing open or unreported it loses nothing, unless it is about to be called again.
    fn may_give_way(&self) -> bool {
        self.is_idle() && !self.is_regular && self.name != OTHER_CALLEES
    }
}

/// Counts one worker's traffic between reports, in bounded memory.
#[derive(Default)]
pub struct Recorder {
    inbound: TrafficTally,
    callees: Vec<CalleeTally>,
    grouper: CallGrouper,
    by_own_depth: DepthTable,
    by_requests_in_hand: DepthTable,
    peak_waiting: u32,
    untracked_calls: u32,
    peak_untracked: u32,
}

impl Recorder {
    pub fn request_began(&mut self, gauges: &mut impl Gauges, now: Micros) -> OpenRequest {
        let period = self.period_until(gauges, now);
        let found = period.occupancy;
        period.close(gauges, Change::InHand(1));
        self.inbound.begin();
        OpenRequest { began: now, found }
    }

    pub fn request_ended(
        &mut self,
        gauges: &mut impl Gauges,
        now: Micros,
        request: OpenRequest,
        outcome: Outcome,
    ) {
        self.period_until(gauges, now).close(gauges, Change::InHand(-1));
        let latency = elapsed(request.began, now);
        self.inbound.end(outcome, latency);
        if outcome == Outcome::Success {
            self.by_own_depth.add_request(request.found.own_depth(), latency.into());
            self.by_requests_in_hand.add_request(request.found.in_hand, latency.into());
        }
    }

    /// Closes a request that ended as [`Outcome::Stream`].
    pub fn request_stream_ended(&mut self) {
        self.inbound.end_stream();
    }

    /// `callee` is a name from [`callee_name`].
    pub fn call_began(&mut self, gauges: &mut impl Gauges, now: Micros, callee: &str) -> OpenCall {
        let period = self.period_until(gauges, now);
        let callee = self.callee_index(callee);
        let wait = self.grouper.begin(
            gauges,
            now,
            period.occupancy,
            self.callees.get(callee).map_or(0, |tally| tally.hash),
        );
        period.close(gauges, wait.on_begin());
        let joined = matches!(wait, Wait::Joined(_) | Wait::Untracked);
        self.untracked_calls = self.untracked_calls.saturating_add((wait == Wait::Untracked).into());
        self.peak_untracked = self.peak_untracked.max(self.untracked_calls);
        if let Some(tally) = self.callees.get_mut(callee) {
            tally.traffic.begin();
            tally.joined = tally.joined.saturating_add(joined.into());
        }
        OpenCall { began: now, callee: callee as u8, wait }
    }

    pub fn call_ended(&mut self, gauges: &mut impl Gauges, now: Micros, call: OpenCall, outcome: Outcome) {
        self.untracked_calls = self.untracked_calls.saturating_sub((call.wait == Wait::Untracked).into());
        let change = call.wait.end(gauges);
        self.period_until(gauges, now).close(gauges, change);
        let awaited = change != Change::None;
        if let Some(tally) = self.callees.get_mut(usize::from(call.callee)) {
            tally.traffic.end(outcome, elapsed(call.began, now));
            tally.awaited = tally.awaited.saturating_add(awaited.into());
        }
    }

    /// Closes a call that ended as [`Outcome::Stream`].
    pub fn call_stream_ended(&mut self, call: OpenCall) {
        if let Some(tally) = self.callees.get_mut(usize::from(call.callee)) {
            tally.traffic.end_stream();
        }
    }

    /// The counts since the last flush, as a report with no identity, interval or marks yet.
    pub fn flush(&mut self) -> Report {
        let by_own_depth = self.by_own_depth.take();
        let in_hand = self.by_requests_in_hand.take();
        for tally in &mut self.callees {
            tally.is_regular = tally.was_reported && !tally.is_idle();
            tally.was_reported |= !tally.is_idle();
        }
        let active = self.callees.iter_mut().filter(|tally| !tally.is_idle());
        Report {
            version: Report::VERSION,
            inbound: self.inbound.take(),
            callees: active
                .map(|tally| Callee {
                    name: tally.name.clone(),
                    traffic: tally.traffic.take(),
                    joined: std::mem::take(&mut tally.joined),
                    awaited: std::mem::take(&mut tally.awaited),
                })
                .collect(),
            by_requests_in_hand: (in_hand != by_own_depth).then_some(in_hand),
            by_own_depth,
            peak_waiting: std::mem::take(&mut self.peak_waiting),
            untracked_calls: std::mem::replace(&mut self.peak_untracked, self.untracked_calls),
            ..Report::default()
        }
    }

    fn period_until(&mut self, gauges: &mut impl Gauges, now: Micros) -> Period {
        let period = Period::until(gauges, now);
        let (occupancy, lasted) = (period.occupancy, period.micros);
        self.by_own_depth.add_dwell(occupancy.own_depth(), lasted);
        self.by_requests_in_hand.add_dwell(occupancy.in_hand, lasted);
        self.peak_waiting = self.peak_waiting.max(occupancy.waiting.min(occupancy.in_hand));
        period
    }

    fn callee_index(&mut self, name: &str) -> usize {
        if let Some(index) = self.callees.iter().position(|tally| tally.name == name) {
            return index;
        }
        let count = self.callees.len();
        // A Service is `service.namespace`, and neither part has a dot.
        let is_outside_host = name.bytes().filter(|&byte| byte == b'.').count() > 1;
        let reserved = if is_outside_host { PLACES_FOR_SERVICES } else { 0 };
        let places = limits::CALLEES_PER_WORKER.saturating_sub(reserved);
        if count < places || name == OTHER_CALLEES {
            self.callees.push(CalleeTally::named(name));
            return count;
        }
        match self.callees.iter_mut().enumerate().take(places).find(|(_, tally)| tally.may_give_way()) {
            Some((index, tally)) => {
                *tally = CalleeTally::named(name);
                index
            }
            None => self.callee_index(OTHER_CALLEES),
        }
    }
}

fn increment(count: &mut u64) {
    *count = count.saturating_add(1);
}

fn elapsed(began: Micros, now: Micros) -> u32 {
    u32::try_from(now.saturating_sub(began)).unwrap_or(u32::MAX)
}
