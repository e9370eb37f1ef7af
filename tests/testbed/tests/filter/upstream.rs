//! An application that ends requests in every way that a real one can.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::any;
use futures_util::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use meshscale_testbed::http;
use meshscale_testbed::process::Task;
use rand::SeedableRng;
use rand_distr::{Distribution, LogNormal};

type Held = Arc<Mutex<Vec<Duration>>>;

pub struct Upstream {
    held: Held,
    _server: Task,
}

impl Upstream {
    pub async fn start(port: u16) -> Result<Self> {
        let held = Held::default();
        let router = axum::Router::new()
            .route("/", any(work))
            .route("/status/{code}", any(|Path(code)| async move { StatusCode::from_u16(code).unwrap() }))
            .route("/hang", any(std::future::pending::<()>))
            .route("/cut", any(cut))
            .route("/events", any(async || endless("text/event-stream; charset=utf-8")))
            .route("/socket", any(socket))
            .route("/grpc/watch", any(async || endless("application/grpc")))
            .route("/grpc/trailers/{code}", any(grpc))
            .route(
                "/grpc/headers/{code}",
                any(async |Path(code): Path<String>| {
                    ([("content-type", "application/grpc".to_owned()), ("grpc-status", code)], ())
                }),
            )
            .fallback(())
            .with_state(held.clone());
        Ok(Self { held, _server: Task::spawn(http::listen(port, router).await?) })
    }

    /// How long it held each request for `/`.
    pub fn held(&self) -> Vec<Duration> {
        self.held.lock().unwrap().clone()
    }
}

async fn work(State(held): State<Held>) -> &'static str {
    let began = Instant::now();
    static ARRIVALS: AtomicU64 = AtomicU64::new(0);
    let mut random = rand_pcg::Pcg64::seed_from_u64(ARRIVALS.fetch_add(1, Ordering::Relaxed));
    let seconds = LogNormal::from_mean_cv(0.1, 0.8).unwrap().sample(&mut random);
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
    held.lock().unwrap().push(began.elapsed());
    "done"
}

async fn cut() -> Body {
    let failure = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        Err(std::io::Error::other("cut"))
    };
    Body::from_stream(stream::iter([Ok("half")]).chain(stream::once(failure)))
}

fn endless(content_type: &'static str) -> impl IntoResponse {
    let chunks = stream::iter([std::io::Result::Ok("first")]).chain(stream::pending());
    ([("content-type", content_type)], Body::from_stream(chunks))
}

async fn socket(request: Request) -> impl IntoResponse {
    tokio::spawn(async {
        let _connection = hyper::upgrade::on(request).await;
        std::future::pending::<()>().await;
    });
    (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "websocket")])
}

async fn grpc(Path(code): Path<u16>) -> impl IntoResponse {
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
    let frames =
        [Frame::data(Bytes::from_static(&[0; 5])), Frame::trailers(trailers)].map(std::io::Result::Ok);
    ([("content-type", "application/grpc+proto")], Body::new(StreamBody::new(stream::iter(frames))))
}
