//! Keeps one table in step with the API server.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use kube::Api;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event};
use tokio::sync::Mutex;
use tokio::time::sleep;
use tracing::{info, warn};

use super::fields::replicas;
use super::index::{Index, Key, TableState};
use super::kind::Kind;
use super::objects::Object;
use crate::connection::{cause, status_code, within};

/// Whole objects are held only a page at a time.
pub const PAGE_SIZE: u32 = 250;
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(8);
const ABSENT_RETRY_DELAY: Duration = Duration::from_secs(30);

pub struct Follower {
    pub index: Arc<Mutex<Index>>,
    pub table: usize,
    pub kind: Kind,
    pub api: Api<DynamicObject>,
    /// Poll this one object: a Role can grant a `get` of its own Namespace, but no watch.
    pub only: Option<String>,
}

impl Follower {
    pub async fn run(self) {
        let plural = &self.kind.resource.plural;
        let (mut delay, mut has_listed) = (Duration::ZERO, false);
        loop {
            let Err(error) = (match &self.only {
                Some(name) => self.poll(name).await,
                None => self.watch().await,
            }) else {
                continue;
            };
            let mut index = self.index.lock().await;
            let table = &mut index.tables[self.table];
            let (before, code) = (table.state, status_code(&error));
            table.refusal = (code == Some(403)).then(|| cause(&error));
            has_listed |= before == TableState::Current;
            let is_absent =
                code == Some(404) || code == Some(403) && !has_listed || before == TableState::Absent;
            table.state = match before {
                _ if self.kind.is_optional && is_absent => {
                    table.objects.clear();
                    TableState::Absent
                }
                // Anyone's custom kind can break, so decisions wait only for the built-in ones.
                TableState::Unlisted if !self.kind.is_optional => before,
                _ if self.kind.is_discovered => TableState::Unreadable,
                _ => TableState::Stale,
            };
            let is_fault = table.state != TableState::Absent && !matches!(code, Some(403 | 410));
            table.failure = is_fault.then(|| cause(&error));
            delay = match (before, table.state) {
                (_, TableState::Absent) => ABSENT_RETRY_DELAY,
                (TableState::Current, _) => Duration::from_millis(250),
                _ => (delay * 2).clamp(Duration::from_millis(500), MAX_RETRY_DELAY),
            };
            match (before, table.state, code) {
                // 410 is the API server asking for a fresh list.
                (TableState::Absent, ..) | (_, TableState::Absent, Some(404)) | (.., Some(410)) => {}
                (_, TableState::Absent, _) => info!(cause = cause(&error), "going without {plural}"),
                _ => warn!(cause = cause(&error), "cannot read {plural}"),
            }
            drop(index);
            sleep(delay).await;
        }
    }

    /// Any error ends the watch and the next starts with a list, since a resumed watch gives no sign
    /// that it has caught up.
    async fn watch(&self) -> anyhow::Result<()> {
        let mut events =
            pin!(watcher::watcher(self.api.clone(), watcher::Config::default().page_size(PAGE_SIZE)));
        let (mut listed, mut is_listing) = (BTreeMap::new(), true);
        loop {
            // A conversion webhook that does not answer keeps a list waiting.
            let is_timed = is_listing && self.kind.is_optional;
            let next = if is_timed {
                within(CALL_TIMEOUT, events.try_next()).await?
            } else {
                events.try_next().await?
            };
            let Some(event) = next else { return Ok(()) };
            is_listing = matches!(event, Event::Init | Event::InitApply(_));
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(object) => listed.extend([(key(&object), self.trim(object).await?)]),
                Event::InitDone => self.replace(std::mem::take(&mut listed)).await,
                Event::Apply(object) => {
                    let (key, object) = (key(&object), self.trim(object).await?);
                    self.index.lock().await.tables[self.table].set(key, object);
                }
                Event::Delete(object) => self.index.lock().await.tables[self.table].set(key(&object), None),
            }
        }
    }

    async fn poll(&self, name: &str) -> anyhow::Result<()> {
        let object = within(CALL_TIMEOUT, self.api.get_opt(name)).await?;
        self.replace(object.into_iter().map(|object| (key(&object), (self.kind.trim)(object))).collect())
            .await;
        sleep(POLL_INTERVAL).await;
        Ok(())
    }

    async fn replace(&self, objects: BTreeMap<Key, Option<Object>>) {
        let table = &mut self.index.lock().await.tables[self.table];
        table.objects.retain(|key, _| objects.contains_key(key));
        objects.into_iter().for_each(|(key, object)| table.set(key, object));
        (table.state, table.refusal, table.failure) = (TableState::Current, None, None);
    }

    async fn trim(&self, object: DynamicObject) -> anyhow::Result<Option<Object>> {
        let (namespace, name) = key(&object);
        let mut trimmed = self.index.lock().await.trim(&self.kind, object);
        // A custom kind may keep its count in any field.
        if let (true, Some(Object::Scalable(scalable))) = (self.kind.is_optional, &mut trimmed) {
            let client = self.api.clone().into_client();
            let api = Api::<DynamicObject>::namespaced_with(client, &namespace, &self.kind.resource);
            match within(CALL_TIMEOUT, api.get_scale(&name)).await {
                Ok(scale) => scalable.replicas = replicas(&scale),
                Err(error) if cause(&error).contains("conversion webhook") => return Err(error),
                // It is gone, or lacks the field.
                Err(error) if matches!(status_code(&error), Some(404 | 500)) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Ok(trimmed)
    }
}

pub fn key(object: &DynamicObject) -> Key {
    let name = object.metadata.name.as_deref().unwrap_or_default();
    (object.metadata.namespace.as_deref().unwrap_or(name).into(), name.into())
}
