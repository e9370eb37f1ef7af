//! The `meshscale` command.

mod check;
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
enum Command {
    /// Lint the annotations in manifests, offline. Exits 1 on an error
    Check(check::Args),
}

fn execute(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Command::Check(args) => check::execute(args),
    }
}

fn main() -> ExitCode {
    execute(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
