//! Each server at fixed replicas: what its requests cost, and how long they take.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use meshscale_testbed::load::{Sample, percentile};
use meshscale_testbed::servers::Server;
use meshscale_testbed::{LocalMesh, eventually, tools};
use serde::{Deserialize, Serialize};

use crate::machine::{self, CpuUse};
use crate::slo;
use crate::traffic::{Calibration, Requests, Traffic, Usage, served};

pub const REPLICAS: u32 = 2;
/// Shares of the pods' quota. The last is for a server that sheds load, so that it must.
const LIGHT: f64 = 0.4;
const HEAVY: f64 = 0.7;
const OVERLOAD: f64 = 1.2;
const EMPTY_REQUESTS: Duration = Duration::from_secs(4);
const ROLLOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Measurement {
    pub server: Server,
    pub kernel_tick_ms: f64,
    pub calibration: Calibration,
    /// The median latency of a request with no work, less its CPU time: that of the client and two proxies.
    pub delay_ms: f64,
    pub loads: [Steady; 2],
    pub rollout: Option<Rollout>,
}

#[derive(Serialize, Deserialize)]
pub struct Steady {
    pub usage: Usage,
    pub seen: Seen,
}

/// At the heavier load.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub startup_seconds: f64,
    pub seen: Seen,
}

/// By the client. Latencies are of the requests that succeeded.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seen {
    pub seconds: u64,
    pub requests: usize,
    pub failed: usize,
    pub late: usize,
    pub p50_ms: f64,
    pub p90_ms: f64,
}

impl Seen {
    fn of(samples: &[Sample], length: Duration) -> Result<Self> {
        Ok(Self {
            seconds: length.as_secs(),
            requests: samples.len(),
            failed: samples.len() - served(samples),
            late: samples.iter().filter(|it| it.is_ok && it.latency > slo::LATENCY).count(),
            p50_ms: percentile_ms(samples, 0.5)?,
            p90_ms: percentile_ms(samples, 0.9)?,
        })
    }

    pub fn rate(&self) -> f64 {
        self.requests as f64 / self.seconds as f64
    }
}

fn percentile_ms(samples: &[Sample], share: f64) -> Result<f64> {
    let latencies = samples.iter().filter(|it| it.is_ok).map(|it| it.latency);
    Ok(percentile(latencies, share).context("no request succeeded")?.as_secs_f64() * 1e3)
}

/// A file in `dist/servers`.
pub fn result_file(name: &str) -> Result<PathBuf> {
    let folder = tools::repository().canonicalize()?.join("dist/servers");
    std::fs::create_dir_all(&folder)?;
    Ok(folder.join(name))
}

impl Measurement {
    pub fn save(&self) -> Result<()> {
        Ok(std::fs::write(result_file(&format!("{}.json", self.server))?, serde_json::to_vec_pretty(self)?)?)
    }

    pub fn load(server: Server) -> Result<Self> {
        let file = result_file(&format!("{server}.json"))?;
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&file)?)?);
        read().with_context(|| format!("could not read {}; measure it with PART=fidelity", file.display()))
    }
}

pub async fn measure(servers: &[Server], length: Duration) -> Result<(Vec<Measurement>, CpuUse)> {
    let services: Vec<_> = servers.iter().map(|it| it.service(&it.to_string(), REPLICAS)).collect();
    let names: Vec<_> = services.iter().map(|service| &*service.name).collect();
    println!("Measuring {} with {REPLICAS} pods, for {} s at each load", names.join(", "), length.as_secs());
    let mesh = LocalMesh::start(&services, &[]).await?;
    let each = servers.iter().enumerate().map(async |(place, &server)| {
        measure_one(&Traffic::to(&mesh, server, names[place]).await?, length, place % 2 == 1).await
    });
    machine::watch(try_join_all(each)).await
}

/// Neighbours take the loads in opposite orders, which spreads the machine's load.
async fn measure_one(traffic: &Traffic<'_>, length: Duration, is_heavy_first: bool) -> Result<Measurement> {
    let server = traffic.caller.server;
    let calibration = traffic.calibrate().await?;
    let full_rate = calibration.capacity(server) * f64::from(REPLICAS);
    let empty = Requests::Alike { route: server.routes()[0], size: 0.0 };
    let (usage, samples) = traffic.hold(empty, full_rate * LIGHT, EMPTY_REQUESTS).await?;
    let own_ms = (usage.cpu_ms - usage.compiler_ms) / usage.served as f64;
    let delay_ms = (percentile_ms(&samples, 0.5)? - own_ms).max(0.0);

    let steady = async |share: f64| {
        let (usage, samples) = traffic.hold(Requests::Mixed, full_rate * share, length).await?;
        anyhow::Ok(Steady { usage, seen: Seen::of(&samples, length)? })
    };
    let (light, heavy) = (steady(LIGHT), steady(if server.queue().is_some() { OVERLOAD } else { HEAVY }));
    let loads = if is_heavy_first {
        let heavy = heavy.await?;
        [light.await?, heavy]
    } else {
        [light.await?, heavy.await?]
    };
    let rollout = match server {
        Server::Jvm => Some(roll_out(traffic, loads[1].seen.rate()).await?),
        _ => None,
    };
    Ok(Measurement {
        server,
        kernel_tick_ms: machine::kernel_tick_ms(),
        calibration,
        delay_ms,
        loads,
        rollout,
    })
}

/// A surge of 25% is one pod, so the new pods start one after the other.
async fn roll_out(traffic: &Traffic<'_>, rate: f64) -> Result<Rollout> {
    let old = traffic.pods()?;
    traffic.begin_rollout().await?;
    let (began, load) = (Instant::now(), traffic.start(Requests::Mixed, rate, 1));
    eventually("the rollout", async || {
        let new = traffic.pods()?.into_iter().filter(|pod| !old.contains(pod));
        Ok((new.count() == old.len()).then_some(()))
    })
    .await?;
    let startup_seconds = began.elapsed().as_secs_f64() / old.len() as f64;
    let length = ROLLOUT.max(Duration::from_secs(began.elapsed().as_secs()));
    tokio::time::sleep_until((began + length).into()).await;
    Ok(Rollout { startup_seconds, seen: Seen::of(&load.finish().await, length)? })
}
