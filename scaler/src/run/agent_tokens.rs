//! Which node an agent may speak for. Kubernetes says, from the token of the agent's pod.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::Api;
use kube::api::PostParams;
use ring::digest::{SHA256, digest};

use super::refusal::Refusal;
use super::scaler::Scaler;
use crate::connection::{cause, within};
use crate::server::bearer_token;

/// The API server takes no token of this audience as a credential.
const AUDIENCE: &str = "meshscale.dev/agent";
const NODE_CLAIM: &str = "authentication.kubernetes.io/node-name";
const MEMORY: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 20_000;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(3);
/// Strangers can cause reviews too, so each address gets one a second, and all of them this many.
const REVIEWS_A_SECOND: usize = 200;

#[derive(Default)]
pub struct AgentTokens(Mutex<State>);

#[derive(Default)]
struct State {
    /// By a hash of the token.
    nodes: HashMap<Vec<u8>, (Arc<str>, Instant)>,
    second_began: Option<Instant>,
    reviewed_this_second: HashSet<IpAddr>,
}

impl AgentTokens {
    pub async fn node_of(
        &self,
        scaler: &Scaler,
        source: IpAddr,
        headers: &HeaderMap,
    ) -> Result<Arc<str>, Refusal> {
        let token = bearer_token(headers).ok_or_else(|| Refusal::NotAnAgent("it has no token".into()))?;
        let hash = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        {
            let mut state = self.lock();
            if let Some((node, _)) = state.nodes.get(&hash).filter(|(_, at)| at.elapsed() < MEMORY) {
                return Ok(node.clone());
            }
            state.take_turn(source)?;
        }
        let spec = TokenReviewSpec { token: Some(token.into()), audiences: Some(vec![AUDIENCE.into()]) };
        let (api, review) = (Api::all(scaler.client.clone()), TokenReview { spec, ..TokenReview::default() });
        let review = within(REVIEW_TIMEOUT, api.create(&PostParams::default(), &review)).await;
        let status = review.map_err(|error| Refusal::NoReview(cause(&error)))?.status.unwrap_or_default();
        let agent = format!("system:serviceaccount:{}:{}-agent", scaler.state_namespace(), scaler.args.name);
        let node = node_in(status, &agent).map_err(Refusal::NotAnAgent)?;
        let mut state = self.lock();
        if state.nodes.len() < MAX_REMEMBERED {
            state.nodes.insert(hash, (node.clone(), Instant::now()));
        }
        Ok(node)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn take_turn(&mut self, source: IpAddr) -> Result<(), Refusal> {
        if self.second_began.is_none_or(|began| began.elapsed() >= Duration::from_secs(1)) {
            self.second_began = Some(Instant::now());
            self.reviewed_this_second.clear();
            self.nodes.retain(|_, (_, at)| at.elapsed() < MEMORY);
        }
        let has_turn =
            self.reviewed_this_second.len() < REVIEWS_A_SECOND && self.reviewed_this_second.insert(source);
        has_turn.then_some(()).ok_or_else(|| Refusal::TooOften(format!("at {source}")))
    }
}

fn node_in(status: TokenReviewStatus, agent: &str) -> Result<Arc<str>, String> {
    // An authenticator that ignores audiences names none.
    if status.authenticated != Some(true) || !status.audiences.iter().flatten().any(|it| it == AUDIENCE) {
        return Err(format!("its token is not valid for the audience {AUDIENCE}"));
    }
    let user = status.user.unwrap_or_default();
    if user.username.as_deref() != Some(agent) {
        return Err(format!("its token is not that of {agent}"));
    }
    let node = user.extra.as_ref().and_then(|extra| extra.get(NODE_CLAIM)?.first());
    node.map(|node| node.as_str().into()).ok_or_else(|| "its token names no node".into())
}
