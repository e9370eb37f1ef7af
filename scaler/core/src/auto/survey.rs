//! Plans an application for loads that it does not have, so that the forecast knows what headroom costs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::demand::Demand;
use super::objective::Objective;
use super::search::{Choice, cheapest};
use crate::forecast::{Outlook, Size, Sizes};

/// How steeply the risk rises is measured over this share of the load.
const NEAR: f64 = 0.05;
/// The planner's risk has a heavy tail, for safety. Misses that are far off are rarer than it says.
const THINNER_TAIL: f64 = 1.5;
const LOADS_A_ROUND: usize = 4;
/// Room for more than this multiple of the load is not measured.
const MOST_ROOM: f64 = 8.0;

/// Sizes by lead, since services that start alike share a forecast.
#[derive(Clone, Debug, Default)]
pub(super) struct Survey {
    complete: BTreeMap<u32, Arc<Sizes>>,
    open: BTreeMap<u32, Sizes>,
    /// By member, for the last load.
    counts: Vec<u32>,
    /// Seconds of queue that the SLOs had room for in the last round.
    pub spare_seconds: f64,
}

impl Survey {
    /// One for each of these leads, shortest first.
    pub fn outlooks(&self, leads: &[u32], price: f64) -> Vec<Outlook> {
        let outlook = |&lead: &u32| Outlook {
            lead,
            price,
            spare_seconds: self.spare_seconds,
            sizes: self.complete.get(&lead).cloned(),
        };
        leads.iter().collect::<BTreeSet<_>>().into_iter().map(outlook).collect()
    }

    /// `choice_at` gives a member's freedom at a rate.
    pub fn advance(
        &mut self,
        demand: &Demand,
        objectives: &[Objective],
        choice_at: impl Fn(usize, f64) -> Choice,
    ) {
        if demand.outside < 0.1 {
            return;
        }
        let mut groups = BTreeMap::<u32, Vec<usize>>::new();
        for (member, &lead) in demand.lead.iter().enumerate() {
            groups.entry(lead).or_default().push(member);
        }
        if !self.open.keys().eq(groups.keys()) {
            self.open = groups.keys().map(|&lead| (lead, Sizes::around(demand.outside))).collect();
            self.counts.clear();
        }
        for _ in 0..LOADS_A_ROUND {
            let Some(load) = self.open.values().next().and_then(Sizes::next_load) else {
                let complete = std::mem::take(&mut self.open).into_iter();
                self.complete = complete.map(|(lead, sizes)| (lead, Arc::new(sizes))).collect();
                return;
            };
            let choice = |(member, level): (usize, &f64)| {
                let choice = choice_at(member, level * load / demand.outside);
                Choice { usual: self.counts.get(member).copied().unwrap_or(choice.least), ..choice }
            };
            let choices: Vec<Choice> = demand.level.iter().enumerate().map(choice).collect();
            self.counts = cheapest(&choices, objectives);
            for (sizes, group) in self.open.values_mut().zip(groups.values()) {
                sizes.push(size_of(group, &choices, &self.counts, objectives, load));
            }
        }
    }
}

/// The group's cores, and how far its load could rise if the other members kept up.
fn size_of(group: &[usize], choices: &[Choice], counts: &[u32], objectives: &[Objective], load: f64) -> Size {
    let room = |&member: &usize| {
        Some(choices[member].pod?.capacity() * f64::from(counts[member]) / choices[member].rate)
    };
    let full = group.iter().filter_map(room).fold(MOST_ROOM, f64::min).max(1.02);
    let mut waits: Vec<f64> = choices.iter().zip(counts).map(|(choice, &pods)| choice.wait(pods)).collect();
    let mut risk_at = |factor: f64| {
        for &member in group {
            let Choice { pod, rate, .. } = choices[member];
            waits[member] = pod.map_or(0.0, |pod| pod.wait(counts[member], factor * rate));
        }
        objectives.iter().map(|it| it.risk(it.waits(|member| waits[member]))).fold(0.0, f64::max)
    };
    let (low, high) = (0..7).fold((1.0f64, full), |(low, high), _| {
        let middle = (low * high).sqrt();
        if risk_at(middle) > 0.5 { (low, middle) } else { (middle, high) }
    });
    let late = low.midpoint(high).max(1.02);
    let risk = risk_at(late * (1.0 - NEAR)).clamp(1e-4, 0.2);
    // One that is scaled to zero counts as a pod, since bills are taken as multiples of this.
    let cores =
        group.iter().map(|&member| choices[member].cores_per_pod * f64::from(counts[member].max(1))).sum();
    Size {
        cores,
        late_at: load * late,
        steepness: THINNER_TAIL * (1.0 / risk - 1.0).ln() / NEAR,
        full_at: load * full,
    }
}
