//! What the core is told about the cluster.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::size::{LimitRange, PodSize};
use crate::{Policy, Time};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkloadId {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub kind: Arc<str>,
}

impl WorkloadId {
    pub fn deployment(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), kind: "Deployment".into() }
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub workloads: BTreeMap<WorkloadId, Workload>,
    /// The workloads behind each Service, by `service.namespace`, as reports name their callees.
    pub services: BTreeMap<String, Vec<WorkloadId>>,
    /// `max-cores`, by namespace.
    pub core_budgets: BTreeMap<String, f64>,
    /// By namespace.
    pub limit_ranges: BTreeMap<String, LimitRange>,
}

#[derive(Clone, Debug)]
pub struct Workload {
    /// The count in its spec.
    pub replicas: u32,
    /// Rises with each change of its spec.
    pub generation: i64,
    pub pods: Vec<Pod>,
    /// Cores that one pod reserves as it is created.
    pub cores_per_pod: f64,
    /// Cores that its pods use in all, where the metrics API gives them.
    pub cores_used: Option<f64>,
    /// Some Ready pod is missing from `cores_used`.
    pub usage_is_partial: bool,
    /// `cores_used` as a share of the CPU limit: the mean over Ready pods, each by its container that is nearest
    /// to its own. Zero where there is no limit.
    pub cpu_limit_used: Option<f64>,
    /// Its last valid policy.
    pub policy: Policy,
    /// Its annotations, or its namespace's, have an error now.
    pub policy_is_broken: bool,
    /// A StatefulSet, a `Recreate` Deployment or a user of a persistent volume.
    pub is_stateful: bool,
    pub is_rolling_out: bool,
    /// The fewest replicas at which its PodDisruptionBudgets allow one eviction.
    pub disruption_floor: u32,
    /// The floor that its `schedule` sets now.
    pub scheduled_floor: u32,
    /// Another autoscaler that targets it, such as `HorizontalPodAutoscaler cart`.
    pub rival: Option<String>,
    /// The field manager that last set its replicas, to name a writer that keeps resetting them.
    pub last_writer: Option<String>,
    /// The API server records the scaler as the writer of its present count.
    pub scaler_set_replicas: bool,
    /// An allow-listed gateway, whose calls count as demand in other namespaces.
    pub speaks_for_others: bool,
    pub pause: Option<Pause>,
}

impl Workload {
    /// A plain one-core workload with no pods yet.
    pub fn new(replicas: u32, policy: Policy) -> Self {
        Self {
            replicas,
            generation: 0,
            pods: Vec::new(),
            cores_per_pod: 1.0,
            cores_used: None,
            usage_is_partial: false,
            cpu_limit_used: None,
            policy,
            policy_is_broken: false,
            is_stateful: false,
            is_rolling_out: false,
            disruption_floor: 0,
            scheduled_floor: 0,
            rival: None,
            last_writer: None,
            scaler_set_replicas: false,
            speaks_for_others: false,
            pause: None,
        }
    }

    pub fn count(&self, state: PodState) -> u32 {
        self.pods.iter().filter(|pod| pod.state == state).count() as u32
    }

    /// Replicas that are unready or crash, and that no other pod stands in for.
    pub fn lost_pods(&self) -> u32 {
        let count = |states: &[PodState]| states.iter().map(|&state| self.count(state)).sum::<u32>();
        let sound = count(&[PodState::Ready, PodState::Starting, PodState::Unschedulable]);
        count(&[PodState::Unready, PodState::Crashing]).min(self.replicas.saturating_sub(sound))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Pause {
    Shrinking,
    AllChanges,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    pub name: Arc<str>,
    /// The same for pods of one template.
    pub revision: Arc<str>,
    pub state: PodState,
    /// By the clock that the core is given, as is `ready_since`.
    pub created: Time,
    /// When it last turned Ready, whatever its state now. Absent if it never has.
    pub ready_since: Option<Time>,
    /// Absent if it cannot be resized in place.
    #[serde(skip)]
    pub size: Option<Arc<PodSize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PodState {
    /// No node has room for it.
    Unschedulable,
    /// Not Ready yet, after its first start or a restart.
    Starting,
    Ready,
    /// Was Ready, and is not now.
    Unready,
    /// In a crash loop, or its image cannot be pulled.
    Crashing,
    Terminating,
}
