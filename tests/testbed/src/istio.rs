//! The Envoy configuration that istiod would make for a pod, with the shipped EnvoyFilter applied.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::prelude::*;
use meshscale_report::Role;
use serde_json::{Value, json};

use crate::process::free_port;
use crate::tools;

/// Each service's ready pods, by their inbound ports.
pub type Endpoints = BTreeMap<String, Vec<u16>>;

/// The three patches of an EnvoyFilter such as `mesh-config/envoyfilter.yaml`.
#[derive(Clone)]
pub struct Patches {
    pub extension: Value,
    pub http_filter: Value,
    pub cluster: Value,
}

impl Patches {
    /// The shipped EnvoyFilter with the built module, reporting in plain text to a local port.
    pub fn shipped(reports_port: u16) -> Result<Self> {
        let mut patches = Self::of(&shipped_envoy_filter()?)?;
        patches.report_to(reports_port);
        patches.cluster["transport_socket"].take();
        Ok(patches)
    }

    pub fn of(envoy_filter: &str) -> Result<Self> {
        let resource: Value = serde_saphyr::from_str(envoy_filter)?;
        let patches = resource["spec"]["configPatches"].as_array().context("no configPatches")?;
        let value_of = |kind: &str| {
            let patch = patches.iter().find(|patch| patch["applyTo"] == kind);
            patch.map(|patch| patch["patch"]["value"].clone()).with_context(|| format!("no {kind} patch"))
        };
        Ok(Self {
            extension: value_of("EXTENSION_CONFIG")?,
            http_filter: value_of("HTTP_FILTER")?,
            cluster: value_of("CLUSTER")?,
        })
    }

    pub fn report_to(&mut self, port: u16) {
        self.cluster["load_assignment"]["endpoints"] = endpoints(&[port]);
    }

    /// Envoy's `PluginConfig`.
    pub fn plugin(&mut self) -> &mut Value {
        &mut self.extension["typed_config"]["config"]
    }

    pub fn set_module(&mut self, module: &[u8]) {
        self.plugin()["vm_config"]["code"]["local"]["inline_bytes"] = BASE64_STANDARD.encode(module).into();
    }
}

/// `mesh-config/envoyfilter.yaml` with the built module in it.
pub fn shipped_envoy_filter() -> Result<String> {
    let module = BASE64_STANDARD.encode(std::fs::read(tools::filter()?)?);
    let text = std::fs::read_to_string(tools::repository().join("mesh-config/envoyfilter.yaml"))?;
    Ok(text.replace("MESHSCALE_FILTER_BASE64", &module))
}

/// One pod's proxy. Without iptables, an application calls out by sending a `Host` to `outbound_port`.
#[derive(Clone)]
pub struct Proxy {
    pub role: Role,
    pub namespace: String,
    pub pod: String,
    pub application_port: u16,
    pub inbound_port: u16,
    pub outbound_port: u16,
    pub admin_port: u16,
}

impl Proxy {
    pub fn new(role: Role, namespace: &str, pod: &str) -> Result<Self> {
        Ok(Self {
            role,
            namespace: namespace.to_owned(),
            pod: pod.to_owned(),
            application_port: free_port()?,
            inbound_port: free_port()?,
            outbound_port: free_port()?,
            admin_port: free_port()?,
        })
    }

