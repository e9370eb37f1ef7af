//! A stand-in for istiod on the real node. It injects a real Envoy into pods, gives each a SPIFFE
//! certificate, and applies the EnvoyFilters that are in the API server, through files that Envoy watches.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use meshscale_report::Role;
use meshscale_testbed::certificates::Authority;
use meshscale_testbed::envoy::publish;
use meshscale_testbed::istio::{Endpoints, Patches, Proxy, type_url};
use meshscale_testbed::process::Task;
use serde_json::{Value, json};

use crate::json::{items, text};
use crate::node::Node;
use crate::pods::{self, APPLICATION_PORT, OUTBOUND_PORT};

const INBOUND_PORT: u16 = 15006;
const CAPTURED_REPORTS_PORT: u16 = 15008;

pub async fn start(node: &Node) -> Result<Task> {
    pods::install_injection(node).await?;
    let (client, folder) = (node.cluster.client.clone(), pods::proxy_folder(node));
    let mut istiod = Istiod {
        client,
        folder,
        authority: Authority::generate()?,
        published: BTreeMap::new(),
        pushed: Vec::new(),
    };
    Ok(Task::spawn(async move {
        loop {
            if let Err(error) = istiod.push().await {
                eprintln!("the stand-in for istiod: {error:#}");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }))
}

struct Istiod {
    client: Client,
    folder: PathBuf,
    authority: Authority,
    published: BTreeMap<PathBuf, Vec<Value>>,
    /// What the last push was made from. Pushing costs enough CPU to show in a test's latency.
    pushed: Vec<Value>,
}

struct Mesh {
    pods: Vec<Value>,
    services: Vec<Value>,
    envoy_filters: Vec<Value>,
}

impl Istiod {
    fn api(&self, group: &str, version: &str, kind: &str) -> Api<DynamicObject> {
        Api::all_with(
            self.client.clone(),
            &ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)),
        )
    }

    async fn push(&mut self) -> Result<()> {
        let pods = list(&self.api("", "v1", "Pod")).await?;
        let services = self.api("", "v1", "Service");
        let envoy_filters = self.api("networking.istio.io", "v1alpha3", "EnvoyFilter");
        let mut inputs: Vec<_> =
            pods.iter().map(|pod| json!([pod["metadata"]["uid"], pods::is_ready(pod)])).collect();
        for api in [&services, &envoy_filters] {
            let objects = api.list_metadata(&ListParams::default()).await?;
            inputs.extend(objects.into_iter().map(|object| json!(object.metadata.resource_version)));
        }
        if inputs != self.pushed {
            let mesh =
                Mesh { pods, services: list(&services).await?, envoy_filters: list(&envoy_filters).await? };
            mesh.pods.iter().try_for_each(|pod| self.configure(&mesh, pod))?;
            self.pushed = inputs;
        }
        Ok(())
    }

    fn configure(&mut self, mesh: &Mesh, pod: &Value) -> Result<()> {
        let proxy = Proxy {
            role: if pod["metadata"]["labels"]["app"] == pods::GATEWAY {
                Role::Gateway
            } else {
                Role::Sidecar
            },
            namespace: text(&pod["metadata"]["namespace"]).into(),
            pod: text(&pod["metadata"]["name"]).into(),
            application_port: APPLICATION_PORT,
            inbound_port: INBOUND_PORT,
            outbound_port: OUTBOUND_PORT,
            admin_port: pods::ADMIN_PORT,
        };
        let folder = self.folder.join(&proxy.pod);
        let is_new = !folder.exists();
        std::fs::create_dir_all(&folder)?;
        let added = |kind: &str| mesh.patches(pod, kind, &folder);
        let http_filter = added("HTTP_FILTER").pop().unwrap_or_default();
        let modules =
            added("EXTENSION_CONFIG").into_iter().filter(|module| module["name"] == http_filter["name"]);
        let modules = modules.collect();

        let callees = mesh.callees(&proxy.namespace);
        let names: Endpoints = callees.keys().map(|name| (name.clone(), Vec::new())).collect();
        let patches = Patches { http_filter, extension: Value::Null, cluster: Value::Null };
        let mut bootstrap = proxy.bootstrap(&folder, &patches, &names);
        let generated = bootstrap["static_resources"].take();
        let mut listeners = items(&generated["listeners"]).to_vec();
        let mut clusters = proxy.outbound_clusters(&names);
        for (cluster, addresses) in clusters.iter_mut().zip(callees.values()) {
            cluster["load_assignment"]["endpoints"] = endpoints(addresses, INBOUND_PORT);
        }
        clusters.push(generated["clusters"][0].clone());
        let reports_port = mesh.reports_port(pod).filter(|_| proxy.role == Role::Sidecar);
        if let Some(port) = reports_port {
            let (listener, cluster) =
                mtls_inbound(listeners[0].clone(), port, &added("NETWORK_FILTER"), &folder);
            listeners.push(listener);
            clusters.push(cluster);
        }
        listeners
            .iter_mut()
            .for_each(|listener| listener["address"]["socket_address"]["address"] = "0.0.0.0".into());
        listeners.extend(added("LISTENER"));
        clusters.extend(added("CLUSTER"));

        self.publish(folder.join("extensions.json"), "config.core.v3.TypedExtensionConfig", modules)?;
        self.publish(folder.join("clusters.json"), "config.cluster.v3.Cluster", clusters)?;
        self.publish(folder.join("listeners.json"), "config.listener.v3.Listener", listeners)?;
        if is_new {
            self.issue_certificates(&folder, &proxy.namespace, text(&pod["spec"]["serviceAccountName"]))?;
            let capture =
                reports_port.map(|port| format!("tcp dport {port} redirect to :{CAPTURED_REPORTS_PORT};"));
            let chain = format!("type nat hook prerouting priority dstnat; {}", capture.unwrap_or_default());
            std::fs::write(
                folder.join("capture.nft"),
                format!("table ip mesh {{ chain inbound {{ {chain} }}; }}\n"),
            )?;
            bootstrap["dynamic_resources"]["lds_config"] = from_file(&folder, "listeners");
            bootstrap["admin"]["address"]["socket_address"]["address"] = "0.0.0.0".into();
            std::fs::write(folder.join("bootstrap.draft"), bootstrap.to_string())?;
            std::fs::rename(folder.join("bootstrap.draft"), folder.join("bootstrap.json"))?;
        }
        Ok(())
    }

    fn issue_certificates(&mut self, folder: &Path, namespace: &str, service_account: &str) -> Result<()> {
        let own = self.authority.for_workload(namespace, service_account)?.for_envoy();
        for secret in [
            json!({"name": "default", "tls_certificate": own}),
            json!({"name": "ROOTCA", "validation_context": self.authority.trust()}),
        ] {
            let path = folder.join(text(&secret["name"])).with_extension("json");
            self.publish(path, "extensions.transport_sockets.tls.v3.Secret", vec![secret])?;
        }
        Ok(())
    }

    fn publish(&mut self, path: PathBuf, kind: &str, resources: Vec<Value>) -> Result<()> {
        if self.published.get(&path) != Some(&resources) {
            publish(&path, kind, resources.clone()).context("cannot publish")?;
            self.published.insert(path, resources);
        }
        Ok(())
    }
}

