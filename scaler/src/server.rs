//! Serves one port, and reads who calls it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::uri::Authority;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const MAX_CONNECTIONS: u64 = 20_000;
/// Also closes an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const BUFFER_BYTES: usize = 32 << 10;

/// The part of the process's open files that one port may take. Four ports leave an eighth, so that
/// no crowd of callers can cut the scaler off from the API server or from its probes.
#[derive(Clone, Copy)]
pub enum Share {
    Half = 2,
    Eighth = 8,
}

impl Share {
    /// Container runtimes give a soft limit as low as 1,024, so this first raises it.
    fn connections(self) -> usize {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        (files / self as u64).min(MAX_CONNECTIONS) as usize
    }
}

pub async fn bind(address: SocketAddr, purpose: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen for {purpose} on {address}"))
}

/// `axum::serve` would bound neither connections nor the wait for a request's head.
pub async fn serve(mut listener: TcpListener, routes: Router, share: Share) {
    let places = Arc::new(Semaphore::new(share.connections()));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (stream, source) = Listener::accept(&mut listener).await;
        let routes = TowerToHyperService::new(routes.clone());
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(ConnectInfo(source));
            routes.call(request)
        });
        tokio::spawn(async move {
            stream.set_nodelay(true).ok();
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER_BYTES);
            if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
                tracing::debug!(%source, %error, "a connection failed");
            }
            drop(place);
        });
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// A web page can point a name of its own at loopback.
pub fn names_loopback(headers: &HeaderMap) -> bool {
    let authority = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    })
}
