//! The wire format. Fields are numbered, since sidecars lag the scaler by weeks: add fields freely,
//! and raise [`Report::VERSION`] only when an old scaler would misread a new report.

use prost::Message;

use crate::{DepthTable, Latencies, Micros};

/// What one report may hold. Anything larger is refused whole.
pub mod limits {
    pub const REPORT_BYTES: usize = 512 * 1024;
    pub const REPLY_BYTES: usize = 16 * 1024;
    /// Callees that one worker tells apart; the rest are counted together.
    pub const CALLEES_PER_WORKER: usize = 64;
    pub const CALLEES: usize = 256;
    pub const WORKERS: usize = 512;
    /// The longest DNS name.
    pub const NAME_BYTES: usize = 253;
    pub const REQUESTS: u64 = 100_000_000;
    pub const INTERVAL_MICROS: std::ops::RangeInclusive<u64> = 1_000..=300_000_000;
    /// Of any sum of times: about nine years.
    pub const TOTAL_MICROS: u64 = 1 << 48;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Role {
    Sidecar = 0,
    Gateway = 1,
    Waypoint = 2,
}

/// Requests in one direction, over one interval. Ignored paths are in none of it.
#[derive(Clone, PartialEq, Message)]
pub struct Traffic {
    /// Requests that began.
    #[prost(uint64, tag = "1")]
    pub arrivals: u64,
    /// Requests that ended in a server error, a gRPC server error or a reset.
    #[prost(uint64, tag = "2")]
    pub errors: u64,
    /// Arrivals that the proxy then refused by authorisation or a rate limit.
    #[prost(uint64, tag = "3")]
    pub refused: u64,
    /// Open at the end of the interval, streams aside.
    #[prost(uint64, tag = "4")]
    pub in_flight: u64,
    /// Streams open at the end of the interval.
    #[prost(uint64, tag = "5")]
    pub streams: u64,
    /// Of the requests that ended well. Fast errors are not good latency.
    #[prost(message, required, tag = "6")]
    pub latencies: Latencies,
    /// The exact total of `latencies`.
    #[prost(uint64, tag = "7")]
    pub latency_micros: u64,
    /// Arrivals that turned out to be streams.
    #[prost(uint64, tag = "8")]
    pub streams_opened: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Callee {
    /// `service.namespace` for a Kubernetes Service, else the host or the Envoy cluster.
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub traffic: Traffic,
    /// Calls that joined one already begun for the same request, as far as timing shows.
    #[prost(uint64, tag = "3")]
    pub joined: u64,
    /// Calls that were the last of their group to end: the ones that a request waited for.
    #[prost(uint64, tag = "4")]
    pub awaited: u64,
}

/// A worker's count of its own flushes. One that stops advancing belongs to a dead VM.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct WorkerMark {
    #[prost(uint32, tag = "1")]
    pub worker: u32,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Report {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(string, tag = "3")]
    pub pod: String,
    #[prost(enumeration = "Role", tag = "4")]
    pub role: i32,
    /// When this proxy began reporting. With `sequence` it orders reports, so repeats are dropped.
    #[prost(uint64, tag = "5")]
    pub epoch_micros: u64,
    #[prost(uint64, tag = "6")]
    pub sequence: u64,
    /// The time that the counts cover.
    #[prost(uint64, tag = "7")]
    pub interval_micros: u64,
    /// Every worker that the proxy knows of, with its latest flush, whether or not it is new.
    #[prost(message, repeated, tag = "8")]
    pub workers: Vec<WorkerMark>,
    #[prost(message, required, tag = "9")]
    pub inbound: Traffic,
    #[prost(message, repeated, tag = "10")]
    pub callees: Vec<Callee>,
    /// By requests in hand that were not waiting for a callee.
    #[prost(message, required, tag = "11")]
    pub by_own_depth: DepthTable,
    /// By all requests in hand. Absent where it would equal `by_own_depth`.
    #[prost(message, optional, tag = "12")]
    pub by_requests_in_hand: Option<DepthTable>,
    /// The most requests that waited for callees at once.
    #[prost(uint32, tag = "13")]
    pub peak_waiting: u32,
    /// The most parallel calls open at once that no group had room for. They make own depth read too high.
    #[prost(uint32, tag = "14")]
    pub untracked_calls: u32,
}

/// The scaler's answer: everything that may change, so that Envoy's configuration never does.
#[derive(Clone, PartialEq, Message)]
pub struct Reply {
    /// Paths that are neither load nor latency, each with everything below it.
    #[prost(string, repeated, tag = "1")]
    pub ignore_paths: Vec<String>,
    /// Seconds between reports; 0 means the usual 1.
    #[prost(uint32, tag = "2")]
    pub interval_seconds: u32,
    /// Seconds after which an open request counts as a stream, if more than [`Reply::USUAL_LONGEST_REQUEST`].
    #[prost(uint32, tag = "3")]
    pub longest_request_seconds: u32,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidReport {
    #[error("the report is over {} bytes", limits::REPORT_BYTES)]
    TooLarge,
    #[error("the report is not valid protobuf: {0}")]
    Undecodable(#[from] prost::DecodeError),
    #[error("the report has version {0}, and this scaler reads version {known}", known = Report::VERSION)]
    UnknownVersion(u32),
    #[error("the report's {0} is missing or out of range")]
    OutOfRange(&'static str),
}

impl Traffic {
    /// Requests that ended well.
    pub fn successes(&self) -> u64 {
        self.latencies.count()
    }

    /// Arrivals that ask for work: neither refused by the proxy nor streams.
    pub fn demand(&self) -> u64 {
        self.arrivals.saturating_sub(self.refused).saturating_sub(self.streams_opened)
    }

    pub fn add(&mut self, other: &Self) {
        self.streams_opened = self.streams_opened.saturating_add(other.streams_opened);
        self.arrivals = self.arrivals.saturating_add(other.arrivals);
        self.errors = self.errors.saturating_add(other.errors);
        self.refused = self.refused.saturating_add(other.refused);
        self.in_flight = self.in_flight.saturating_add(other.in_flight);
        self.streams = self.streams.saturating_add(other.streams);
        self.latency_micros = self.latency_micros.saturating_add(other.latency_micros);
        self.latencies = Latencies::sum([&self.latencies, &other.latencies]);
    }

    fn is_well_formed(&self) -> bool {
        self.latencies.is_well_formed()
            && self.latency_micros <= limits::TOTAL_MICROS
            && [self.arrivals, self.errors, self.refused, self.in_flight, self.streams, self.successes()]
                .iter()
                .all(|&count| count <= limits::REQUESTS)
    }
}

impl Report {
    pub const VERSION: u32 = 1;

    /// Adds another worker's counts for the same interval. Identity and marks are left to the caller.
    pub fn add_worker(&mut self, other: Self) {
        self.inbound.add(&other.inbound);
        self.untracked_calls = self.untracked_calls.saturating_add(other.untracked_calls);
        self.peak_waiting = self.peak_waiting.max(other.peak_waiting);
        if self.by_requests_in_hand.is_some() || other.by_requests_in_hand.is_some() {
            let in_hand = self.by_requests_in_hand.get_or_insert_with(|| self.by_own_depth.clone());
            in_hand.add(other.in_hand_table());
        }
        self.by_own_depth.add(&other.by_own_depth);
        for callee in other.callees {
            if let Some(known) = self.callees.iter_mut().find(|known| known.name == callee.name) {
                known.traffic.add(&callee.traffic);
                known.joined = known.joined.saturating_add(callee.joined);
                known.awaited = known.awaited.saturating_add(callee.awaited);
            } else if self.callees.len() < limits::CALLEES {
                self.callees.push(callee);
            } else if let Some(least) = self.callees.iter_mut().min_by_key(|known| known.traffic.arrivals)
                && least.traffic.arrivals < callee.traffic.arrivals
            {
                *least = callee;
            }
        }
    }

    /// Adds the counts of a later interval. What is open is a level, so the later one holds.
    pub fn add_later(&mut self, later: Self) {
        let callees = self.callees.iter_mut().map(|callee| &mut callee.traffic);
        for traffic in callees.chain([&mut self.inbound]) {
            (traffic.in_flight, traffic.streams) = (0, 0);
        }
        self.add_worker(later);
    }

    pub fn in_hand_table(&self) -> &DepthTable {
        self.by_requests_in_hand.as_ref().unwrap_or(&self.by_own_depth)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    /// Decodes a report and checks it against [`limits`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, InvalidReport> {
        if bytes.len() > limits::REPORT_BYTES {
            return Err(InvalidReport::TooLarge);
        }
        // The outline comes first: another version may give the other fields other types, and an empty
        // callee takes two bytes to send but a hundred to hold.
        let outline = Outline::decode(bytes)?;
        if outline.version != Self::VERSION {
            return Err(InvalidReport::UnknownVersion(outline.version));
        }
        if outline.callees.len() > limits::CALLEES {
            return Err(InvalidReport::OutOfRange("number of callees"));
        }
        let report = Self::decode(bytes)?;
        report.first_fault().map_or(Ok(report), |field| Err(InvalidReport::OutOfRange(field)))
    }

    fn first_fault(&self) -> Option<&'static str> {
        let is_name = |name: &str| (1..=limits::NAME_BYTES).contains(&name.len());
        let is_callee = |callee: &Callee| {
            is_name(&callee.name)
                && callee.traffic.is_well_formed()
                && callee.joined.max(callee.awaited) <= limits::REQUESTS
        };
        let tables = [&self.by_own_depth, self.in_hand_table()];
        [
            ("namespace", is_name(&self.namespace)),
            ("pod", is_name(&self.pod)),
            ("interval", limits::INTERVAL_MICROS.contains(&self.interval_micros)),
            ("number of workers", self.workers.len() <= limits::WORKERS),
            ("inbound traffic", self.inbound.is_well_formed()),
            ("traffic to a callee", self.callees.iter().all(is_callee)),
            ("depth table", tables.iter().all(|table| table.is_well_formed(limits::TOTAL_MICROS))),
        ]
        .into_iter()
        .find_map(|(field, is_valid)| (!is_valid).then_some(field))
    }
}

#[derive(Clone, PartialEq, Message)]
struct Outline {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(message, repeated, tag = "10")]
    callees: Vec<()>,
}

impl Reply {
    /// In seconds. Under a usual SLO, anything open for longer is a watch, a long poll or a tunnel.
    pub const USUAL_LONGEST_REQUEST: u32 = 60;

    pub fn longest_request(&self) -> Micros {
        Micros::from(self.longest_request_seconds.max(Self::USUAL_LONGEST_REQUEST)).saturating_mul(1_000_000)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    /// `None` for anything oversized or undecodable: the proxy then carries on as before.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        (bytes.len() <= limits::REPLY_BYTES).then(|| Self::decode(bytes).ok()).flatten()
    }
}
