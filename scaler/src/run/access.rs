//! Which namespaces a caller of the API may see. Kubernetes decides, from the caller's own token.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::config::AuthInfo;
use kube::{Api, Client};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use super::scaler::Scaler;
use crate::connection::{cause, status_code, within};
use crate::server::{bearer_token, names_loopback};

const LIST_DEPLOYMENTS: [&str; 4] = ["list", "apps", "deployments", ""];
const MEMORY: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 256;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const CALLERS_AT_ONCE: usize = 4;
const NAMESPACES_AT_ONCE: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub enum Readable {
    Everything,
    Namespaces(BTreeSet<Arc<str>>),
}

impl Readable {
    pub fn allows(&self, namespace: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Namespaces(namespaces) => namespaces.contains(namespace),
        }
    }
}

pub struct Access {
    /// By a hash of the token.
    remembered: Mutex<HashMap<Vec<u8>, (Readable, Instant)>>,
    reviewers: Semaphore,
}

impl Access {
    pub fn new() -> Self {
        Self { remembered: Mutex::default(), reviewers: Semaphore::new(CALLERS_AT_ONCE) }
    }

    pub async fn readable(
        &self,
        scaler: &Scaler,
        headers: &HeaderMap,
    ) -> Result<Readable, (StatusCode, String)> {
        let Some(token) = bearer_token(headers) else {
            let advice = "send a Kubernetes token as `Authorization: Bearer TOKEN`\n";
            let is_local = scaler.args.http_address.ip().is_loopback() && names_loopback(headers);
            return is_local.then_some(Readable::Everything).ok_or((StatusCode::UNAUTHORIZED, advice.into()));
        };
        let hash = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        if let Some((readable, _)) =
            self.remembered.lock().await.get(&hash).filter(|(_, at)| at.elapsed() < MEMORY)
        {
            return Ok(readable.clone());
        }
        let reviewed = within(REVIEW_TIMEOUT, async {
            let _turn = self.reviewers.acquire().await?;
            review(scaler, token).await
        });
        let readable = reviewed.await.map_err(|error| {
            let is_refused = matches!(status_code(&error), Some(401 | 403));
            let status = if is_refused { StatusCode::UNAUTHORIZED } else { StatusCode::SERVICE_UNAVAILABLE };
            (status, format!("Kubernetes did not confirm the token: {}\n", cause(&error)))
        })?;
        let mut remembered = self.remembered.lock().await;
        remembered.retain(|_, (_, at)| at.elapsed() < MEMORY);
        if remembered.len() < MAX_REMEMBERED {
            remembered.insert(hash, (readable.clone(), Instant::now()));
        }
        Ok(readable)
    }
}

/// Asking as the caller needs no right of the scaler's own, so it also works under a Role.
async fn review(scaler: &Scaler, token: &str) -> anyhow::Result<Readable> {
    let mut config = scaler.config.clone();
    config.auth_info = AuthInfo { token: Some(token.into()), ..AuthInfo::default() };
    let client = Client::try_from(config)?;
    if is_allowed(client.clone(), None, LIST_DEPLOYMENTS).await? {
        return Ok(Readable::Everything);
    }
    let view = scaler.view().ok_or_else(|| anyhow::anyhow!("the cluster has not been read yet"))?;
    let namespaces: BTreeSet<_> = view.sources.keys().map(|id| id.namespace.clone()).collect();
    let mut reviews = Vec::new();
    for namespace in namespaces {
        let review = is_allowed(client.clone(), Some(namespace.to_string()), LIST_DEPLOYMENTS);
        reviews.push(async move { anyhow::Ok(review.await?.then_some(namespace)) });
    }
    let allowed: Vec<_> = stream::iter(reviews).buffer_unordered(NAMESPACES_AT_ONCE).try_collect().await?;
    Ok(Readable::Namespaces(allowed.into_iter().flatten().collect()))
}

/// `action` is a verb, a group, a resource and a subresource.
pub async fn is_allowed(client: Client, namespace: Option<String>, action: [&str; 4]) -> kube::Result<bool> {
    let [verb, group, resource, subresource] = action.map(|text| Some(text.into()));
    let resource_attributes =
        Some(ResourceAttributes { namespace, verb, group, resource, subresource, ..Default::default() });
    let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
    let review = SelfSubjectAccessReview { spec, ..Default::default() };
    let review = Api::all(client).create(&PostParams::default(), &review).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}
