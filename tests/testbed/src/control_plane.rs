//! A real etcd, API server with RBAC, and controller manager. It has no nodes.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use base64::prelude::*;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::api::ListParams;
use kube::config::Kubeconfig;
use kube::{Api, Client};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::certificates::Authority;
use crate::process::{Process, eventually, free_port, output_off_thread, scratch_folder};
use crate::tools;

/// Those that watch nodes or endpoints are left out: pods here have no node agent, and only loopback addresses.
const CONTROLLERS: &str = "deployment-controller,replicaset-controller,statefulset-controller,\
    replicationcontroller-controller,disruption-controller,garbage-collector-controller,namespace-controller,\
    serviceaccount-controller,clusterrole-aggregation-controller";

pub struct ControlPlane {
    /// An administrator's client.
    pub client: Client,
    _controller_manager: Process,
    pub api_server: Process,
    _etcd: Process,
    api_server_command: Command,
    port: u16,
    authority: Authority,
    folder: TempDir,
}

impl ControlPlane {
    pub async fn start() -> Result<Self> {
        Self::start_with(&[], &[]).await
    }

    /// The flags override the API server's usual ones, and add controllers or take them away.
    pub async fn start_with(api_server_flags: &[&str], controller_manager_flags: &[&str]) -> Result<Self> {
        let folder = scratch_folder("cluster")?;
        let (path, port, authority) = (folder.path(), free_port()?, Authority::generate()?);
        let (server, admin) = (authority.for_loopback()?, authority.for_administrator("admin")?);
        std::fs::write(path.join("ca.crt"), authority.certificate())?;
        std::fs::write(path.join("server.crt"), server.certificate)?;
        std::fs::write(path.join("server.key"), server.key)?;
        let user = json!({
            "client-certificate-data": BASE64_STANDARD.encode(admin.certificate),
            "client-key-data": BASE64_STANDARD.encode(admin.key),
        });
        let kubeconfig = write_kubeconfig(&path.join("admin.kubeconfig"), port, &authority, user, "default")?;
        let client = Client::try_from(Kubeconfig::read_from(&kubeconfig)?)?;

        let etcd_url = format!("http://127.0.0.1:{}", free_port()?);
        let etcd = Process::start("etcd", path, &mut etcd_command(&etcd_url)?)?;
        let mut api_server_command = api_server_command(port, &etcd_url)?;
        api_server_command.args(api_server_flags);
        let api_server = start_api_server(path, &mut api_server_command, &client).await?;
        let mut controller_manager = Process::start(
            "kube-controller-manager",
            path,
            Command::new(tools::kubernetes("kube-controller-manager")?)
                .args(["--kubeconfig=admin.kubeconfig", "--secure-port=0", "--leader-elect=false"])
                .args(controller_manager_flags)
                .args(["--kube-api-qps=200", "--kube-api-burst=400", "--controllers", CONTROLLERS]),
        )?;
        // Pods are refused until their service account exists.
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "default");
        controller_manager.wait_until(|| async { accounts.get("default").await.is_ok() }).await?;
        Ok(Self {
            client,
            _controller_manager: controller_manager,
            api_server,
            _etcd: etcd,
            api_server_command,
            port,
            authority,
            folder,
        })
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("admin.kubeconfig")
    }

    /// A kubeconfig with only the rights of a service account.
    pub async fn kubeconfig_of(&self, namespace: &str, service_account: &str) -> Result<PathBuf> {
        let token = self.kubectl(&["create", "token", "--namespace", namespace, service_account]).await?;
        let path = self.folder.path().join(format!("{namespace}.{service_account}.kubeconfig"));
        write_kubeconfig(&path, self.port, &self.authority, json!({"token": token.trim()}), namespace)
    }

    /// Runs kubectl as an administrator, and returns what it prints.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.kubectl_with_input(arguments, "").await
    }

    pub async fn kubectl_with_input(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut stdin = tempfile::tempfile_in(self.folder.path())?;
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        let mut command = Command::new(tools::kubernetes("kubectl")?);
        command
            .arg("--kubeconfig")
            .arg(self.kubeconfig())
            .arg("--cache-dir")
            .arg(self.folder.path().join("cache"));
        command.args(arguments).stdin(stdin);
        output_off_thread(command).await
    }

    /// Applies YAML or JSON. Unknown fields are errors.
    pub async fn apply(&self, manifests: &str) -> Result<()> {
        self.kubectl_with_input(&["apply", "--filename=-"], manifests).await.map(drop)
    }

    /// Returns once pods can be made in it.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.kubectl(&["create", "namespace", name]).await?;
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), name);
        eventually("its service account", async || Ok(accounts.get_opt("default").await?)).await.map(drop)
    }

    /// Waits for a pod with this `app` label, and gives its name.
    pub async fn pod_of(&self, namespace: &str, app: &str) -> Result<String> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let selector = ListParams::default().labels(&format!("app={app}"));
        eventually("a pod", async || {
            Ok(pods.list(&selector).await?.items.pop().and_then(|pod| pod.metadata.name))
        })
        .await
    }

    /// Writes to one Deployment's scale then wait for the webhook `silent`, which is this listener and never answers.
    pub async fn hang_scale_writes(&self, name: &str) -> Result<TcpListener> {
        let silent = TcpListener::bind("127.0.0.1:0").await?;
        let webhook = json!({
            "name": "silent.example.com",
            "clientConfig": {"url": format!("https://{}", silent.local_addr()?)},
            "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments/scale"], "operations": ["*"]}],
            "matchConditions": [{"name": "stuck", "expression": format!("request.name == '{name}'")}],
            "timeoutSeconds": 30,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        let (api_version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
        self.apply(&json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "silent"}, "webhooks": [webhook]}).to_string()).await?;
        Ok(silent)
    }

    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.api_server.signal(crate::process::Signal::KILL)?;
        self.api_server.exit_status().await?;
        self.api_server =
            start_api_server(self.folder.path(), &mut self.api_server_command, &self.client).await?;
        Ok(())
    }
}

