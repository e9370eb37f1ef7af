//! Watches the cluster, and describes it to the core.

mod backfill;
mod budget;
mod cores;
mod fields;
mod follow;
mod index;
mod kind;
mod limit_range;
mod objects;
mod originals;
mod pod_life;
mod selection;
mod sizing;
#[cfg(test)]
mod tests;
mod usage;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kube::api::ApiResource;
use kube::core::GroupVersion;
use kube::{Api, Client};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::{debug, info};

pub use self::fields::{replicas, to_time};
use self::follow::{CALL_TIMEOUT, Follower};
pub use self::index::{Index, Key};
use self::index::{Table, TableState};
use self::kind::Kind;
pub use self::objects::Apply;
use self::objects::Object;
pub use self::originals::Originals;
pub use self::sizing::Sizing;
pub use self::view::{Annotated, Source, ValidPolicies, View};
use crate::connection::{cause, within};

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// How long a kind is believed to have no scale subresource.
const DISCOVERY_MEMORY: Duration = Duration::from_secs(60);
/// Anyone who can create a pod can name a kind as its owner.
const MAX_OWNER_KINDS: usize = 256;

/// Keeps `index` current for ever. No `namespaces` means all of them.
pub async fn run(client: Client, namespaces: BTreeSet<String>, index: Arc<Mutex<Index>>) {
    let mut watches =
        Watches { client, namespaces, index, tasks: JoinSet::new(), unscalable: BTreeMap::new() };
    watches.tasks.spawn(usage::poll(watches.client.clone(), watches.index.clone()));
    watches.tasks.spawn(backfill::run(watches.client.clone(), watches.index.clone()));
    for kind in Kind::known() {
        watches.start(kind).await;
    }
    while watches.index.lock().await.has(TableState::Unlisted) {
        sleep(Duration::from_millis(50)).await;
    }
    // A watch ends only by a panic, after which its table would pass for current.
    while watches.tasks.try_join_next().is_none() {
        watches.discover_owners().await;
        watches.index.lock().await.has_discovered = true;
        sleep(DISCOVERY_INTERVAL).await;
    }
}

struct Watches {
    client: Client,
    namespaces: BTreeSet<String>,
    index: Arc<Mutex<Index>>,
    tasks: JoinSet<()>,
    unscalable: BTreeMap<(String, String), Instant>,
}

impl Watches {
    async fn start(&mut self, kind: Kind) {
        let everywhere = self.namespaces.is_empty().then_some(None);
        let mut index = self.index.lock().await;
        for namespace in self.namespaces.iter().map(Some).chain(everywhere) {
            let (client, resource) = (self.client.clone(), kind.resource.clone());
            let (api, only) = match namespace {
                Some(name) if resource.kind != "Namespace" => {
                    (Api::namespaced_with(client, name, &*resource), None)
                }
                only => (Api::all_with(client, &*resource), only.cloned()),
            };
            let table = index.tables.len();
            index.tables.push(Table::new(resource, TableState::Unlisted));
            self.tasks
                .spawn(Follower { index: self.index.clone(), table, kind: kind.clone(), api, only }.run());
        }
    }

    /// Starts to watch each kind that owns pods or workloads and has a scale subresource.
    async fn discover_owners(&mut self) {
        self.unscalable.retain(|_, since| since.elapsed() < DISCOVERY_MEMORY);
        let owners = unwatched_owners(&*self.index.lock().await);
        for owner in owners.into_iter().take(MAX_OWNER_KINDS) {
            if self.unscalable.contains_key(&owner) {
                continue;
            }
            match within(CALL_TIMEOUT, scalable_resource(&self.client, &owner.0, &owner.1)).await {
                Ok(Some(resource)) => {
                    info!(kind = resource.kind, "found a kind with a scale subresource");
                    // Another version of the same kind may be further down the list.
                    return self
                        .start(Kind {
                            resource: resource.into(),
                            trim: objects::scalable,
                            is_optional: true,
                            is_discovered: true,
                        })
                        .await;
                }
                Ok(None) => {}
                Err(error) => debug!(kind = owner.1, cause = cause(&error), "cannot look up a kind"),
            }
            self.unscalable.insert(owner, Instant::now());
        }
    }
}

fn unwatched_owners(index: &Index) -> Vec<(String, String)> {
    let owners = index.objects().filter_map(|(.., object)| match object {
        Object::Pod(pod) => pod.owner.as_ref(),
        Object::Scalable(scalable) => scalable.owner.as_ref(),
        _ => None,
    });
    let mut kinds: BTreeSet<_> = owners.map(|owner| (&owner.api_version, &owner.kind)).collect();
    // A workload is named by its kind without the group, so the first group to use a kind's name has it.
    kinds.retain(|(_, kind)| index.tables.iter().all(|table| table.resource.kind != **kind));
    kinds.into_iter().map(|(api_version, kind)| (api_version.clone(), kind.clone())).collect()
}

async fn scalable_resource(
    client: &Client,
    api_version: &str,
    kind: &str,
) -> anyhow::Result<Option<ApiResource>> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-/".contains(c);
    anyhow::ensure!(api_version.chars().all(is_plain) && !api_version.contains(".."), "not an API version");
    let group = kube::discovery::pinned_group(client, &api_version.parse::<GroupVersion>()?).await?;
    let found = group.recommended_kind(kind).filter(|(_, capabilities)| {
        capabilities.scope == kube::discovery::Scope::Namespaced
            && capabilities.subresources.iter().any(|(subresource, _)| subresource.plural == "scale")
    });
    Ok(found.map(|(resource, _)| resource))
}
