//! The demo application: services with finite workers and uneven work, as in the simulator's scenarios.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::servers::Server;

/// The images that the stand-in kubelet can run.
pub const APPLICATION_IMAGE: &str = "meshscale-demo-app";
pub const GATEWAY_IMAGE: &str = "meshscale-demo-gateway";
/// For the namespace of [`demo`]. On a machine short of CPU each new pod slows the others, and only a bound ends that.
pub const DEMO_ANNOTATIONS: [(&str, &str); 3] =
    [("mode", "auto"), ("min-replicas", "1"), ("max-replicas", "12")];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub name: String,
    /// A request holds a worker for a log-normal time with this mean and `cv`, then makes its calls.
    pub work_millis: f64,
    pub cv: f64,
    pub workers: usize,
    pub startup_seconds: f64,
    /// The stand-in scheduler finds no node for its pods beyond this many.
    pub room: Option<usize>,
    /// Work is real CPU time, for a pod under a real CPU limit.
    pub burns_cpu: bool,
    /// Held from its start.
    pub memory_mebibytes: usize,
    /// Steps in order. The calls of one step are made at once.
    pub calls: Vec<Vec<String>>,
    /// Runs in place of the demo application, under a CPU quota.
    pub server: Option<Server>,
    #[serde(skip)]
    pub replicas: u32,
    /// Without their `meshscale.dev/` prefix.
    #[serde(skip)]
    pub annotations: BTreeMap<String, String>,
}

impl Service {
    pub fn new(name: &str, work_millis: f64, workers: usize) -> Self {
        Self {
            name: name.to_owned(),
            work_millis,
            cv: 0.5,
            workers,
            startup_seconds: 2.0,
            room: None,
            burns_cpu: false,
            memory_mebibytes: 0,
            calls: Vec::new(),
            server: None,
            replicas: 1,
            annotations: BTreeMap::new(),
        }
    }

    /// Adds a step.
    pub fn calling(mut self, at_once: &[&str]) -> Self {
        self.calls.push(at_once.iter().map(|&callee| callee.to_owned()).collect());
        self
    }

    pub fn with_replicas(self, replicas: u32) -> Self {
        Self { replicas, ..self }
    }

    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.to_owned(), value.to_owned());
        self
    }

    /// The requests a second that keep one pod fully busy.
    pub fn capacity(&self) -> f64 {
        self.workers as f64 * 1000.0 / self.work_millis
    }

    pub fn kubernetes_service(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": self.name},
            "spec": {"selector": {"app": self.name}, "ports": [{"name": "http", "port": 80}]},
        })
    }

    pub fn deployment(&self, image: &str) -> Value {
        let labels = json!({"app": self.name});
        let annotations: BTreeMap<_, _> =
            self.annotations.iter().map(|(key, value)| (format!("meshscale.dev/{key}"), value)).collect();
        let resources = match self.server {
            Some(server) => {
                let quota = json!({"cpu": format!("{}m", server.millicores())});
                json!({"requests": quota, "limits": quota})
            }
            None => json!({"requests": {"cpu": self.workers.to_string()}}),
        };
        let container = json!({
            "name": "app",
            "image": image,
            "args": [json!(self).to_string()],
            "resources": resources,
        });
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": self.name, "annotations": annotations},
            "spec": {
                "replicas": self.replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            },
        })
    }
}

/// The application of `make demo`.
pub fn demo(slo: Duration) -> [Service; 3] {
    let service = |name, work_millis| Service { startup_seconds: 4.0, ..Service::new(name, work_millis, 2) };
    [
        service("front", 15.0).calling(&["cart"]).annotated("slo", &format!("p90 < {}ms", slo.as_millis())),
        service("cart", 20.0).calling(&["stock"]),
        service("stock", 30.0),
    ]
}
