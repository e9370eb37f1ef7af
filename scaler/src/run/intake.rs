//! `POST /v1/report`: checks a report, and gets it to the leader's engine.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use meshscale_report::{Reply, Report};

use super::admission::Ticket;
use super::identity::Identity;
use super::peers::Errand;
use super::receiving::{self, read_body, refuse};
use super::refusal::Refusal;
use super::scaler::Scaler;
use crate::watch::Key;

pub const REPORT_PATH: &str = "/v1/report";

pub fn routes(scaler: Arc<Scaler>) -> Router {
    Router::new().route(REPORT_PATH, receiving::post(scaler, take))
}

async fn take(scaler: Arc<Scaler>, source: SocketAddr, request: Request) -> Result<Response, Refusal> {
    let identity = (!scaler.args.trust_unauthenticated_reports)
        .then(|| Identity::of(source.ip(), request.headers(), &scaler.args.trust_domains))
        .transpose()?;
    let sender =
        identity.as_ref().map_or_else(|| source.ip().to_string(), |identity| identity.namespace.clone());
    let (body, ticket) = read_body(&scaler, sender, request.into_body()).await?;
    let report = Report::from_bytes(&body)?;
    let pod = pod_of(&report);

    let view = scaler.view().ok_or(Refusal::NoLeader)?;
    let known = view.pods.get(&pod);
    // Another namespace's pods get one answer whether or not they exist.
    if let Some(Identity { namespace, service_account }) = identity
        && (namespace != report.namespace
            || known.is_some_and(|known| *known.service_account != service_account))
    {
        return Err(Refusal::WrongIdentity {
            identity: format!("{namespace}/{service_account}"),
            pod: shown(&pod),
        });
    }
    known.ok_or_else(|| Refusal::UnknownPod(shown(&pod)))?;
    drop(view);
    if !scaler.admission.is_within_rate(scaler.now(), pod.clone(), body.len()) {
        return Err(Refusal::TooOften(shown(&pod)));
    }

    scaler
        .peers
        .at_leader(&scaler.leadership, Errand::Report, body, || count(&scaler, report.clone(), &ticket))
        .await
        .ok_or(Refusal::NoLeader)
}

/// `None` unless this replica leads.
pub async fn count(scaler: &Scaler, report: Report, ticket: &Ticket<'_>) -> Option<Response> {
    let mut slot = scaler.engine.lock().await;
    let (engine, view) = (slot.as_mut()?, scaler.view()?);
    let mut reply = Reply { interval_seconds: ticket.interval_seconds(), ..Reply::default() };
    let pod = pod_of(&report);
    let Some(known) = view.pods.get(&pod) else {
        return Some(refuse(scaler, &Refusal::UnknownPod(shown(&pod))));
    };
    if let Some((id, workload)) =
        known.workload.as_ref().and_then(|id| view.cluster.workloads.get_key_value(id))
    {
        if let Err(repeated) = engine.ingest(scaler.now(), id, report) {
            return Some(refuse(scaler, &repeated.into()));
        }
        reply.ignore_paths.clone_from(&workload.policy.ignore_paths);
        reply.longest_request_seconds = scaler.longest_requests.borrow().get(id).copied().unwrap_or_default();
    }
    drop(slot);
    scaler.counts.reports.fetch_add(1, Ordering::Relaxed);
    Some(([(CONTENT_TYPE, "application/x-protobuf")], reply.to_bytes()).into_response())
}

fn pod_of(report: &Report) -> Key {
    (report.namespace.as_str().into(), report.pod.as_str().into())
}

fn shown((namespace, name): &Key) -> String {
    format!("{namespace}/{name}")
}
