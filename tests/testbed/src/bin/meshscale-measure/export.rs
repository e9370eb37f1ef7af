//! Runs the demo application through a surge, exports it, and simulates what was exported.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use meshscale_testbed::operator::Operator;
use meshscale_testbed::{LocalMesh, application};
use serde_json::Value;

/// Requests a second, and for how many seconds.
const PHASES: [(f64, u32); 4] = [(30.0, 40), (200.0, 80), (120.0, 50), (30.0, 50)];
const TOLERANCE: f64 = 0.2;

pub async fn measure() -> Result<bool> {
    let services = application::demo(Duration::from_millis(250));
    let mesh = LocalMesh::start(&services, &application::DEMO_ANNOTATIONS).await?;
    let (scaler, operator) = (mesh.start_scaler(&[]).await?, Operator::of(&mesh.control_plane)?);
    println!("The dashboard is at http://127.0.0.1:{}/", scaler.http_port);
    let (load, began) = (mesh.load("front", PHASES[0].0), Instant::now());
    let mut counts = vec![Vec::new(); services.len()];
    for (rate, seconds) in PHASES {
        load.set_rate(rate);
        for _ in 0..seconds {
            tokio::time::sleep_until((began + Duration::from_secs(counts[0].len() as u64 + 1)).into()).await;
            for (service, counts) in services.iter().zip(&mut counts) {
                counts.push(mesh.replicas(&service.name).await?);
            }
        }
    }
    let line = "meshscale export > live.yaml; meshscale simulate live.yaml -s auto -o json";
    let score: Value = serde_json::from_str(&operator.runs(line).await?)?;
    let seconds = score["scoredSeconds"].as_f64().context("no score")?;

    println!(
        "Over the last {seconds} s:\nservice  mean replicas: live  simulated   error   peak: live  simulated"
    );
    let mut is_met = true;
    for (service, counts) in services.iter().zip(counts) {
        let (live, score) =
            (&counts[counts.len().saturating_sub(seconds as usize)..], &score["services"][&service.name]);
        let live_mean = f64::from(live.iter().sum::<u32>()) / live.len() as f64;
        // A pod requests a core for each worker.
        let simulated =
            score["coreHours"].as_f64().context("no cores")? * 3_600.0 / seconds / service.workers as f64;
        let (error, peak) = (simulated / live_mean - 1.0, live.iter().max().unwrap_or(&0));
        let simulated_peak = score["peakReplicas"].to_string();
        println!(
            "{:<8}{live_mean:>20.2}{simulated:>11.2}{:>+7.0}%{peak:>13}{simulated_peak:>11}",
            service.name,
            100.0 * error
        );
        is_met &= error.abs() <= TOLERANCE;
    }
    print!("{}", operator.runs("sed -n '/^services/,$p' live.yaml").await?);
    println!("Goal: each service's mean within {:.0}%.", 100.0 * TOLERANCE);
    Ok(is_met)
}
