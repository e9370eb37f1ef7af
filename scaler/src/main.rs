//! The `meshscale` command.

mod agent;
mod bench;
mod check;
mod connection;
mod dashboard;
mod insight;
mod logging;
mod names;
mod operate;
mod output;
mod pauses;
mod plan;
#[cfg(test)]
mod reference;
mod remote;
mod run;
mod server;
mod simulate;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    /// Report what this node's containers use, for resizing in place
    Agent(agent::Args),
    /// Lint the annotations in manifests, offline. Exits 1 on an error
    Check(check::Args),
    #[command(flatten)]
    Operate(operate::Command),
    /// Try autoscalers on a scenario, in virtual time
    Simulate(simulate::Args),
    /// Compare with the HPA, KEDA and Knative at their best, over many scenarios
    Bench(bench::Args),
    /// Work out the replicas, cores and nodes that a request rate will need
    Plan(plan::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

fn execute(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Command::Run(args) => run::execute(*args),
        Command::Agent(args) => agent::execute(args),
        Command::Check(args) => check::execute(args),
        Command::Operate(command) => operate::execute(command),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "meshscale", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script).map(|()| ExitCode::SUCCESS)?)
        }
        Command::Simulate(args) => simulate::execute(args).map(|()| ExitCode::SUCCESS),
        Command::Plan(args) => plan::execute(args).map(|()| ExitCode::SUCCESS),
        Command::Bench(args) => bench::execute(args).map(|()| ExitCode::SUCCESS),
    }
}

fn main() -> ExitCode {
    execute(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
