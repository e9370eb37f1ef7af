//! An application: services joined by calls, which are planned together.

use std::collections::BTreeMap;

use crate::Strategy;
use crate::graph::{self, Node};

/// Sweeps that carry load round a cycle. One that returns half of its calls is within 0.1% after ten.
const CYCLE_SWEEPS: usize = 30;

#[derive(Clone)]
pub(crate) struct Link {
    /// The caller's place among the members, and the edge's among its edges.
    pub from: usize,
    pub edge: usize,
    pub per_request: f64,
    pub awaited: f64,
}

pub(crate) struct Application {
    /// Node indices, callers first. Vectors "by member" follow this order.
    pub members: Vec<usize>,
    pub callers: Vec<Vec<Link>>,
    /// As `callers`, also where load is not carried down the calls.
    links: Vec<Vec<Link>>,
    has_cycle: bool,
}

impl Application {
    /// Every application under an SLO with the `auto` strategy.
    pub fn all(nodes: &[Node], follows_calls: bool) -> Vec<Self> {
        let managed: Vec<usize> =
            (0..nodes.len()).filter(|&index| nodes[index].strategy == Some(Strategy::Auto)).collect();
        let mut roots: Vec<usize> = (0..nodes.len()).collect();
        for &index in &managed {
            for edge in &nodes[index].edges {
                let (a, b) = (root_of(&mut roots, index), root_of(&mut roots, edge.to));
                roots[a] = b;
            }
        }
        let mut groups = BTreeMap::<usize, Vec<usize>>::new();
        for index in graph::reach(nodes, &managed) {
            groups.entry(root_of(&mut roots, index)).or_default().push(index);
        }
        groups.into_values().map(|members| Self::new(nodes, members, follows_calls)).collect()
    }

    fn new(nodes: &[Node], members: Vec<usize>, follows_calls: bool) -> Self {
        let places: BTreeMap<usize, usize> = members.iter().copied().zip(0..).collect();
        let mut links: Vec<Vec<Link>> = members.iter().map(|_| Vec::new()).collect();
        let mut has_cycle = false;
        for (from, &index) in members.iter().enumerate() {
            for (number, edge) in nodes[index].edges.iter().enumerate() {
                has_cycle |= places[&edge.to] <= from;
                links[places[&edge.to]].push(Link {
                    from,
                    edge: number,
                    per_request: edge.per_request,
                    awaited: edge.awaited,
                });
            }
        }
        let callers = if follows_calls { links.clone() } else { vec![Vec::new(); members.len()] };
        Self { members, callers, links, has_cycle }
    }

    /// Carries rates down the calls. `combine` gives a member's rate from what its callers pass it, and
    /// `passes` limits what each passes on.
    pub fn spread(&self, passes: &[f64], combine: impl Fn(usize, f64) -> f64) -> Vec<f64> {
        self.carry(&self.callers, |link, rate| rate.min(passes[link.from]) * link.per_request, combine)
    }

    /// By member, the calls to it for one request to `entry`, with each link counted as `calls` says.
    pub fn visits_from(&self, entry: usize, calls: impl Fn(&Link) -> f64) -> Vec<f64> {
        let at_entry = |member| f64::from(u8::from(member == entry));
        self.carry(
            &self.links,
            |link, visits| visits * calls(link),
            |member, passed| passed + at_entry(member),
        )
    }

    fn carry(
        &self,
        links: &[Vec<Link>],
        pass: impl Fn(&Link, f64) -> f64,
        combine: impl Fn(usize, f64) -> f64,
    ) -> Vec<f64> {
        let mut amounts = vec![0.0f64; self.members.len()];
        for _ in 0..if self.has_cycle { CYCLE_SWEEPS } else { 1 } {
            for (member, links) in links.iter().enumerate() {
                let passed = links.iter().map(|link| pass(link, amounts[link.from]));
                // Noise can make a cycle seem to return every call.
                amounts[member] = combine(member, passed.sum()).min(1e9);
            }
        }
        amounts
    }
}

fn root_of(roots: &mut [usize], mut index: usize) -> usize {
    while roots[index] != index {
        roots[index] = roots[roots[index]];
        index = roots[index];
    }
    index
}
