//! `POST /v1/usage`: gets an agent's report on its own node's containers to the leader's engine.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use meshscale_core::size::Usage;
use serde::{Deserialize, Serialize};

use super::agent_tokens::AgentTokens;
use super::peers::Errand;
use super::receiving::{self, read_body};
use super::refusal::Refusal;
use super::scaler::Scaler;
use crate::agent::{USAGE_PATH, UsageReply, UsageReport};

const MAX_INTERVAL: Duration = Duration::from_secs(60);
const MAX_CORES: u32 = 4096;
const MAX_MEMORY: u64 = 1 << 50;

/// A report whose sender has been checked, in a form that a follower can pass to the leader.
#[derive(Serialize, Deserialize)]
struct Checked {
    node: Arc<str>,
    report: UsageReport,
}

pub fn routes(scaler: Arc<Scaler>) -> Router {
    let tokens = Arc::new(AgentTokens::default());
    let handler = move |scaler, source, request| take(tokens.clone(), scaler, source, request);
    Router::new().route(USAGE_PATH, receiving::post(scaler, handler))
}

async fn take(
    tokens: Arc<AgentTokens>,
    scaler: Arc<Scaler>,
    source: SocketAddr,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let node = tokens.node_of(&scaler, source.ip(), &head.headers).await?;
    let (body, _ticket) = read_body(&scaler, format!("node {node}"), body).await?;
    // No pod is in a namespace without a name.
    if !scaler.admission.is_within_rate(scaler.now(), ("".into(), node.clone()), body.len()) {
        return Err(Refusal::TooOften(format!("of the agent on {node}")));
    }
    let invalid = |error: serde_json::Error| Refusal::InvalidUsage(format!("{:.200}", error.to_string()));
    let mut report: UsageReport = serde_json::from_slice(&body).map_err(invalid)?;
    report.containers.retain(is_possible);
    let checked = serde_json::to_vec(&Checked { node, report }).map_err(invalid)?;
    scaler
        .peers
        .at_leader(&scaler.leadership, Errand::Usage, checked.clone().into(), || count(&scaler, &checked))
        .await
        .ok_or(Refusal::NoLeader)
}

fn is_possible(usage: &Usage) -> bool {
    (Duration::from_millis(1)..=MAX_INTERVAL).contains(&usage.interval)
        && usage.cpu_time <= usage.interval * MAX_CORES
        && usage.throttled_periods <= usage.periods
        && usage.working_set.max(usage.peak_memory.unwrap_or(0)) <= MAX_MEMORY
}

/// Counts a [`Checked`]. Only the node's own containers are looked up in it. `None` unless this replica leads.
pub async fn count(scaler: &Scaler, checked: &[u8]) -> Option<Response> {
    let Checked { node, report } = serde_json::from_slice(checked).ok()?;
    let mut by_id: HashMap<_, _> =
        report.containers.into_iter().map(|it| (it.container.clone(), it)).collect();
    let mut slot = scaler.engine.lock().await;
    let (engine, view) = (slot.as_mut()?, scaler.view()?);
    let mut reply = UsageReply { containers: Vec::new() };
    for pod in view.sampled.get(&node).into_iter().flatten() {
        let mut usage = Vec::new();
        for (container, instance) in pod.sizing.containers() {
            let Some(id) = &instance.id else { continue };
            reply.containers.push(id.clone());
            usage.extend(by_id.remove(id).map(|used| Usage { container: container.name.clone(), ..used }));
        }
        if !usage.is_empty() {
            engine.ingest_usage(scaler.now(), &pod.workload, &pod.name, &usage);
        }
    }
    drop(slot);
    Some(Json(reply).into_response())
}
