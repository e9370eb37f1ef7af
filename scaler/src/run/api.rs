//! The HTTP port: probes, metrics, the dashboard, and an API that changes nothing.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::{Deserialize, Serialize};

use super::access::{Access, Readable};
use super::peers::Errand;
use super::scaler::Scaler;
use super::summary::Summary;
use super::{checkup, metrics, recollection};
use crate::dashboard;
use crate::insight::SlowStart;

/// A read whose caller has been checked, in a form that a follower can pass to the leader.
#[derive(Serialize, Deserialize)]
struct Read {
    path: String,
    query: String,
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
        .layer(Extension(Arc::new(Access::new())))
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
    let text = metrics::render(&scaler).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

async fn read(
    State(scaler): State<Arc<Scaler>>,
    Extension(access): Extension<Arc<Access>>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let read = match access.readable(&scaler, &headers).await {
        Ok(readable) => {
            Read { path: uri.path().into(), query: uri.query().unwrap_or_default().into(), readable }
        }
        Err(refusal) => return refusal.into_response(),
    };
    let body = Bytes::from(serde_json::to_vec(&read).unwrap_or_default());
    let response = scaler
        .peers
        .at_leader(&scaler.leadership, Errand::Read, body.clone(), || answer(&scaler, &body))
        .await;
    response
        .unwrap_or_else(|| (StatusCode::SERVICE_UNAVAILABLE, "no leader can be reached\n").into_response())
}

/// Answers a [`Read`]. `None` unless this replica leads.
pub async fn answer(scaler: &Scaler, read: &[u8]) -> Option<Response> {
    let Read { path, query, readable } = serde_json::from_slice(read).ok()?;
    let (view, decisions) = scaler.view().zip(scaler.decisions())?;
    let path: Vec<_> = path.split('/').skip(1).collect();
    if path == ["api", "v1", "faults"] {
        return Some(Json(checkup::faults(scaler, &view, &decisions, &readable).await).into_response());
    }
    if path == ["api", "v1", "slow-starts"] {
        let visible = decisions.iter().filter(|it| readable.allows(&it.workload.namespace));
        let advised: Vec<_> = visible.flat_map(|it| SlowStart::advised(it, &view.cluster)).collect();
        return Some(Json(advised).into_response());
    }
    // Each round needs this lock too, so it is given up before anything is rendered.
    let history = scaler.history.lock().await;
    let (now, pauses) = (scaler.now(), scaler.pauses.borrow().clone().unwrap_or_default());
    let summary = Summary {
        view: &view,
        decisions: &decisions,
        history: &history,
        pauses: &pauses,
        readable: &readable,
    };
    let page = |page: maud::Markup| {
        ([(CONTENT_SECURITY_POLICY, dashboard::content_security_policy())], Html(page.into_string()))
            .into_response()
    };
    Some(match path[..] {
        [""] | ["api", "v1", "status"] => {
            let rows = summary.rows();
            drop(history);
            if path == [""] { page(dashboard::overview(now, &rows)) } else { Json(rows).into_response() }
        }
        ["workloads", namespace, name] => {
            let (details, rows) = (summary.details(namespace, name), summary.rows());
            drop(history);
            let status = if details.is_empty() { StatusCode::NOT_FOUND } else { StatusCode::OK };
            (status, page(dashboard::workload(now, &details, &rows))).into_response()
        }
        ["api", "v1", "workloads"] => {
            let visible: Vec<_> =
                decisions.iter().filter(|it| readable.allows(&it.workload.namespace)).collect();
            drop(history);
            Json(visible).into_response()
        }
        ["api", "v1", "workloads", namespace, name] => Json(summary.details(namespace, name)).into_response(),
        ["api", "v1", "scenario"] => {
            let scenario =
                recollection::scenario(now, &summary, scaler.engine.lock().await.as_ref()?, &query);
            scenario.map(Json).map_err(|cause| (StatusCode::UNPROCESSABLE_ENTITY, cause)).into_response()
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    })
}
