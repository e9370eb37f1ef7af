//! The time from a surge reaching Envoy to the write of a higher count.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use meshscale_testbed::LocalMesh;
use meshscale_testbed::application::Service;
use meshscale_testbed::load::percentile;

/// Each is surged once, since a second surge would be expected.
const SERVICES: u32 = 7;
const RATE: f64 = 25.0;
const CALM: Duration = Duration::from_secs(60);
const GIVE_UP: Duration = Duration::from_secs(15);
const GOAL: Duration = Duration::from_secs(2);

pub async fn measure() -> Result<bool> {
    println!(
        "From a step of {RATE} to {} requests a second, to a higher count in the API server",
        3.0 * RATE
    );
    let service = |number| Service::new(&format!("s{number}"), 40.0, 2).annotated("slo", "p90 < 250ms");
    let services: Vec<_> = (0..SERVICES).map(service).collect();
    let mesh = LocalMesh::start(&services, &[("min-replicas", "1"), ("max-replicas", "3")]).await?;
    let _scaler = mesh.start_scaler(&[]).await?;
    let loads: Vec<_> = services.iter().map(|service| mesh.load(&service.name, RATE)).collect();
    tokio::time::sleep(CALM).await;

    let (mut times, start) = (Vec::new(), Instant::now());
    for (number, (service, load)) in (0..).zip(services.iter().zip(loads)) {
        // Each surge comes at another moment of the scaler's second.
        tokio::time::sleep_until((start + number * (GIVE_UP + Duration::from_secs(1) / SERVICES)).into())
            .await;
        let (before, began) = (mesh.replicas(&service.name).await?, Instant::now());
        load.set_rate(3.0 * RATE);
        while mesh.replicas(&service.name).await? <= before && began.elapsed() < GIVE_UP {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        times.push(began.elapsed());
    }
    let median = percentile(times.iter().copied(), 0.5).context("no surge was timed")?;
    println!("{times:.1?}: the median is {median:.1?}.\nGoal: at most {GOAL:?}.");
    Ok(median <= GOAL)
}
