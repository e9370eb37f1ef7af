//! `make bench`: measurements on real Envoy that need a quiet machine. Each fails if it misses its goal.

mod capacity;
mod cost;
mod fidelity;
mod scale;
mod step;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, ValueEnum)]
enum Measurement {
    /// The CPU that the filter adds to a request, beside an empty filter and one in Lua.
    Cost,
    /// Latency on the local mesh against the simulator's.
    Fidelity,
    /// Learned capacity against the truth.
    Capacity,
    /// The answer to a threefold step in load on five tiers.
    Step,
    /// The scaler's CPU and memory with 100, 1,000 and 10,000 pods.
    Scale,
}

#[derive(Parser)]
struct Arguments {
    /// All of them, unless some are named.
    measurements: Vec<Measurement>,
}

async fn measure(measurements: &[Measurement]) -> Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    for measurement in measurements {
        let is_met = match measurement {
            Measurement::Cost => cost::measure().await?,
            Measurement::Fidelity => fidelity::measure().await?,
            Measurement::Capacity => capacity::measure().await?,
            Measurement::Step => step::measure().await?,
            Measurement::Scale => scale::measure().await?,
        };
        println!("{}\n", if is_met { "The goal is met." } else { "The goal is MISSED." });
        code = if is_met { code } else { ExitCode::FAILURE };
    }
    Ok(code)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let named = Arguments::parse().measurements;
    let measurements = if named.is_empty() { Measurement::value_variants() } else { &named };
    meshscale_testbed::process::until_interrupted(measure(measurements)).await
}
