//! One spell as the leader: restore the engine, save it now and then, and give it up.

use std::sync::Arc;
use std::time::Duration;

use meshscale_core::Engine;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::checkpoint::{Snapshot, Store};
use super::scaler::Scaler;
use crate::connection::{cause, within};

/// For each ConfigMap of the checkpoint, so that a large one is written less often.
const SAVE_INTERVAL: Duration = Duration::from_secs(30);
const LOAD_RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// No decision is made while the first load runs.
const FIRST_LOAD_TIMEOUT: Duration = Duration::from_secs(4);
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns once `stopping` is true and the last checkpoint is saved.
pub async fn run(scaler: Arc<Scaler>, mut stopping: watch::Receiver<bool>) {
    let mut leadership = scaler.leadership.subscribe();
    while !*stopping.borrow() {
        let term = tokio::select! {
            Ok(term) = async { leadership.wait_for(|it| it.term().is_some()).await.map(|it| it.term()) } => term,
            _ = stopping.changed() => return,
        };
        info!(identity = scaler.identity, "leading");
        // `None` until the last checkpoint has been read: what was not read must not be overwritten.
        let mut store = None;
        tokio::select! {
            () = lead(&scaler, &mut store) => {}
            _ = leadership.wait_for(|it| it.term() != term) => warn!("lost the Lease"),
            _ = stopping.changed() => {}
        }
        let engine = scaler.engine.lock().await.take();
        if let Some((engine, store)) =
            engine.zip(store.as_mut()).filter(|_| scaler.leadership().term() == term)
        {
            save(&scaler, store, engine.checkpoint(), LAST_SAVE_TIMEOUT).await;
        }
        scaler.checkpoint_failure.send_replace(None);
    }
}

async fn lead(scaler: &Arc<Scaler>, store: &mut Option<Store>) {
    let mut limit = FIRST_LOAD_TIMEOUT;
    let store = loop {
        match within(limit, Store::open(scaler.clone())).await {
            Ok((opened, snapshot)) => {
                start_engine(scaler, snapshot).await;
                scaler.checkpoint_failure.send_replace(None);
                break store.insert(opened);
            }
            Err(error) => {
                warn!(cause = cause(&error), "cannot read the checkpoint; going on without it for now");
                let failure = format!("it cannot read the checkpoint, so it saves none: {}", cause(&error));
                scaler.checkpoint_failure.send_replace(Some(failure));
            }
        }
        start_engine(scaler, None).await;
        limit = STORE_TIMEOUT;
        sleep(LOAD_RETRY_INTERVAL).await;
    };
    loop {
        sleep(SAVE_INTERVAL * store.parts().max(1) as u32).await;
        let checkpoint = scaler.engine.lock().await.as_ref().map(Engine::checkpoint);
        if let Some(checkpoint) = checkpoint {
            save(scaler, store, checkpoint, STORE_TIMEOUT).await;
        }
    }
}

async fn start_engine(scaler: &Scaler, snapshot: Option<Snapshot>) {
    let settings = scaler.args.settings();
    let Some(Snapshot { engine, valid_policies, originals, removals }) = snapshot else {
        scaler.engine.lock().await.get_or_insert_with(|| Engine::new(settings));
        return;
    };
    info!(workloads = engine.workloads.len(), "restored the checkpoint");
    let mut known = scaler.valid_policies.lock().await;
    for (id, policy) in valid_policies {
        known.entry(id).or_insert(policy);
    }
    drop(known);
    scaler.index.lock().await.originals.restore(originals);
    *scaler.removals.lock().await = removals;
    *scaler.engine.lock().await = Some(Engine::restore(settings, engine));
}

async fn save(scaler: &Scaler, store: &mut Store, engine: meshscale_core::Checkpoint, limit: Duration) {
    let originals = scaler.index.lock().await.originals.clone();
    let valid_policies = scaler.valid_policies.lock().await.clone();
    let removals = scaler.removals.lock().await.clone();
    let saved = within(limit, store.save(Snapshot { engine, valid_policies, originals, removals })).await;
    let failure = saved.err().map(|error| cause(&error));
    failure.iter().for_each(|cause| warn!(cause, "cannot save the checkpoint"));
    scaler
        .checkpoint_failure
        .send_replace(failure.map(|cause| format!("it cannot save the checkpoint: {cause}")));
}
