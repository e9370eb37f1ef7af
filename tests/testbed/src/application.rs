//! The demo application: services with finite workers and uneven work, as in the simulator's scenarios.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use futures_util::future::join_all;
use rand::SeedableRng;
use rand_distr::{Distribution, LogNormal};
use rand_pcg::Pcg64;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::http::{self, Client};

/// The images that the stand-in kubelet can run.
pub const APPLICATION_IMAGE: &str = "meshscale-demo-app";
pub const GATEWAY_IMAGE: &str = "meshscale-demo-gateway";
/// A request that would queue for longer fails instead.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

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
        let container = json!({
            "name": "app",
            "image": image,
            "args": [json!(self).to_string()],
            "resources": {"requests": {"cpu": self.workers.to_string()}},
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

    /// Runs one pod, which calls out through `proxy_port`.
    pub async fn serve(self, port: u16, proxy_port: u16) -> Result<()> {
        let _memory = std::hint::black_box(vec![1u8; self.memory_mebibytes << 20]);
        tokio::time::sleep(Duration::from_secs_f64(self.startup_seconds)).await;
        let workers = Workers {
            free_at: vec![Instant::now(); self.workers],
            work: LogNormal::from_mean_cv(self.work_millis / 1000.0, self.cv)?,
            random: Pcg64::seed_from_u64(port.into()),
        };
        let (threads, client) = (self.burns_cpu.then(|| Semaphore::new(self.workers)), Client::default());
        let pod = Pod { workers: Mutex::new(workers), threads, calls: self.calls, client, proxy_port };
        let router = axum::Router::new()
            .route("/healthz", axum::routing::get(()))
            .route("/events", axum::routing::get(events))
            .fallback(handle);
        http::listen(port, router.with_state(Arc::new(pod))).await?.await;
        Ok(())
    }
}

/// Work is a booking in a worker's diary, not CPU time, so a pod's capacity is exact however many pods
/// share the machine.
struct Workers {
    free_at: Vec<Instant>,
    work: LogNormal<f64>,
    random: Pcg64,
}

impl Workers {
    /// When a request that arrives now will be done, unless the queue is too long.
    fn book(&mut self, now: Instant) -> Option<Instant> {
        let work = self.draw();
        let free_at = self.free_at.iter_mut().min().filter(|free_at| **free_at <= now + LONGEST_WAIT)?;
        *free_at = now.max(*free_at) + work;
        Some(*free_at)
    }

    fn draw(&mut self) -> Duration {
        Duration::from_secs_f64(self.work.sample(&mut self.random))
    }
}

struct Pod {
    workers: Mutex<Workers>,
    /// Present if work burns CPU.
    threads: Option<Semaphore>,
    calls: Vec<Vec<String>>,
    client: Client,
    proxy_port: u16,
}

impl Pod {
    /// `None` if the request queued for too long.
    async fn work(&self) -> Option<()> {
        let workers = || self.workers.lock().expect("no holder panics");
        if let Some(threads) = &self.threads {
            let _thread = tokio::time::timeout(LONGEST_WAIT, threads.acquire()).await.ok()?;
            let work = workers().draw();
            return tokio::task::spawn_blocking(move || burn(work)).await.ok();
        }
        let Some(done) = workers().book(Instant::now()) else {
            tokio::time::sleep(LONGEST_WAIT).await;
            return None;
        };
        // Tokio's timers round up to a millisecond and wake up to another late.
        tokio::time::sleep_until(done - Duration::from_millis(1)).await;
        Some(())
    }
}

fn burn(work: Duration) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("it is not negative");
    let end = used() + work;
    while used() < end {}
}

async fn handle(State(pod): State<Arc<Pod>>) -> StatusCode {
    if pod.work().await.is_none() {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    for step in &pod.calls {
        let responses =
            join_all(step.iter().map(|callee| pod.client.call(pod.proxy_port, callee, "/"))).await;
        if !responses
            .iter()
            .all(|response| response.as_ref().is_ok_and(|response| response.status().is_success()))
        {
            return StatusCode::BAD_GATEWAY;
        }
    }
    StatusCode::OK
}

/// A stream that lasts until its client leaves.
async fn events() -> impl axum::response::IntoResponse {
    let chunks = futures_util::stream::pending::<std::io::Result<&[u8]>>();
    ([("content-type", "text/event-stream")], axum::body::Body::from_stream(chunks))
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
