//! A small HTTP client and server, for loopback only.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use axum::serve::ListenerExt;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client(legacy::Client<HttpConnector, Full<Bytes>>);

impl Default for Client {
    fn default() -> Self {
        Self::speaking(false)
    }
}

impl Client {
    pub fn http2() -> Self {
        Self::speaking(true)
    }

    fn speaking(http2: bool) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self(legacy::Client::builder(TokioExecutor::new()).http2_only(http2).build(connector))
    }

    /// Returns as soon as the response's headers have come.
    pub async fn open(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>> {
        Ok(self.0.request(request).await?)
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Bytes>> {
        let exchange = async {
            let (head, body) = self.open(request).await?.into_parts();
            Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
        };
        tokio::time::timeout(TIMEOUT, exchange).await?
    }

    pub async fn get(&self, port: u16, path: &str) -> Result<Response<Bytes>> {
        self.send(request(port, path).body(Full::default())?).await
    }

    pub async fn post(&self, port: u16, path: &str, body: impl Into<Bytes>) -> Result<Response<Bytes>> {
        self.send(request(port, path).method("POST").body(Full::new(body.into()))?).await
    }

    /// Calls a service by name through a proxy's outbound port, as a captured connection would.
    pub async fn call(&self, port: u16, service: &str, path: &str) -> Result<Response<Bytes>> {
        self.send(request(port, path).header("host", service).body(Full::default())?).await
    }

    pub async fn is_ok(&self, port: u16, path: &str) -> bool {
        self.get(port, path).await.is_ok_and(|response| response.status().is_success())
    }
}

pub fn request(port: u16, path: &str) -> hyper::http::request::Builder {
    Request::builder().uri(format!("http://127.0.0.1:{port}{path}"))
}

/// Listens at once, and serves HTTP/1.1 and HTTP/2 while the returned future runs.
pub async fn listen(port: u16, router: axum::Router) -> Result<impl Future<Output = ()>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?.tap_io(|connection| {
        connection.set_nodelay(true).ok();
    });
    Ok(async {
        axum::serve(listener, router).await.ok();
    })
}
