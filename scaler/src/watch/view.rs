//! Turns the watched objects into the core's description of the cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ApiResource;
use kube::core::SelectorExt;
use meshscale_core::policy::{Annotations, Problem};
use meshscale_core::{Cluster, Mode, Pod, PodState, Policy, Time, Workload, WorkloadId};

use super::fields::Owner;
use super::index::{Index, Key, TableState};
use super::limit_range;
use super::objects::{self, Object, Scalable};
use super::selection::LabelIndex;
use super::sizing::{Sizing, unknown_containers};

/// Owner references can form a loop.
const MAX_OWNER_DEPTH: usize = 8;

/// The cluster at one moment.
#[derive(Default)]
pub struct View {
    pub cluster: Cluster,
    pub sources: BTreeMap<WorkloadId, Source>,
    pub pods: HashMap<Key, PodIdentity>,
    /// The pods that agents are to report on, by node.
    pub sampled: HashMap<Arc<str>, Vec<SampledPod>>,
    /// The UIDs of their owners.
    resized_owners: HashSet<String>,
    /// Errors in each Namespace's own annotations.
    pub namespace_problems: BTreeMap<Arc<str>, Vec<Problem>>,
    /// Some watch is broken.
    pub is_stale: bool,
    /// Those whose own custom kind, or whose owner's, cannot be read.
    pub behind_unreadable_kinds: BTreeSet<WorkloadId>,
}

/// The object behind a workload.
pub struct Source {
    pub resource: Arc<ApiResource>,
    pub uid: String,
    /// Errors in its own annotations.
    pub problems: Vec<Problem>,
    /// Some pod of it has Istio's container.
    pub has_proxy: bool,
    /// Those of an HPA that targets it.
    pub rival_bounds: Option<(u32, u32)>,
    pub replicas_applied: Option<objects::Apply>,
    pub pod_refusal: Option<String>,
    pub annotated: Annotated,
}

/// Whether each has any of meshscale's annotations.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Annotated {
    pub workload: bool,
    pub namespace: bool,
}

pub struct PodIdentity {
    pub service_account: Arc<str>,
    /// Absent for a pod that nothing scalable owns, such as a Job's.
    pub workload: Option<WorkloadId>,
    pub sizing: Option<Arc<Sizing>>,
}

pub struct SampledPod {
    pub workload: WorkloadId,
    pub name: Arc<str>,
    pub sizing: Arc<Sizing>,
}

/// Each workload's last valid policy.
pub type ValidPolicies = BTreeMap<WorkloadId, Policy>;

#[derive(Clone, Copy)]
struct Located<'a> {
    resource: &'a Arc<ApiResource>,
    key: &'a Key,
    object: &'a Scalable,
}

struct Members<'a> {
    workload: Located<'a>,
    pods: Vec<(&'a Key, &'a objects::Pod)>,
}

