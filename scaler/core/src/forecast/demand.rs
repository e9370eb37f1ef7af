//! What each service will be asked for: load from outside, forecast and carried down the call graph.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::forecaster::Forecaster;
use crate::Time;
use crate::application::Application;
use crate::graph::Node;

/// Rounds over which the share of load from outside is averaged.
const MEMORY: f64 = 30.0;
/// A service gets a forecast of its own above the first share of outside load, and loses it below the second.
const SOURCE_ABOVE: f64 = 0.2;
const SOURCE_BELOW: f64 = 0.05;
/// Without a forecast, load is taken as it is now plus this headroom.
const FIXED_HEADROOM: f64 = 1.05;

/// A lead covers this multiple of the usual start-up time, and this share of the warm-up.
const LATE_START: f64 = 1.2;
const WARMUP_SHARE: f64 = 0.5;

/// The part of a service's load that no other member sends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Source {
    forecaster: Option<Box<Forecaster>>,
    mean_outside: f64,
    mean_offered: f64,
    /// Its expected load in the last round, which stands in for its calls while it is silent.
    #[serde(skip)]
    last_level: f64,
    #[serde(skip)]
    surprising_rounds: u32,
}

/// Its vectors are by member.
pub(crate) struct Demand {
    /// The load now, had no queue upstream held it back.
    pub level: Vec<f64>,
    pub planned: Vec<f64>,
    /// The most that it can pass on, where it cannot grow.
    pub passes: Vec<f64>,
}

/// Load may exceed what is planned for `exceeded_share` of the time. Without that share, nothing is forecast.
pub(crate) fn estimate(
    now: Time,
    application: &Application,
    nodes: &[&Node],
    mut sources: Vec<&mut Source>,
    most_pods: &[u32],
    exceeded_share: Option<f64>,
) -> Demand {
    let lead: Vec<u32> = nodes.iter().map(|node| lead_of(node)).collect();
    let leads: Vec<u32> = BTreeSet::from_iter(lead.iter().copied()).into_iter().collect();
    let most_served = |(node, &pods): (&&Node, &u32)| {
        let known = node.estimate.filter(|estimate| !estimate.is_lower_bound);
        known.map_or(f64::MAX, |estimate| f64::from(pods) * estimate.pod.capacity())
    };
    let passes: Vec<f64> = nodes.iter().zip(most_pods).map(most_served).collect();

    let mut outside = Vec::with_capacity(nodes.len());
    for (member, callers) in application.callers.iter().enumerate() {
        let calls = callers.iter().map(|link| {
            nodes[link.from].edges[link.edge].rate.unwrap_or(sources[link.from].last_level * link.per_request)
        });
        let from_members: f64 = calls.sum();
        let rates = nodes[member].offered(now).map(|offered| (offered, offered - from_members));
        let (level, mut planned) =
            sources[member].advance(now, rates, callers.is_empty(), &leads, exceeded_share.unwrap_or(1.0));
        if exceeded_share.is_none() {
            planned.fill(level * FIXED_HEADROOM);
        }
        outside.push((level, planned));
    }

    let mut level = application.spread(&passes, |member, passed| passed + outside[member].0);
    let mut planned = vec![0.0; nodes.len()];
    for (number, &seconds) in leads.iter().enumerate() {
        let rates = application.spread(&passes, |member, passed| passed + outside[member].1[number]);
        (0..nodes.len())
            .filter(|&member| lead[member] == seconds)
            .for_each(|member| planned[member] = rates[member]);
    }

    // Arrivals that the graph does not explain count too, unless a queue upstream is emptying into them, or
    // they are retries.
    let is_queued = |member: usize| nodes[member].state.diagnosis.is_overloaded();
    let below_a_queue =
        application.spread(&passes, |member, passed| passed + f64::from(u8::from(is_queued(member))));
    for (member, node) in nodes.iter().enumerate() {
        let is_flushed = application.callers[member].iter().any(|link| below_a_queue[link.from] > 0.0);
        let (arrivals, source) = (node.state.observer.arrivals.rate(), &mut sources[member]);
        let is_surprise =
            arrivals > 1.1 * level[member] + 2.0 * arrivals.sqrt() && !is_flushed && !node.is_failing();
        source.surprising_rounds = if is_surprise { source.surprising_rounds.saturating_add(1) } else { 0 };
        if source.surprising_rounds > 2 {
            level[member] = arrivals;
            planned[member] = planned[member].max(arrivals);
        }
        source.last_level = level[member];
    }
    Demand { level, planned, passes }
}

/// Seconds until a pod asked for now is of use. Leads are few, so that services share them.
fn lead_of(node: &Node) -> u32 {
    let learned = &node.state.learned;
    let seconds =
        LATE_START * learned.startup.seconds() + WARMUP_SHARE * learned.warmup_time().as_secs_f64() + 2.0;
    let mut leads = std::iter::successors(Some(4u32), |lead| lead.checked_add(lead.div_ceil(4)));
    leads.find(|&lead| f64::from(lead) >= seconds).unwrap_or(u32::MAX)
}

impl Source {
    /// Newest first.
    pub fn history(&self) -> Vec<(Time, f64)> {
        self.forecaster.as_ref().map(|forecaster| forecaster.history()).unwrap_or_default()
    }

    /// Both return whether there was any load history.
    pub fn forget_old_load(&mut self) -> bool {
        self.forecaster.as_mut().map(|forecaster| forecaster.forget_old_load()).is_some()
    }

    pub fn forget_load(&mut self) -> bool {
        self.forecaster.take().is_some()
    }

    fn level(&self) -> f64 {
        match &self.forecaster {
            Some(forecaster) => forecaster.level(),
            None if self.mean_outside > SOURCE_BELOW * self.mean_offered => self.mean_outside,
            None => 0.0,
        }
    }

    /// Takes all the load and the part from outside. Returns that part's level, and its plan for each lead.
    fn advance(
        &mut self,
        now: Time,
        rates: Option<(f64, f64)>,
        has_no_callers: bool,
        leads: &[u32],
        exceeded_share: f64,
    ) -> (f64, Vec<f64>) {
        if let Some((offered, outside)) = rates {
            self.mean_offered += (offered - self.mean_offered) / MEMORY;
            self.mean_outside += (outside - self.mean_outside) / MEMORY;
            // Callers and callees report at different moments, so their counts differ by chance.
            let share = (self.mean_outside - self.mean_offered.sqrt() / MEMORY - 0.1)
                / offered.max(self.mean_offered).max(0.1);
            if has_no_callers || share > SOURCE_ABOVE {
                self.forecaster.get_or_insert_default();
            } else if share < SOURCE_BELOW {
                self.forecaster = None;
            }
        }
        let Some(forecaster) = &mut self.forecaster else {
            return (self.level(), vec![self.level(); leads.len()]);
        };
        let planned = match rates {
            Some((_, outside)) => forecaster.advance(now, outside.max(0.0), leads, exceeded_share),
            None => forecaster.hold(leads),
        };
        (forecaster.level(), planned)
    }
}
