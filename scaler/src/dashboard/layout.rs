//! Where each workload stands in a call graph.

use std::collections::{BTreeMap, BTreeSet};

use meshscale_core::WorkloadId;

use crate::insight::Row;

/// The groups of two or more workloads that calls join.
pub fn applications(rows: &[Row]) -> Vec<Vec<&Row>> {
    let all: Vec<_> = rows.iter().collect();
    let mut neighbours = callees(&all);
    for (caller, callees) in neighbours.clone().into_iter().enumerate() {
        callees.into_iter().for_each(|callee| neighbours[callee].push(caller));
    }
    let mut is_seen = vec![false; rows.len()];
    let groups = (0..rows.len()).map(|start| {
        let mut members = finishing_order(&neighbours, start, &mut is_seen);
        members.sort_unstable();
        members.into_iter().map(|index| all[index]).collect::<Vec<_>>()
    });
    groups.filter(|members| members.len() > 1).collect()
}

/// By index, leaving out calls to itself and to workloads that are not among `rows`.
pub fn callees(rows: &[&Row]) -> Vec<Vec<usize>> {
    let indices: BTreeMap<&WorkloadId, usize> = rows.iter().map(|row| &row.workload).zip(0..).collect();
    let of_row = |row: &&Row| {
        let others = row.callees.iter().filter(|callee| **callee != row.workload);
        others
            .filter_map(|callee| indices.get(callee).copied())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    };
    rows.iter().map(of_row).collect()
}

/// Each workload's tier: one after its last caller's, but for the calls that close a loop. A compact graph
/// has fewer tiers, as each workload stands after its first caller.
pub fn tiers(callees: &[Vec<usize>], is_compact: bool) -> Vec<Vec<usize>> {
    let called: BTreeSet<_> = callees.iter().flatten().collect();
    let mut starts: Vec<_> = (0..callees.len()).collect();
    starts.sort_by_key(|index| called.contains(index));
    let mut is_seen = vec![false; callees.len()];
    let finished: Vec<_> =
        starts.into_iter().flat_map(|start| finishing_order(callees, start, &mut is_seen)).collect();

    let (mut depths, mut is_placed) = (vec![0; callees.len()], vec![false; callees.len()]);
    for &caller in finished.iter().rev() {
        is_placed[caller] = true;
        for &callee in callees[caller].iter().filter(|&&callee| !is_placed[callee]) {
            let (known, offered) = (depths[callee], depths[caller] + 1);
            depths[callee] = if is_compact && known > 0 { offered.min(known) } else { offered.max(known) };
        }
    }
    let mut tiers = vec![Vec::new(); depths.iter().max().map_or(0, |deepest| deepest + 1)];
    depths.into_iter().enumerate().for_each(|(index, depth)| tiers[depth].push(index));
    untangle(&mut tiers, callees);
    tiers
}

/// Orders each tier by the mean height of its callers, so that fewer calls cross.
fn untangle(tiers: &mut [Vec<usize>], callees: &[Vec<usize>]) {
    let mut pulls = vec![(0.0, 0.0); callees.len()];
    for tier in tiers {
        let height = |index: &usize| pulls[*index].0 / f64::max(pulls[*index].1, 1.0);
        tier.sort_by(|a, b| height(a).total_cmp(&height(b)));
        for (line, &caller) in tier.iter().enumerate() {
            for &callee in &callees[caller] {
                pulls[callee].0 += (line as f64 + 0.5) / tier.len() as f64;
                pulls[callee].1 += 1.0;
            }
        }
    }
}

/// Depth first from `start`, with no recursion: a chain may be thousands long.
fn finishing_order(next: &[Vec<usize>], start: usize, is_seen: &mut [bool]) -> Vec<usize> {
    let (mut finished, mut path) = (Vec::new(), Vec::new());
    path.extend((!std::mem::replace(&mut is_seen[start], true)).then(|| (start, next[start].iter())));
    while let Some((index, rest)) = path.last_mut() {
        match rest.find(|&&other| !std::mem::replace(&mut is_seen[other], true)) {
            Some(&other) => path.push((other, next[other].iter())),
            None => {
                finished.push(*index);
                path.pop();
            }
        }
    }
    finished
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callee_stands_after_all_of_its_callers_and_a_loop_is_cut_once() {
        assert_eq!(tiers(&[vec![], vec![0], vec![0, 1]], false), [[2], [1], [0]]);
        assert_eq!(tiers(&[vec![], vec![0], vec![0, 1]], true), [vec![2], vec![0, 1]]);
        assert_eq!(tiers(&[vec![1], vec![2], vec![1]], false), [[0], [1], [2]]);
        assert_eq!(tiers(&[vec![3], vec![2], vec![], vec![]], false), [[0, 1], [3, 2]]);
    }
}
