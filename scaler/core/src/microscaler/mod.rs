//! The `microscaler` strategy, after Yu, Chen and Zheng (ICWS 2019).
//!
//! Latency outside the SLA band starts a search. Service power picks the services, and each is searched in
//! turn. The band is then not judged again for a detection window.

mod search;

use std::collections::VecDeque;
use std::time::Duration;

use self::search::Search;
use crate::graph::{self, Node, Proposal};
use crate::observe::Summary;
use crate::{Reason, Settings, Strategy, Time, WorkloadId, safety};

/// The band's lower edge, as a share of the target.
const LOWER_EDGE: f64 = 0.5;
/// The paper's ratios of P90 to P50, here over the service's unloaded ratio: short above one, idle below the other.
const SHORT_ABOVE: f64 = 2.0;
const IDLE_BELOW: f64 = 1.2;
/// Requests queued for each one at work: short above the first, and idle below the second.
const LONG_QUEUE: f64 = 1.0;
const SHORT_QUEUE: f64 = 0.3;
/// A trial that cannot get its count in this time, past the start-up time, is judged at the count it has.
const PATIENCE: Duration = Duration::from_secs(60);
/// One search may grow a service this many times over.
const WIDEST_GROWTH: u32 = 4;

/// What an entry remembers.
#[derive(Default)]
pub(crate) struct Memory {
    /// When the band was last left, and from when the window holds only the present counts.
    detected: Option<Time>,
    steady_since: Option<Time>,
    waiting: VecDeque<WorkloadId>,
    current: Option<Current>,
}

struct Current {
    service: WorkloadId,
    search: Search,
    asked: Time,
}

/// `memories` are by node.
pub(crate) fn propose(now: Time, settings: &Settings, nodes: &mut [Node], memories: &mut [&mut Memory]) {
    let is_ours = |node: &Node| node.strategy == Some(Strategy::Microscaler);
    for node in nodes.iter_mut().filter(|node| is_ours(node)) {
        node.proposal.reason = Reason::InBand;
    }
    for (entry, memory) in memories.iter_mut().enumerate() {
        if is_ours(&nodes[entry]) && !nodes[entry].slos().is_empty() {
            memory.advance(now, settings, nodes, entry);
        }
    }
}

impl Memory {
    fn advance(&mut self, now: Time, settings: &Settings, nodes: &mut [Node], entry: usize) {
        let searched = self.current.as_ref().and_then(|current| graph::find(nodes, &current.service));
        if searched.is_none() {
            self.current = None;
        }
        let is_changing = self.current.as_ref().zip(searched).is_some_and(|(current, index)| {
            let node = &nodes[index];
            let patience = PATIENCE + Duration::from_secs_f64(node.state.learned.startup.seconds());
            let has_arrived =
                node.round.ready == current.search.count && !node.state.diagnosis.is_overloaded();
            let is_short = node.round.ready == current.search.count && node.state.diagnosis.now.is_growing;
            !has_arrived && !is_short && now.is_within(patience, current.asked)
        });
        if is_changing || !nodes[entry].round.has_data() {
            self.steady_since = None;
        }
        let is_full = !now.is_within(settings.microscaler_window, *self.steady_since.get_or_insert(now));
        if is_full && nodes[entry].round.slid {
            let window =
                nodes[entry].state.observer.window.summary(settings.microscaler_window, nodes[entry].slos());
            if let Some(lateness) = lateness(&nodes[entry], &window) {
                self.judge(now, settings, nodes, entry, lateness);
            }
        }

        for index in self.waiting.iter().filter_map(|id| graph::find(nodes, id)).collect::<Vec<_>>() {
            nodes[index].proposal.reason = Reason::WaitingItsTurn;
        }
        let Some(Current { service, search, .. }) = &self.current else { return };
        if let Some(index) = graph::find(nodes, service) {
            nodes[index].proposal =
                Proposal { wanted: search.count, reason: search.reason(), planned_rate: None, rate: None };
        }
    }

