//! How long a request may stay open before proxies count it as a stream, which has no latency.

use std::collections::BTreeMap;

use meshscale_core::{Decision, WorkloadId};
use meshscale_report::Reply;

/// A miss must be measured to be seen, so the limit is this many times the target.
const TARGETS: f64 = 4.0;

/// In seconds, for the workloads that need more than the usual: those with a long target, and all that they call.
pub fn limits(decisions: &[Decision]) -> BTreeMap<WorkloadId, u32> {
    let mut limits = BTreeMap::new();
    let mut waiting: Vec<(&WorkloadId, u32)> = Vec::new();
    for decision in decisions {
        let seconds = decision.evidence.slos.iter().map(|it| (TARGETS * it.slo.latency.as_secs_f64()) as u32);
        waiting.extend(seconds.map(|seconds| (&decision.workload, seconds)));
    }
    while let Some((id, seconds)) = waiting.pop() {
        if seconds > limits.get(id).copied().unwrap_or(Reply::USUAL_LONGEST_REQUEST) {
            limits.insert(id.clone(), seconds);
            // Decisions are in the order of their workloads.
            let found = decisions.binary_search_by(|decision| decision.workload.cmp(id));
            let calls = found.into_iter().flat_map(|index| &decisions[index].evidence.calls);
            waiting.extend(calls.map(|call| (&call.to, seconds)));
        }
    }
    limits
}
