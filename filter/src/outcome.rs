//! How a request ended. A plain success takes the fewest host calls.

use meshscale_report::Outcome;
use proxy_wasm::types::MapType;

use crate::host;

/// Envoy's response flags for an exchange cut short, which may still have status 200:
/// UT, LR, UR, UC, DC, SI, DPE, UMSDR, DT, UPE, OM and DR.
const CUT_SHORT: u64 = 0x12cd_405c;
/// RL and UAEX: the rate limit and external authorisation, whose statuses are configurable.
const TURNED_AWAY: u64 = 0x1800;

#[derive(Clone, Copy, PartialEq)]
pub enum Body {
    Plain,
    Grpc,
    /// A WebSocket, server-sent events or the like.
    Stream,
}

/// What the response's headers said.
#[derive(Clone, Copy)]
pub struct Response {
    pub body: Body,
    status: u16,
    grpc_status: Option<u16>,
    is_complete: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Answered,
    Failed,
    /// Refused by this proxy.
    RefusedHere,
    /// Refused further on, by an application or by its proxy.
    Forbidden,
    Throttled,
}

impl Ending {
    /// An application that sheds load does it quickly, and that is not good latency.
    pub fn of_request(self) -> Outcome {
        match self {
            Self::Answered | Self::Forbidden => Outcome::Success,
            Self::Failed | Self::Throttled => Outcome::Error,
            Self::RefusedHere => Outcome::Refused,
        }
    }

    /// A caller cannot tell who refused. If it was the application, the callee's own proxy counts the demand.
    pub fn of_call(self) -> Outcome {
        match self {
            Self::Answered => Outcome::Success,
            Self::Failed => Outcome::Error,
            Self::RefusedHere | Self::Forbidden | Self::Throttled => Outcome::Refused,
        }
    }
}

impl Response {
    pub fn read(is_complete: bool) -> Self {
        let status = number(MapType::HttpResponseHeaders, ":status").unwrap_or_default();
        let body = match status {
            101 => Body::Stream,
            200 => host::header(MapType::HttpResponseHeaders, "content-type")
                .map_or(Body::Plain, |content_type| Body::of(&content_type)),
            _ => Body::Plain,
        };
        let mut response = Self { body, status, grpc_status: None, is_complete };
        if is_complete {
            response.read_grpc_status(MapType::HttpResponseHeaders);
        }
        response
    }

    /// It is in whichever ends the response: the headers or the trailers.
    pub fn read_grpc_status(&mut self, map: MapType) {
        if self.body == Body::Grpc {
            self.grpc_status = number(map, "grpc-status");
        }
    }

    /// Call it once the exchange is over.
    pub fn ending(self) -> Ending {
        let ending = match (self.body, self.status) {
            (Body::Grpc, _) => grpc_ending(self.grpc_status),
            (_, 401 | 403) => Ending::Forbidden,
            (_, 429) => Ending::Throttled,
            (_, 100..500) => Ending::Answered,
            _ => Ending::Failed,
        };
        let flags = || host::integer_property("response\0flags").unwrap_or_default();
        match ending {
            // gRPC's status comes last, so it already shows that nothing was cut.
            Ending::Answered if self.is_complete || self.body == Body::Grpc => ending,
            Ending::Answered if flags() & CUT_SHORT != 0 => Ending::Failed,
            Ending::Failed if flags() & TURNED_AWAY != 0 => Ending::RefusedHere,
            Ending::Forbidden | Ending::Throttled if is_local_reply() => Ending::RefusedHere,
            _ => ending,
        }
    }
}

impl Body {
    fn of(content_type: &[u8]) -> Self {
        let media_type = content_type.split(|byte| b";+ ".contains(byte)).next().unwrap_or_default();
        let is = |name: &[u8]| media_type.eq_ignore_ascii_case(name);
        if is(b"application/grpc") {
            Self::Grpc
        } else if is(b"text/event-stream") || is(b"multipart/x-mixed-replace") {
            Self::Stream
        } else {
            Self::Plain
        }
    }
}

fn number(map: MapType, header: &str) -> Option<u16> {
    str::from_utf8(&host::header(map, header)?).ok()?.parse().ok()
}

fn grpc_ending(status: Option<u16>) -> Ending {
    match status {
        // OK, and the client's own mistakes: INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS,
        // FAILED_PRECONDITION, ABORTED and OUT_OF_RANGE.
        Some(0 | 3 | 5 | 6 | 9 | 10 | 11) => Ending::Answered,
        // PERMISSION_DENIED and UNAUTHENTICATED.
        Some(7 | 16) => Ending::Forbidden,
        // RESOURCE_EXHAUSTED.
        Some(8) => Ending::Throttled,
        _ => Ending::Failed,
    }
}

fn is_local_reply() -> bool {
    host::property("response\0code_details").is_some_and(|details| details != b"via_upstream")
}