impl Mesh {
    /// The values of the patches of one kind that reach a pod.
    fn patches(&self, pod: &Value, kind: &str, folder: &Path) -> Vec<Value> {
        let reaching = self.envoy_filters.iter().filter(|filter| {
            [&pod["metadata"]["namespace"], &json!("istio-system")]
                .contains(&&filter["metadata"]["namespace"])
                && selects(&filter["spec"]["workloadSelector"]["labels"], pod)
        });
        let patches = reaching.flat_map(|filter| items(&filter["spec"]["configPatches"]));
        let mut values: Vec<_> = patches
            .filter(|patch| patch["applyTo"] == kind)
            .map(|patch| patch["patch"]["value"].clone())
            .collect();
        values.iter_mut().for_each(|value| self.localise(value, folder));
        values
    }

    /// The node has neither Istio's agent nor DNS, so secrets come from files and Services go by their IPs.
    fn localise(&self, value: &mut Value, folder: &Path) {
        if value.get("sds_config").is_some() {
            value["sds_config"] = from_file(folder, text(&value["name"]));
        }
        let is_named = |service: &&Value| {
            let (name, namespace) =
                (text(&service["metadata"]["name"]), text(&service["metadata"]["namespace"]));
            *value == format!("{name}.{namespace}.svc.cluster.local")
        };
        match (self.services.iter().find(is_named), value) {
            (Some(service), value) => *value = service["spec"]["clusterIP"].clone(),
            (_, Value::Array(items)) => items.iter_mut().for_each(|item| self.localise(item, folder)),
            (_, Value::Object(fields)) => fields.values_mut().for_each(|field| self.localise(field, folder)),
            _ => {}
        }
    }

