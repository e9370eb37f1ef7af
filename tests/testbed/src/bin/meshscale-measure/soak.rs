//! A long run with swinging load, while pods, the scaler and the API server are killed in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use meshscale_testbed::application::Service;
use meshscale_testbed::process::{Signal, resident_mebibytes};
use meshscale_testbed::{LocalMesh, Scaler};

/// Each turn brings one disturbance. The scaler that runs last lives for half the run, to show its memory.
const TURN: Duration = Duration::from_secs(20);
const RATES: [f64; 4] = [30.0, 50.0, 70.0, 50.0];
/// Memory may end this much above its peak early on.
const GROWTH: f64 = 1.15;

async fn restart(mesh: &LocalMesh, mut scaler: Scaler, signal: Signal) -> Result<Scaler> {
    scaler.process.signal(signal)?;
    scaler.process.exit_status().await?;
    mesh.start_scaler(&[]).await
}

pub async fn measure(duration: Duration) -> Result<bool> {
    println!("Soaking for {} minutes", duration.as_secs() / 60);
    let services = [
        Service::new("front", 30.0, 2)
            .with_replicas(2)
            .calling(&["cart", "stock"])
            .annotated("slo", "p90 < 400ms"),
        Service::new("cart", 40.0, 1).with_replicas(3),
        Service::new("stock", 50.0, 2).with_replicas(2),
    ];
    let mut mesh = LocalMesh::start(&services, &[("mode", "auto"), ("max-replicas", "8")]).await?;
    let mut scaler = mesh.start_scaler(&[]).await?;
    let (load, began) = (mesh.load("front", RATES[0]), Instant::now());
    let (mut gateway_memory, mut scaler_memory) = (Vec::new(), Vec::new());
    let (mut requests, mut failed) = (0, 0);
    for turn in (0..).take_while(|_| began.elapsed() < duration) {
        load.set_rate(RATES[turn / 2 % RATES.len()]);
        match turn % 7 {
            2 | 5 if began.elapsed() < duration / 2 => {
                scaler =
                    restart(&mesh, scaler, if turn % 7 == 2 { Signal::KILL } else { Signal::TERM }).await?;
                scaler_memory.clear();
            }
            3 => mesh.control_plane.restart_api_server().await?,
            _ => {
                let pod = mesh
                    .proxies(&services[turn % services.len()].name)?
                    .pop()
                    .context("no pod is ready")?
                    .pod;
                mesh.control_plane
                    .kubectl(&["delete", "pod", "--wait=false", "--ignore-not-found", &pod])
                    .await?;
            }
        }
        tokio::time::sleep(TURN).await;
        scaler.process.check_running()?;
        let samples = load.take();
        let failures: Vec<_> =
            samples.iter().filter(|sample| !sample.is_ok).map(|sample| sample.latency).collect();
        if let Some(quickest) = failures.iter().min() {
            let (count, at) = (failures.len(), began.elapsed().as_secs());
            println!(
                "In turn {turn}, up to second {at}: {count} requests failed, the quickest after {quickest:.1?}"
            );
        }
        (requests, failed) = (requests + samples.len(), failed + failures.len());
        gateway_memory.push(resident_mebibytes(mesh.gateway_process_id()?)?);
        scaler_memory.push(resident_mebibytes(scaler.process.id())?);
    }

    let samples = load.finish().await;
    (requests, failed) =
        (requests + samples.len(), failed + samples.iter().filter(|sample| !sample.is_ok).count());
    let events = mesh.scaler_events().await?;
    let changes = events.iter().filter(|event| event.reason.as_deref() == Some("Scaled")).count();
    println!("{requests} requests, of which {failed} failed; {changes} changes of replicas");
    let mut is_met = failed == 0 && changes > 0;
    for (name, memory) in [("The gateway's Envoy", gateway_memory), ("The scaler", scaler_memory)] {
        let early = memory[..memory.len().div_ceil(2)].iter().copied().fold(0.0, f64::max);
        let last = *memory.last().context("the run was too short")?;
        println!("{name}: at most {early:.1} MiB in the first half of its life, {last:.1} MiB at the end");
        is_met &= last <= GROWTH * early;
    }
    println!("Goal: no failed request, and flat memory.");
    Ok(is_met)
}
