//! The packaged Helm chart, and the real Helm.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{output_of, output_off_thread, scratch_folder};
use crate::tools;

pub struct Chart {
    archive: PathBuf,
    folder: TempDir,
}

impl Chart {
    /// The one that `make package` built.
    pub fn packaged() -> Result<Self> {
        let archive = tools::repository().join(concat!("dist/meshscale-", env!("CARGO_PKG_VERSION"), ".tgz"));
        Ok(Self { archive, folder: scratch_folder("chart")? })
    }

    /// With the module that `make filter` built.
    pub fn with_built_module() -> Result<Self> {
        Self::with_module(&std::fs::read(tools::filter()?)?)
    }

    /// Packs the chart as `make package` does, around this module.
    pub fn with_module(module: &[u8]) -> Result<Self> {
        let folder = scratch_folder("chart")?;
        std::fs::write(folder.path().join("filter.wasm"), module)?;
        let path = format!("{}:{}", tools::installed("helm", "bin")?.display(), std::env::var("PATH")?);
        let mut command = Command::new(tools::repository().join("deploy/package.sh"));
        output_of(command.args(["chart", "filter.wasm", "."]).current_dir(&folder).env("PATH", path))?;
        Ok(Self {
            archive: folder.path().join(Self::packaged()?.archive.file_name().context("no name")?),
            folder,
        })
    }

    /// Runs `helm VERB meshscale CHART --namespace NAMESPACE`, and returns what it prints.
    pub async fn helm(
        &self,
        kubeconfig: &Path,
        verb: &str,
        namespace: &str,
        values: &Value,
    ) -> Result<String> {
        let mut command = Command::new(tools::installed("helm", "bin/helm")?);
        command.args(verb.split(' ')).args(["--namespace", namespace, "meshscale"]);
        if !verb.starts_with("uninstall") {
            command.arg(&self.archive).arg("--set-json").arg(values.to_string());
        }
        command.env("KUBECONFIG", kubeconfig).env("HOME", self.folder.path());
        output_off_thread(command).await
    }
}
