//! A shell with `meshscale`, `kubectl` and a kubeconfig, as an operator has them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::{eventually, scratch_folder};
use crate::{ControlPlane, tools};

pub struct Operator {
    kubeconfig: PathBuf,
    folder: TempDir,
}

impl Operator {
    /// An administrator.
    pub fn of(cluster: &ControlPlane) -> Result<Self> {
        Self::with(cluster.kubeconfig())
    }

    pub fn with(kubeconfig: PathBuf) -> Result<Self> {
        Ok(Self { kubeconfig, folder: scratch_folder("operator")? })
    }

    /// The working folder, which is also the home.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn shell(&self, line: &str) -> Result<Command> {
        let programs = [tools::built("meshscale")?, tools::kubernetes("kubectl")?];
        let mut path: Vec<_> =
            programs.iter().filter_map(|program| Some(program.parent()?.to_owned())).collect();
        path.extend([tools::repository().join(".tools/helm/bin"), self.folder().join(".local/bin")]);
        path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-ec", line]).current_dir(self.folder());
        command
            .env("PATH", std::env::join_paths(path)?)
            .env("KUBECONFIG", &self.kubeconfig)
            .env("HOME", self.folder());
        Ok(command)
    }

    /// The exit code, a space, and what was printed on both streams.
    pub async fn tries(&self, line: &str) -> Result<String> {
        let mut command = self.shell(line)?;
        let output = tokio::task::spawn_blocking(move || command.output()).await??;
        Ok(format!(
            "{} {}",
            output.status.code().unwrap_or(-1),
            String::from_utf8([output.stdout, output.stderr].concat())?
        ))
    }

    /// What a line that must succeed printed.
    pub async fn runs(&self, line: &str) -> Result<String> {
        let outcome = self.tries(line).await?;
        outcome.strip_prefix("0 ").map(String::from).ok_or_else(|| anyhow::anyhow!("`{line}` gave {outcome}"))
    }

    /// Runs a line until what [`Self::tries`] gives holds all of `texts`.
    pub async fn sees(&self, line: &str, texts: &[&str]) -> Result<String> {
        let mut last = String::new();
        let seen = eventually(&format!("`{line}` to print {texts:?}"), async || {
            if !last.is_empty() {
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            }
            last = self.tries(line).await?;
            Ok(texts.iter().all(|text| last.contains(text)).then_some(()))
        })
        .await;
        seen.map(|()| last.clone()).map_err(|error| error.context(last))
    }
}
