//! Finds the counts with the lowest bill: cores, plus a price on the risk of missing each SLO.

use super::objective::{Objective, Waits};
use crate::learn::PodModel;

/// A change must save this share of a pod's cost, so that near ties cause no writes.
const STICKINESS: f64 = 0.2;
const MOST_SWEEPS: usize = 200;

/// One service's freedom.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    /// Absent where its waits are unknown, or are to be left out.
    pub pod: Option<PodModel>,
    pub rate: f64,
    pub cores_per_pod: f64,
    pub least: u32,
    pub most: u32,
    /// Where the search starts, and what it leaves only for a gain.
    pub usual: u32,
}

impl Choice {
    pub fn wait(&self, pods: u32) -> f64 {
        self.pod.map_or(0.0, |pod| pod.wait(pods, self.rate))
    }

    fn cost(&self, pods: u32) -> f64 {
        self.cores_per_pod * (f64::from(pods) + if pods == self.usual { 0.0 } else { STICKINESS })
    }
}

/// Moves one service at a time while that pays. The bill is convex in each, so this ends near its lowest.
pub(super) fn cheapest(choices: &[Choice], objectives: &[Objective]) -> Vec<u32> {
    let mut counts: Vec<u32> =
        choices.iter().map(|choice| choice.usual.max(choice.least).min(choice.most)).collect();
    let mut waits: Vec<f64> = choices.iter().zip(&counts).map(|(choice, &pods)| choice.wait(pods)).collect();
    let mut sums: Vec<Waits> =
        objectives.iter().map(|objective| objective.waits(|member| waits[member])).collect();
    let mut stakes: Vec<Vec<(usize, f64)>> = vec![Vec::new(); choices.len()];
    for (number, objective) in objectives.iter().enumerate() {
        objective.visits.iter().for_each(|&(member, visits)| stakes[member].push((number, visits)));
    }

    for _ in 0..MOST_SWEEPS {
        let mut has_moved = false;
        for (member, choice) in choices.iter().enumerate().filter(|(_, choice)| choice.least < choice.most) {
            let bill = |pods: u32, wait: f64| {
                let risks = stakes[member].iter().map(|&(number, visits)| {
                    objectives[number].price
                        * objectives[number].risk(sums[number].replacing(visits, waits[member], wait))
                });
                choice.cost(pods) + risks.sum::<f64>()
            };
            let pods = counts[member];
            let stride = (pods / 16).max(2);
            let mut best = (bill(pods, waits[member]) - 1e-9, pods, waits[member]);
            for next in [
                pods.saturating_sub(stride),
                pods.saturating_sub(1),
                pods.saturating_add(1),
                pods.saturating_add(stride),
            ] {
                if (choice.least..=choice.most).contains(&next) {
                    let wait = choice.wait(next);
                    best = std::cmp::min_by(best, (bill(next, wait), next, wait), |a, b| a.0.total_cmp(&b.0));
                }
            }
            if best.1 != pods {
                for &(number, visits) in &stakes[member] {
                    sums[number] = sums[number].replacing(visits, waits[member], best.2);
                }
                (counts[member], waits[member], has_moved) = (best.1, best.2, true);
            }
        }
        if !has_moved {
            break;
        }
    }
    counts
}
