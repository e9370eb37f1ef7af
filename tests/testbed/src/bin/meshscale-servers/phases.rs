//! Steady load, a doubling, a rollout and a lost pod. Each server runs once under each autoscaler, side by
//! side and with the same arrivals.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::DeleteParams;
use meshscale_testbed::load::Sample;
use meshscale_testbed::mesh::NAMESPACE;
use meshscale_testbed::servers::Server;
use meshscale_testbed::{ControlPlane, LocalMesh, hpa, kinds};

use crate::machine::{self, CpuUse};
use crate::traffic::{Requests, Traffic};
use crate::{metrics_api, slo};

const REPLICAS: RangeInclusive<u32> = 2..=10;
/// The steady load would fill this many pods. That keeps the first three 40% busy, so the HPA starts at rest.
const STEADY_PODS: f64 = 1.2;
const FIRST_REPLICAS: u32 = 3;
/// The second of a pair lags by this, so that their requests and pods do not start at the same instants.
const LAG: Duration = Duration::from_millis(2_550);
const POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Autoscaler {
    Meshscale,
    Hpa,
}

impl fmt::Display for Autoscaler {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Meshscale => "meshscale",
            Self::Hpa => "hpa",
        })
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Steady,
    Doubling,
    Rollout,
    LostPod,
}

const PHASES: [(Phase, &str); 4] = [
    (Phase::Steady, "steady"),
    (Phase::Doubling, "doubling"),
    (Phase::Rollout, "rollout"),
    (Phase::LostPod, "lost pod"),
];

/// One Deployment in one phase.
struct Record {
    began: Instant,
    length: Duration,
    /// The count in its spec before the phase, and then at each poll.
    replicas: Vec<u32>,
    /// With a rollout's surge, and without those that are terminating.
    pods: Vec<u32>,
}

pub async fn run(
    servers: &[Server],
    autoscalers: &[Autoscaler],
    run: u64,
    lengths: [Duration; 4],
) -> Result<CpuUse> {
    let names: Vec<_> = servers.iter().map(Server::to_string).collect();
    println!("Run {run} of the phases for {}, under {}", names.join(", "), slo_annotation());
    let cluster =
        ControlPlane::start_with(&[], &["--controllers=horizontal-pod-autoscaler-controller"]).await?;
    kinds::install_pod_metrics(&cluster).await?;
    let pairs =
        servers.iter().flat_map(|&server| autoscalers.iter().map(move |autoscaler| (server, autoscaler)));
    let services: Vec<_> = pairs
        .map(|(server, autoscaler)| server.service(&format!("{server}-{autoscaler}"), FIRST_REPLICAS))
        .collect();
    let mesh = LocalMesh::start_in(cluster, NAMESPACE, &services, &[]).await?;
    let mut scaler = mesh.start_scaler(&[]).await?;
    let each =
        try_join_all(servers.iter().map(|&server| run_server(&mesh, server, autoscalers, run, lengths)));
    let (tables, cpu) = tokio::select! {
        outcome = machine::watch(each) => outcome?,
        error = metrics_api::serve(&mesh.control_plane.client) => return Err(error),
    };
    scaler.process.check_running()?;
    tables.iter().for_each(|table| println!("{table}"));
    Ok(cpu)
}

fn slo_annotation() -> String {
    format!("p{} < {}ms", slo::PERCENTILE, slo::LATENCY.as_millis())
}

async fn run_server(
    mesh: &LocalMesh,
    server: Server,
    autoscalers: &[Autoscaler],
    run: u64,
    lengths: [Duration; 4],
) -> Result<String> {
    let connect = async |autoscaler| Traffic::to(mesh, server, &format!("{server}-{autoscaler}")).await;
    let traffics = try_join_all(autoscalers.iter().map(connect)).await?;
    let calibrations = try_join_all(traffics.iter().map(Traffic::calibrate)).await?;
    let capacities = calibrations.iter().map(|calibration| calibration.capacity(server));
    let rate = STEADY_PODS * capacities.sum::<f64>() / calibrations.len() as f64;

    let rows = try_join_all(traffics.iter().zip(autoscalers).zip(0..).map(
        async |((traffic, &autoscaler), place)| {
            let (cluster, name) = (&mesh.control_plane, &traffic.caller.service);
            tokio::time::sleep(LAG * place).await;
            hand_over(cluster, name, autoscaler).await?;
            let rows = go_through_phases(traffic, rate, run, lengths).await?;
            if autoscaler == Autoscaler::Hpa {
                let use_seen =
                    "--output=jsonpath={.status.currentMetrics[0].resource.current.averageUtilization}";
                ensure!(
                    !cluster.kubectl(&["get", "hpa", name, use_seen]).await?.is_empty(),
                    "the HPA has no CPU use"
                );
            }
            Ok(rows)
        },
    ))
    .await?;

    let mut table = format!("{server}, at {rate:.0} and then {:.0} requests a second\n", rate * 2.0);
    table += "phase     autoscaler  windows outside  failed  mean pods  changes  replicas\n";
    for (index, (_, phase)) in PHASES.iter().enumerate() {
        for (autoscaler, rows) in autoscalers.iter().zip(&rows) {
            table += &format!("{phase:9} {autoscaler:10}  {}\n", rows[index]);
        }
    }
    Ok(table)
}

