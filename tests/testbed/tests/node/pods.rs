//! The demo application and its proxies as real pods. They run the host's programs, mounted into an
//! image that has next to nothing.

use std::path::{Path, PathBuf};

use anyhow::Result;
use meshscale_testbed::application::{APPLICATION_IMAGE, Service};
use meshscale_testbed::{eventually, tools};
use serde_json::{Value, json};

use crate::json::items;
use crate::node::Node;

pub const GATEWAY: &str = "gateway";
pub const APPLICATION_PORT: u16 = 8000;
pub const ADMIN_PORT: u16 = 15000;
pub const OUTBOUND_PORT: u16 = 15001;
pub const IMAGE: &str = "localhost/host:test";
const INJECT: &str = "sidecar.istio.io/inject";

/// Has a folder for each pod's proxy.
pub fn proxy_folder(node: &Node) -> PathBuf {
    node.folder.join("proxies")
}

pub fn is_ready(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && items(&pod["status"]["conditions"])
            .iter()
            .any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// The volumes that a pod with a proxy has, and the proxy's container.
fn proxy(node: &Node) -> Result<(Vec<Value>, Value)> {
    let (envoy, folder) = (tools::envoy()?.canonicalize()?, proxy_folder(node));
    let paths = [("usr", Path::new("/usr")), ("envoy", &envoy), ("proxies", &folder)];
    let script = format!(
        "cd {0}; until [ -f $POD/bootstrap.json ]; do /busybox sleep 0.1; done; cd $POD; /usr/sbin/nft -f capture.nft && \
         exec {1} -c bootstrap.json --concurrency 2 --disable-hot-restart --log-level warning",
        folder.display(),
        envoy.display(),
    );
    let container = json!({
        "name": "istio-proxy",
        "image": IMAGE,
        "command": ["/busybox", "sh", "-c", script],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
        "resources": {"requests": {"cpu": "20m"}},
        "volumeMounts": paths.map(|(name, path)| json!({"name": name, "mountPath": path, "readOnly": true})),
        "startupProbe": {"httpGet": {"path": "/ready", "port": ADMIN_PORT}, "periodSeconds": 1, "failureThreshold": 120},
    });
    Ok((paths.map(|(name, path)| json!({"name": name, "hostPath": {"path": path}})).into(), container))
}

/// Adds the proxy, as a native sidecar, to each pod with Istio's label.
pub async fn install_injection(node: &Node) -> Result<()> {
    std::fs::create_dir_all(proxy_folder(node))?;
    let (volumes, mut container) = proxy(node)?;
    container["restartPolicy"] = "Always".into();
    let mut additions = vec![("/spec/initContainers", json!([container]))];
    additions.extend(volumes.into_iter().map(|volume| ("/spec/volumes/-", volume)));
    let patches: Vec<_> = additions
        .iter()
        .map(|(path, value)| format!("JSONPatch{{op: 'add', path: '{path}', value: {}}}", cel(value)))
        .collect();
    let policy = json!({
        "matchConstraints": {
            "objectSelector": {"matchLabels": {INJECT: "true"}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        },
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": format!("[{}]", patches.join(", "))}}],
    });
    for (kind, spec) in [
        ("MutatingAdmissionPolicy", policy),
        ("MutatingAdmissionPolicyBinding", json!({"policyName": "inject"})),
    ] {
        let api_version = "admissionregistration.k8s.io/v1beta1";
        let object =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "inject"}, "spec": spec});
        node.cluster.apply(&object.to_string()).await?;
    }
    let trial = format!("run trial --image={IMAGE} --labels={INJECT}=true --dry-run=server --output=json");
    let trial: Vec<_> = trial.split(' ').collect();
    eventually("injection", async || {
        Ok(node.cluster.kubectl(&trial).await?.contains("istio-proxy").then_some(()))
    })
    .await
}

/// CEL wants the items of a literal to be of one type, which `dyn` is.
fn cel(value: &Value) -> String {
    let parts: Vec<_> = match value {
        Value::Array(items) => items.iter().map(cel).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| format!("{key:?}: {}", cel(field))).collect()
        }
        _ => return format!("dyn({value})"),
    };
    if value.is_array() {
        format!("dyn([{}])", parts.join(", "))
    } else {
        format!("dyn({{{}}})", parts.join(", "))
    }
}

pub fn gateway(node: &Node) -> Result<Value> {
    let mut gateway = Service::new(GATEWAY, 0.0, 1).deployment(IMAGE);
    let (volumes, proxy) = proxy(node)?;
    gateway["spec"]["template"]["spec"] = json!({"containers": [proxy], "volumes": volumes});
    Ok(gateway)
}

/// Its pods get their proxy by injection.
pub fn deployment(service: &Service) -> Result<Value> {
    let program = tools::built(APPLICATION_IMAGE)?;
    let mut deployment = service.deployment(IMAGE);
    let template = &mut deployment["spec"]["template"];
    template["metadata"]["labels"][INJECT] = "true".into();
    template["spec"]["volumes"] = json!([{"name": "program", "hostPath": {"path": program}}, {"name": "libraries", "hostPath": {"path": "/usr"}}]);
    let container = &mut template["spec"]["containers"][0];
    container["command"] =
        json!(["/app", format!("--port={APPLICATION_PORT}"), format!("--proxy-port={OUTBOUND_PORT}")]);
    container["volumeMounts"] = json!([{"name": "libraries", "mountPath": "/usr", "readOnly": true}, {"name": "program", "mountPath": "/app"}]);
    container["resources"] = json!({"requests": {"cpu": "50m"}});
    let probe = json!(["/busybox", "wget", "-qO-", format!("http://127.0.0.1:{APPLICATION_PORT}/healthz")]);
    container["startupProbe"] =
        json!({"exec": {"command": probe}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 120});
    Ok(deployment)
}

/// Work is 10 ms of real CPU time, on up to four threads.
pub fn cpu_bound(name: &str) -> Service {
    Service { burns_cpu: true, ..Service::new(name, 10.0, 4) }
}

pub fn sized_deployment(service: &Service, resources: Value) -> Result<Value> {
    let mut deployment = deployment(service)?;
    deployment["spec"]["template"]["spec"]["containers"][0]["resources"] = resources;
    Ok(deployment)
}

/// A list of the Deployment and a service account of its own.
pub fn with_account(mut deployment: Value) -> Value {
    let name = deployment["metadata"]["name"].clone();
    // As pid 1 the application ignores SIGTERM, so it serves on for this long while endpoints catch up.
    deployment["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 8.into();
    deployment["spec"]["template"]["spec"]["serviceAccountName"] = name.clone();
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
    json!({"apiVersion": "v1", "kind": "List", "items": [account, deployment]})
}
