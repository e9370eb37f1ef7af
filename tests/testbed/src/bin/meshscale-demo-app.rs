//! One pod of the demo application.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use clap::Parser;
use futures_util::future::join_all;
use meshscale_testbed::application::Service;
use meshscale_testbed::http::{self, Client};
use rand::SeedableRng;
use rand_distr::{Distribution, LogNormal};
use rand_pcg::Pcg64;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Semaphore;
use tokio::time::Instant;

/// A request that would queue for longer fails instead.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    port: u16,
    /// The sidecar's outbound port.
    #[arg(long)]
    proxy_port: u16,
    /// The service, as JSON.
    service: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    serve(serde_json::from_str(&arguments.service)?, arguments.port, arguments.proxy_port).await
}

/// It calls out through `proxy_port`.
async fn serve(service: Service, port: u16, proxy_port: u16) -> Result<()> {
    let _memory = std::hint::black_box(vec![1u8; service.memory_mebibytes << 20]);
    tokio::time::sleep(Duration::from_secs_f64(service.startup_seconds)).await;
    let workers = Workers {
        free_at: vec![Instant::now(); service.workers],
        work: LogNormal::from_mean_cv(service.work_millis / 1000.0, service.cv)?,
        random: Pcg64::seed_from_u64(port.into()),
    };
    let (threads, client) = (service.burns_cpu.then(|| Semaphore::new(service.workers)), Client::default());
    let pod = Pod { workers: Mutex::new(workers), threads, calls: service.calls, client, proxy_port };
    let router = axum::Router::new()
        .route("/healthz", axum::routing::get(()))
        .route("/events", axum::routing::get(events))
        .fallback(handle);
    http::listen(port, router.with_state(Arc::new(pod))).await?.await;
    Ok(())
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
