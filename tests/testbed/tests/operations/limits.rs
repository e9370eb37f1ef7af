//! The scaler past each size in `docs/limits.md`, under a cap on its memory. Each wait has a deadline.
#![cfg(target_os = "linux")]

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::ListParams;
use meshscale_report::{Callee, Report, limits};
use meshscale_testbed::application::Service;
use meshscale_testbed::gate::Gate;
use meshscale_testbed::http::{Client, connect, status_of};
use meshscale_testbed::process::{DEADLINE, free_port, resident_mebibytes};
use meshscale_testbed::{ControlPlane, Scaler, crowd, eventually};
use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand_pcg::Pcg64;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Map, Value, json};
use tokio::time::{sleep, timeout};

use crate::{Idle, kubectl};

/// Enough that their callees' names overfill a checkpoint, and their mistakes the queue of Events.
const WORKLOADS: usize = 320;
/// The chart's limit for the scaler.
const MEBIBYTES: u64 = 1024;

#[tokio::test(flavor = "multi_thread")]
async fn the_scaler_works_on_past_each_of_its_sizes() -> Result<()> {
    let cluster = crowd::control_plane().await?;
    tokio::try_join!(connections_wait_for_a_place(&cluster), with_many_workloads(&cluster)).map(drop)
}

async fn connections_wait_for_a_place(cluster: &ControlPlane) -> Result<()> {
    let flags = ["--name=crowded", "--namespace=kube-public"];
    let mut scaler = Scaler::start(&cluster.kubeconfig(), free_port()?, &flags).await?;
    scaler.process.cap_memory(MEBIBYTES)?;
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })?;
    let places = files.map_or(20_000, |files| (files / 2).min(20_000));

    let (port, began) = (scaler.reports_port, Instant::now());
    let call = async |number: u64| {
        // Sources of their own leave the other tests their ports.
        let mut connection = connect(Ipv4Addr::new(127, 0, 1, 1 + (number % 50) as u8), port).await?;
        ensure!(status_of(&mut connection, "GET / HTTP/1.1\r\nhost: meshscale\r\n\r\n").await? == 404);
        Ok(connection)
    };
    let crowd = stream::iter(0..places).map(call).buffer_unordered(32).try_collect::<Vec<_>>();
    let _idle = timeout(DEADLINE, crowd).await??;
    let resident = resident_mebibytes(scaler.process.id())?;
    println!("{places} connections were answered in {:.1?}, and take {resident:.0} MiB", began.elapsed());
    ensure!(Client::default().is_ok(scaler.http_port, "/readyz").await, "one port has starved another");

    timeout(DEADLINE, call(places)).await.context("no idle connection was closed")??;
    ensure!(began.elapsed() >= Duration::from_secs(30), "one more was let in before any had been closed");
    scaler.process.check_running()
}

async fn with_many_workloads(cluster: &ControlPlane) -> Result<()> {
    let service = |index| Service::new(&format!("s{index}"), 1.0, 1).annotated("mode", "auto");
    let services: Vec<_> = (0..WORKLOADS).map(service).collect();
    crowd::create_all(cluster, "default", &services).await?;
    let gate = Gate::before(cluster).await?;
    let mut scaler = Scaler::start(&gate.kubeconfig(), free_port()?, &[]).await?;
    scaler.process.cap_memory(MEBIBYTES)?;
    scaler.process.wait_for_log("leading").await?;
    // First, so that the checkpoint that they overfill falls due meanwhile.
    callees_are_bounded(&scaler, &services).await?;

    for (bounds, replicas, at_once) in
        [("min-replicas=3", 3, 256), ("max-replicas=2 meshscale.dev/min-replicas=1", 2, 32)]
    {
        gate.lanes.scales.shut();
        let failed_before = failed_writes(&scaler).await?;
        kubectl(cluster, &format!("annotate --overwrite namespace default meshscale.dev/{bounds}")).await?;
        let mut looks_when_full = 0;
        eventually("the places for writes to stay full", async || {
            let begun = gate.lanes.scales.arrivals() + failed_before;
            let under_way = begun.saturating_sub(failed_writes(&scaler).await?);
            ensure!(under_way <= at_once, "{under_way} writes are under way");
            looks_when_full += usize::from(under_way == at_once);
            Ok((looks_when_full >= 5).then_some(()))
        })
        .await?;
        gate.lanes.scales.open();
        all_are_scaled_to(cluster, replicas).await?;
    }
    events_past_the_queue_are_only_logged(cluster, &gate, &scaler, &services).await?;
    let checkpoints = Api::<ConfigMap>::namespaced(cluster.client.clone(), "default");
    eventually("the checkpoint to be saved", async || {
        sleep(Duration::from_secs(1)).await;
        Ok(checkpoints.get_metadata_opt("meshscale-checkpoint").await?)
    })
    .await?;
    ensure!(scaler.process.log().contains("thinned the checkpoint to fit"));
    println!("{WORKLOADS} workloads take {:.0} MiB", resident_mebibytes(scaler.process.id())?);
    Idle::create(cluster, "default", "late").await?.follows_a_floor_of(2).await?;
    scaler.process.check_running()
}

