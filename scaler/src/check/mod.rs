//! `meshscale check`: lints the annotations in manifests, offline.

mod lint;
mod yaml;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use self::lint::{Finding, Findings};
use crate::output::{Format, print_json};

#[derive(clap::Args)]
pub struct Args {
    /// Manifests in YAML or JSON. `-`, or none, reads standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub fn execute(mut args: Args) -> anyhow::Result<ExitCode> {
    if args.files.is_empty() {
        anyhow::ensure!(!io::stdin().is_terminal(), "name the files to check, or pipe manifests in");
        args.files.push("-".into());
    }
    let mut findings = Findings::default();
    for path in &args.files {
        lint_path(&mut findings, path);
    }
    // A renderer that failed upstream in a pipe must not pass for a clean result.
    anyhow::ensure!(findings.objects + findings.errors.len() > 0, "the input holds no Kubernetes object");
    match args.output {
        Format::Json => print_json(&findings)?,
        Format::Text => print_text(&findings)?,
    }
    Ok(if findings.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn lint_path(findings: &mut Findings, path: &Path) {
    let name = path.display().to_string();
    let (name, text) = match File::open(path) {
        _ if name == "-" => ("<stdin>".into(), yaml::decode(io::stdin().lock())),
        Ok(_) if path.is_dir() => {
            return findings.refuse(&name, None, "it is a folder".into(), "name the files in it");
        }
        Ok(file) => (name, yaml::decode(file)),
        Err(error) => {
            return findings.refuse(&name, None, format!("cannot open it: {error}"), "check the path");
        }
    };
    match text {
        Ok(text) => findings.lint_file(&name, &text),
        Err(error) => {
            findings.refuse(&name, None, error.to_string(), "save it as UTF-8, in parts if it is large")
        }
    }
}

fn print_text(findings: &Findings) -> io::Result<()> {
    let printable = |text: &str| text.replace(char::is_control, "\u{fffd}");
    for Finding { file, line, object, key, cause, fix } in &findings.errors {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let subject: String = object.iter().chain(key).map(|part| format!("{part}: ")).collect();
        let message = printable(&format!("{file}{line}: error: {subject}{cause}"));
        writeln!(io::stderr(), "{message}\n  fix: {fix}")?;
    }
    findings.notes.iter().try_for_each(|note| writeln!(io::stderr(), "{}", printable(note)))?;
    let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let (objects, errors) = (counted(findings.objects, "object"), counted(findings.errors.len(), "error"));
    writeln!(io::stdout(), "{objects}, {} annotated, {errors}", findings.annotated)
}
