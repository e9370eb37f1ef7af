//! What the ports for proxies, agents and peers share: a bounded body, and refusals that are counted.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{ConnectInfo, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::MethodRouter;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use meshscale_report::{InvalidReport, limits};

use super::admission::Ticket;
use super::refusal::Refusal;
use super::scaler::Scaler;

const BODY_TIMEOUT: Duration = Duration::from_secs(5);

/// `take` is given each request, with its source.
pub fn post<F: Future<Output = Result<Response, Refusal>> + Send>(
    scaler: Arc<Scaler>,
    take: impl Fn(Arc<Scaler>, SocketAddr, Request) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter {
    axum::routing::post(move |ConnectInfo(source), request| async move {
        take(scaler.clone(), source, request).await.unwrap_or_else(|refusal| refuse(&scaler, &refusal))
    })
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
