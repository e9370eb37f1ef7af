//! Pods' CPU use, where the cluster has the metrics API.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use tokio::sync::Mutex;
use tracing::{debug, info};

use super::cores::Cores;
use super::follow::CALL_TIMEOUT;
use super::index::Index;
use super::objects::Object;
use crate::connection::{cause, status_code, within};

/// The kubelet refreshes its figures no faster.
const POLL_INTERVAL: Duration = Duration::from_secs(15);

pub async fn poll(client: Client, index: Arc<Mutex<Index>>) {
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", "PodMetrics"),
        "pods",
    );
    let mut was_available = false;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let namespaces: BTreeSet<_> = {
            let index = index.lock().await;
            let pods = index.objects().filter(|(.., object)| matches!(object, Object::Pod(_)));
            pods.map(|(_, (namespace, _), _)| namespace.clone()).collect()
        };
        let mut usage = HashMap::new();
        for namespace in namespaces {
            let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource);
            match within(CALL_TIMEOUT, api.list(&ListParams::default())).await {
                Ok(pods) => usage.extend(pods.into_iter().filter_map(|pod| {
                    let cores = Cores::read(pod.data["containers"].as_array()?.iter(), "/usage/cpu");
                    Some(((namespace.clone(), pod.metadata.name?.into()), cores))
                })),
                // Its pods then have no figures, which the core takes as unknown.
                Err(error) => {
                    debug!(%namespace, cause = cause(&error), "cannot read the metrics API");
                    // It is not installed, or answers for no namespace.
                    if matches!(status_code(&error), None | Some(404 | 503)) {
                        break;
                    }
                }
            }
        }
        if was_available == usage.is_empty() {
            was_available = !was_available;
            info!(available = was_available, "pod CPU use from the metrics API");
        }
        index.lock().await.usage = usage;
    }
}
