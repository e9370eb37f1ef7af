//! The real `meshscale run`.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use meshscale_core::Decision;
use tempfile::TempDir;

use crate::http::Client;
use crate::process::{Process, eventually, free_port, scratch_folder};
use crate::tools;

pub struct Scaler {
    pub process: Process,
    pub reports_port: u16,
    pub http_port: u16,
    client: Client,
    _folder: TempDir,
}

impl Scaler {
    /// Returns once it is ready.
    pub async fn start(kubeconfig: &Path, reports_port: u16, arguments: &[&str]) -> Result<Self> {
        let (folder, http_port, client) = (scratch_folder("scaler")?, free_port()?, Client::default());
        let mut command = Command::new(tools::built("meshscale")?);
        command.arg("run").arg("--kubeconfig").arg(kubeconfig).args(arguments);
        command.arg(format!("--reports-address=127.0.0.1:{reports_port}"));
        command.arg(format!("--http-address=127.0.0.1:{http_port}"));
        let mut process = Process::start("meshscale", folder.path(), &mut command)?;
        process.wait_until(|| client.is_ok(http_port, "/readyz")).await?;
        Ok(Self { process, reports_port, http_port, client, _folder: folder })
    }

    pub async fn decisions(&self) -> Result<Vec<Decision>> {
        let response = self.client.get(self.http_port, "/api/v1/workloads").await?;
        ensure!(response.status().is_success(), "the scaler's API answered {response:?}");
        Ok(serde_json::from_slice(response.body())?)
    }

    pub async fn wait_for_a_round(&self) -> Result<()> {
        eventually("a round", async || Ok(self.decisions().await.ok().map(drop))).await
    }

    pub async fn decision(&self, workload: &str) -> Result<Option<Decision>> {
        Ok(self.decisions().await?.into_iter().find(|decision| *decision.workload.name == *workload))
    }
}
