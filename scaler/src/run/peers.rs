//! Passes reports and API reads from a follower to the leader.
//!
//! Replicas call each other by pod IP, outside the mesh, so each call is signed with a key that they
//! share through a Secret.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Context;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Request, StatusCode};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use ring::hmac;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::leadership::{Leadership, Role};
use crate::connection::cause;

/// Long enough for a planned hand-over.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Allows for the clocks of two nodes, and bounds the replay of a captured call.
const SIGNATURE_LIFE_SECONDS: u64 = 60;
const SIGNATURE: &str = "meshscale-signature";

#[derive(Clone, Copy)]
pub enum Errand {
    Report,
    Usage,
    Read,
}

impl Errand {
    pub fn path(self) -> &'static str {
        match self {
            Self::Report => "/peer/v1/report",
            Self::Usage => "/peer/v1/usage",
            Self::Read => "/peer/v1/read",
        }
    }
}

pub struct Peers {
    key: OnceLock<hmac::Key>,
    client: Client<HttpConnector, Body>,
}

impl Peers {
    pub fn new() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(Duration::from_secs(1)));
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(20))
            .pool_max_idle_per_host(256);
        Self { key: OnceLock::new(), client: builder.build(connector) }
    }

    pub fn has_key(&self) -> bool {
        self.key.get().is_some()
    }

    pub fn set_key(&self, key: &[u8]) {
        self.key.get_or_init(|| hmac::Key::new(hmac::HMAC_SHA256, key));
    }

    pub fn is_signed(&self, errand: Errand, body: &[u8], headers: &HeaderMap) -> bool {
        self.verify(wall_seconds(), errand, body, headers).is_some()
    }

    /// Runs an errand wherever the leader is: `at_home` gives `None` unless that is here.
    pub async fn at_leader<F: Future<Output = Option<Response>>>(
        &self,
        leadership: &watch::Sender<Leadership>,
        errand: Errand,
        body: Bytes,
        at_home: impl Fn() -> F,
    ) -> Option<Response> {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            if let Some(response) = at_home().await {
                return Some(response);
            }
            let time_left = deadline.checked_duration_since(tokio::time::Instant::now())?;
            let role = leadership.borrow().role;
            if let Role::Following { leader: Some(leader) } = role {
                match timeout(time_left, self.send(leader, errand, body.clone())).await.ok()? {
                    Ok(response) => return Some(response),
                    Err(error) => debug!(%leader, cause = cause(&error), "cannot reach the leader"),
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    fn sign(&self, now: u64, errand: Errand, body: &[u8]) -> Option<String> {
        let tag = hmac::sign(self.key.get()?, &signed_text(now, errand, body));
        Some(format!("{now} {}", BASE64_STANDARD.encode(tag)))
    }

    fn verify(&self, now: u64, errand: Errand, body: &[u8], headers: &HeaderMap) -> Option<()> {
        let (signed_at, tag) = headers.get(SIGNATURE)?.to_str().ok()?.split_once(' ')?;
        let signed_at = signed_at.parse().ok().filter(|at| now.abs_diff(*at) <= SIGNATURE_LIFE_SECONDS)?;
        hmac::verify(
            self.key.get()?,
            &signed_text(signed_at, errand, body),
            &BASE64_STANDARD.decode(tag).ok()?,
        )
        .ok()
    }

    async fn send(&self, leader: SocketAddr, errand: Errand, body: Bytes) -> anyhow::Result<Response> {
        let signature = self.sign(wall_seconds(), errand, &body).context("no peer key")?;
        let request = Request::post(format!("http://{leader}{}", errand.path())).header(SIGNATURE, signature);
        let response = self.client.request(request.body(body.into())?).await?;
        anyhow::ensure!(response.status() != StatusCode::MISDIRECTED_REQUEST, "it does not lead");
        Ok(response.map(Body::new))
    }
}

fn signed_text(time: u64, errand: Errand, body: &[u8]) -> Vec<u8> {
    [&time.to_be_bytes(), errand.path().as_bytes(), b"\n", body].concat()
}

fn wall_seconds() -> u64 {
    jiff::Timestamp::now().as_second().unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_one_key_errand_body_and_minute() {
        let [ours, theirs] = [b"ours", b"else"]
            .map(|key| Peers { key: hmac::Key::new(hmac::HMAC_SHA256, key).into(), ..Peers::new() });
        let signature = ours.sign(1000, Errand::Report, b"body").unwrap();
        let headers = HeaderMap::from_iter([(SIGNATURE.parse().unwrap(), signature.parse().unwrap())]);
        assert!(ours.verify(1060, Errand::Report, b"body", &headers).is_some());
        for refused in [
            ours.verify(1061, Errand::Report, b"body", &headers),
            ours.verify(1000, Errand::Read, b"body", &headers),
            ours.verify(1000, Errand::Report, b"other", &headers),
            ours.verify(1000, Errand::Report, b"body", &HeaderMap::new()),
            theirs.verify(1000, Errand::Report, b"body", &headers),
            Peers::new().verify(1000, Errand::Report, b"body", &headers),
        ] {
            assert!(refused.is_none());
        }
    }
}
