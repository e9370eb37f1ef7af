//! Keeps the checkpoint in ConfigMaps.
//!
//! The head, `NAME-checkpoint`, holds the first part and names the rest. Those alternate between two
//! sets, `-a1`… and `-b1`…, and the head is written last, so a save that is cut short loses nothing.

mod format;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use ring::digest;
use tokio::task::spawn_blocking;
use tracing::warn;

pub use self::format::Snapshot;
use super::scaler::Scaler;
use crate::connection::status_code;

/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 900 << 10;
/// The chart's Role names each of them.
const MAX_PARTS: usize = 16;
const LAYOUT: &str = "1";
const BYTES_KEY: &str = "checkpoint";

pub struct Store {
    scaler: Arc<Scaler>,
    api: Api<ConfigMap>,
    /// The last head that was read or written.
    head: Head,
}

#[derive(Clone, Copy, Default)]
struct Head {
    parts: usize,
    uses_b: bool,
}

impl Store {
    /// Reads the checkpoint. One that cannot be used is first copied aside.
    pub async fn open(scaler: Arc<Scaler>) -> anyhow::Result<(Self, Option<Snapshot>)> {
        let mut store = Self { api: scaler.state_api(), scaler, head: Head::default() };
        let Some(first) = store.api.get_opt(&store.name(store.head, 0)).await? else {
            return Ok((store, None));
        };
        let head = Head::of(&first);
        let mut parts = vec![first];
        store.head = head.unwrap_or_default();
        for part in 1..store.head.parts {
            parts.extend(store.api.get_opt(&store.name(store.head, part)).await?);
        }
        let bytes = parts.iter().filter_map(|part| Some(&part.binary_data.as_ref()?.get(BYTES_KEY)?.0[..]));
        let bytes = bytes.collect::<Vec<_>>().concat();
        let snapshot = spawn_blocking(move || {
            head.context("its layout is damaged, or from a newer version")?;
            Snapshot::from_bytes(&bytes)
        });
        match snapshot.await? {
            Ok(snapshot) => Ok((store, Some(snapshot))),
            Err(error) => {
                let copy = store.set_aside(parts, head.is_none()).await?;
                warn!(cause = format!("{error:#}"), copy, "set the checkpoint aside, and will learn afresh");
                Ok((store, None))
            }
        }
    }

    pub fn parts(&self) -> usize {
        self.head.parts
    }

    pub async fn save(&mut self, snapshot: Snapshot) -> anyhow::Result<()> {
        let (snapshot, bytes) = fit(snapshot, MAX_PARTS).await?;
        match self.write(&bytes).await {
            // A quota may forbid more ConfigMaps, and the head alone can still keep what matters most.
            Err(error) if bytes.len() > PART_BYTES && status_code(&error) == Some(403) => {
                let Ok((_, bytes)) = fit(snapshot, 1).await else { return Err(error) };
                self.write(&bytes).await?;
                Err(error.context("only what fits in one ConfigMap was saved"))
            }
            outcome => outcome,
        }
    }

    async fn write(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        let parts = bytes.len().div_ceil(PART_BYTES);
        // The last save may have landed though it timed out, so the head is read again.
        let current = self.api.get_opt(&self.name(self.head, 0)).await?;
        let head = Head { parts, uses_b: !current.as_ref().and_then(Head::of).unwrap_or_default().uses_b };
        for (part, bytes) in bytes.chunks(PART_BYTES).enumerate().rev() {
            let name = self.name(head, part);
            let found = if part == 0 { current.clone() } else { self.api.get_opt(&name).await? };
            let binary_data = Some([(BYTES_KEY.into(), ByteString(bytes.into()))].into());
            let data = (part == 0).then(|| head.to_data());
            let metadata =
                found.as_ref().map_or(self.scaler.state_metadata(name.clone()), |it| it.metadata.clone());
            let written = ConfigMap { metadata, binary_data, data, immutable: None };
            self.scaler.leadership().time_to_write().context("the Lease has run out")?;
            match found {
                Some(_) => self.api.replace(&name, &PostParams::default(), &written).await?,
                None => self.api.create(&PostParams::default(), &written).await?,
            };
        }
        self.head = head;
        Ok(())
    }

    /// The copies are named by their content, so that a restart makes no more of them.
    async fn set_aside(&self, mut parts: Vec<ConfigMap>, layout_is_unknown: bool) -> anyhow::Result<String> {
        let content = serde_json::to_vec(&(&parts[0].data, &parts[0].binary_data))?;
        let hash: String = digest::digest(&digest::SHA256, &content).as_ref()[..4]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        if layout_is_unknown {
            for uses_b in [false, true] {
                for part in 1..MAX_PARTS {
                    parts.extend(self.api.get_opt(&self.name(Head { parts: 0, uses_b }, part)).await?);
                }
            }
        }
        let aside = |name: String| format!("{name}-aside-{hash}");
        for part in parts {
            let metadata = self.scaler.state_metadata(aside(part.name_any()));
            let copy = ConfigMap { metadata, immutable: Some(true), ..part };
            match self.api.create(&PostParams::default(), &copy).await.map_err(anyhow::Error::from) {
                Err(error) if status_code(&error) != Some(409) => return Err(error),
                _ => {}
            }
        }
        Ok(aside(self.name(self.head, 0)))
    }

    fn name(&self, head: Head, part: usize) -> String {
        let suffix = if part == 0 { String::new() } else { format!("-{}{part}", head.set()) };
        format!("{}-checkpoint{suffix}", self.scaler.args.name)
    }
}

async fn fit(mut snapshot: Snapshot, parts: usize) -> anyhow::Result<(Snapshot, Vec<u8>)> {
    spawn_blocking(move || {
        let (bytes, given_up) = snapshot.fit_in(parts * PART_BYTES)?;
        if let Some(part) = given_up {
            warn!(up_to = ?part, "thinned the checkpoint to fit; to keep it all, split the mesh over several scalers");
        }
        Ok((snapshot, bytes))
    })
    .await?
}

impl Head {
    fn of(first: &ConfigMap) -> Option<Self> {
        let data =
            first.data.as_ref().filter(|data| data.get("layout").is_some_and(|layout| layout == LAYOUT))?;
        let parts = data.get("parts")?.parse().ok().filter(|parts| (1..=MAX_PARTS).contains(parts))?;
        Some(Self { parts, uses_b: data.get("set")? == "b" })
    }

    fn to_data(self) -> BTreeMap<String, String> {
        let entries = [("layout", LAYOUT), ("parts", &self.parts.to_string()), ("set", self.set())];
        entries.map(|(key, value)| (key.into(), value.into())).into()
    }

    fn set(self) -> &'static str {
        if self.uses_b { "b" } else { "a" }
    }
}
