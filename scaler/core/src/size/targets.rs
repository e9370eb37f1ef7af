//! Gives each resized container its throttle target, from the towers of the SLOs above it.

use super::tower::{Member, Tower};
use crate::graph::{self, Node};

/// Gives each container the lowest target that any SLO above it asks for.
pub(super) fn set(nodes: &mut [Node]) {
    let mut is_any_sized = false;
    for sizer in nodes.iter_mut().flat_map(|node| node.state.size.containers.values_mut()) {
        (sizer.cpu.target, is_any_sized) = (None, true);
    }
    for entry in (0..nodes.len()).filter(|_| is_any_sized) {
        let slos = nodes[entry].slos();
        let members = if slos.is_empty() { Vec::new() } else { members(nodes, entry) };
        if members.is_empty() {
            continue;
        }
        let mut towers = std::mem::take(&mut nodes[entry].state.size.towers);
        towers.resize_with(slos.len(), Tower::default);
        for (number, (tower, &slo)) in towers.iter_mut().zip(slos).enumerate() {
            let Node { round, state, workload, .. } = &nodes[entry];
            tower.advance(round, &state.observer.recent, number, slo, workload.policy.priority, &members);
        }
        for member in &members {
            let targets = towers.iter().map(|tower| tower.target(member));
            if let Some(sizer) = nodes[member.node].state.size.containers.get_mut(&member.container) {
                sizer.cpu.target = targets.chain(sizer.cpu.target).reduce(f64::min);
            }
        }
        nodes[entry].state.size.towers = towers;
    }
}

fn members(nodes: &[Node], entry: usize) -> Vec<Member> {
    let rate = |index: usize| nodes[index].state.observer.arrivals.rate();
    let mut members = Vec::new();
    for index in graph::reach(nodes, &[entry]) {
        let node = &nodes[index];
        if !node.workload.policy.resize.cpu || node.advice_only().is_some() {
            continue;
        }
        let tied = node.state.size.containers.iter().filter(|(_, sizer)| sizer.original.cpu.is_tied());
        members.extend(tied.filter_map(|(name, sizer)| {
            Some(Member {
                node: index,
                container: name.clone(),
                appetite: sizer.cpu.appetite?,
                pods: f64::from(node.round.ready),
                visits: rate(index) / rate(entry).max(0.1),
                is_heavy: false,
            })
        }));
    }
    // Headroom goes with the square root of use.
    let weight = |member: &Member| (member.appetite.mean * member.pods).sqrt();
    let border = two_means(members.iter().map(weight).collect());
    members.iter_mut().for_each(|member| member.is_heavy = weight(member) >= border);
    members
}

/// The least value of the upper of two clusters. In one dimension, k-means is a search over the cuts.
pub fn two_means(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let (total, count) = (values.iter().sum::<f64>(), values.len() as f64);
    let (mut below, mut best) = (0.0, (0.0, 0.0));
    for (index, pair) in values.windows(2).enumerate() {
        below += pair[0];
        let size = index as f64 + 1.0;
        let explained = below * below / size + (total - below).powi(2) / (count - size);
        if explained > best.0 {
            best = (explained, pair[1]);
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::two_means;

    #[test]
    fn services_are_split_at_the_cut_that_explains_most() {
        assert_eq!(two_means(vec![5.0, 0.2, 0.4, 4.0, 1.0]), 4.0);
        assert_eq!(two_means(vec![3.0]), 0.0);
    }
}