    /// The IPs of the ready pods behind each of the application's Services.
    fn callees(&self, namespace: &str) -> BTreeMap<String, Vec<&str>> {
        let services = self.services.iter().filter(|service| service["spec"]["ports"][0]["port"] == 80);
        let callees =
            services.filter(|service| service["metadata"]["namespace"] == namespace).map(|service| {
                let ready = self.pods.iter().filter(|pod| is_behind(service, pod) && pods::is_ready(pod));
                (
                    text(&service["metadata"]["name"]).into(),
                    ready.map(|pod| text(&pod["status"]["podIP"])).collect(),
                )
            });
        callees.collect()
    }

    /// The port at which a Service sends reports to this pod, if it is declared HTTP.
    fn reports_port(&self, pod: &Value) -> Option<u16> {
        let mut ports = self
            .services
            .iter()
            .filter(|service| is_behind(service, pod))
            .map(|service| &service["spec"]["ports"][0]);
        ports.find(|port| port["appProtocol"] == "http")?["targetPort"].as_u64()?.try_into().ok()
    }
}

async fn list(api: &Api<DynamicObject>) -> Result<Vec<Value>> {
    Ok(api.list(&ListParams::default()).await?.into_iter().map(|object| json!(object)).collect())
}

/// What Istio makes of an HTTP port under STRICT mTLS, from a plain inbound listener.
fn mtls_inbound(mut listener: Value, port: u16, merges: &[Value], folder: &Path) -> (Value, Value) {
    let name = format!("inbound|{port}||");
    listener["name"] = name.clone().into();
    listener["address"]["socket_address"]["port_value"] = CAPTURED_REPORTS_PORT.into();
    let chain = &mut listener["filter_chains"][0];
    let secret = |name| json!({"name": name, "sds_config": from_file(folder, name)});
    chain["transport_socket"] = json!({"name": "tls", "typed_config": {
        "@type": type_url("extensions.transport_sockets.tls.v3.DownstreamTlsContext"),
        "require_client_certificate": true,
        "common_tls_context": {
            "tls_certificate_sds_secret_configs": [secret("default")],
            "validation_context_sds_secret_config": secret("ROOTCA"),
        },
    }});
    let manager = &mut chain["filters"][0]["typed_config"];
    manager["route_config"]["virtual_hosts"][0]["routes"][0]["route"]["cluster"] = name.clone().into();
    manager["forward_client_cert_details"] = "APPEND_FORWARD".into();
    manager["set_current_client_cert_details"] = json!({"subject": true, "uri": true, "dns": true});
    for (field, value) in merges.iter().filter_map(|merge| merge["typed_config"].as_object()).flatten() {
        manager[field] = value.clone();
    }
    let cluster = json!({
        "name": name,
        "upstream_bind_config": {"source_address": {"address": "127.0.0.6", "port_value": 0}},
        "load_assignment": {"cluster_name": name, "endpoints": endpoints(&["127.0.0.1"], port)},
    });
    (listener, cluster)
}

fn endpoints(addresses: &[&str], port: u16) -> Value {
    let endpoint = |address| json!({"endpoint": {"address": {"socket_address": {"address": address, "port_value": port}}}});
    json!([{"lb_endpoints": addresses.iter().map(endpoint).collect::<Vec<_>>()}])
}

fn from_file(folder: &Path, name: &str) -> Value {
    json!({"path_config_source": {"path": folder.join(name).with_extension("json")}})
}

fn is_behind(service: &Value, pod: &Value) -> bool {
    service["metadata"]["namespace"] == pod["metadata"]["namespace"]
        && selects(&service["spec"]["selector"], pod)
}

fn selects(selector: &Value, pod: &Value) -> bool {
    selector.as_object().into_iter().flatten().all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}
