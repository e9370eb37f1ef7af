//! The real servers of `tests/servers`: how each is started, and how it is called.

use std::fmt;
use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::core::v1::Container;
use serde::{Deserialize, Serialize};

use crate::application::Service;
use crate::cgroup::Cgroup;
use crate::http::{self, Client};
use crate::istio::Proxy;
use crate::tools;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Server {
    /// Go and gRPC, with a goroutine for each request.
    Go,
    /// Go, answering 503 when its queue is full.
    Shedder,
    /// Node.js, with one event loop.
    Node,
    /// Python under gunicorn, with a cheap and a dear endpoint.
    Gunicorn,
    /// Java, with a thread pool and a JIT that must warm up.
    Jvm,
}

#[derive(Clone, Copy)]
pub struct Route {
    pub path: &'static str,
    /// Of all requests.
    pub share: f64,
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Server {
    /// The one that a pod's container is to run.
    pub(crate) fn of(container: &Container) -> Option<Self> {
        container.args.iter().flatten().find_map(|it| serde_json::from_str::<Service>(it).ok())?.server
    }

    pub fn service(self, name: &str, replicas: u32) -> Service {
        Service { server: Some(self), replicas, ..Service::new(name, 0.0, self.workers()) }
    }

    /// Both its request and its limit.
    pub fn millicores(self) -> u32 {
        match self {
            Self::Go | Self::Node | Self::Shedder => 150,
            Self::Gunicorn => 200,
            Self::Jvm => 250,
        }
    }

    /// The requests that it runs at once. Go runs goroutines on two threads under any quota below two cores.
    pub fn workers(self) -> usize {
        match self {
            Self::Node | Self::Shedder => 1,
            Self::Go | Self::Gunicorn => 2,
            Self::Jvm => 8,
        }
    }

    /// The requests that may wait for a worker, if it has a limit.
    pub fn queue(self) -> Option<u32> {
        (self == Self::Shedder).then_some(4)
    }

    pub fn routes(self) -> &'static [Route] {
        match self {
            Self::Go => &[Route { path: "/Work/Do", share: 1.0 }],
            Self::Gunicorn => &[Route { path: "/cheap", share: 0.8 }, Route { path: "/dear", share: 0.2 }],
            Self::Node | Self::Jvm | Self::Shedder => &[Route { path: "/work", share: 1.0 }],
        }
    }

    /// Makes `command` start this server behind the proxy, in the cgroup that is returned.
    pub(crate) fn replace(self, command: &mut Command, proxy: &Proxy) -> Result<Cgroup> {
        let cgroup = Cgroup::create(&proxy.pod, self.millicores())?;
        *command = self.command(proxy.application_port)?;
        cgroup.confine(command)?;
        Ok(cgroup)
    }

    fn command(self, port: u16) -> Result<Command> {
        let sources = tools::repository().join("tests/servers");
        let mut command = Command::new(match self {
            Self::Go => tools::servers()?.join("grpc"),
            Self::Shedder => tools::servers()?.join("shedder"),
            Self::Gunicorn => tools::installed("gunicorn", "bin/gunicorn")?,
            Self::Node => tools::installed("nodejs", "bin/node")?,
            Self::Jvm => tools::installed("jdk", "bin/java")?,
        });
        command.env("PORT", port.to_string());
        match self {
            Self::Go | Self::Shedder => &mut command,
            Self::Gunicorn => command
                .env("PYTHONPATH", sources.join("gunicorn"))
                .env("PYTHONDONTWRITEBYTECODE", "1")
                .args([format!("--bind=127.0.0.1:{port}"), format!("--workers={}", self.workers())])
                .args(["--no-control-socket", "app"]),
            Self::Node => command.arg(sources.join("node/server.mjs")),
            Self::Jvm => command
                .args(["-Xmx256m", "-XX:-UsePerfData", "-Dsun.net.httpserver.nodelay=true", "-cp"])
                .arg(tools::servers()?)
                .arg("Server"),
        };
        Ok(command)
    }
}

/// Calls one service of real servers through the gateway.
#[derive(Clone)]
pub struct Caller {
    pub server: Server,
    pub service: String,
    gateway_port: u16,
    client: Client,
    /// HTTP/2 names the service in the URI, which `Client` would take for the address.
    grpc: SendRequest<Full<Bytes>>,
}

impl Caller {
    pub async fn connect(server: Server, service: &str, gateway_port: u16) -> Result<Self> {
        let stream = http::connect(Ipv4Addr::LOCALHOST, gateway_port).await?;
        stream.set_nodelay(true)?;
        let (grpc, connection) = handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { server, service: service.to_owned(), gateway_port, client: Client::default(), grpc })
    }

    /// Whether it succeeded. The request's work is in proportion to `size`, and usual at 1.
    pub async fn call(self, route: Route, size: f64) -> bool {
        if self.server == Server::Go {
            let answer = tokio::time::timeout(http::TIMEOUT, self.call_grpc(route, size)).await;
            return matches!(answer, Ok(Ok(true)));
        }
        let path = format!("{}?size={size:.4}", route.path);
        self.client
            .call(self.gateway_port, &self.service, &path)
            .await
            .is_ok_and(|it| it.status().is_success())
    }

    async fn call_grpc(mut self, route: Route, size: f64) -> Result<bool> {
        // An uncompressed frame of nine bytes, which holds a google.protobuf.DoubleValue.
        let frame = [&[0, 0, 0, 0, 9, 0x09][..], &size.to_le_bytes()].concat();
        let request = Request::post(format!("http://{}{}", self.service, route.path))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Full::from(frame))?;
        let answer = self.grpc.send_request(request).await?.into_body().collect().await?;
        Ok(answer.trailers().and_then(|it| it.get("grpc-status")).is_some_and(|status| status == "0"))
    }
}
