//! Finds the workloads that a label selector covers, without trying each selector on each pod.

use std::collections::{BTreeSet, HashMap, HashSet};

use meshscale_core::WorkloadId;

use super::fields::Labels;

type Label<'a> = (&'a String, &'a String);
type Carriers<'a> = Vec<(&'a WorkloadId, &'a Labels)>;

#[derive(Default)]
pub struct LabelIndex<'a> {
    /// By namespace and label; no label stands for the whole namespace.
    carriers: HashMap<(&'a str, Option<Label<'a>>), Carriers<'a>>,
}

impl<'a> LabelIndex<'a> {
    pub fn add(&mut self, workload: &'a WorkloadId, pod_labels: impl Iterator<Item = &'a Labels>) {
        for labels in pod_labels.collect::<HashSet<_>>() {
            for label in labels.iter().map(Some).chain([None]) {
                self.carriers.entry((&workload.namespace, label)).or_default().push((workload, labels));
            }
        }
    }

    /// The workloads with a pod that has all of `exact` and passes `also`.
    pub fn select(
        &self,
        namespace: &'a str,
        exact: &'a Labels,
        also: impl Fn(&Labels) -> bool,
    ) -> BTreeSet<&'a WorkloadId> {
        let lists = exact.iter().map(Some).chain([None]).map(|label| self.carriers.get(&(namespace, label)));
        let shortest = lists.min_by_key(|list| list.map_or(0, Vec::len)).flatten();
        let matches =
            |labels: &Labels| exact.iter().all(|(key, value)| labels.get(key) == Some(value)) && also(labels);
        shortest
            .into_iter()
            .flatten()
            .filter(|(_, labels)| matches(labels))
            .map(|(workload, _)| *workload)
            .collect()
    }
}
