//! The scenario that `export` prints and `plan` works from.

use std::collections::BTreeMap;

use meshscale_core::{Decision, Engine, Time, WorkloadId};
use meshscale_sim::learned::{Recollection, only_entry_in, scenario_yaml};

use super::summary::Summary;

/// The query has the user's `namespace`, and may have the `entry` and the `seconds` of history wanted.
/// With `orElsewhere`, that namespace was only the context's.
pub fn scenario(now: Time, summary: &Summary, engine: &Engine, query: &str) -> Result<String, String> {
    let query: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
    let namespace = query.get("namespace").ok_or("name a namespace")?;
    let seconds: u64 = query.get("seconds").map_or(Ok(0), |text| text.parse()).map_err(|_| "not a time")?;
    let decisions: Vec<Decision> = summary.visible().cloned().collect();
    let has_slo = |it: &Decision| *it.workload.namespace == **namespace && !it.evidence.slos.is_empty();
    let entry = match query.get("entry") {
        Some(name) if name.contains('/') => Some(name.to_string()),
        Some(name) => Some(format!("{namespace}/{name}")),
        None if query.get("orElsewhere").is_some_and(|it| it == "true") && !decisions.iter().any(has_slo) => {
            None
        }
        None => Some(only_entry_in(namespace, &decisions)?),
    };
    let ago = |at: Time| now.since(at).as_secs();
    scenario_yaml(&decisions, entry.as_deref(), |id: &WorkloadId| {
        let load = engine.outside_load(id).into_iter().map(|(at, rate)| (ago(at), rate));
        let samples = summary.history.0.get(id).into_iter().flat_map(|past| past.samples.iter().rev());
        Recollection {
            policy: summary.view.cluster.workloads.get(id).map(|it| it.policy.clone()).unwrap_or_default(),
            load: load.take_while(|(ago, _)| *ago < seconds).collect(),
            replicas: samples.map(|sample| (ago(sample.at), sample.replicas)).collect(),
        }
    })
}
