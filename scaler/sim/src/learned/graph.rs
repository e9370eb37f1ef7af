//! The calls that a running scaler has seen, and where an application begins among them.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use meshscale_core::{CallEvidence, Decision, WorkloadId};

const MOST_NAMED: usize = 20;

pub struct Graph<'a>(pub BTreeMap<&'a WorkloadId, &'a Decision>);

impl<'a> Graph<'a> {
    /// The time in a callee of unknown capacity is already in its caller's `outside_delay`.
    pub fn calls(&self, id: &WorkloadId) -> impl Iterator<Item = &'a CallEvidence> + use<'a, '_> {
        let is_known = |call: &&CallEvidence| {
            self.0.get(&call.to).is_some_and(|it| it.evidence.capacity_per_pod.is_some())
        };
        self.0[id].evidence.calls.iter().filter(is_known)
    }

    /// It comes first.
    pub fn reach(&self, start: &'a WorkloadId) -> IndexSet<&'a WorkloadId> {
        let (mut reached, mut next) = (IndexSet::from([start]), 0);
        while let Some(&id) = reached.get_index(next) {
            reached.extend(self.calls(id).map(|call| &call.to));
            next += 1;
        }
        reached
    }

    /// The calls, as caller and callee, that lead back to a service on the way to them. The rest form no cycle.
    pub fn closing_calls(&self, starts: &IndexSet<&'a WorkloadId>) -> BTreeSet<[&'a WorkloadId; 2]> {
        let (mut closing, mut seen) = (BTreeSet::new(), BTreeSet::new());
        for &start in starts {
            let mut path = Vec::from_iter(seen.insert(start).then(|| (start, self.calls(start))));
            while let Some((caller, calls)) = path.last_mut() {
                match (*caller, calls.next().map(|call| &call.to)) {
                    (_, None) => drop(path.pop()),
                    (_, Some(callee)) if seen.insert(callee) => path.push((callee, self.calls(callee))),
                    (caller, Some(callee)) => {
                        closing.extend(path.iter().any(|(id, _)| *id == callee).then_some([caller, callee]));
                    }
                }
            }
        }
        closing
    }

    /// The one of `under_slo` that is named, or else the only one that no other calls.
    pub fn entry(&self, under_slo: &[&'a Decision], name: Option<&str>) -> Result<&'a Decision, String> {
        let behind = |entry: &'a Decision| self.reach(&entry.workload).into_iter().skip(1);
        let behind_an_slo: IndexSet<_> = under_slo.iter().copied().flat_map(behind).collect();
        let is_wanted = |id: &WorkloadId| match name {
            Some(name) => id.to_string() == name || &*id.name == name,
            None => !behind_an_slo.contains(id),
        };
        let wanted: Vec<_> = under_slo.iter().filter(|it| is_wanted(&it.workload)).collect();
        let advice = match listed(under_slo.iter().copied()) {
            Some(names) => format!("name the entry, one of the workloads with an SLO: {names}"),
            None => "no workload has an SLO: set meshscale.dev/slo on the one that takes outside load".into(),
        };
        let callers = under_slo.iter().copied().filter(|entry| behind(entry).any(is_wanted));
        match (&wanted[..], name) {
            ([entry], _) => Ok(entry),
            ([], Some(name)) if self.0.keys().any(|id| is_wanted(id)) => {
                let instead =
                    listed(callers).map(|names| format!("name the entry that leads to it: {names}"));
                Err(format!(
                    "{name} has no SLO of its own, so it is not an entry; {}",
                    instead.unwrap_or(advice)
                ))
            }
            ([], Some(name)) => Err(format!("the scaler sees no workload {name}; {advice}")),
            _ => Err(advice),
        }
    }
}

fn listed<'a>(entries: impl Iterator<Item = &'a Decision>) -> Option<String> {
    let names: Vec<_> = entries.take(MOST_NAMED).map(|entry| entry.workload.to_string()).collect();
    (!names.is_empty()).then(|| names.join(", "))
}
