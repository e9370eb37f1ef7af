//! How many steps each of the Microscaler paper's searches takes to size one service among 15 replicas.
//!
//! `cargo run --release -p meshscale-sim --example searches`

use std::error::Error;
use std::path::Path;

use meshscale_sim::{Point, Scenario, run};

/// It starts overloaded on one replica. With a floor of 0, only latency that is too high starts a search.
fn scenario(rps: u32) -> Result<Scenario, Box<dyn Error>> {
    let yaml = format!(
        "duration: 30m\nslo: {{service: shop, percentile: 90, latency: 2s}}\nload: {{rps: {rps}}}
services: {{shop: {{work: 100ms, workers: 2, replicas: {{initial: 1, max: 15}}}}}}"
    );
    Ok(Scenario::parse("search", &yaml, Path::new(""))?)
}

/// The counts that it went through before it first rested for three minutes.
fn first_search(timeline: &[Point]) -> Vec<u32> {
    let (mut counts, mut changed) = (Vec::new(), None);
    for pair in timeline.windows(2).filter(|pair| pair[0].replicas != pair[1].replicas) {
        if changed.replace(pair[1].second).is_some_and(|before| pair[1].second - before > 180) {
            break;
        }
        counts.push(pair[1].replicas[0]);
    }
    counts
}

fn main() -> Result<(), Box<dyn Error>> {
    let searches = ["stepwise", "bayesian", "both"].map(|search| format!("printed:search={search},floor=0"));
    println!("{:34} {:>10} {:>16} {:>15}", "strategy", "mean steps", "ends on optimum", "ends too small");
    for strategy in searches {
        let (mut steps, mut optimal, mut too_small) = (0, 0, 0);
        // A pod serves 20 rps, so each load needs exactly `optimum` of them.
        let optima = 2..=14;
        for optimum in optima.clone() {
            let counts = first_search(&run(&scenario(20 * optimum - 12)?, &strategy.parse()?).timeline);
            steps += counts.len() as u32;
            optimal += u32::from(counts.last() == Some(&optimum));
            too_small += u32::from(counts.last() < Some(&optimum));
        }
        let runs = optima.count();
        println!(
            "{strategy:34} {:>10.1} {optimal:>10} of {runs} {too_small:>15}",
            f64::from(steps) / runs as f64
        );
    }
    Ok(())
}
