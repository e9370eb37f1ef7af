//! What the requests at an SLO's percentile are made of, from paths drawn through the call graph.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, LogNormal};
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::WorkloadId;
use crate::graph::{self, Node};

const PATHS: usize = 600;
/// Visits in all the paths, and the depth of one, past which drawing stops.
const MOST_VISITS: usize = 20_000;
const DEEPEST: usize = 24;
/// Own times are taken to be log-normal with a coefficient of variation of 0.7.
const LOG_SPREAD: f64 = 0.63;
/// Draws over which the make-up is averaged.
const MEMORY: f64 = 10.0;
/// A call that a parallel one usually outlasts still delays this share of the slow requests.
const OFF_PATH_WEIGHT: f64 = 0.3;

/// One service's part in the entry's latency.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Part {
    /// How many of its own times a slow request holds, and an average one.
    pub slow_work: f64,
    pub mean_work: f64,
    /// How many of its queues a slow request waits in.
    pub slow_visits: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tail {
    parts: Vec<(WorkloadId, Part)>,
    draws: u64,
}

/// A request's time in a service with no queueing, its callees in the graph aside.
pub(super) fn own_delay(node: &Node) -> f64 {
    node.estimate.map_or(0.0, |estimate| estimate.own_time) + node.outside_delay
}

impl Tail {
    /// By node index.
    pub fn parts(&self, nodes: &[Node]) -> Vec<(usize, Part)> {
        self.parts.iter().filter_map(|(id, part)| Some((graph::find(nodes, id)?, *part))).collect()
    }

    pub fn redraw(&mut self, nodes: &[Node], entry: usize, quantile: f64) {
        self.draws += 1;
        let drawn = draw(nodes, entry, quantile, self.draws);
        let known: BTreeMap<usize, Part> = self.parts(nodes).into_iter().collect();
        let weight = 1.0 / (self.draws as f64).min(MEMORY);
        let blend = |old: f64, new: f64| old + weight * (new - old);
        let parts = graph::reach(nodes, &[entry]).into_iter().map(|index| {
            let new = drawn.get(&index).copied().unwrap_or_default();
            // A service that no path went through before starts from this draw.
            let old = known.get(&index).copied().filter(|old| old.mean_work > 0.0).unwrap_or(new);
            let part = Part {
                slow_work: blend(old.slow_work, new.slow_work),
                mean_work: blend(old.mean_work, new.mean_work),
                slow_visits: blend(old.slow_visits, new.slow_visits),
            };
            (nodes[index].id.clone(), part)
        });
        self.parts = parts.collect();
    }
}

struct Visit {
    node: usize,
    /// Its own time over the mean.
    work: f64,
}

fn draw(nodes: &[Node], entry: usize, quantile: f64, seed: u64) -> BTreeMap<usize, Part> {
    let mut parts = BTreeMap::<usize, Part>::new();
    let Ok(work) = LogNormal::new(-LOG_SPREAD * LOG_SPREAD / 2.0, LOG_SPREAD) else { return parts };
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let (mut visits, mut paths, mut pending) = (Vec::<Visit>::new(), Vec::new(), Vec::new());
    while paths.len() < PATHS && visits.len() < MOST_VISITS {
        let (first, mut seconds) = (visits.len(), 0.0);
        pending.push((entry, 0));
        while let Some((node, depth)) = pending.pop() {
            let visit = Visit { node, work: work.sample(&mut random) };
            seconds += visit.work * own_delay(&nodes[node]);
            visits.push(visit);
            for edge in nodes[node].edges.iter().filter(|_| depth < DEEPEST) {
                let room = (MOST_VISITS / 20).saturating_sub(visits.len() - first + pending.len());
                let calls = ((edge.awaited + random.random::<f64>()) as usize).min(room);
                pending.extend(std::iter::repeat_n((edge.to, depth + 1), calls));
            }
        }
        paths.push((seconds, first..visits.len()));
    }
    paths.sort_by(|a, b| a.0.total_cmp(&b.0));

    let rank = ((quantile * paths.len() as f64) as usize).min(paths.len() - 1);
    let width = ((paths.len() - rank) / 2).clamp(5, 40);
    let slow = &paths[rank.saturating_sub(width)..(rank + width).min(paths.len())];
    let slow_seconds: f64 = slow.iter().map(|(seconds, _)| seconds).sum();
    for visit in slow.iter().flat_map(|(_, range)| &visits[range.clone()]) {
        let part = parts.entry(visit.node).or_default();
        part.slow_work += visit.work * paths[rank].0 / slow_seconds.max(f64::MIN_POSITIVE);
        part.slow_visits += 1.0 / slow.len() as f64;
    }
    for visit in &visits {
        parts.entry(visit.node).or_default().mean_work += 1.0 / paths.len() as f64;
    }
    add_off_path_visits(nodes, entry, &mut parts);
    parts
}

fn add_off_path_visits(nodes: &[Node], entry: usize, parts: &mut BTreeMap<usize, Part>) {
    let mut all_visits = BTreeMap::from([(entry, 1.0)]);
    for index in graph::reach(nodes, &[entry]) {
        let visits = all_visits.get(&index).copied().unwrap_or(0.0);
        for edge in &nodes[index].edges {
            *all_visits.entry(edge.to).or_default() += visits * edge.per_request;
        }
        let part = parts.entry(index).or_default();
        // Once it queues, a service shows up among the slow requests at least as often as among all.
        part.slow_visits =
            part.slow_visits.max(part.mean_work) + OFF_PATH_WEIGHT * (visits - part.mean_work).max(0.0);
    }
}
