//! The `meshscale` command.

mod check;
mod connection;
mod output;
mod run;
mod watch;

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
    /// Run the scaler: take reports, decide and resize
    Run(Box<run::Args>),
    /// Lint the annotations in manifests, offline. Exits 1 on an error
    Check(check::Args),
}

fn execute(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Command::Run(args) => run::execute(*args),
        Command::Check(args) => check::execute(args),
    }
}

fn main() -> ExitCode {
    execute(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