impl Source {
    pub fn reference(&self, id: &WorkloadId) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.resource.api_version.clone()),
            kind: Some(id.kind.to_string()),
            namespace: Some(id.namespace.to_string()),
            name: Some(id.name.to_string()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

impl Index {
    pub fn view(&mut self, now: Time, valid: &mut ValidPolicies) -> View {
        let objects = self.tables.iter_mut().flat_map(|table| table.objects.values_mut());
        self.originals.learn(objects.filter_map(|object| {
            let Object::Pod(pod) = object else { return None };
            pod.life.place(self.last_view, now);
            Some((pod.life.created(), pod.sizing.as_deref()?))
        }));
        if !self.has(TableState::Stale) {
            self.last_view = now;
        }
        let mut view = View::of(self, valid);
        self.resized_owners = std::mem::take(&mut view.resized_owners);
        view
    }
}

impl View {
    fn of(index: &Index, valid: &mut ValidPolicies) -> Self {
        let mut view = Self { is_stale: index.has(TableState::Stale), ..Self::default() };
        view.behind_unreadable_kinds = index.behind_unreadable_kinds();
        let namespaces = view.add_namespaces(index);
        let members = view.add_pods(index);
        valid.retain(|id, _| members.contains_key(id));
        let mut labels = LabelIndex::default();
        for (id, members) in &members {
            // A namespace that has not been read yet may say `off`.
            let Some(namespace) = namespaces.get(&id.namespace) else { continue };
            let Located { resource, object, .. } = members.workload;
            let policy = Policy::resolve(namespace, &object.annotations, valid.get(id));
            let policy_is_broken = !(namespace.problems.is_empty() && object.annotations.problems.is_empty());
            if !policy_is_broken {
                valid.insert(id.clone(), policy.clone());
            }
            // An error may hide a namespace's `max-cores`, so the last valid one holds.
            if let Some(cores) = policy.max_cores
                && namespace.max_cores.is_none()
                && !namespace.problems.is_empty()
            {
                let budget = view.cluster.core_budgets.entry(id.namespace.to_string()).or_insert(cores);
                *budget = budget.min(cores);
            }
            if policy.mode != Mode::Off && (policy.resize.cpu || policy.resize.memory) {
                view.add_sampled(id, members);
            }
            let workload = Workload { policy_is_broken, ..members.describe(policy, index) };
            let mut problems = object.annotations.problems.clone();
            // In a rollout, a new container may be in no running pod yet.
            if !workload.is_rolling_out {
                problems.extend(unknown_containers(&object.annotations, &workload.pods));
            }
            let source = Source {
                resource: resource.clone(),
                uid: object.uid.clone(),
                problems,
                has_proxy: members.pods.iter().any(|(_, pod)| pod.has_proxy),
                rival_bounds: None,
                replicas_applied: object.replicas_applied,
                pod_refusal: object.pod_refusal.clone(),
                annotated: Annotated {
                    workload: object.annotations != Annotations::default(),
                    namespace: **namespace != Annotations::default(),
                },
            };
            view.cluster.workloads.insert(id.clone(), workload);
            view.sources.insert(id.clone(), source);
            let template = members.pods.is_empty().then_some(&object.labels);
            labels.add(id, members.pods.iter().map(|(_, pod)| &pod.labels).chain(template));
        }
        view.add_selections(index, &labels);
        view
    }

    fn add_sampled(&mut self, id: &WorkloadId, members: &Members) {
        for ((_, name), pod) in &members.pods {
            self.resized_owners.extend(pod.owner.as_ref().map(|owner| owner.uid.clone()));
            if let Some(sizing) = pod.sizing.clone() {
                let on_node = self.sampled.entry(sizing.node.clone()).or_default();
                on_node.push(SampledPod { workload: id.clone(), name: name.clone(), sizing });
            }
        }
    }

    fn add_namespaces<'a>(&mut self, index: &'a Index) -> HashMap<&'a Arc<str>, &'a Annotations> {
        let mut namespaces = HashMap::new();
        for (_, (name, _), object) in index.objects() {
            let Object::Namespace(annotations) = object else { continue };
            namespaces.insert(name, annotations);
            self.cluster.core_budgets.extend(annotations.max_cores.map(|cores| (name.to_string(), cores)));
            if !annotations.problems.is_empty() {
                self.namespace_problems.insert(name.clone(), annotations.problems.clone());
            }
        }
        namespaces
    }

    fn add_pods<'a>(&mut self, index: &'a Index) -> BTreeMap<WorkloadId, Members<'a>> {
        let scalables = index.objects().filter_map(|(resource, key, object)| match object {
            Object::Scalable(object) => Some((object.uid.as_str(), Located { resource, key, object })),
            _ => None,
        });
        let by_uid: HashMap<_, _> = scalables.collect();
        // Nothing stops an owner reference from naming an object of another namespace.
        let find = |namespace: &Arc<str>, owner: &Option<Owner>| {
            by_uid.get(owner.as_ref()?.uid.as_str()).filter(|found| found.key.0 == *namespace).copied()
        };
        let mut members = BTreeMap::new();
        let mut ids = HashMap::new();
        for (uid, scalable) in &by_uid {
            let chain = std::iter::successors(Some(*scalable), |link| find(&link.key.0, &link.object.owner));
            if let Some(workload) = workload_in(chain.take(MAX_OWNER_DEPTH)) {
                let (namespace, name) = workload.key.clone();
                let id = WorkloadId { namespace, name, kind: workload.resource.kind.as_str().into() };
                members.entry(id.clone()).or_insert(Members { workload, pods: Vec::new() });
                ids.insert(*uid, id);
            }
        }
        for (_, key, object) in index.objects() {
            let Object::Pod(pod) = object else { continue };
            let workload = find(&key.0, &pod.owner).and_then(|owner| ids.get(owner.object.uid.as_str()));
            if let Some(members) = workload.and_then(|id| members.get_mut(id)) {
                members.pods.push((key, pod));
            }
            let identity = PodIdentity {
                service_account: pod.service_account.clone(),
                workload: workload.cloned(),
                sizing: pod.sizing.clone(),
            };
            self.pods.insert(key.clone(), identity);
        }
        members
    }

    fn add_selections<'a>(&mut self, index: &'a Index, labels: &LabelIndex<'a>) {
        let Cluster { workloads, services, limit_ranges, .. } = &mut self.cluster;
        for (resource, (namespace, name), object) in index.objects() {
            match object {
                Object::Service(selector) => {
                    let behind = labels.select(namespace, selector, |_| true);
                    services.insert(format!("{name}.{namespace}"), behind.into_iter().cloned().collect());
                }
                Object::Budget(budget) => {
                    let covered =
                        labels.select(namespace, &budget.exact_labels, |pod| budget.selector.matches(pod));
                    let total = covered.iter().map(|id| u64::from(workloads[*id].replicas)).sum();
                    for id in covered {
                        let Some(workload) = workloads.get_mut(id) else { continue };
                        workload.disruption_floor =
                            workload.disruption_floor.max(budget.floor(workload.replicas, total));
                    }
                }
                Object::Autoscaler { kind, name: target, bounds } => {
                    let (kind, target) = (kind.as_str().into(), target.as_str().into());
                    let id = WorkloadId { namespace: namespace.clone(), name: target, kind };
                    if let Some((workload, source)) = workloads.get_mut(&id).zip(self.sources.get_mut(&id)) {
                        source.rival_bounds = bounds.or(source.rival_bounds);
                        workload.rival = Some(format!("{} {name}", resource.kind));
                    }
                }
                Object::LimitRange(range) => {
                    limit_range::tighten(limit_ranges.entry(namespace.to_string()).or_default(), range);
                }
                Object::Namespace(_) | Object::Pod(_) | Object::Scalable(_) => {}
            }
        }
    }
}

