//! `meshscale agent`: tells the scaler each second what the containers of one node use.
//!
//! It has no rights in Kubernetes. The scaler's reply lists the containers to read next.

mod cgroups;
mod sampler;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::http::Request;
use axum::http::header::AUTHORIZATION;
use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use meshscale_core::size::Usage;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::MissedTickBehavior;
use tracing::{info, warn};

use self::cgroups::Hierarchy;
use self::sampler::Sampler;
use crate::connection::within;
use crate::logging::LogArgs;

pub const USAGE_PATH: &str = "/v1/usage";
const INTERVAL: Duration = Duration::from_secs(1);
/// Longer than a follower waits for a leader.
const SEND_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_REPLY_BYTES: usize = 1 << 20;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct UsageReport {
    /// Each names its container by the runtime's ID.
    pub containers: Vec<Usage>,
}

#[derive(Serialize, Deserialize)]
pub struct UsageReply {
    /// The IDs of the containers to report from now on.
    pub containers: Vec<Arc<str>>,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The IP of the scaler's Service
    #[arg(long, value_name = "IP")]
    scaler_ip: IpAddr,
    /// The scaler's port for agents
    #[arg(long, value_name = "PORT")]
    scaler_port: u16,
    /// This pod's service account token, for the audience meshscale.dev/agent
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// Where the node's cgroups are mounted
    #[arg(long, value_name = "FOLDER", default_value = "/sys/fs/cgroup")]
    cgroup_root: PathBuf,
    #[command(flatten)]
    log: LogArgs,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let hierarchy = Hierarchy::at(&args.cgroup_root)?;
    args.token()?;
    args.log.start();
    info!(version = env!("CARGO_PKG_VERSION"), cgroups = ?hierarchy.version, scaler = %args.scaler(), "started");
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // As a container's first process, it hears only the signals that it asks for.
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            _ = terminate.recv() => {}
            () = report_for_ever(&args, Sampler::new(hierarchy)) => {}
        }
        Ok(ExitCode::SUCCESS)
    })
}

async fn report_for_ever(args: &Args, mut sampler: Sampler) {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut warned_at: Option<Instant> = None;
    loop {
        ticks.tick().await;
        let (containers, unreadable) = sampler.sample(Instant::now());
        let sent = within(SEND_TIMEOUT, send(args, &client, UsageReport { containers })).await;
        let sent = sent.map(|reply| sampler.delivered(Instant::now(), reply.containers));
        if let Some(error) = sent.context("cannot report").err().or(unreadable)
            && warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL)
        {
            warned_at = Some(Instant::now());
            warn!("{error:#}");
        }
    }
}

async fn send(args: &Args, client: &Client<HttpConnector, Body>, report: UsageReport) -> Result<UsageReply> {
    let request = Request::post(format!("http://{}{USAGE_PATH}", args.scaler()))
        .header(AUTHORIZATION, format!("Bearer {}", args.token()?.trim()))
        .body(serde_json::to_vec(&report)?.into())?;
    let (head, body) = client.request(request).await?.into_parts();
    let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    let (status, body) = (head.status, body.to_bytes());
    ensure!(status.is_success(), "the scaler answered {status}: {}", String::from_utf8_lossy(&body).trim());
    Ok(serde_json::from_slice(&body)?)
}

impl Args {
    fn scaler(&self) -> SocketAddr {
        (self.scaler_ip, self.scaler_port).into()
    }

    /// Read each time, since the kubelet renews it.
    fn token(&self) -> Result<String> {
        let file = &self.token_file;
        std::fs::read_to_string(file).with_context(|| format!("cannot read the token {}", file.display()))
    }
}
