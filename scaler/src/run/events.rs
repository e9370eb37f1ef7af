//! Logs what happens to a workload, and writes it as a Kubernetes Event.
//!
//! kube's recorder is not used, since it folds Events of one reason into a series and keeps only the
//! first one's text.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::sync::Semaphore;
use tracing::{info, warn};

use super::scaler::Scaler;
use crate::connection::{cause, within};
use crate::names::FIELD_MANAGER;

const MAX_WAITING: usize = 4096;
const WRITES_AT_ONCE: usize = 8;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone)]
pub struct Events {
    scaler: Arc<Scaler>,
    places: Arc<Semaphore>,
    writers: Arc<Semaphore>,
}

impl Events {
    pub fn new(scaler: Arc<Scaler>) -> Self {
        Self {
            scaler,
            places: Semaphore::new(MAX_WAITING).into(),
            writers: Semaphore::new(WRITES_AT_ONCE).into(),
        }
    }

    /// Never waits, so that a slow API server delays no decision.
    pub fn publish(&self, object: ObjectReference, severity: Severity, reason: &'static str, message: &str) {
        let [namespace, name] =
            [&object.namespace, &object.name].map(|part| part.clone().unwrap_or_default());
        let kind = object.kind.as_deref();
        match severity {
            Severity::Normal => info!(namespace, kind, name, reason, "{message}"),
            Severity::Warning => warn!(namespace, kind, name, reason, "{message}"),
        }
        if !self.scaler.args.may_write_in(&namespace) {
            return;
        }
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            return warn!(namespace, name, "dropped an Event: too many are waiting");
        };
        let now = jiff::Timestamp::now();
        let unique = format!(
            "{}.{:x}",
            name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']),
            now.as_nanosecond()
        );
        let event = Event {
            metadata: ObjectMeta { name: Some(unique), ..ObjectMeta::default() },
            involved_object: object,
            type_: Some(if severity == Severity::Normal { "Normal" } else { "Warning" }.into()),
            reason: Some(reason.into()),
            message: Some(message[..message.floor_char_boundary(MESSAGE_BYTES)].into()),
            action: Some("Scale".into()),
            reporting_component: Some(FIELD_MANAGER.into()),
            reporting_instance: Some(self.scaler.identity.clone()),
            event_time: Some(MicroTime(now)),
            // `kubectl get events --sort-by` is usually given this older field.
            last_timestamp: Some(Time(now)),
            ..Event::default()
        };
        let (api, writers) = (Api::namespaced(self.scaler.client.clone(), &namespace), self.writers.clone());
        tokio::spawn(async move {
            let _held = (place, writers.acquire().await);
            if let Err(error) = within(WRITE_TIMEOUT, api.create(&PostParams::default(), &event)).await {
                warn!(namespace, name, cause = cause(&error), "cannot write an Event");
            }
        });
    }

    /// Returns once none is waiting.
    pub async fn flush(&self) {
        drop(self.places.acquire_many(MAX_WAITING as u32).await);
    }
}
