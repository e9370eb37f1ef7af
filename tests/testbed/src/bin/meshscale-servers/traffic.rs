//! Load on one service of real servers, and the CPU that its pods spend on it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use meshscale_testbed::load::{Load, Sample};
use meshscale_testbed::servers::{Caller, Route, Server};
use meshscale_testbed::{LocalMesh, cgroup};
use rand::seq::IndexedRandom;
use rand_distr::{Distribution, LogNormal};
use serde::{Deserialize, Serialize};

/// Of the log-normal sizes of requests.
pub const SIZE_CV: f64 = 0.5;
const WARM_UP_STEP: Duration = Duration::from_secs(2);
/// Pods are warm once their compilers have had under this share of their CPU time for this many steps.
const SETTLED: (f64, usize) = (0.05, 5);
const LONGEST_WARM_UP: Duration = Duration::from_secs(600);
const CALIBRATION: Duration = Duration::from_secs(4);
/// For each pod, before its capacity is known. That is about 40% of it on a core of today.
const CALIBRATION_RATE: f64 = 8.0;

#[derive(Clone, Copy)]
pub enum Requests {
    /// The server's own mix of routes, in uneven sizes.
    Mixed,
    Alike {
        route: Route,
        size: f64,
    },
}

/// What the pods of a service did in some time.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub cpu_ms: f64,
    /// The part of that which went to a JVM's compiler threads.
    pub compiler_ms: f64,
    pub served: usize,
}

impl Usage {
    pub fn cost_ms(self) -> f64 {
        self.cpu_ms / self.served as f64
    }

    fn since(self, before: Self, samples: &[Sample]) -> Self {
        let (cpu_ms, compiler_ms) = (self.cpu_ms - before.cpu_ms, self.compiler_ms - before.compiler_ms);
        Self { cpu_ms, compiler_ms, served: served(samples) }
    }
}

/// The first load of new pods.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Calibration {
    /// In steps of [`WARM_UP_STEP`].
    pub warm_up: Vec<Usage>,
    /// The CPU time of a request of the usual size once they are warm, by route.
    pub route_costs_ms: Vec<f64>,
}

impl Calibration {
    pub fn mean_cost_ms(&self, server: Server) -> f64 {
        server.routes().iter().zip(&self.route_costs_ms).map(|(route, cost)| route.share * cost).sum()
    }

    /// The requests a second that use all of one pod's quota.
    pub fn capacity(&self, server: Server) -> f64 {
        f64::from(server.millicores()) / self.mean_cost_ms(server)
    }
}

pub struct Traffic<'a> {
    pub mesh: &'a LocalMesh,
    pub caller: Caller,
}

impl<'a> Traffic<'a> {
    pub async fn to(mesh: &'a LocalMesh, server: Server, service: &str) -> Result<Self> {
        Ok(Self { mesh, caller: Caller::connect(server, service, mesh.gateway_port).await? })
    }

    /// Servers that run side by side get different arrivals from one seed.
    pub fn start(&self, requests: Requests, rate: f64, seed: u64) -> Load {
        let (caller, sizes) =
            (self.caller.clone(), LogNormal::from_mean_cv(1.0, SIZE_CV).expect("it is valid"));
        Load::start_calling(rate, seed << 8 | caller.server as u64, move |random| {
            let (route, size) = match requests {
                Requests::Alike { route, size } => (route, size),
                Requests::Mixed => {
                    let route = caller.server.routes().choose_weighted(random, |route| route.share);
                    (*route.expect("a server has routes"), sizes.sample(random))
                }
            };
            caller.clone().call(route, size)
        })
    }

    /// The count of pods must not change meanwhile.
    pub async fn hold(
        &self,
        requests: Requests,
        rate: f64,
        length: Duration,
    ) -> Result<(Usage, Vec<Sample>)> {
        let (before, load) = (self.totals()?, self.start(requests, rate, rate.to_bits()));
        tokio::time::sleep(length).await;
        let samples = load.finish().await;
        let usage = self.totals()?.since(before, &samples);
        ensure!(usage.served > 0, "{} answered no request", self.caller.service);
        Ok((usage, samples))
    }

    pub async fn calibrate(&self) -> Result<Calibration> {
        let rate = CALIBRATION_RATE * self.pods()?.len() as f64;
        let (warm_up, mut route_costs_ms) = (self.warm_up(rate).await?, Vec::new());
        for &route in self.caller.server.routes() {
            let (usage, _) =
                self.hold(Requests::Alike { route, size: 1.0 }, rate * route.share, CALIBRATION).await?;
            route_costs_ms.push((usage.cpu_ms - usage.compiler_ms) / usage.served as f64);
        }
        Ok(Calibration { warm_up, route_costs_ms })
    }

    async fn warm_up(&self, rate: f64) -> Result<Vec<Usage>> {
        let (mut steps, mut before) = (Vec::new(), self.totals()?);
        let (began, load) = (Instant::now(), self.start(Requests::Mixed, rate, 0));
        let is_settled = |steps: &[Usage]| {
            steps.iter().map(|it| it.compiler_ms - SETTLED.0 * it.cpu_ms).sum::<f64>() < 0.0
        };
        while !steps.last_chunk::<{ SETTLED.1 }>().is_some_and(|last| is_settled(last)) {
            ensure!(began.elapsed() < LONGEST_WARM_UP, "{} does not warm up", self.caller.service);
            tokio::time::sleep(WARM_UP_STEP).await;
            let now = self.totals()?;
            steps.push(now.since(std::mem::replace(&mut before, now), &load.take()));
        }
        load.finish().await;
        Ok(steps)
    }

    /// The names of those that are ready.
    pub fn pods(&self) -> Result<Vec<String>> {
        Ok(self.mesh.proxies(&self.caller.service)?.into_iter().map(|proxy| proxy.pod).collect())
    }

    pub async fn begin_rollout(&self) -> Result<()> {
        let restart = ["rollout", "restart", "deployment", &self.caller.service];
        self.mesh.control_plane.kubectl(&restart).await.map(drop)
    }

    fn totals(&self) -> Result<Usage> {
        let mut totals = Usage { cpu_ms: 0.0, compiler_ms: 0.0, served: 0 };
        for pod in self.pods()? {
            totals.cpu_ms += cgroup::cpu_time(&pod)?.as_secs_f64() * 1e3;
            totals.compiler_ms += cgroup::cpu_time_of_threads(&pod, "Compiler")?.as_secs_f64() * 1e3;
        }
        Ok(totals)
    }
}

pub fn served(samples: &[Sample]) -> usize {
    samples.iter().filter(|sample| sample.is_ok).count()
}
