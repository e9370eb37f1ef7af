//! The flags of `meshscale run`.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use meshscale_core::Settings;

use crate::connection::ConnectionArgs;
use crate::logging::LogArgs;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    pub connection: ConnectionArgs,
    /// Watch only these namespaces, and not all
    #[arg(short, long = "namespace", value_name = "NAMESPACE", value_delimiter = ',', value_parser = name)]
    pub namespaces: Vec<String>,
    /// Write only in these namespaces; elsewhere, only recommend
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',', value_parser = name)]
    pub act_in: Vec<String>,
    /// Only recommend: write no replicas and no Events, whatever the annotations say
    #[arg(long, conflicts_with = "act_in")]
    pub recommend_only: bool,
    /// Gateways and waypoints whose calls count as demand in other namespaces
    #[arg(long = "gateway", value_name = "NAMESPACE/NAME", value_delimiter = ',', value_parser = qualified_name)]
    pub gateways: Vec<(String, String)>,

    /// Where proxies send their reports
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    pub reports_address: SocketAddr,
    /// Where the API and the probes are served. Off loopback, the API asks for a Kubernetes token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8081")]
    pub http_address: SocketAddr,
    /// Where agents report, with a token of the service account NAME-agent. Unless set, none can
    #[arg(long, value_name = "ADDRESS")]
    pub agent_address: Option<SocketAddr>,
    /// Take reports with no proof of identity: anyone who can reach the port can then resize workloads
    #[arg(long)]
    pub trust_unauthenticated_reports: bool,
    /// The mesh's SPIFFE trust domains
    #[arg(
        long = "trust-domain",
        value_name = "DOMAIN",
        value_delimiter = ',',
        default_value = "cluster.local"
    )]
    pub trust_domains: Vec<String>,

    /// Names the Lease, the checkpoint and the peer key. Replicas of one scaler share it
    #[arg(long, default_value = "meshscale", value_parser = name)]
    pub name: String,
    /// Where those are kept. Unless set: the pod's namespace, or the context's
    #[arg(long, value_name = "NAMESPACE", value_parser = name)]
    pub state_namespace: Option<String>,
    /// This replica's own IP, at which others pass reports to it while it leads
    #[arg(long, value_name = "IP")]
    pub peer_ip: Option<IpAddr>,
    /// The port for that
    #[arg(long, value_name = "PORT", default_value_t = 8082, requires = "peer_ip")]
    pub peer_port: u16,

    /// Warn of a workload that is kept from shrinking for this long. For growth it is 2m at most
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = window)]
    pub hold_warning_after: Duration,

    /// Strategy microscaler: the time over which each percentile is taken
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = window)]
    pub microscaler_window: Duration,
    /// Strategy microscaler: the time after latency leaves the SLA band before the band is judged again
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = window)]
    pub microscaler_detection_window: Duration,

    #[command(flatten)]
    pub log: LogArgs,
}

impl Args {
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.microscaler_detection_window >= self.microscaler_window,
            "--microscaler-detection-window is shorter than --microscaler-window"
        );
        anyhow::ensure!(
            !self.peer_ip.is_some_and(|ip| ip.is_unspecified()),
            "--peer-ip must be one at which other replicas can reach this one"
        );
        for namespace in self.act_in.iter().chain(self.gateways.iter().map(|(namespace, _)| namespace)) {
            let is_watched = self.namespaces.is_empty() || self.namespaces.contains(namespace);
            anyhow::ensure!(is_watched, "the namespace {namespace} is not watched; add it to --namespace");
        }
        Ok(())
    }

    pub fn may_write_in(&self, namespace: &str) -> bool {
        !self.recommend_only && (self.act_in.is_empty() || self.act_in.iter().any(|name| name == namespace))
    }

    pub fn settings(&self) -> Settings {
        Settings {
            microscaler_window: self.microscaler_window,
            microscaler_detection_window: self.microscaler_detection_window,
            hold_warning_after: self.hold_warning_after,
            ..Settings::default()
        }
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_name =
        (1..=63).contains(&text.len()) && text.chars().all(is_allowed) && text.trim_matches('-') == text;
    is_name.then(|| text.into()).ok_or("write up to 63 lower-case letters, digits and inner dashes")
}

fn qualified_name(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(_, workload)| !workload.is_empty() && !workload.contains('/'));
    let (namespace, workload) = parts.ok_or("write it as istio-system/istio-ingressgateway")?;
    Ok((name(namespace)?, workload.into()))
}

fn window(text: &str) -> anyhow::Result<Duration> {
    let window = humantime::parse_duration(text)?;
    anyhow::ensure!((1..=3600).contains(&window.as_secs()), "write a time from 1s to 1h");
    Ok(window)
}
