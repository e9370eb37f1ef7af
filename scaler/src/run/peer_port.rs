//! Runs the errands that followers pass to the leader.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use meshscale_report::Report;

use super::peers::Errand;
use super::receiving::{self, read_body};
use super::refusal::Refusal;
use super::scaler::Scaler;
use super::{agents, api, intake};

pub fn routes(scaler: Arc<Scaler>) -> Router {
    [Errand::Report, Errand::Usage, Errand::Read].into_iter().fold(Router::new(), |router, errand| {
        let handler = move |scaler, source, request| take(errand, scaler, source, request);
        router.route(errand.path(), receiving::post(scaler.clone(), handler))
    })
}

async fn take(
    errand: Errand,
    scaler: Arc<Scaler>,
    source: SocketAddr,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let (body, ticket) = read_body(&scaler, format!("peer {}", source.ip()), body).await?;
    if !scaler.peers.is_signed(errand, &body, &head.headers) {
        return Err(Refusal::NotAPeer);
    }
    let answer = match errand {
        Errand::Report => intake::count(&scaler, Report::from_bytes(&body)?, &ticket).await,
        Errand::Usage => agents::count(&scaler, &body).await,
        Errand::Read => api::answer(&scaler, &body).await,
    };
    Ok(answer.unwrap_or_else(|| StatusCode::MISDIRECTED_REQUEST.into_response()))
}
