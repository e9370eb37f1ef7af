//! The kinds that are watched, and what is kept of each.

use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};

use super::objects::{self, Object};

type Trim = fn(DynamicObject) -> Option<Object>;

#[derive(Clone)]
pub struct Kind {
    pub resource: Arc<ApiResource>,
    pub trim: Trim,
    /// The cluster may lack it, and RBAC may hide it.
    pub is_optional: bool,
    /// It was found as an owner, so it bears only on the workloads that are of it or that it owns.
    pub is_discovered: bool,
}

impl Kind {
    pub fn new(group: &str, version: &str, kind: &str, trim: Trim) -> Self {
        let resource = Arc::new(ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)));
        Self { resource, trim, is_optional: group.contains('.'), is_discovered: false }
    }

    pub fn known() -> [Self; 12] {
        [
            Self::new("", "v1", "Namespace", objects::namespace),
            Self::new("", "v1", "Pod", objects::pod),
            Self::new("", "v1", "Service", objects::service),
            Self::new("", "v1", "LimitRange", objects::limit_range),
            Self::new("apps", "v1", "Deployment", objects::built_in_workload),
            Self::new("apps", "v1", "StatefulSet", objects::built_in_workload),
            Self::new("apps", "v1", "ReplicaSet", objects::replica_set),
            Self::new("policy", "v1", "PodDisruptionBudget", objects::budget),
            Self::new("autoscaling", "v2", "HorizontalPodAutoscaler", objects::autoscaler),
            Self::new("keda.sh", "v1alpha1", "ScaledObject", objects::autoscaler),
            Self::new("autoscaling.k8s.io", "v1", "VerticalPodAutoscaler", objects::autoscaler),
            Self::new("autoscaling.internal.knative.dev", "v1alpha1", "PodAutoscaler", objects::autoscaler),
        ]
    }
}
