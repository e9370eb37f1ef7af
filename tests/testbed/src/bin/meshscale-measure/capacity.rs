//! The capacity that the scaler learns through two-worker Envoys, with no load test.

use std::time::Duration;

use anyhow::{Context, Result};
use meshscale_testbed::LocalMesh;
use meshscale_testbed::application::Service;

const RATE: f64 = 50.0;
const DURATION: Duration = Duration::from_secs(90);
const TOLERANCE: f64 = 0.2;

/// Pods are 40% to 60% busy.
fn services() -> [Service; 6] {
    [
        Service::new("serial", 20.0, 2)
            .calling(&["parallel"])
            .calling(&["leaf-1"])
            .annotated("slo", "p90 < 1s"),
        Service::new("parallel", 24.0, 2).calling(&["mixed", "leaf-4"]),
        Service::new("mixed", 16.0, 1).with_replicas(2).calling(&["leaf-2", "leaf-4"]).calling(&["leaf-2"]),
        Service::new("leaf-1", 20.0, 1).with_replicas(2),
        Service { cv: 1.0, ..Service::new("leaf-2", 10.0, 2) },
        Service::new("leaf-4", 24.0, 4),
    ]
}

pub async fn measure() -> Result<bool> {
    println!("Capacity of a pod, in requests a second, after {} s at {RATE} a second", DURATION.as_secs());
    let mesh = LocalMesh::start(&services(), &[("mode", "recommend")]).await?;
    let scaler = mesh.start_scaler(&[]).await?;
    let _load = mesh.load("serial", RATE);
    tokio::time::sleep(DURATION).await;

    let mut is_met = true;
    for service in services() {
        let evidence = scaler.decision(&service.name).await?.context("no decision")?.evidence;
        let (truth, learned) = (service.capacity(), evidence.capacity_per_pod.unwrap_or(f64::NAN));
        let error = learned / truth - 1.0;
        println!(
            "{:<9} true {truth:6.1}   learned {learned:6.1}   {:+5.1}%   workers {} learned as {}{}",
            service.name,
            error * 100.0,
            service.workers,
            evidence.workers.unwrap_or_default(),
            if evidence.capacity_is_lower_bound { "   (a lower bound)" } else { "" },
        );
        is_met &= error.abs() <= TOLERANCE;
    }
    println!("Goal: within {}%.", TOLERANCE * 100.0);
    Ok(is_met)
}
