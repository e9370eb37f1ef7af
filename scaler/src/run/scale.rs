//! One change of a workload's `scale` subresource, taken as far as admission allows.

use anyhow::Context;
use k8s_openapi::api::autoscaling::v1::{Scale, ScaleSpec};
use kube::Api;
use kube::api::{DynamicObject, PostParams};
use meshscale_core::{Decision, Writes};
use tokio::time::Instant;

use super::scaler::Scaler;
use crate::connection::{cause, status_code, within};
use crate::names::FIELD_MANAGER;
use crate::watch::replicas;

/// A controller's status updates also change the resource version.
const TRIES_ON_CONFLICT: usize = 4;

pub struct Stored {
    pub replicas: u32,
    /// Why the decision's own count was refused, if it was.
    pub refusal: Option<String>,
}

/// A compare-and-swap, so that it undoes neither a change by hand nor a later leader's. `None` if one came first.
pub async fn set_replicas(
    scaler: &Scaler,
    api: &Api<DynamicObject>,
    decision: &Decision,
    uid: &Option<String>,
) -> anyhow::Result<Option<Stored>> {
    let name = &decision.workload.name;
    // The other half of the time is for the write that follows a search.
    let search_until = Instant::now() + Writes::TIMEOUT / 2;
    let (mut count, mut refusal) = (decision.target, None);
    for _ in 0..TRIES_ON_CONFLICT {
        let scale = api.get_scale(name).await?;
        if replicas(&scale) != decision.replicas || scale.metadata.uid != *uid {
            break;
        }
        let time_left = scaler.leadership().time_to_write().context("the Lease has run out")?;
        match within(time_left, api.replace_scale(name, &params(false), &with_count(&scale, count))).await {
            Ok(stored) => return Ok(Some(Stored { replicas: replicas(&stored), refusal })),
            Err(error) if status_code(&error) == Some(409) => {}
            Err(error) if refusal.is_none() && matches!(status_code(&error), Some(400 | 403 | 422)) => {
                count = furthest_allowed(api, decision, scale, search_until).await;
                if count == decision.replicas {
                    return Err(error);
                }
                refusal = Some(cause(&error));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

/// Bisects with dry runs, between the present count and the refused one. A step of one pod is tried first, so a
/// policy that allows no change costs one call, and a slow webhook still lets each write make progress.
async fn furthest_allowed(
    api: &Api<DynamicObject>,
    decision: &Decision,
    mut scale: Scale,
    until: Instant,
) -> u32 {
    scale.metadata.resource_version = None;
    let (mut allowed, mut refused) = (decision.replicas, decision.target);
    let mut count = if refused > allowed { allowed + 1 } else { allowed - 1 };
    while allowed.abs_diff(refused) > 1 && Instant::now() < until {
        match api.replace_scale(&decision.workload.name, &params(true), &with_count(&scale, count)).await {
            Ok(_) => allowed = count,
            Err(_) => refused = count,
        }
        count = allowed.midpoint(refused);
    }
    allowed
}

fn params(dry_run: bool) -> PostParams {
    PostParams { dry_run, field_manager: Some(FIELD_MANAGER.into()) }
}

fn with_count(scale: &Scale, count: u32) -> Scale {
    Scale { spec: Some(ScaleSpec { replicas: Some(count.try_into().unwrap_or(i32::MAX)) }), ..scale.clone() }
}
