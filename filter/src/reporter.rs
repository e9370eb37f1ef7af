//! Turns all of a proxy's VMs' counts into one report a second.
//!
//! Time is cut into rounds of a second, offset for each proxy so that reports reach the scaler evenly.
//! Every VM flushes as a round starts. One of them, the sender, then waits for the rest and reports.

use std::time::Duration;

use meshscale_report::{Micros, Reply, Report, hash_of, limits};
use proxy_wasm::types::{BufferType, LogLevel, MapType};

use crate::host::{self, Shared};
use crate::mailbox;
use crate::settings::Settings;
use crate::traffic::Traffic;

const ROUND: Micros = 1_000_000;
/// How often the sender looks for late workers, and how long it goes on looking.
pub const POLL_MICROS: Micros = 20_000;
const PATIENCE: Micros = 500_000;
/// Another VM takes over from a sender that has been silent for this long.
const TAKEOVER: Micros = 3 * ROUND;
const TIMEOUT: Micros = 5 * ROUND;
const SLOWEST_PACE_SECONDS: u32 = 60;
/// A report later than this spans a jump of the clock or a pause, so its rates would be wrong.
const LONGEST_DELAY: Micros = 15 * ROUND;

/// The sender's state, shared so that any VM can carry on from it.
#[derive(prost::Message)]
struct Post {
    #[prost(uint32, tag = "1")]
    sender: u32,
    #[prost(uint64, tag = "2")]
    sender_seen: Micros,
    #[prost(uint64, tag = "3")]
    epoch: Micros,
    #[prost(uint64, tag = "4")]
    sequence: u64,
    #[prost(uint64, tag = "5")]
    reported_until: Micros,
    #[prost(message, required, tag = "6")]
    reply: Reply,
}

impl Post {
    fn open() -> Option<Shared<Self>> {
        Shared::read("meshscale.post".to_owned())
    }

    fn pace(&self) -> Micros {
        ROUND.saturating_mul(self.reply.interval_seconds.clamp(1, SLOWEST_PACE_SECONDS).into())
    }
}

pub struct Reporter {
    settings: Settings,
    started: Option<Micros>,
    worker: Option<u32>,
    /// The start of the latest round that this VM has seen.
    round: Option<Micros>,
    is_report_due: bool,
    /// When the one report in flight was sent. Seconds that pass meanwhile go into the next.
    in_flight_since: Option<Micros>,
    is_failing: bool,
}

impl Reporter {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            started: host::now(),
            worker: None,
            round: None,
            is_report_due: false,
            in_flight_since: None,
            is_failing: false,
        }
    }

    pub fn reconfigure(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// Does what is due, and returns the time until more will be.
    pub fn tick(&mut self, traffic: &mut Traffic) -> Micros {
        let Some(now) = host::now() else { return ROUND };
        let into_round = now.wrapping_add(hash_of(&self.settings.pod) % ROUND) % ROUND;
        let round = now.saturating_sub(into_round);
        if self.round.replace(round).is_some_and(|previous| previous != round) {
            self.begin_round(traffic, now, round);
        }
        if self.is_report_due {
            if into_round < PATIENCE && (into_round < POLL_MICROS || mailbox::is_any_late(round)) {
                return POLL_MICROS;
            }
            self.is_report_due = false;
            self.report(now, round);
        }
        ROUND.saturating_sub(into_round)
    }

    pub fn take_reply(&mut self, body_size: usize) {
        self.in_flight_since = None;
        let status = host::header(MapType::HttpCallResponseHeaders, ":status").unwrap_or_default();
        if status != b"200" {
            return self.warn(&format!("status {}", String::from_utf8_lossy(&status)));
        }
        self.is_failing = false;
        let body = match body_size {
            0 => Some(Vec::new()),
            1..=limits::REPLY_BYTES => host::buffer(BufferType::HttpCallResponseBody, body_size),
            _ => None,
        };
        if let Some((reply, mut post)) = body.and_then(|body| Reply::from_bytes(&body)).zip(Post::open())
            && post.value.reply != reply
        {
            post.value.reply = reply;
            post.write();
        }
    }

    /// Hands over the last counts, when Envoy removes or replaces the filter.
    pub fn retire(&mut self, traffic: &mut Traffic) {
        self.is_report_due = false;
        if let Some((worker, round)) = self.worker.take().zip(self.round.take()) {
            mailbox::deposit(worker, round, &traffic.flush(round), false);
            if let Some(mut post) = Post::open().filter(|post| post.value.sender == worker) {
                post.value.sender_seen = 0;
                post.write();
            }
        }
    }

    fn begin_round(&mut self, traffic: &mut Traffic, now: Micros, round: Micros) {
        self.is_report_due = false;
        // Claimed only now, so that the VM that Envoy starts just to try the configuration never counts.
        self.worker = self.worker.or_else(|| mailbox::claim(round));
        let Some(worker) = self.worker else { return };
        mailbox::deposit(worker, round, &traffic.flush(now), true);

        let Some(mut post) = Post::open() else { return };
        traffic.configure(&post.value.reply);
        if post.value.epoch == 0 {
            let started = self.started.unwrap_or(now);
            (post.value.epoch, post.value.reported_until) = (started, started);
        } else if post.value.sender != worker && post.value.sender_seen.abs_diff(round) < TAKEOVER {
            return;
        }
        (post.value.sender, post.value.sender_seen) = (worker, round);
        let is_busy = self.in_flight_since.is_some_and(|sent| sent.abs_diff(now) <= TIMEOUT + ROUND);
        let is_due = post.value.reported_until.abs_diff(round) >= post.value.pace();
        if post.write() {
            self.is_report_due = is_due && !is_busy;
            traffic.recount_groups();
        }
    }

    fn report(&mut self, now: Micros, round: Micros) {
        let Some(mut post) = Post::open().filter(|post| Some(post.value.sender) == self.worker) else {
            return;
        };
        let interval = round.saturating_sub(std::mem::replace(&mut post.value.reported_until, round));
        post.value.sequence = post.value.sequence.saturating_add(1);
        if !post.write() {
            return;
        }
        let report = Report {
            namespace: self.settings.namespace.clone(),
            pod: self.settings.pod.clone(),
            role: self.settings.role.into(),
            epoch_micros: post.value.epoch,
            sequence: post.value.sequence,
            interval_micros: interval,
            ..mailbox::collect()
        };
        if (ROUND..=post.value.pace().saturating_add(LONGEST_DELAY)).contains(&interval) {
            self.send(now, &report);
        }
    }

    /// A report that fails is dropped: old counts would only mislead a scaler that has just come back.
    fn send(&mut self, now: Micros, report: &Report) {
        let headers = vec![
            (":method", "POST"),
            (":path", "/v1/report"),
            (":authority", "meshscale-reports"),
            ("content-type", "application/x-protobuf"),
        ];
        let (body, timeout) = (report.to_bytes(), Duration::from_micros(TIMEOUT));
        match proxy_wasm::hostcalls::dispatch_http_call(
            &self.settings.cluster,
            headers,
            Some(&body),
            vec![],
            timeout,
        ) {
            Ok(_) => self.in_flight_since = Some(now),
            Err(_) => self.warn("the cluster is missing or has no endpoints"),
        }
    }

    /// Logs once for each outage.
    fn warn(&mut self, cause: &str) {
        if !std::mem::replace(&mut self.is_failing, true) {
            let cluster = &self.settings.cluster;
            host::log(LogLevel::Warn, &format!("meshscale cannot report through cluster {cluster}: {cause}"));
        }
    }
}
