//! Reads pods again when their workload opts in to resizing, since the watch kept no sizes for them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use tokio::sync::Mutex;
use tokio::time::sleep;
use tracing::warn;

use super::follow::{CALL_TIMEOUT, PAGE_SIZE, key};
use super::index::Index;
use super::objects::Object;
use crate::connection::{cause, within};

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(client: Client, index: Arc<Mutex<Index>>) {
    loop {
        sleep(INTERVAL).await;
        let namespaces = namespaces_lacking_sizes(&*index.lock().await);
        for namespace in namespaces {
            if let Err(error) = fill(&client, &index, &namespace).await {
                warn!(%namespace, cause = cause(&error), "cannot read the sizes of pods");
                sleep(CALL_TIMEOUT).await;
                break;
            }
        }
    }
}

fn namespaces_lacking_sizes(index: &Index) -> BTreeSet<Arc<str>> {
    if index.resized_owners.is_empty() {
        return BTreeSet::new();
    }
    let lacking = index.objects().filter(|(.., object)| {
        matches!(object, Object::Pod(pod) if pod.sizing.is_none()
            && pod.owner.as_ref().is_some_and(|owner| index.resized_owners.contains(&owner.uid)))
    });
    lacking.map(|(_, (namespace, _), _)| namespace.clone()).collect()
}

async fn fill(client: &Client, index: &Mutex<Index>, namespace: &str) -> anyhow::Result<()> {
    let api =
        Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()));
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page = within(CALL_TIMEOUT, api.list(&params)).await?;
        let mut index = index.lock().await;
        for object in &page.items {
            let (key, sizing) = (key(object), index.sizing_of(object));
            let mut tables = index.tables.iter_mut().filter(|table| table.resource.kind == "Pod");
            // What the watch has brought meanwhile stands.
            if let Some(Object::Pod(pod)) = tables.find_map(|table| table.objects.get_mut(&key)) {
                pod.sizing = pod.sizing.take().or(sizing);
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
