//! Stands between a scaler and the real API server, to count its writes and keep them waiting.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Method, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::watch;

use crate::process::{Task, free_port, scratch_folder};
use crate::{ControlPlane, http};

pub struct Gate {
    pub lanes: Arc<Lanes>,
    folder: TempDir,
    _server: Task,
}

pub struct Lanes {
    /// A write of replicas begins with a read of `scale`, which is what waits.
    pub scales: Lane,
    /// These go no further, since thousands would only slow the API server.
    pub events: Lane,
    api_server: kube::Client,
}

#[derive(Default)]
pub struct Lane {
    is_shut: watch::Sender<bool>,
    arrivals: AtomicUsize,
}

impl Lane {
    /// Also starts the count again.
    pub fn shut(&self) {
        self.is_shut.send_replace(true);
        self.arrivals.store(0, Ordering::SeqCst);
    }

    pub fn open(&self) {
        self.is_shut.send_replace(false);
    }

    pub fn arrivals(&self) -> usize {
        self.arrivals.load(Ordering::SeqCst)
    }

    async fn pass(&self) {
        self.arrivals.fetch_add(1, Ordering::SeqCst);
        self.is_shut.subscribe().wait_for(|is_shut| !is_shut).await.ok();
    }
}

impl Gate {
    pub async fn before(cluster: &ControlPlane) -> Result<Self> {
        let (port, folder) = (free_port()?, scratch_folder("gate")?);
        let lanes = Arc::new(Lanes {
            scales: Lane::default(),
            events: Lane::default(),
            api_server: cluster.client.clone(),
        });
        let router = axum::Router::new().fallback(pass_on).with_state(lanes.clone());
        let gate = Self { lanes, folder, _server: Task::spawn(http::listen(port, router).await?) };
        let config = json!({
            "clusters": [{"name": "gate", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
            "contexts": [{"name": "gate", "context": {"cluster": "gate"}}],
            "current-context": "gate",
        });
        std::fs::write(gate.kubeconfig(), config.to_string())?;
        Ok(gate)
    }

    /// With an administrator's rights.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }
}

async fn pass_on(State(lanes): State<Arc<Lanes>>, head: Parts, body: Bytes) -> Response {
    match (&head.method, head.uri.path().rsplit('/').next()) {
        (&Method::GET, Some("scale")) => lanes.scales.pass().await,
        (&Method::POST, Some("events")) => {
            lanes.events.pass().await;
            return (StatusCode::CREATED, body).into_response();
        }
        _ => {}
    }
    match lanes.api_server.send(Request::from_parts(head, body.into())).await {
        Ok(response) => response.map(Body::new),
        Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()).into_response(),
    }
}
