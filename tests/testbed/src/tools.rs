//! Where the installed tools and the built programs are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use crate::reference::reference;

const NEWEST_ENVOY: &str = "1.40";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn existing(path: PathBuf, remedy: &str) -> Result<PathBuf> {
    ensure!(path.exists(), "{} is missing; run `{remedy}`", path.display());
    Ok(path)
}

/// `program` is a path inside the tool's folder, such as `bin/kubectl`.
pub fn installed(tool: &str, program: &str) -> Result<PathBuf> {
    existing(repository().join(".tools").join(tool).join(program), &format!("scripts/install-tool.sh {tool}"))
}

pub fn kubernetes(program: &str) -> Result<PathBuf> {
    installed("kubernetes", &format!("bin/{program}"))
}

pub fn envoy_of(version: &str) -> Result<PathBuf> {
    installed(&format!("envoy-{version}"), "envoy/_bin/envoy")
}

/// The newest Envoy, unless `MESHSCALE_ENVOY` names another binary.
pub fn envoy() -> Result<PathBuf> {
    std::env::var_os("MESHSCALE_ENVOY").map_or_else(|| envoy_of(NEWEST_ENVOY), |path| Ok(path.into()))
}

/// Cargo's folder for the running program's profile, such as `target/debug`.
fn profile_folder() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let folder = program.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
    Ok(folder.context("this program is not in a folder")?.to_owned())
}

/// A program of this workspace.
pub fn built(program: &str) -> Result<PathBuf> {
    existing(profile_folder()?.join(program), &format!("cargo build --bin {program}"))
}

/// The folder of the compiled servers of `tests/servers`.
pub fn servers() -> Result<PathBuf> {
    existing(profile_folder()?.with_file_name("servers"), "make servers")
}

pub fn filter() -> Result<PathBuf> {
    module("meshscale_filter.wasm")
}

pub fn module(file: &str) -> Result<PathBuf> {
    existing(profile_folder()?.join("../wasm32-unknown-unknown/filter").join(file), "make filter")
}
