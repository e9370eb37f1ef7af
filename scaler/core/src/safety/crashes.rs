//! Whether the pods that growth would add can be expected to crash.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{Pod, PodState, Time, Workload};

/// Fewer failed starts than this may be one bad node.
const FAILED_STARTS: usize = 3;
/// The cause may pass, or spare the next node, so more pods are tried after this long.
const RETRY_AFTER: Duration = Duration::from_secs(300);

/// True while no revision can start a pod. A Deployment shares growth among its ReplicaSets, so in a rollout
/// that is stuck the old one still grows. A pod that has been Ready says nothing of new ones.
pub(super) fn new_pods_crash(now: Time, workload: &Workload) -> bool {
    let live = || workload.pods.iter().filter(|pod| pod.state != PodState::Terminating);
    let has_failed = |pod: &&Pod| pod.state == PodState::Crashing && pod.ready_since.is_none();
    let cannot_start = |revision: &str| {
        let pods = || live().filter(|pod| *pod.revision == *revision);
        let newest_started = pods().filter(|pod| pod.ready_since.is_some()).map(|pod| pod.created).max();
        pods().filter(has_failed).filter(|pod| Some(pod.created) > newest_started).count() >= FAILED_STARTS
    };
    live().filter(has_failed).any(|pod| now.is_within(RETRY_AFTER, pod.created))
        && BTreeSet::from_iter(live().map(|pod| &*pod.revision)).into_iter().all(cannot_start)
}
