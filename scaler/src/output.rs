//! The `-o` option that every command with a result takes.

use std::io::Write;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Unlike `println!`, this does not panic when the reader of a pipe has gone.
pub fn print_json(result: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(result)?)?)
}
