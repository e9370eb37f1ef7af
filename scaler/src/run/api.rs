//! The HTTP port: probes, and an API that changes nothing.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::access::Readable;
use super::peers::{self, Errand};
use super::scaler::Scaler;

/// A read whose caller has been checked, in a form that a follower can pass to the leader.
#[derive(Serialize, Deserialize)]
struct Read {
    path: String,
    readable: Readable,
}

pub fn routes(scaler: Arc<Scaler>) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/api/{*path}", get(read))
        .with_state(scaler)
}

/// A follower is ready too, since it passes reports on.
async fn readiness(State(scaler): State<Arc<Scaler>>) -> (StatusCode, &'static str) {
    let fault = if scaler.view().is_none() {
        "the cluster has not been read in full; see the log\n"
    } else if scaler.args.peer_ip.is_some() && !scaler.peers.has_key() {
        "the peer key has not been read; see the log\n"
    } else if !scaler.leadership().is_in_touch() {
        "the Lease cannot be read; see the log\n"
    } else {
        return (StatusCode::OK, "ok\n");
    };
    (StatusCode::SERVICE_UNAVAILABLE, fault)
}

async fn read(State(scaler): State<Arc<Scaler>>, uri: Uri, headers: HeaderMap) -> Response {
    let read = match scaler.access.readable(&scaler, &headers).await {
        Ok(readable) => Read { path: uri.path().into(), readable },
        Err(refusal) => return refusal.into_response(),
    };
    let body = Bytes::from(serde_json::to_vec(&read).unwrap_or_default());
    let response = peers::at_leader(&scaler, Errand::Read, body.clone(), || answer(&scaler, &body)).await;
    response
        .unwrap_or_else(|| (StatusCode::SERVICE_UNAVAILABLE, "no leader can be reached\n").into_response())
}

/// Answers a [`Read`]. `None` unless this replica leads.
pub async fn answer(scaler: &Scaler, read: &[u8]) -> Option<Response> {
    let (Read { path, readable }, decisions) = (serde_json::from_slice(read).ok()?, scaler.decisions()?);
    let visible = decisions.iter().filter(|decision| readable.allows(&decision.workload.namespace));
    Some(match path.as_str() {
        "/api/v1/workloads" => Json(visible.collect::<Vec<_>>()).into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    })
}
