//! A real kubelet, scheduler and kube-proxy, on the machine that `tests/node.sh` makes.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use meshscale_testbed::process::{Process, output_of};
use meshscale_testbed::{ControlPlane, eventually, tools};
use serde_json::json;

pub struct Node {
    pub cluster: ControlPlane,
    pub folder: PathBuf,
    _daemons: Vec<Process>,
}

impl Node {
    pub async fn start() -> Result<Self> {
        let folder = PathBuf::from(std::env::var_os("MESHSCALE_NODE").context("run `make test-node`")?);
        let api_server_flags = [
            "--bind-address=0.0.0.0",
            "--kubelet-preferred-address-types=InternalIP",
            "--advertise-address=10.244.0.1",
            "--endpoint-reconciler-type=lease",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ];
        let controllers = "--controllers=endpointslice-controller,root-ca-certificate-publisher-controller,node-lifecycle-controller,\
            daemonset-controller,horizontal-pod-autoscaler-controller";
        let cluster =
            ControlPlane::start_with(&api_server_flags, &[controllers, "--root-ca-file=ca.crt"]).await?;

        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "volumePluginDir": "/var/lib/kubelet/flex",
            "resolvConf": "",
            // For port-forwarding. Nothing outside the node's own network namespace can reach it.
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "featureGates": {"KubeletCrashLoopBackOffMax": true},
            "crashLoopBackOff": {"maxContainerRestartPeriod": "10s"},
            "failSwapOn": false,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": false,
            // No image can be pulled again, and the disk is not the node's own.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
        });
        std::fs::write(folder.join("kubelet.json"), kubelet.to_string())?;
        let mut daemons = Vec::new();
        for (tool, program, flags) in [
            ("kubernetes", "kube-scheduler", "--secure-port=0 --leader-elect=false"),
            ("node", "kubelet", "--config=kubelet.json --node-ip=10.244.0.1"),
            // The size of the conntrack table is the whole machine's.
            (
                "node",
                "kube-proxy",
                "--proxy-mode=nftables --cluster-cidr=10.244.0.0/24 --conntrack-max-per-core=0",
            ),
        ] {
            let mut command = Command::new(tools::installed(tool, &format!("bin/{program}"))?);
            command.args(flags.split(' ')).arg("--kubeconfig").arg(cluster.kubeconfig());
            daemons.push(Process::start(program, &folder, &mut command)?);
        }
        eventually("the node", async || {
            daemons.iter_mut().try_for_each(Process::check_running)?;
            let state = "--output=jsonpath={..conditions[?(@.type=='Ready')].status}{..taints}";
            Ok((cluster.kubectl(&["get", "nodes", state]).await? == "True").then_some(()))
        })
        .await?;
        Ok(Self { cluster, folder, _daemons: daemons })
    }

    pub fn import_packaged_image(&self) -> Result<()> {
        let image =
            tools::repository().join(concat!("dist/meshscale-", env!("CARGO_PKG_VERSION"), ".oci.tar"));
        output_of(Command::new("ctr").args(["--namespace=k8s.io", "images", "import"]).arg(image))?;
        Ok(())
    }

    /// What the scaler's containers have logged, for a failure's message.
    pub fn scaler_logs(&self) -> String {
        let logs =
            "tail -n 25 /var/log/pods/*/{meshscale,agent}/*.log; tail -n 1 /var/log/pods/*/istio-proxy/*.log";
        Command::new("bash")
            .args(["-c", logs])
            .output()
            .map_or_else(|error| error.to_string(), |output| String::from_utf8_lossy(&output.stdout).into())
    }
}
