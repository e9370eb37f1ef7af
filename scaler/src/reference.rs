//! Keeps the docs' flags in step with the code. `UPDATE_DOCS=1` rewrites `docs/commands.md`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::{Arg, Command, CommandFactory};

use crate::Cli;

const INTRODUCTION: &str = "# Commands

Every command and flag, as `--help` gives them. This page is written from the code by
`UPDATE_DOCS=1 cargo test -p meshscale --bin meshscale`, and a test fails when the two differ.
";
const SHARED_TITLE: &str = "Reaching the scaler";

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs")
}

fn row(arg: &Arg) -> String {
    let takes_value = arg.get_action().takes_values();
    let value = arg.get_value_names().filter(|_| takes_value).map(|names| names[0].to_string());
    let name = match (arg.get_long(), value) {
        (Some(long), Some(value)) => format!("`--{long} {value}`"),
        (Some(long), None) => format!("`--{long}`"),
        (None, value) => format!("`{}`", value.unwrap_or_default()),
    };
    let short = arg.get_short().map(|short| format!(", `-{short}`")).unwrap_or_default();
    let defaults = arg.get_default_values().iter().filter(|_| takes_value);
    let default: String = defaults.map(|value| format!("`{}`", value.display())).collect();
    let choices: Vec<_> = arg.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
    let notes = [
        arg.get_help().map(ToString::to_string),
        (!choices.is_empty()).then(|| format!("One of {}", choices.join(", "))),
        arg.get_env().map(|name| format!("Also read from `{}`", name.display())),
    ];
    format!(
        "| {name}{short} | {default} | {} |\n",
        notes.into_iter().flatten().collect::<Vec<_>>().join(". ")
    )
}

fn rows(command: &Command) -> Vec<String> {
    command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "help").map(row).collect()
}

fn section(title: &str, about: &str, rows: &[String]) -> String {
    let head = if rows.is_empty() { "" } else { "\n| Argument | Default | Meaning |\n|---|---|---|\n" };
    format!("\n## {title}\n\n{about}\n{head}{}", rows.concat())
}

fn page() -> String {
    let mut shared = <crate::remote::RemoteArgs as clap::Args>::augment_args(Command::new("shared"));
    let mut cli = Cli::command();
    shared.build();
    cli.build();
    let (shared, mut page) = (rows(&shared), INTRODUCTION.to_owned());
    for command in cli.get_subcommands().filter(|command| command.get_name() != "help") {
        let (mut own, mut about) = (rows(command), format!("{}.", command.get_about().unwrap()));
        if command.get_arguments().any(|arg| arg.get_id() == "scaler_name") {
            own.retain(|row| !shared.contains(row));
            about += " It also takes the flags for [reaching the scaler](#reaching-the-scaler).";
        }
        page += &section(&format!("meshscale {}", command.get_name()), &about, &own);
    }
    page + &section(SHARED_TITLE, "These are shared by the commands that ask a running scaler.", &shared)
}

#[test]
fn the_reference_is_what_the_code_gives() {
    let path = docs().join("commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, page()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page(), "run this test again with UPDATE_DOCS=1");
}

#[test]
fn no_other_page_has_a_table_row_for_a_flag_that_is_gone() {
    let cli = Cli::command();
    let flags: BTreeSet<_> =
        cli.get_subcommands().flat_map(Command::get_arguments).filter_map(Arg::get_long).collect();
    let pages = std::fs::read_dir(docs()).unwrap().map(|entry| entry.unwrap().path());
    for path in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        for line in std::fs::read_to_string(&path).unwrap().lines() {
            let flag = line.strip_prefix("| `--").and_then(|rest| rest.split(['`', ' ', '=']).next());
            assert!(flag.is_none_or(|flag| flags.contains(flag)), "{}: {line}", path.display());
        }
    }
}

#[test]
fn the_kinds_of_fault_are_those_that_doctor_has() {
    let page = std::fs::read_to_string(docs().join("operating.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("What doctor finds")).unwrap();
    let listed = section.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let kinds = <crate::insight::FaultKind as clap::ValueEnum>::value_variants();
    assert_eq!(serde_json::json!(listed.collect::<Vec<_>>()), serde_json::json!(kinds));
}
