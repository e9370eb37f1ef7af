//! `max-cores`.

use std::collections::BTreeMap;

use super::Allowed;
use crate::graph::Node;
use crate::{Cluster, Hold};

/// Cuts growth to fit each namespace's `max-cores`, a pod at a time to whoever is furthest from its target.
pub(super) fn share(nodes: &[Node], allowed: &mut [Allowed], cluster: &Cluster) {
    let mut managed = BTreeMap::<&str, Vec<usize>>::new();
    for (index, node) in nodes.iter().enumerate() {
        if cluster.core_budgets.contains_key(&*node.id.namespace) && node.advice_only().is_none() {
            managed.entry(&node.id.namespace).or_default().push(index);
        }
    }
    for (namespace, members) in managed {
        let cores = |index: usize| nodes[index].cores_per_new_pod();
        let mut granted: BTreeMap<usize, u32> =
            members.iter().map(|&index| (index, allowed[index].target.min(nodes[index].replicas))).collect();
        let used: f64 =
            granted.iter().map(|(&index, &pods)| nodes[index].cores_per_pod() * f64::from(pods)).sum();
        let mut left = cluster.core_budgets[namespace] - used + 1e-9;
        let met = |index: usize, pods: u32| f64::from(pods) / f64::from(allowed[index].target);
        while let Some((&index, pods)) = granted
            .iter_mut()
            .filter(|(index, pods)| **pods < allowed[**index].target && cores(**index) <= left)
            .min_by(|a, b| met(*a.0, *a.1).total_cmp(&met(*b.0, *b.1)))
        {
            *pods += 1;
            left -= cores(index);
        }
        granted.into_iter().for_each(|(index, pods)| allowed[index].at_most(pods, Hold::CoreBudget));
    }
}
