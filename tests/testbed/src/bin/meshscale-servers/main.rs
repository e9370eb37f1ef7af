//! `make bench-servers`: real servers under real CPU quotas, beside the simulator and the real HPA.

mod comparison;
mod machine;
mod measurement;
mod metrics_api;
mod phases;
mod slo;
mod traffic;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use meshscale_testbed::servers::Server;

use crate::measurement::Measurement;
use crate::phases::Autoscaler;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Measure each server at fixed replicas, and compare the simulator with that.
    Fidelity,
    /// Compare the simulator with the last measurements, without running a server.
    Compare,
    /// Steady load, a doubling, a rollout and a lost pod, under meshscale and under the HPA.
    Phases,
}

#[derive(Parser)]
struct Arguments {
    /// All, unless some are named.
    #[arg(value_delimiter = ',')]
    servers: Vec<Server>,
    #[arg(long = "part", value_delimiter = ',', default_value = "fidelity,phases")]
    parts: Vec<Part>,
    /// Those that are named go through the phases side by side. One alone needs about half the CPU.
    #[arg(long, value_delimiter = ',', default_value = "meshscale,hpa")]
    under: Vec<Autoscaler>,
    /// Seconds of the steady phase, and of each load at fixed replicas.
    #[arg(long, default_value = "300", value_parser = whole_windows)]
    steady: Duration,
    /// Seconds of each other phase.
    #[arg(long, default_value = "120", value_parser = whole_windows)]
    phase: Duration,
    /// Times to go through the phases, each with other arrivals.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    runs: u64,
    /// Servers to run side by side.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    at_once: u8,
}

fn whole_windows(text: &str) -> Result<Duration, String> {
    let window = slo::WINDOW.as_secs();
    let seconds = text.parse::<u64>().ok().filter(|it| (1..=86_400).contains(it) && it % window == 0);
    seconds.map(Duration::from_secs).ok_or(format!("give seconds, as a multiple of {window} up to a day"))
}

/// Fails if the simulator misses its goal, or if a run was starved.
async fn run(
    Arguments { mut servers, parts, mut under, steady, phase, runs, at_once }: Arguments,
) -> Result<ExitCode> {
    let all = Server::value_variants().iter().copied();
    servers = all.filter(|server| servers.is_empty() || servers.contains(server)).collect();
    under = Autoscaler::value_variants().iter().copied().filter(|it| under.contains(it)).collect();
    let mut is_sound = true;
    for part in parts {
        for batch in servers.chunks(at_once.into()) {
            match part {
                Part::Fidelity => {
                    let (measurements, cpu) = measurement::measure(batch, steady).await?;
                    for measurement in measurements {
                        if !cpu.was_starved() {
                            measurement.save()?;
                        }
                        is_sound &= comparison::compare(&measurement)?;
                    }
                    println!("{cpu}\n");
                    is_sound &= !cpu.was_starved();
                }
                Part::Compare => {
                    for &server in batch {
                        is_sound &= comparison::compare(&Measurement::load(server)?)?;
                    }
                }
                Part::Phases => {
                    for run in 1..=runs {
                        let cpu = phases::run(batch, &under, run, [steady, phase, phase, phase]).await?;
                        println!("{cpu}\n");
                        is_sound &= !cpu.was_starved();
                    }
                }
            }
        }
    }
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// With several threads, the load goes on while the stand-in kubelet starts a process.
#[tokio::main]
async fn main() -> Result<ExitCode> {
    meshscale_testbed::process::until_interrupted(run(Arguments::parse())).await
}
