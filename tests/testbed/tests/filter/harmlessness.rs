//! No request fails, whatever becomes of the scaler or of the module.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::Full;
use meshscale_report::{Reply, Role};
use meshscale_testbed::collector::{Answer, Collector};
use meshscale_testbed::http::{Client, request};
use meshscale_testbed::istio::Patches;
use meshscale_testbed::load::Load;
use meshscale_testbed::process::{free_port, resident_mebibytes};
use meshscale_testbed::{eventually, tools};

use crate::{Pod, on_each_envoy, prepare};

on_each_envoy!(
    with_the_scaler_dead_slow_or_confused,
    with_no_cluster_for_the_scaler,
    with_a_broken_module_or_configuration,
    while_the_module_is_upgraded,
);

/// Returns how many requests there were.
async fn assert_none_failed(load: Load) -> u64 {
    let samples = load.finish().await;
    assert!(samples.len() > 20);
    assert_eq!(samples.iter().filter(|sample| !sample.is_ok).count(), 0);
    samples.len() as u64
}

async fn with_the_scaler_dead_slow_or_confused(version: &str) -> Result<()> {
    let port = free_port()?;
    let (launch, _upstream) = prepare(version, Role::Sidecar, &Patches::shipped(port)?).await?;
    let envoy = launch.start().await?;
    let load = Load::start(envoy.proxy.inbound_port, "front", 50.0);
    envoy.process.wait_for_log("meshscale cannot report").await?;

    let collector = Collector::start_on(port).await?;
    for answer in [
        Answer::With(StatusCode::OK, vec![0xff; 100]),
        Answer::With(StatusCode::OK, vec![0; 3_000_000]),
        Answer::With(
            StatusCode::INTERNAL_SERVER_ERROR,
            Reply { interval_seconds: 60, ..Reply::default() }.to_bytes(),
        ),
        Answer::Never,
    ] {
        collector.answer(answer);
        collector.next_reports(1).await?;
    }
    collector.answer(Reply::default());
    let after = collector.next_reports(2).await?;
    assert!(after[0].interval_micros > 1_000_000, "only one report may be in flight");
    assert!(after.iter().all(|report| report.inbound.arrivals > 0));
    assert_none_failed(load).await;
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_is_flat_under_a_hundred_thousand_paths_and_hosts_and_a_stalled_scaler() -> Result<()> {
    let (pod, client) = (Pod::start("1.40", Role::Sidecar).await?, Client::http2());
    // With a path to ignore, the filter reads each request's.
    pod.collector.answer(Reply { ignore_paths: vec!["/healthz".into()], ..Reply::default() });
    pod.collector.next_reports(3).await?;
    pod.collector.answer(Answer::Never);
    let send = async |numbers: std::ops::Range<u32>| {
        let requests = stream::iter(numbers).map(async |number| {
            let head = request(pod.inbound(), &format!("/items/{number}"))
                .header("host", format!("h{number}.example"));
            let status =
                client.send(head.header("x-bytes", &b"\xff\xfe"[..]).body(Full::default())?).await?.status();
            anyhow::ensure!(status == 200, "request {number} got {status}");
            Ok(())
        });
        requests.buffer_unordered(64).try_collect::<()>().await?;
        resident_mebibytes(pod.envoy.process.id())
    };
    let (early, late) = (send(0..20_000).await?, send(20_000..100_000).await?);
    println!("Envoy held {early:.1} MiB after 20,000 requests, and {late:.1} MiB after 100,000");
    // Keeping forty bytes of each request would show.
    assert!(late - early < 3.0, "from {early} MiB to {late} MiB");
    Ok(())
}

async fn with_no_cluster_for_the_scaler(version: &str) -> Result<()> {
    let mut patches = Patches::shipped(free_port()?)?;
    patches.cluster["name"] = "another".into();
    let (launch, _upstream) = prepare(version, Role::Sidecar, &patches).await?;
    let envoy = launch.start().await?;
    let load = Load::start(envoy.proxy.outbound_port, "cart", 50.0);
    envoy.process.wait_for_log("the cluster is missing").await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_none_failed(load).await;
    assert_eq!(envoy.process.log().matches("meshscale cannot report").count(), 1);
    Ok(())
}

async fn with_a_broken_module_or_configuration(version: &str) -> Result<()> {
    let collector = Collector::start().await?;
    let good = Patches::shipped(collector.port)?;
    let (mut not_wasm, mut misconfigured) = (good.clone(), good.clone());
    not_wasm.set_module(b"not a module");
    misconfigured.plugin()["configuration"]["value"] = r#"{"clusterr": 1"#.into();

    // This Envoy crashes on such a CPU if its first module loads after its workers have started.
    let has_protection_keys = std::fs::read_to_string("/proc/cpuinfo").is_ok_and(|it| it.contains(" ospke"));
    let (first, second) = if version.contains("1.36") && has_protection_keys {
        writeln!(
            std::io::stderr(),
            "skipped: a first module on a running Envoy 1.36, which crashes on this CPU"
        )?;
        (&misconfigured, &not_wasm)
    } else {
        (&not_wasm, &misconfigured)
    };
    let (launch, _upstream) = prepare(version, Role::Sidecar, first).await?;
    let envoy = launch.start().await?;
    let load = Load::start(envoy.proxy.inbound_port, "front", 50.0);
    tokio::time::sleep(Duration::from_secs(1)).await;
    envoy.publish_extension(second)?;
    envoy.process.wait_for_log("Failed to load Wasm code").await?;
    envoy.process.wait_for_log("its configuration must be JSON").await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(collector.reports()?.is_empty());

    envoy.publish_extension(&good)?;
    collector.total_when("the good module to count", |total| total.inbound.successes() > 0).await?;
    assert_none_failed(load).await;
    Ok(())
}

async fn while_the_module_is_upgraded(version: &str) -> Result<()> {
    let pod = Pod::start(version, Role::Sidecar).await?;
    let load = Load::start(pod.inbound(), "front", 100.0);
    let mut patches = Patches::shipped(pod.collector.port)?;
    for release in [b'2', b'3'] {
        // A custom section makes it another module.
        patches.set_module(&[&std::fs::read(tools::filter()?)?[..], &[0, 2, 1, release]].concat());
        let reloads = pod.envoy.stats("meshscale.config_reload").await?;
        pod.envoy.publish_extension(&patches)?;
        eventually("the upgrade", async || {
            Ok((pod.envoy.stats("meshscale.config_reload").await? != reloads).then_some(()))
        })
        .await?;
        pod.collector.next_reports(3).await?;
    }
    let sent = assert_none_failed(load).await;

    // The old VMs must have left, or the scaler would take them for dead and never shrink this workload.
    pod.wait_for_three_vms().await?;
    let last = pod.collector.next_reports(4).await?;
    assert!(
        last[0].workers.iter().zip(&last[3].workers).all(|(before, after)| after.sequence > before.sequence)
    );
    let total = pod.collector.total()?;
    assert_eq!((total.inbound.arrivals, total.inbound.successes(), total.inbound.in_flight), (sent, sent, 0));
    Ok(())
}