    /// Files in `folder` stand in for istiod: see [`crate::envoy::Envoy`].
    pub fn bootstrap(&self, folder: &std::path::Path, patches: &Patches, services: &Endpoints) -> Value {
        let from_file = |name: &str| json!({"path_config_source": {"path": folder.join(name)}});
        let mut filter = patches.http_filter.clone();
        if let Some(discovery) = filter.get_mut("config_discovery") {
            discovery["config_source"] = from_file("extensions.json");
        }
        let inbound = format!("inbound|{}||", self.application_port);
        let callees =
            services.keys().map(|service| virtual_host(service, &self.cluster_of(service))).collect();
        let mut listeners = vec![listener("OUTBOUND", self.outbound_port, callees, &filter)];
        if self.role == Role::Sidecar {
            listeners.insert(
                0,
                listener("INBOUND", self.inbound_port, vec![virtual_host("*", &inbound)], &filter),
            );
        }
        let kind = if self.role == Role::Sidecar { "sidecar" } else { "router" };
        let Self { namespace, pod, .. } = self;
        json!({
            "node": {
                "id": format!("{kind}~127.0.0.1~{pod}.{namespace}~{namespace}.svc.cluster.local"),
                "cluster": format!("{pod}.{namespace}"),
                "metadata": {"NAME": pod, "NAMESPACE": namespace, "SERVICE_ACCOUNT": "default"},
            },
            "admin": {"address": address(self.admin_port)},
            "dynamic_resources": {"cds_config": from_file("clusters.json")},
            "static_resources": {
                "listeners": listeners,
                "clusters": [cluster(&inbound, &[self.application_port]), patches.cluster],
            },
        })
    }

    pub fn outbound_clusters(&self, services: &Endpoints) -> Vec<Value> {
        services.iter().map(|(service, ports)| cluster(&self.cluster_of(service), ports)).collect()
    }

    fn cluster_of(&self, service: &str) -> String {
        format!("outbound|80||{service}.{}.svc.cluster.local", self.namespace)
    }
}

pub fn type_url(name: &str) -> String {
    format!("type.googleapis.com/envoy.{name}")
}

pub fn address(port: u16) -> Value {
    json!({"socket_address": {"address": "127.0.0.1", "port_value": port}})
}

fn endpoints(ports: &[u16]) -> Value {
    let endpoints: Vec<_> =
        ports.iter().map(|&port| json!({"endpoint": {"address": address(port)}})).collect();
    json!([{"lb_endpoints": endpoints}])
}

fn cluster(name: &str, ports: &[u16]) -> Value {
    let no_limit = u32::MAX;
    json!({
        "name": name,
        "type": "STATIC",
        "lb_policy": "LEAST_REQUEST",
        "connect_timeout": "10s",
        "circuit_breakers": {
            "thresholds": [{"max_connections": no_limit, "max_pending_requests": no_limit, "max_requests": no_limit}],
        },
        "typed_extension_protocol_options": {
            "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
                "@type": type_url("extensions.upstreams.http.v3.HttpProtocolOptions"),
                "use_downstream_protocol_config": {"http_protocol_options": {}, "http2_protocol_options": {}},
            },
        },
        "load_assignment": {"cluster_name": name, "endpoints": endpoints(ports)},
    })
}

fn virtual_host(domain: &str, cluster: &str) -> Value {
    let route = json!({"match": {"prefix": "/"}, "route": {"cluster": cluster, "timeout": "0s"}});
    json!({"name": cluster, "domains": [domain], "routes": [route]})
}

/// A null `filter` is left out.
fn listener(direction: &str, port: u16, virtual_hosts: Vec<Value>, filter: &Value) -> Value {
    let router = json!({
        "name": "envoy.filters.http.router",
        "typed_config": {"@type": type_url("extensions.filters.http.router.v3.Router")},
    });
    let filters: Vec<_> = [filter, &router].into_iter().filter(|filter| !filter.is_null()).collect();
    let manager = json!({
        "@type": type_url("extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": direction,
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "route_config": {"virtual_hosts": virtual_hosts, "validate_clusters": false},
        "http_filters": filters,
    });
    json!({
        "name": direction,
        "traffic_direction": direction,
        "address": address(port),
        "filter_chains": [{"filters": [{"name": "envoy.filters.network.http_connection_manager", "typed_config": manager}]}],
    })
}

/// The HTTP connection manager of a bootstrap's first listener: a sidecar's inbound one.
pub fn first_connection_manager(bootstrap: &mut Value) -> &mut Value {
    &mut bootstrap["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]
}
