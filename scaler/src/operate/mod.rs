//! The commands with which an operator sees, questions and stops a running scaler.

mod doctor;
mod explain;
mod export;
mod hand_back;
mod pause;
mod restore;
mod status;
mod tunnel;

use std::io::Write;
use std::process::ExitCode;

use k8s_openapi::api::core::v1::Namespace;

use crate::connection::within;
use crate::output::Format;
use crate::remote::{Remote, RemoteArgs, TIMEOUT};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each workload's latency, load and replicas
    Status(status::Args),
    /// Say why a workload has the replicas that it has
    Explain(explain::Args),
    /// Find what is wrong with the install, and how to fix it. Exits 1 on a fault
    Doctor(Selection),
    /// Serve the scaler's dashboard on this machine
    Dashboard(tunnel::Args),
    /// Stop shrinking, or all changes, in a namespace or everywhere
    #[command(mut_arg("namespace", without_a_default))]
    Pause(pause::Args),
    /// End a pause
    #[command(mut_arg("namespace", without_a_default))]
    Resume(Selection),
    /// Print what was learned of a live application as a scenario, with the history of its load
    Export(export::Args),
    /// Restore pods' original sizes, and print HPAs that take over from meshscale when applied
    HandBack(hand_back::Args),
}

/// For the commands that call [`Selection::require_a_place`].
fn without_a_default(namespace: clap::Arg) -> clap::Arg {
    namespace.help("The workloads' namespace. This or -A is required")
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    remote: RemoteArgs,
    /// Every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Selection {
    async fn connect(&self) -> anyhow::Result<Remote> {
        self.remote.clone().connect().await
    }

    /// For a command that changes something, where the context's namespace would be a guess.
    fn require_a_place(&self) -> anyhow::Result<()> {
        let is_named = self.all_namespaces || self.remote.namespace.is_some();
        anyhow::ensure!(is_named, "name a namespace with -n, or all with -A");
        Ok(())
    }

    /// A typo must not pass for success. A user who may not read Namespaces is let through.
    async fn require_a_real_place(&self, remote: &Remote) -> anyhow::Result<()> {
        let (namespaces, name) = (kube::Api::<Namespace>::all(remote.client.clone()), &remote.namespace);
        let is_real =
            self.all_namespaces || !matches!(within(TIMEOUT, namespaces.get_opt(name)).await, Ok(None));
        anyhow::ensure!(is_real, "there is no namespace {name}");
        Ok(())
    }

    fn covers(&self, remote: &Remote, namespace: &str) -> bool {
        self.all_namespaces || remote.namespace == namespace
    }
}

pub fn execute(command: Command) -> anyhow::Result<ExitCode> {
    let outcome = crate::connection::block_on(async {
        match command {
            Command::Doctor(selection) => return doctor::execute(selection).await,
            Command::Status(args) => status::execute(args).await?,
            Command::Explain(args) => explain::execute(args).await?,
            Command::Dashboard(args) => tunnel::execute(args).await?,
            Command::Pause(args) => pause::pause(args).await?,
            Command::Resume(selection) => pause::resume(selection).await?,
            Command::Export(args) => export::execute(args).await?,
            Command::HandBack(args) => hand_back::execute(args).await?,
        }
        Ok(ExitCode::SUCCESS)
    });
    outcome.or_else(|error| match error.downcast_ref::<std::io::Error>() {
        // As in `meshscale status | head`.
        Some(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(ExitCode::SUCCESS),
        _ => Err(anyhow::Error::msg(crate::connection::cause(&error))),
    })
}

/// Names in a report come from the cluster's tenants, and must not drive the terminal.
fn say(text: impl AsRef<str>) -> std::io::Result<()> {
    writeln!(
        std::io::stdout(),
        "{}",
        text.as_ref().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
    )
}
