//! The packaged Helm chart, and the real Helm.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::scratch_folder;
use crate::{ControlPlane, tools};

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
        tokio::task::spawn_blocking(move || output_of(&mut command)).await?
    }
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Installs Istio's real CRDs where the reference folder has them, and else ones that take anything.
pub async fn install_istio_kinds(cluster: &ControlPlane) -> Result<()> {
    let crds = match tools::reference("istio/crds-1.30.3.yaml") {
        Some(path) => std::fs::read_to_string(path)?,
        None => {
            let kinds = [
                ("networking.istio.io", "v1alpha3", "EnvoyFilter"),
                ("security.istio.io", "v1", "PeerAuthentication"),
            ];
            kinds.map(|(group, version, kind)| format!("---\n{}\n", open_kind(group, version, kind))).concat()
        }
    };
    cluster.kubectl_with_input(&["create", "--filename=-"], &crds).await?;
    cluster
        .kubectl(&["wait", "crd", "--all", "--for=condition=Established", "--timeout=120s"])
        .await
        .map(drop)
}

/// A CustomResourceDefinition with no schema to speak of.
pub fn open_kind(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}