fn etcd_command(url: &str) -> Result<Command> {
    let peer = format!("http://127.0.0.1:{}", free_port()?);
    let mut command = Command::new(tools::kubernetes("etcd")?);
    command
        .args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--listen-client-urls",
            url,
            "--advertise-client-urls",
            url,
        ])
        .args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer])
        .arg(format!("--initial-cluster=default={peer}"));
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Ok(command)
}

fn api_server_command(port: u16, etcd_url: &str) -> Result<Command> {
    let mut command = Command::new(tools::kubernetes("kube-apiserver")?);
    command
        .args(["--etcd-servers", etcd_url, "--secure-port", &port.to_string()])
        // The `kubernetes` Service may not have a loopback endpoint.
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
        ])
        .args([
            "--authorization-mode=RBAC",
            "--client-ca-file=ca.crt",
            "--service-cluster-ip-range=10.96.0.0/16",
        ])
        .args(["--tls-cert-file=server.crt", "--tls-private-key-file=server.key"])
        .args(["--service-account-key-file=server.crt", "--service-account-signing-key-file=server.key"])
        .arg("--service-account-issuer=https://kubernetes.default.svc");
    Ok(command)
}

async fn start_api_server(folder: &Path, command: &mut Command, client: &Client) -> Result<Process> {
    let mut process = Process::start("kube-apiserver", folder, command)?;
    let request = hyper::Request::get("/readyz").body(Vec::new())?;
    process.wait_until(|| async { client.request_text(request.clone()).await.is_ok() }).await?;
    Ok(process)
}

fn write_kubeconfig(
    path: &Path,
    port: u16,
    authority: &Authority,
    user: Value,
    namespace: &str,
) -> Result<PathBuf> {
    let cluster = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority-data": BASE64_STANDARD.encode(authority.certificate()),
    });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "local", "user": user}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": namespace}}],
        "current-context": "local",
    });
    std::fs::write(path, config.to_string())?;
    Ok(path.to_owned())
}