    fn judge(&mut self, now: Time, settings: &Settings, nodes: &[Node], entry: usize, entry_lateness: f64) {
        if let Some(current) = self.current.as_mut().filter(|current| !current.search.is_done()) {
            let Some(index) = graph::find(nodes, &current.service) else { return };
            let lateness = own_lateness(nodes, index, &self.waiting, entry_lateness);
            current.search.observe(nodes[index].round.ready, lateness);
            (current.asked, self.steady_since) = (now, None);
            return;
        }
        // A search that helped but ran out of range does not have to wait.
        if self.current.take().is_some_and(|current| current.search.needs_more()) {
            self.detected = None;
        }
        let is_late = entry_lateness > 1.0;
        let is_due = self.detected.is_none_or(|at| !now.is_within(settings.microscaler_detection_window, at));
        if is_late && (is_due || !self.waiting.is_empty())
            || entry_lateness < LOWER_EDGE && is_due && self.waiting.is_empty()
        {
            self.detected = self.detected.filter(|_| !is_due).or(Some(now));
            self.waiting = services_to_scale(settings, nodes, entry, is_late);
        }
        let Some(index) = self.waiting.pop_front().and_then(|id| graph::find(nodes, &id)) else { return };
        let (node, bounds) = (&nodes[index], safety::bounds(&nodes[index]));
        let count = node.replicas.clamp(*bounds.start(), *bounds.end());
        let range = if is_late {
            count..=count.saturating_mul(WIDEST_GROWTH).min(*bounds.end())
        } else {
            fewest_that_keep_up(node).max(*bounds.start()).min(count)..=count
        };
        let search = Search::new(range, count, own_lateness(nodes, index, &self.waiting, entry_lateness));
        self.current = Some(Current { service: node.id.clone(), search, asked: now });
        self.steady_since = None;
    }
}

/// A trial below this would be an overload that is known beforehand.
fn fewest_that_keep_up(node: &Node) -> u32 {
    let known = node.estimate.filter(|estimate| !estimate.is_lower_bound);
    known.map_or(1, |estimate| (node.state.observer.arrivals.rate() / estimate.pod.capacity()).ceil() as u32)
}

/// The worst of an entry's percentiles over their targets. Failures count as late.
fn lateness(entry: &Node, window: &Summary) -> Option<f64> {
    let ratios = entry
        .slos()
        .iter()
        .enumerate()
        .filter_map(|(index, slo)| Some(window.at_slo(index)? / slo.latency.as_secs_f64()));
    ratios.chain(window.has_failures().then_some(f64::from(WIDEST_GROWTH))).reduce(f64::max)
}

/// While another service is overloaded the entry is late whatever this one does, so its own queue judges it.
fn own_lateness(nodes: &[Node], index: usize, waiting: &VecDeque<WorkloadId>, entry_lateness: f64) -> f64 {
    let is_overloaded = |other: usize| other != index && nodes[other].state.diagnosis.is_overloaded();
    let mut others =
        waiting.iter().filter_map(|id| graph::find(nodes, id)).chain(graph::reach(nodes, &[index]));
    if others.any(is_overloaded) {
        entry_lateness.min(nodes[index].state.diagnosis.now.queue_ratio / LONG_QUEUE)
    } else {
        entry_lateness
    }
}

/// The paper's Algorithm 1. Callers come first when growing, since they hold load back from their callees.
fn services_to_scale(
    settings: &Settings,
    nodes: &[Node],
    entry: usize,
    is_late: bool,
) -> VecDeque<WorkloadId> {
    let is_ours = |node: &&Node| node.strategy == Some(Strategy::Microscaler) && node.advice_only().is_none();
    let ours: Vec<&Node> =
        graph::reach(nodes, &[entry]).into_iter().map(|index| &nodes[index]).filter(is_ours).collect();
    let queue = |node: &Node| node.state.diagnosis.now.queue_ratio;
    let stretch = |node: &Node| {
        let power = node.state.observer.window.summary(settings.microscaler_window, &[]).service_power();
        node.state.diagnosis.unloaded_power().zip(power).map_or(1.0, |(unloaded, power)| unloaded / power)
    };
    let is_short =
        |node: &Node| queue(node) > LONG_QUEUE || stretch(node) > SHORT_ABOVE && queue(node) > SHORT_QUEUE;
    let is_idle = |node: &Node| {
        node.estimate.is_some()
            && queue(node) < SHORT_QUEUE
            && stretch(node) < IDLE_BELOW
            && node.replicas > *safety::bounds(node).start()
    };
    let mut picked: Vec<&Node> =
        ours.iter().copied().filter(|node| if is_late { is_short(node) } else { is_idle(node) }).collect();
    if is_late && picked.is_empty() {
        picked.extend(
            ours.into_iter()
                .filter(|node| queue(node) > SHORT_QUEUE / 3.0)
                .max_by(|a, b| queue(a).total_cmp(&queue(b))),
        );
    }
    picked.into_iter().map(|node| node.id.clone()).collect()
}
