//! One scenario at fixed replicas, on the local mesh and in the simulator.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use meshscale_sim::Scenario;
use meshscale_testbed::LocalMesh;
use meshscale_testbed::application::Service;
use meshscale_testbed::load::percentile;
use serde_json::{Map, Value, json};

const RATE: f64 = 70.0;
const DURATION: Duration = Duration::from_secs(120);
const TOLERANCE: f64 = 0.15;

/// Serial and parallel calls, with pods 58% to 70% busy.
fn services() -> [Service; 4] {
    [
        Service::new("front", 20.0, 1).with_replicas(2).calling(&["cart"]).calling(&["stock", "offers"]),
        Service { cv: 1.0, ..Service::new("cart", 40.0, 2).with_replicas(2) },
        Service::new("stock", 25.0, 1).with_replicas(3),
        Service { cv: 0.8, ..Service::new("offers", 35.0, 4) },
    ]
}

fn scenario() -> Result<Scenario> {
    let describe = |service: Service| {
        let step = |callees: &Vec<String>| json!({"parallel": callees.iter().map(|to| json!({"to": to})).collect::<Value>()});
        let description = json!({
            "work": format!("{}ms", service.work_millis),
            "cv": service.cv,
            "workers": service.workers,
            "cpu": service.workers,
            "startup": format!("{}s", service.startup_seconds),
            "replicas": {"initial": service.replicas, "min": service.replicas, "max": service.replicas},
            "calls": service.calls.iter().map(step).collect::<Value>(),
        });
        (service.name, description)
    };
    let scenario = json!({
        "duration": "1h",
        "warmup": "1m",
        "slo": {"service": "front", "percentile": 90, "latency": "1s"},
        "load": {"points": [[0, RATE]]},
        "services": services().into_iter().map(describe).collect::<Map<_, _>>(),
    });
    Ok(Scenario::parse("fidelity", &scenario.to_string(), Path::new("."))?)
}

pub async fn measure() -> Result<bool> {
    println!(
        "Latency at {RATE} requests a second and fixed replicas, for {} s on the local mesh",
        DURATION.as_secs()
    );
    let simulated = meshscale_sim::run(&scenario()?, &"fixed".parse()?).score.entries.remove(0);
    let mesh = LocalMesh::start(&services(), &[]).await?;
    let load = mesh.load("front", RATE);
    tokio::time::sleep(Duration::from_secs(5)).await;
    load.take();
    tokio::time::sleep(DURATION).await;
    let samples = load.finish().await;
    ensure!(samples.iter().all(|sample| sample.is_ok), "requests failed");

    let mut is_met = true;
    for (share, simulated) in [(0.5, simulated.p50_ms), (0.9, simulated.p90_ms), (0.99, simulated.p99_ms)] {
        let real = percentile(samples.iter().map(|sample| sample.latency), share).context("no requests")?;
        let real = real.as_secs_f64() * 1000.0;
        let error = simulated / real - 1.0;
        println!(
            "P{:<3} local mesh {real:6.1} ms   simulator {simulated:6.1} ms   {:+.1}%",
            share * 100.0,
            error * 100.0
        );
        is_met &= error.abs() <= TOLERANCE;
    }
    println!("Goal: within {}%.", TOLERANCE * 100.0);
    Ok(is_met)
}
