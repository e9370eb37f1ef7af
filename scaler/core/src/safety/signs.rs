//! What the safety rules know of a workload's traffic. They read nothing else of what was learned.

use meshscale_report::Traffic;

use crate::graph::Node;

/// One round's. Rates are in requests a second.
pub(super) struct Signs {
    pub has_data: bool,
    /// Every Ready pod has reported.
    pub is_complete: bool,
    pub is_overloaded: bool,
    pub is_failing: bool,
    /// Pods were added to this overload, and served no more requests.
    pub is_futile: bool,
    /// Its delay is not queueing.
    pub is_delayed: bool,
    /// The share of the traffic on one swamped pod.
    pub skew: Option<f64>,
    /// Ready pods that its count still covers.
    pub serving: u32,
    pub service_share: Option<f64>,
    pub busy_workers: f64,
    /// It holds more streams than it has pods, and than it gets requests a second.
    pub is_streaming: bool,
    /// Arrivals, smoothed.
    pub rate: f64,
    /// Its calls to other workloads.
    pub call_rate: f64,
    /// What a pod served when it was last calm, and as this overload began.
    pub usual_rate_per_pod: Option<f64>,
    pub overloaded_rate_per_pod: Option<f64>,
}

impl Signs {
    pub fn of(node: &Node) -> Self {
        let (round, learned) = (&node.round, &node.state.learned);
        let streams = round.inbound(|traffic| traffic.streams).unwrap_or(0.0);
        Self {
            has_data: round.has_data(),
            is_complete: round.is_complete(),
            is_overloaded: learned.condition.is_overloaded,
            is_failing: node.is_failing(),
            is_futile: learned.condition.futile_above().is_some(),
            is_delayed: node.estimate.is_some_and(|estimate| estimate.is_delayed),
            skew: learned.condition.lasting_skew(),
            serving: round.ready.min(node.replicas),
            service_share: node.service_share,
            busy_workers: learned.condition.busy,
            is_streaming: streams >= f64::from(round.ready) && Some(streams) > round.inbound(Traffic::demand),
            rate: learned.arrivals.rate(),
            call_rate: node.edges.iter().filter_map(|edge| edge.rate).sum(),
            usual_rate_per_pod: learned.usual_rate_per_pod(),
            overloaded_rate_per_pod: learned.condition.overloaded_rate_per_pod(),
        }
    }
}
