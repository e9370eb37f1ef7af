//! The key with which replicas sign their calls to each other.

use std::time::Duration;

use anyhow::anyhow;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use tokio::time::sleep;
use tracing::warn;

use super::scaler::Scaler;
use crate::connection::{cause, within};

const KEY_BYTES: usize = 32;

/// Returns once this replica has the key.
pub async fn fetch(scaler: &Scaler) {
    loop {
        match within(Duration::from_secs(10), read_or_make_key(scaler)).await {
            Ok(key) => return scaler.peers.set_key(&key),
            Err(error) => warn!(cause = cause(&error), "cannot get the peer key"),
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// The chart makes the Secret empty, so that its output is the same each time and the scaler needs no
/// right to create Secrets.
async fn read_or_make_key(scaler: &Scaler) -> anyhow::Result<Vec<u8>> {
    let (api, name) = (scaler.state_api::<Secret>(), format!("{}-peer-key", scaler.args.name));
    let found = api.get_opt(&name).await?;
    if let Some(key) = found.as_ref().and_then(|secret| secret.data.as_ref()?.get("key")) {
        anyhow::ensure!(key.0.len() >= KEY_BYTES, "the key in the Secret {name} is under {KEY_BYTES} bytes");
        return Ok(key.0.clone());
    }
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    let key: [u8; KEY_BYTES] = random.map_err(|_| anyhow!("the system has no randomness"))?.expose();
    let (data, params) = (Some([("key".into(), ByteString(key.into()))].into()), PostParams::default());
    match found {
        Some(secret) => api.replace(&name, &params, &Secret { data, ..secret }).await?,
        None => {
            api.create(&params, &Secret { metadata: scaler.state_metadata(name), data, ..Secret::default() })
                .await?
        }
    };
    Ok(key.into())
}
