//! `make bench`: measurements on real Envoy that need a quiet machine. Each fails if it misses its goal.

mod capacity;
mod cost;
mod export;
mod fidelity;
mod reaction;
mod scale;
mod soak;
mod step;
mod thousand;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measurement {
    /// The CPU that the filter adds to a request, beside an empty filter and one in Lua.
    Cost,
    /// Latency on the local mesh against the simulator's.
    Fidelity,
    /// Learned capacity against the truth.
    Capacity,
    /// The answer to a threefold step in load on five tiers.
    Step,
    /// The time from a surge to the write of a higher count.
    Reaction,
    /// The scaler's CPU and memory with 100, 1,000 and 10,000 pods.
    Scale,
    /// Replicas in a simulation of the exported demo application, against those that it had live.
    Export,
    /// With 1,000 services: the time of `status`, of the dashboard, and of a write while another hangs.
    Thousand,
    /// Memory and failed requests over a long run with restarts.
    Soak,
}

#[derive(Parser)]
struct Arguments {
    /// All but the soak, unless some are named.
    measurements: Vec<Measurement>,
    #[arg(long, default_value_t = 30)]
    soak_minutes: u64,
}

async fn measure(Arguments { mut measurements, soak_minutes }: Arguments) -> Result<ExitCode> {
    if measurements.is_empty() {
        measurements.extend(Measurement::value_variants().iter().filter(|&&each| each != Measurement::Soak));
    }
    let mut code = ExitCode::SUCCESS;
    for measurement in measurements {
        let is_met = match measurement {
            Measurement::Cost => cost::measure().await?,
            Measurement::Fidelity => fidelity::measure().await?,
            Measurement::Capacity => capacity::measure().await?,
            Measurement::Step => step::measure().await?,
            Measurement::Reaction => reaction::measure().await?,
            Measurement::Scale => scale::measure().await?,
            Measurement::Export => export::measure().await?,
            Measurement::Thousand => thousand::measure().await?,
            Measurement::Soak => soak::measure(Duration::from_secs(60 * soak_minutes)).await?,
        };
        println!("{}\n", if is_met { "The goal is met." } else { "The goal is MISSED." });
        code = if is_met { code } else { ExitCode::FAILURE };
    }
    Ok(code)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    meshscale_testbed::process::until_interrupted(measure(Arguments::parse())).await
}
