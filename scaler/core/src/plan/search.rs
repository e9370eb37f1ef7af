//! Finds the counts with the fewest cores whose latency, at its upper confidence bound, keeps every SLO.

use std::ops::RangeInclusive;

use super::objective::Objective;
use super::service::{Delay, Service};

/// The price sets in over this much of log latency, so that services can trade slack.
const SOFTNESS: f64 = 0.03;
/// A change must save this share of a pod's cost, so that near ties cause no writes.
const STICKINESS: f64 = 0.3;
const MOST_SWEEPS: usize = 200;

/// Moves one service at a time, from its count in `start` and within its range, while that pays. Past a target,
/// 1% less latency is worth `price` percent of the cores that the load keeps busy.
pub(super) fn cheapest(
    services: &[Service],
    objectives: &[Objective],
    price: f64,
    ranges: &[RangeInclusive<u32>],
    start: &[u32],
) -> Vec<u32> {
    let busy_cores = |it: &Service| {
        it.cores_per_pod * it.estimate.map_or(1.0, |known| it.rate / known.pod.capacity()).max(1.0)
    };
    let price = price * services.iter().map(busy_cores).sum::<f64>();
    let mut counts: Vec<u32> =
        start.iter().zip(ranges).map(|(&pods, range)| pods.clamp(*range.start(), *range.end())).collect();
    let mut delays: Vec<Delay> =
        services.iter().zip(&counts).map(|(service, &pods)| service.planned_delay(pods)).collect();
    let mut totals: Vec<Delay> = objectives.iter().map(|it| it.total(|member| delays[member])).collect();

    for _ in 0..MOST_SWEEPS {
        let mut has_moved = false;
        for (member, service) in services.iter().enumerate() {
            let (pods, before) = (counts[member], delays[member]);
            let total_with = |objective: &Objective, total: Delay, delay: Delay| {
                let (old, new) = (objective.part(member, before), objective.part(member, delay));
                Delay {
                    mean: total.mean + new.mean - old.mean,
                    variance: total.variance + new.variance - old.variance,
                }
            };
            let bill = |pods: u32, delay: Delay| {
                let affected = objectives.iter().zip(&totals).filter(|(it, _)| it.visits[member] > 0.0);
                let excess = affected.map(|(it, &total)| {
                    softplus((it.latency(total_with(it, total, delay)) / it.target).ln())
                });
                let change = if pods == start[member] { 0.0 } else { STICKINESS };
                service.cores_per_pod * (f64::from(pods) + change) + price * excess.sum::<f64>()
            };
            let mut best = (bill(pods, before) - 1e-9, pods, before);
            for next in moves(service, pods).filter(|next| ranges[member].contains(next)) {
                let delay = service.planned_delay(next);
                best = std::cmp::min_by(best, (bill(next, delay), next, delay), |a, b| a.0.total_cmp(&b.0));
            }
            if best.1 != pods {
                objectives
                    .iter()
                    .zip(&mut totals)
                    .for_each(|(it, total)| *total = total_with(it, *total, best.2));
                (counts[member], delays[member], has_moved) = (best.1, best.2, true);
            }
        }
        if !has_moved {
            break;
        }
    }
    counts
}

/// A few cold pods do harm where many would share the load, so for those it also tries long steps.
fn moves(service: &Service, pods: u32) -> impl Iterator<Item = u32> {
    let stride = (pods / 16).max(2);
    let long_steps = service.cold.map(|cold| [cold.warm, pods + pods / 4, pods + pods / 2, 2 * pods]);
    [pods.saturating_sub(stride), pods.saturating_sub(1), pods + 1, pods + stride]
        .into_iter()
        .chain(long_steps.into_iter().flatten())
}

fn softplus(excess: f64) -> f64 {
    excess.max(0.0) + SOFTNESS * (-excess.abs() / SOFTNESS).exp().ln_1p()
}