async fn failed_writes(scaler: &Scaler) -> Result<usize> {
    let metrics = Client::default().get(scaler.http_port, "/metrics").await?;
    let mut lines = str::from_utf8(metrics.body())?.lines();
    let count = lines.find_map(|line| line.strip_prefix("meshscale_scale_write_failures_total "));
    Ok(count.context("no such metric")?.parse()?)
}

async fn all_are_scaled_to(cluster: &ControlPlane, replicas: i32) -> Result<()> {
    let api = Api::<Deployment>::namespaced(cluster.client.clone(), "default");
    eventually("the writes that had to wait", async || {
        sleep(Duration::from_secs(1)).await;
        let all = api.list(&ListParams::default()).await?;
        Ok(all
            .iter()
            .all(|it| it.spec.as_ref().and_then(|spec| spec.replicas) == Some(replicas))
            .then_some(()))
    })
    .await
}

async fn events_past_the_queue_are_only_logged(
    cluster: &ControlPlane,
    gate: &Gate,
    scaler: &Scaler,
    services: &[Service],
) -> Result<()> {
    gate.lanes.events.shut();
    // Only 16 of an object's mistakes are listed.
    let mistakes: Map<String, Value> =
        (0..20).map(|key| (format!("meshscale.dev/k{key}"), json!(""))).collect();
    let patch = kube::api::Patch::Merge(json!({"metadata": {"annotations": mistakes}}));
    let (api, params) =
        (Api::<Deployment>::namespaced(cluster.client.clone(), "default"), Default::default());
    let patches = stream::iter(services).map(|service| api.patch(&service.name, &params, &patch));
    patches.buffer_unordered(8).try_collect::<Vec<_>>().await?;
    let lines = |text: &str| scaler.process.log().matches(text).count();
    let told = 16 * WORKLOADS;
    eventually("each to be logged", async || Ok((lines("InvalidAnnotation") == told).then_some(()))).await?;
    // Each that timed out has made room for another.
    eventually("those past the queue to be dropped", async || {
        Ok((lines("dropped an Event") + lines("cannot write an Event") >= told - 4096).then_some(()))
    })
    .await?;
    ensure!(lines("dropped an Event") > 0);
    gate.lanes.events.open();
    eventually("the rest to be written", async || Ok((gate.lanes.events.arrivals() >= 4096).then_some(())))
        .await
}

async fn callees_are_bounded(scaler: &Scaler, services: &[Service]) -> Result<()> {
    let (client, mut random) = (Client::sidecar(), Pcg64::seed_from_u64(1));
    let counts = crowd::record("default", &services[0].clone().calling(&["any"]), &mut random).remove(0);
    // Each report names a full set of new callees, in names that do not compress.
    let mut report = async |service: &Service, sequence| {
        let callee = |_| Callee {
            name: Alphanumeric.sample_string(&mut random, limits::NAME_BYTES),
            ..counts.callees[0].clone()
        };
        let (pod, callees) = (format!("{}-0", service.name), (0..limits::CALLEES).map(callee).collect());
        let report = Report { pod, sequence, callees, ..counts.clone() };
        let answer = crowd::deliver(&client, scaler.reports_port, "default", report.to_bytes()).await?;
        ensure!(answer.status() == 200, "{answer:?}");
        Ok(())
    };
    for service in services {
        report(service, 1).await?;
    }
    for sequence in 2..5 {
        sleep(Duration::from_secs(1)).await;
        report(&services[0], sequence).await?;
    }
    let detail = Client::default().get(scaler.http_port, "/api/v1/workloads/default/s0").await?;
    let detail: Value = serde_json::from_slice(detail.body())?;
    assert_eq!(detail[0]["decision"]["evidence"]["callees"].as_array().map(Vec::len), Some(256));
    Ok(())
}
