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
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub const SIDECAR_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 6);
pub const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Client(legacy::Client<HttpConnector, Full<Bytes>>);

impl Default for Client {
    fn default() -> Self {
        Self::new(false, None)
    }
}

impl Client {
    pub fn http2() -> Self {
        Self::new(true, None)
    }

    /// From the address on which Istio's sidecar delivers requests, which only Linux routes.
    pub fn sidecar() -> Self {
        Self::new(false, Some(SIDECAR_ADDRESS))
    }

    fn new(http2: bool, source: Option<Ipv4Addr>) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_local_address(source.map(Into::into));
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

/// A bare connection, from a loopback address.
pub async fn connect(source: Ipv4Addr, port: u16) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((source, 0).into())?;
    Ok(socket.connect((Ipv4Addr::LOCALHOST, port).into()).await?)
}

/// Sends a request as it is written, and reads no further than the status of the answer.
pub async fn status_of(connection: &mut TcpStream, request: &str) -> Result<u16> {
    connection.write_all(request.as_bytes()).await?;
    let mut line = *b"HTTP/1.1 000";
    connection.read_exact(&mut line).await?;
    Ok(str::from_utf8(&line[9..])?.parse()?)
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
