//! What the safety rules know of a workload's traffic. They read nothing else of what was learned.

use meshscale_report::Traffic;

use crate::graph::Node;
use crate::observe::Round;
use crate::state::State;

/// Pods are well if they serve this many requests in a round with no error.
const CLEAN_REQUESTS: u64 = 20;

/// One round's. Rates are in requests a second.
pub(super) struct Signs {
    pub has_data: bool,
    /// Every Ready pod has reported.
    pub is_complete: bool,
    pub is_overloaded: bool,
    pub is_failing: bool,
    /// Its newest pods that serve nothing while the older ones serve, as when a database has no connection left.
    pub failing_newcomers: u32,
    /// Pods were added to this overload, and served no more requests.
    pub is_futile: bool,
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
        let (round, State { observer, diagnosis, learned, .. }) = (&node.round, &*node.state);
        let streams = round.inbound(|traffic| traffic.streams).unwrap_or(0.0);
        Self {
            has_data: round.has_data(),
            is_complete: round.is_complete(),
            is_overloaded: diagnosis.is_overloaded(),
            is_failing: node.is_failing(),
            failing_newcomers: failing_newcomers(round),
            is_futile: diagnosis.futile_above().is_some(),
            skew: diagnosis.lasting_skew(),
            serving: round.ready.min(node.replicas),
            service_share: node.service_share,
            busy_workers: diagnosis.now.busy,
            is_streaming: streams >= f64::from(round.ready) && Some(streams) > round.inbound(Traffic::demand),
            rate: observer.arrivals.rate(),
            call_rate: node.edges.iter().filter_map(|edge| edge.rate).sum(),
            usual_rate_per_pod: learned.usual_rate_per_pod(),
            overloaded_rate_per_pod: diagnosis.overloaded_rate_per_pod(),
        }
    }
}

fn failing_newcomers(round: &Round) -> u32 {
    let ready = || round.samples.iter().filter(|it| it.is_ready());
    let newest_serving = ready().filter(|it| it.report.inbound.successes() > 0).map(|it| it.age).min();
    let (failing, others): (Vec<_>, Vec<_>) = ready().partition(|it| {
        let traffic = &it.report.inbound;
        traffic.errors > 0 && traffic.successes() == 0 && Some(it.age) <= newest_serving
    });
    let (errors, successes) = others.iter().fold((0, 0), |(errors, successes), it| {
        (errors + it.report.inbound.errors, successes + it.report.inbound.successes())
    });
    // Errors that fall anywhere can seem to pick the newest pods by chance.
    if errors == 0 && successes >= CLEAN_REQUESTS { failing.len() as u32 } else { 0 }
}
