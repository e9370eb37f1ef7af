//! The watched objects, one table for each watch.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject};
use meshscale_core::{Time, WorkloadId};

use super::cores::Cores;
use super::kind::Kind;
use super::objects::Object;
use super::originals::Originals;
use super::sizing::Sizing;

/// A namespace and a name. A Namespace object is in itself.
pub type Key = (Arc<str>, Arc<str>);

#[derive(Default)]
pub struct Index {
    pub tables: Vec<Table>,
    /// The kinds that own pods have been looked up at least once.
    pub has_discovered: bool,
    /// Cores that each pod uses, where the metrics API gives them.
    pub usage: HashMap<Key, Cores>,
    /// The UIDs of the owners of pods that opt in to resizing, as of the last view.
    pub resized_owners: HashSet<String>,
    pub originals: Originals,
    /// When a view was last made with no watch broken.
    pub last_view: Time,
}

pub struct Table {
    pub resource: Arc<ApiResource>,
    pub objects: BTreeMap<Key, Object>,
    pub state: TableState,
    /// Why RBAC last refused it, until it is read again.
    pub refusal: Option<String>,
    /// Why else it could not be read, until it is.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableState {
    Unlisted,
    Current,
    /// Its watch broke, so it may have missed changes.
    Stale,
    /// The same, for a discovered kind.
    Unreadable,
    /// An optional kind that is not installed, or that RBAC hides.
    Absent,
}

impl Index {
    pub(super) fn trim(&self, kind: &Kind, object: DynamicObject) -> Option<Object> {
        let sizing = if kind.resource.kind == "Pod" { self.sizing_of(&object) } else { None };
        let mut trimmed = (kind.trim)(object);
        if let Some(Object::Pod(pod)) = &mut trimmed {
            pod.sizing = sizing;
        }
        trimmed
    }

    pub fn sizing_of(&self, pod: &DynamicObject) -> Option<Arc<Sizing>> {
        Sizing::of(pod, |owner| self.resized_owners.contains(owner))
    }

    /// Every built-in kind has been read once, and every optional one has been tried.
    pub fn is_complete(&self) -> bool {
        self.has_discovered && !self.has(TableState::Unlisted)
    }

    pub fn has(&self, state: TableState) -> bool {
        self.tables.iter().any(|table| table.state == state)
    }

    /// The objects that are of an unreadable kind, or whose owner is.
    pub fn behind_unreadable_kinds(&self) -> BTreeSet<WorkloadId> {
        let unreadable = self.tables.iter().filter(|table| table.state == TableState::Unreadable);
        let kinds: Vec<_> = unreadable.map(|table| &table.resource.kind).collect();
        let behind = self.objects().filter(|(resource, _, object)| {
            matches!(object, Object::Scalable(scalable) if kinds.contains(&&resource.kind)
                || scalable.owner.as_ref().is_some_and(|owner| kinds.contains(&&owner.kind)))
        });
        behind
            .map(|(resource, (namespace, name), _)| WorkloadId {
                namespace: namespace.clone(),
                name: name.clone(),
                kind: resource.kind.as_str().into(),
            })
            .collect()
    }

    pub fn objects(&self) -> impl Iterator<Item = (&Arc<ApiResource>, &Key, &Object)> {
        self.tables
            .iter()
            .flat_map(|table| table.objects.iter().map(|(key, object)| (&table.resource, key, object)))
    }
}

impl Table {
    pub fn new(resource: Arc<ApiResource>, state: TableState) -> Self {
        Self { resource, objects: BTreeMap::new(), state, refusal: None, failure: None }
    }

    /// `None` removes the object.
    pub fn set(&mut self, key: Key, mut object: Option<Object>) {
        if let (Some(Object::Pod(now)), Some(Object::Pod(before))) = (&mut object, self.objects.get(&key)) {
            now.life.follow(&before.life);
        }
        match object {
            Some(object) => self.objects.insert(key, object),
            None => self.objects.remove(&key),
        };
    }
}
