//! A threefold step in load on a chain of five tiers: do all grow at once, and to the right size?

use std::time::{Duration, Instant};

use anyhow::Result;
use meshscale_testbed::LocalMesh;
use meshscale_testbed::application::Service;

const TIERS: usize = 5;
/// Low, with long work, so that forty Envoys do not queue for the machine's own cores.
const RATE: f64 = 20.0;
const STARTUP_SECONDS: f64 = 5.0;
const BEFORE: Duration = Duration::from_secs(120);
const AFTER: Duration = Duration::from_secs(150);
const FIRST_ASK: Duration = Duration::from_secs(3);
const FULL_ASK: Duration = Duration::from_secs(10);

fn services() -> Vec<Service> {
    let tier = |number: usize| {
        let service =
            Service::new(&format!("tier-{number}"), 100.0 + 10.0 * number as f64, 2).with_replicas(2);
        let service = Service { startup_seconds: STARTUP_SECONDS, ..service };
        let service = if number == 1 { service.annotated("slo", "p90 < 1800ms") } else { service };
        if number < TIERS { service.calling(&[&format!("tier-{}", number + 1)]) } else { service }
    };
    (1..=TIERS).map(tier).collect()
}

pub async fn measure() -> Result<bool> {
    println!("Replicas asked for, after a step from {RATE} to {} requests a second", 3.0 * RATE);
    let services = services();
    let mesh =
        LocalMesh::start(&services, &[("mode", "auto"), ("min-replicas", "1"), ("max-replicas", "15")])
            .await?;
    let _scaler = mesh.start_scaler(&[]).await?;
    let load = mesh.load("tier-1", RATE);
    tokio::time::sleep(BEFORE).await;

    let mut histories = vec![Vec::new(); TIERS];
    let began = Instant::now();
    while began.elapsed() < AFTER {
        for (service, history) in services.iter().zip(&mut histories) {
            history.push((began.elapsed(), mesh.replicas(&service.name).await?));
        }
        if histories[0].len() == 1 {
            load.set_rate(3.0 * RATE);
        }
        tokio::time::sleep(Duration::from_millis(if began.elapsed() < FULL_ASK { 100 } else { 1000 })).await;
    }

    println!(
        "{:<8}{:>7}{:>13}{:>9}{:>7}{:>7}{:>9}",
        "", "before", "first asked", "by 10 s", "peak", "final", "allowed"
    );
    let mut is_met = true;
    for (service, history) in services.iter().zip(&histories) {
        let most_by =
            |limit| history.iter().filter(|(at, _)| *at <= limit).map(|&(_, count)| count).max().unwrap_or(0);
        let (before, settled, asked) = (history[0].1, history[history.len() - 1].1, most_by(FULL_ASK));
        let first = history.iter().find(|&&(_, count)| count > before).map_or(AFTER, |&(at, _)| at);
        // Requests pile up until the first new pods are ready, and may be worked off in as long again.
        let backlog_pods = (3.0 * RATE / service.capacity() - f64::from(before)).max(0.0);
        let slack = (0.15 * f64::from(settled)).max(1.0);
        let allowed =
            (f64::from(settled) - slack).ceil()..=(f64::from(settled) + slack + backlog_pods.ceil()).floor();
        println!(
            "{:<8}{before:>7}{:>11.1} s{asked:>9}{:>7}{settled:>7}{:>9}",
            service.name,
            first.as_secs_f64(),
            most_by(Duration::MAX),
            format!("{}-{}", allowed.start(), allowed.end()),
        );
        is_met &= first <= FIRST_ASK && allowed.contains(&asked.into());
    }
    println!(
        "Goal: each is asked to grow within 3 s, and within 10 s for its final size, plus what the backlog needs."
    );
    Ok(is_met)
}
