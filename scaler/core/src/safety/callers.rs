//! A caller in trouble sends less than it will once it recovers, so its callees keep their pods.

use super::signs::Signs;
use crate::Hold;
use crate::graph::{self, Node};

/// A callee has room for this much more load without a hold.
const NEGLIGIBLE_SHARE: f64 = 0.1;

/// For each node, the hold that a workload upstream puts on it.
pub(super) fn holds(nodes: &[Node], signs: &[Signs]) -> Vec<Option<Hold>> {
    let mut holds = vec![None; nodes.len()];
    for (caller, own) in nodes.iter().zip(signs) {
        let guard = &caller.state.guard;
        let is_down = caller.replicas > 0 && caller.round.ready == 0;
        if !(guard.is_failing() || guard.is_overloaded() || is_down) {
            continue;
        }
        let matters = caller.edges.iter().filter(|edge| {
            let returning = guard.healthy_call_rate().map(|usual| usual.max(own.rate * edge.per_request));
            returning.is_none_or(|rate| rate >= NEGLIGIBLE_SHARE * signs[edge.to].rate)
        });
        let callees: Vec<usize> = matters.map(|edge| edge.to).filter(|&to| holds[to].is_none()).collect();
        for callee in graph::reach(nodes, &callees) {
            holds[callee] = Some(Hold::CallerFailing { caller: caller.id.clone() });
        }
    }
    holds
}
