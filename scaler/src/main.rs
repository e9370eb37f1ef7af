//! The `meshscale` command.

#[expect(dead_code, reason = "no command prints yet")]
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Write your latency target on a Deployment; meshscale keeps it with the fewest cores.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

fn execute(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {}
}

fn main() -> ExitCode {
    execute(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
