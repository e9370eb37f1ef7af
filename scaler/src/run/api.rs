//! The HTTP port: probes, metrics, the dashboard, and an API that changes nothing.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::access::Readable;
use super::peers::{self, Errand};
use super::scaler::Scaler;
use super::{checkup, metrics, summary};
use crate::dashboard;
use crate::insight::Row;

/// A read whose caller has been checked, in a form that a follower can pass to the leader.
#[derive(Serialize, Deserialize)]
struct Read {
    path: String,
    is_still: bool,
    readable: Readable,
}

pub fn routes(scaler: Arc<Scaler>) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .route("/", get(read))
        .route("/workloads/{*path}", get(read))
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

async fn scrape(State(scaler): State<Arc<Scaler>>) -> impl IntoResponse {
    let text = metrics::render(&scaler).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

async fn read(State(scaler): State<Arc<Scaler>>, uri: Uri, headers: HeaderMap) -> Response {
    let read = match scaler.access.readable(&scaler, &headers).await {
        Ok(readable) => {
            Read { path: uri.path().into(), is_still: uri.query() == Some(dashboard::STILL), readable }
        }
        Err(refusal) => return refusal.into_response(),
    };
    let body = Bytes::from(serde_json::to_vec(&read).unwrap_or_default());
    let response = peers::at_leader(&scaler, Errand::Read, body.clone(), || answer(&scaler, &body)).await;
    response
        .unwrap_or_else(|| (StatusCode::SERVICE_UNAVAILABLE, "no leader can be reached\n").into_response())
}

/// Answers a [`Read`]. `None` unless this replica leads.
pub async fn answer(scaler: &Scaler, read: &[u8]) -> Option<Response> {
    let Read { path, is_still, readable } = serde_json::from_slice(read).ok()?;
    let (view, decisions) = scaler.view().zip(scaler.decisions())?;
    let visible = || decisions.iter().filter(|decision| readable.allows(&decision.workload.namespace));
    let rows = || {
        let mut rows: Vec<Row> = visible().filter_map(|decision| summary::row(&view, decision)).collect();
        rows.iter_mut().for_each(|row| row.callees.retain(|callee| readable.allows(&callee.namespace)));
        rows
    };
    let history = scaler.history.lock().await;
    let details = |namespace: &str, name: &str| -> Vec<_> {
        let named = visible().filter(|it| *it.workload.namespace == *namespace && *it.workload.name == *name);
        let mut details: Vec<_> =
            named.filter_map(|it| summary::detail(&view, it, history.0.get(&it.workload))).collect();
        details.iter_mut().for_each(|it| it.row.callees.retain(|callee| readable.allows(&callee.namespace)));
        details
    };
    let page = |page: maud::Markup| {
        ([(CONTENT_SECURITY_POLICY, dashboard::CONTENT_SECURITY_POLICY)], Html(page.into_string()))
    };
    Some(match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        [""] => page(dashboard::overview(&rows(), is_still)).into_response(),
        ["workloads", namespace, name] => {
            page(dashboard::workload(&details(namespace, name), is_still)).into_response()
        }
        ["api", "v1", "workloads"] => Json(visible().collect::<Vec<_>>()).into_response(),
        ["api", "v1", "workloads", namespace, name] => Json(details(namespace, name)).into_response(),
        ["api", "v1", "status"] => Json(rows()).into_response(),
        ["api", "v1", "faults"] => {
            // Each round needs it, and the checkup waits for the API server.
            drop(history);
            Json(checkup::faults(scaler, &view, &decisions, &readable).await).into_response()
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    })
}
