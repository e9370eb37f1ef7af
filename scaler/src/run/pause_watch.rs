//! Keeps every replica's copy of the pauses current, so that a new leader knows them before it acts.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use tracing::{info, warn};

use super::scaler::Scaler;
use crate::connection::{cause, within};
use crate::pauses::{Pauses, object_name};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(scaler: Arc<Scaler>) {
    let (api, name) = (scaler.state_api::<ConfigMap>(), object_name(&scaler.args.name));
    let mut is_failing = false;
    loop {
        let found = within(CALL_TIMEOUT, api.get_opt(&name)).await;
        match (std::mem::replace(&mut is_failing, found.is_err()), found) {
            (_, Ok(found)) => {
                let pauses = Pauses::read(found.and_then(|map| map.data), scaler.now());
                if scaler.pauses.send_replace(Some(pauses.clone())).unwrap_or_default() != pauses {
                    info!(in_force = %serde_json::json!(pauses), "the pauses have changed");
                }
            }
            (false, Err(error)) => warn!(cause = cause(&error), "cannot read the pauses"),
            (true, Err(_)) => {}
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
