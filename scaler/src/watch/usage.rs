//! Pods' CPU use, where the cluster has the metrics API.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use meshscale_core::policy::cpu_quantity;
use serde_json::Value;
use tokio::sync::Mutex;
use tracing::{debug, info};

use super::CALL_TIMEOUT;
use super::index::Index;
use super::objects::Object;
use crate::connection::{cause, within};

/// The kubelet refreshes its figures no faster.
const POLL_INTERVAL: Duration = Duration::from_secs(15);

/// Cores, by container.
#[derive(Default)]
pub struct Cores(Vec<(Box<str>, f64)>);

impl Cores {
    /// Reads each container's amount at a JSON pointer. A pod's own `resources` have no name.
    pub fn read<'a>(containers: impl Iterator<Item = &'a Value>, pointer: &str) -> Self {
        let entry = |container: &Value| {
            let cores = cpu_quantity(container.pointer(pointer)?.as_str()?)?;
            Some((container["name"].as_str().unwrap_or_default().into(), cores))
        };
        Self(containers.filter_map(entry).collect())
    }

    pub fn total(&self) -> f64 {
        self.0.iter().map(|(_, cores)| cores).sum()
    }

    /// The highest share of any limit.
    pub fn share_of(&self, limits: &Self) -> f64 {
        let used = |name: &str| {
            self.0.iter().filter(|it| name.is_empty() || *it.0 == *name).map(|it| it.1).sum::<f64>()
        };
        limits
            .0
            .iter()
            .filter(|(_, limit)| *limit > 0.0)
            .map(|(name, limit)| used(name) / limit)
            .fold(0.0, f64::max)
    }
}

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
                Err(error) => {
                    debug!(cause = cause(&error), "cannot read the metrics API");
                    break;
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
