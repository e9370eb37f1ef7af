//! A real Envoy, which watches files for what istiod would push to it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::Client;
use crate::istio::{Endpoints, Patches, Proxy, type_url};
use crate::process::{Process, scratch_folder};
use crate::tools;

/// An Envoy that has not started yet, so its bootstrap can still be changed.
pub struct Launch {
    pub binary: PathBuf,
    pub bootstrap: Value,
    pub workers: u32,
    proxy: Proxy,
    folder: TempDir,
}

impl Launch {
    pub fn new(proxy: Proxy, patches: &Patches, services: &Endpoints) -> Result<Self> {
        let folder = scratch_folder(&proxy.pod)?;
        publish_extension(folder.path(), patches)?;
        publish_clusters(folder.path(), &proxy, services)?;
        let bootstrap = proxy.bootstrap(folder.path(), patches, services);
        Ok(Self { binary: tools::envoy()?, bootstrap, workers: 2, proxy, folder })
    }

    /// Returns at once; see [`Envoy::ready`].
    pub fn spawn(self) -> Result<Envoy> {
        std::fs::write(self.folder.path().join("bootstrap.json"), self.bootstrap.to_string())?;
        let mut command = Command::new(self.binary);
        command.args(["--config-path", "bootstrap.json", "--disable-hot-restart", "--log-level", "warning"]);
        command.args(["--concurrency", &self.workers.to_string()]);
        let process = Process::start("envoy", self.folder.path(), &mut command)?;
        Ok(Envoy { process, proxy: self.proxy, folder: self.folder })
    }

    pub async fn start(self) -> Result<Envoy> {
        let mut envoy = self.spawn()?;
        envoy.ready().await?;
        Ok(envoy)
    }
}

pub struct Envoy {
    pub process: Process,
    pub proxy: Proxy,
    folder: TempDir,
}

impl Envoy {
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub async fn ready(&mut self) -> Result<()> {
        let (client, port) = (Client::default(), self.proxy.admin_port);
        self.process.wait_until(|| client.is_ok(port, "/ready")).await
    }

    pub fn publish_endpoints(&self, services: &Endpoints) -> Result<()> {
        publish_clusters(self.folder(), &self.proxy, services)
    }

    pub fn publish_extension(&self, patches: &Patches) -> Result<()> {
        publish_extension(self.folder(), patches)
    }

    /// The values of the counters and gauges whose names end so.
    pub async fn stats(&self, suffix: &str) -> Result<Vec<u64>> {
        let response = Client::default().get(self.proxy.admin_port, "/stats").await?;
        let lines = str::from_utf8(response.body())?.lines().filter_map(|line| line.split_once(": "));
        Ok(lines
            .filter(|(name, _)| name.ends_with(suffix))
            .filter_map(|(_, value)| value.parse().ok())
            .collect())
    }
}

fn publish_extension(folder: &Path, patches: &Patches) -> Result<()> {
    publish(
        &folder.join("extensions.json"),
        "config.core.v3.TypedExtensionConfig",
        vec![patches.extension.clone()],
    )
}

fn publish_clusters(folder: &Path, proxy: &Proxy, services: &Endpoints) -> Result<()> {
    publish(&folder.join("clusters.json"), "config.cluster.v3.Cluster", proxy.outbound_clusters(services))
}

/// Envoy notices only a file that is moved into place.
pub fn publish(path: &Path, kind: &str, mut resources: Vec<Value>) -> Result<()> {
    resources.iter_mut().for_each(|resource| resource["@type"] = type_url(kind).into());
    let draft = path.with_extension("draft");
    std::fs::write(&draft, json!({"resources": resources}).to_string())?;
    Ok(std::fs::rename(draft, path)?)
}