/// The first of a chain of owners that has annotations, or else the last. A ReplicaSet is never scaled
/// behind its controller's back.
fn workload_in<'a>(owners: impl Iterator<Item = Located<'a>>) -> Option<Located<'a>> {
    let mut candidates =
        owners.filter(|link| link.resource.kind != "ReplicaSet" || link.object.owner.is_none());
    let mut last = None;
    candidates.find(|link| last.insert(*link).object.annotations != Annotations::default()).or(last)
}

impl Members<'_> {
    fn describe(&self, policy: Policy, index: &Index) -> Workload {
        let Located { resource, object, .. } = self.workload;
        let live = || self.pods.iter().filter(|(_, pod)| pod.life.state != PodState::Terminating);
        let revisions: BTreeSet<_> =
            live().filter_map(|(_, pod)| Some((&pod.owner.as_ref()?.uid, &pod.revision))).collect();
        // Pods show what injection added to the template. With no CPU request, a pod counts as one core.
        let size_of = |pod: &objects::Pod| index.originals.size_of(pod.sizing.as_ref()?);
        let cores = live().max_by_key(|(_, pod)| pod.life.created()).map_or(object.cores, |(_, pod)| {
            size_of(pod).map_or(pod.cores, |size| {
                size.containers.iter().filter_map(|it| it.original.cpu.request).sum::<u64>() as f64 / 1e3
            })
        });
        let plain = Workload::new(object.replicas, policy);
        let pods = self.pods.iter().map(|((_, name), pod)| Pod {
            name: name.clone(),
            revision: pod.revision.clone(),
            state: pod.life.state,
            created: pod.life.created(),
            ready_since: pod.life.ready_since(),
            size: size_of(pod),
        });
        let ready = || live().filter(|(_, pod)| pod.life.state == PodState::Ready);
        let shares: Vec<f64> =
            ready().filter_map(|(key, pod)| Some(index.usage.get(*key)?.share_of(&pod.cpu_limits))).collect();
        Workload {
            generation: object.generation,
            pods: pods.collect(),
            cores_per_pod: if cores > 0.0 { cores } else { plain.cores_per_pod },
            cores_used: live()
                .filter_map(|(key, _)| Some(index.usage.get(*key)?.total()))
                .reduce(|sum, cores| sum + cores),
            usage_is_partial: ready().count() > shares.len(),
            cpu_limit_used: (!shares.is_empty()).then(|| shares.iter().sum::<f64>() / shares.len() as f64),
            is_stateful: resource.kind == "StatefulSet"
                || object.is_stateful
                || live().any(|(_, pod)| pod.has_volume_claim),
            is_rolling_out: object.is_replacing_pods || revisions.len() > 1,
            last_writer: object.last_writer.clone(),
            scaler_set_replicas: object.scaler_set_replicas,
            ..plain
        }
    }
}
