//! Follows each request through one worker, and tells the recorder.

use meshscale_report::{Micros, OpenCall, OpenRequest, Outcome, Recorder, Reply, Report, Role, callee_name};
use proxy_wasm::types::MapType;
use slab::Slab;

use crate::host::{self, HostGauges};
use crate::outcome::{Body, Ending, Response};

/// Headers do not say whether a gRPC call is unary, but a unary reply follows its headers at once.
const LONGEST_GRPC_REPLY: Micros = 1_000_000;
const OUTBOUND_LISTENER: u64 = 2;

/// Stands for one open exchange.
pub struct Ticket(usize);

/// In a sidecar it is a request in or a call out. In a gateway it is both.
struct Exchange {
    request: Option<OpenRequest>,
    call: Option<OpenCall>,
    response: Option<Response>,
    began: Micros,
    /// When its response makes it a stream, however young it is.
    stream_from: Micros,
    is_stream: bool,
}

/// The recorder with the gauges that it shares with other workers.
struct Books {
    recorder: Recorder,
    gauges: HostGauges,
    longest_request: Micros,
}

impl Books {
    fn close(&mut self, exchange: &Exchange, now: Micros, of_request: Outcome, of_call: Outcome) {
        if let Some(call) = exchange.call {
            self.recorder.call_ended(&mut self.gauges, now, call, of_call);
        }
        if let Some(request) = exchange.request {
            self.recorder.request_ended(&mut self.gauges, now, request, of_request);
        }
    }

    fn notice_stream(&mut self, exchange: &mut Exchange, now: Micros) {
        let too_old_from = exchange.began.saturating_add(self.longest_request);
        if !exchange.is_stream && now >= exchange.stream_from.min(too_old_from) {
            exchange.is_stream = true;
            self.close(exchange, now, Outcome::Stream, Outcome::Stream);
        }
    }

    fn close_stream(&mut self, exchange: &Exchange) {
        if let Some(call) = exchange.call {
            self.recorder.call_stream_ended(call);
        }
        if exchange.request.is_some() {
            self.recorder.request_stream_ended();
        }
    }
}

pub struct Traffic {
    role: Role,
    books: Books,
    open: Slab<Exchange>,
    ignore_paths: Vec<String>,
}

impl Traffic {
    pub fn new(role: Role) -> Self {
        let longest_request = Reply::default().longest_request();
        let books = Books { recorder: Recorder::default(), gauges: HostGauges::define(), longest_request };
        Self { role, books, open: Slab::new(), ignore_paths: Vec::new() }
    }

    pub fn configure(&mut self, reply: &Reply) {
        self.ignore_paths.clone_from(&reply.ignore_paths);
        self.books.longest_request = reply.longest_request();
    }

    pub fn begin(&mut self) -> Option<Ticket> {
        // Without a cluster the proxy answers by itself, which is no work for any pod.
        let cluster = host::text_property("xds\0cluster_name")?;
        let (is_request, is_call) = match self.role {
            Role::Sidecar if is_outbound(&cluster) => (false, true),
            Role::Sidecar => (true, false),
            Role::Gateway | Role::Waypoint => (true, true),
        };
        if is_request && self.is_ignored() {
            return None;
        }
        let now = host::now()?;
        let Books { recorder, gauges, .. } = &mut self.books;
        Some(Ticket(self.open.insert(Exchange {
            request: is_request.then(|| recorder.request_began(gauges, now)),
            call: is_call.then(|| recorder.call_began(gauges, now, callee_name(&cluster))),
            response: None,
            began: now,
            stream_from: Micros::MAX,
            is_stream: false,
        })))
    }

    pub fn respond(&mut self, ticket: &Ticket, is_complete: bool) {
        let Some(exchange) = self.open.get_mut(ticket.0) else { return };
        let response = *exchange.response.insert(Response::read(is_complete));
        let grace = match response.body {
            Body::Plain => return,
            Body::Grpc => LONGEST_GRPC_REPLY,
            Body::Stream => 0,
        };
        if let Some(now) = host::now() {
            exchange.stream_from = exchange.stream_from.min(now.saturating_add(grace));
            self.books.notice_stream(exchange, now);
        }
    }

    pub fn read_trailers(&mut self, ticket: &Ticket) {
        if let Some(Exchange { response: Some(response), .. }) = self.open.get_mut(ticket.0) {
            response.read_grpc_status(MapType::HttpResponseTrailers);
        }
    }

    pub fn end(&mut self, ticket: Ticket) {
        let Some(mut exchange) = self.open.try_remove(ticket.0) else { return };
        // With no clock there is no latency to record, so the exchange ends as a stream does.
        let now = host::now().unwrap_or(exchange.began.saturating_add(self.books.longest_request));
        self.books.notice_stream(&mut exchange, now);
        if exchange.is_stream {
            return self.books.close_stream(&exchange);
        }
        let ending = exchange.response.map_or(Ending::Failed, Response::ending);
        self.books.close(&exchange, now, ending.of_request(), ending.of_call());
    }

    pub fn flush(&mut self, now: Micros) -> Report {
        for (_, exchange) in &mut self.open {
            self.books.notice_stream(exchange, now);
        }
        self.books.recorder.flush()
    }

    pub fn recount_groups(&mut self) {
        meshscale_report::recount_groups(&mut self.books.gauges);
    }

    fn is_ignored(&self) -> bool {
        !self.ignore_paths.is_empty()
            && host::header(MapType::HttpRequestHeaders, ":path")
                .is_some_and(|path| self.ignore_paths.iter().any(|ignored| is_within(&path, ignored)))
    }
}

/// Istio's cluster names give the direction, which saves reading a second property.
fn is_outbound(cluster: &str) -> bool {
    match cluster.split_once('|') {
        Some(("inbound", _)) => false,
        Some(("outbound", _)) => true,
        _ => host::integer_property("xds\0listener_direction") == Some(OUTBOUND_LISTENER),
    }
}

/// `/health` covers `/health/live` and `/health?full`, but not `/healthy`. `/` covers only itself.
fn is_within(path: &[u8], ignored: &str) -> bool {
    let folder = ignored.strip_suffix('/').filter(|folder| !folder.is_empty()).unwrap_or(ignored);
    !folder.is_empty()
        && path
            .strip_prefix(folder.as_bytes())
            .is_some_and(|rest| matches!(rest.first(), None | Some(b'/' | b'?')))
}
