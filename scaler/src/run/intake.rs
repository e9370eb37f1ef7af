//! `POST /v1/report`: checks a report, and gets it to the leader's engine.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use meshscale_report::{InvalidReport, Reply, Report, limits};

use super::admission::Ticket;
use super::identity::Identity;
use super::peers::{self, Errand};
use super::refusal::Refusal;
use super::scaler::Scaler;
use crate::watch::Key;

pub const REPORT_PATH: &str = "/v1/report";
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub fn routes(scaler: Arc<Scaler>) -> Router {
    Router::new().route(REPORT_PATH, post(receive)).with_state(scaler)
}

async fn receive(
    State(scaler): State<Arc<Scaler>>,
    ConnectInfo(source): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    take(&scaler, source, request).await.unwrap_or_else(|refusal| refuse(&scaler, &refusal))
}

async fn take(scaler: &Scaler, source: SocketAddr, request: Request) -> Result<Response, Refusal> {
    let identity = (!scaler.args.trust_unauthenticated_reports)
        .then(|| Identity::of(source.ip(), request.headers(), &scaler.args.trust_domains))
        .transpose()?;
    let sender =
        identity.as_ref().map_or_else(|| source.ip().to_string(), |identity| identity.namespace.clone());
    let (body, ticket) = read_body(scaler, sender, request.into_body()).await?;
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

    peers::at_leader(scaler, Errand::Report, body, || count(scaler, report.clone(), &ticket))
        .await
        .ok_or(Refusal::NoLeader)
}

/// A report that another replica has checked and passed on. `None` unless this one leads.
pub async fn receive_checked(scaler: &Scaler, body: &[u8], ticket: &Ticket<'_>) -> Option<Response> {
    match Report::from_bytes(body) {
        Ok(report) => count(scaler, report, ticket).await,
        Err(invalid) => Some(refuse(scaler, &invalid.into())),
    }
}

/// `None` unless this replica leads.
async fn count(scaler: &Scaler, report: Report, ticket: &Ticket<'_>) -> Option<Response> {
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
    }
    drop(slot);
    scaler.counts.reports.fetch_add(1, Ordering::Relaxed);
    Some(([(CONTENT_TYPE, "application/x-protobuf")], reply.to_bytes()).into_response())
}

pub async fn read_body(scaler: &Scaler, sender: String, body: Body) -> Result<(Bytes, Ticket<'_>), Refusal> {
    let declared = body.size_hint().exact().map_or(Ok(limits::REPORT_BYTES), usize::try_from);
    let size = declared.ok().filter(|size| *size <= limits::REPORT_BYTES).ok_or(InvalidReport::TooLarge)?;
    let ticket = scaler.admission.admit(sender, size).ok_or(Refusal::Overloaded)?;
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, size).collect()).await {
        Ok(Ok(body)) => Ok((body.to_bytes(), ticket)),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(InvalidReport::TooLarge.into()),
        _ => Err(Refusal::Incomplete),
    }
}

pub fn refuse(scaler: &Scaler, refusal: &Refusal) -> Response {
    scaler.refusals.record(refusal);
    (refusal.class().1, format!("{refusal}\n")).into_response()
}

fn pod_of(report: &Report) -> Key {
    (report.namespace.as_str().into(), report.pod.as_str().into())
}

fn shown((namespace, name): &Key) -> String {
    format!("{namespace}/{name}")
}