async fn hand_over(cluster: &ControlPlane, deployment: &str, autoscaler: Autoscaler) -> Result<()> {
    if autoscaler == Autoscaler::Hpa {
        return cluster.apply(&hpa::at_half_cpu(deployment, REPLICAS).to_string()).await.map(drop);
    }
    let slo = format!("meshscale.dev/slo={}", slo_annotation());
    let min = format!("meshscale.dev/min-replicas={}", REPLICAS.start());
    let max = format!("meshscale.dev/max-replicas={}", REPLICAS.end());
    cluster.kubectl(&["annotate", "deployment", deployment, &slo, &min, &max]).await.map(drop)
}

/// Gives a row for each phase. The load stays doubled to the end.
async fn go_through_phases(
    traffic: &Traffic<'_>,
    rate: f64,
    run: u64,
    lengths: [Duration; 4],
) -> Result<Vec<String>> {
    let load = traffic.start(Requests::Mixed, rate, run);
    let (mut records, mut replicas) = (Vec::new(), FIRST_REPLICAS);
    for ((phase, _), length) in PHASES.into_iter().zip(lengths) {
        let mut record = Record { began: Instant::now(), length, replicas: vec![replicas], pods: Vec::new() };
        match phase {
            Phase::Steady => {}
            Phase::Doubling => load.set_rate(rate * 2.0),
            Phase::Rollout => traffic.begin_rollout().await?,
            Phase::LostPod => lose_a_pod(traffic).await?,
        }
        record.follow(traffic).await?;
        replicas = record.replicas[record.replicas.len() - 1];
        records.push(record);
    }
    let samples = load.finish().await;
    Ok(records.iter().map(|record| record.row(&samples)).collect())
}

/// It is killed with no drain, so the requests that it holds fail.
async fn lose_a_pod(traffic: &Traffic<'_>) -> Result<()> {
    let pod = traffic.pods()?.pop().context("no pod is ready")?;
    let pods = Api::<Pod>::namespaced(traffic.mesh.control_plane.client.clone(), NAMESPACE);
    Ok(pods.delete(&pod, &DeleteParams::default().grace_period(0)).await.map(drop)?)
}

impl Record {
    async fn follow(&mut self, traffic: &Traffic<'_>) -> Result<()> {
        let api = Api::<Deployment>::namespaced(traffic.mesh.control_plane.client.clone(), NAMESPACE);
        let mut polls = tokio::time::interval(POLL);
        while polls.tick().await.into_std() < self.began + self.length {
            // This fails if a server has crashed.
            traffic.pods()?;
            let Deployment { spec, status, .. } = api.get(&traffic.caller.service).await?;
            self.replicas.push(spec.and_then(|it| it.replicas).unwrap_or_default().try_into()?);
            self.pods.push(status.and_then(|it| it.replicas).unwrap_or_default().try_into()?);
        }
        Ok(())
    }

    fn row(&self, samples: &[Sample]) -> String {
        let span = self.began..self.began + self.length;
        let failed = samples.iter().filter(|it| !it.is_ok && span.contains(&it.sent)).count();
        let outside = slo::windows_outside(samples, self.began, self.length);
        let outside = format!("{outside} of {}", slo::windows_in(self.length));
        let mean_pods = f64::from(self.pods.iter().sum::<u32>()) / self.pods.len() as f64;
        let mut counts: Vec<_> = self.replicas.iter().map(u32::to_string).collect();
        counts.dedup();
        format!("{outside:>15}  {failed:6}  {mean_pods:9.1}  {:7}  {}", counts.len() - 1, counts.join(" "))
    }
}
