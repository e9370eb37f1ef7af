//! What each service will be asked for: load from outside, forecast and carried down the call graph.

use serde::{Deserialize, Serialize};

use super::application::Application;
use crate::forecast::{Forecaster, Outlook, lead_for};
use crate::graph::Node;
use crate::{Settings, Stage, Time, safety};

/// Rounds over which the share of load from outside is averaged.
const MEMORY: f64 = 30.0;
/// A service gets a forecast of its own above the first share of outside load, and loses it below the second.
const SOURCE_ABOVE: f64 = 0.2;
const SOURCE_BELOW: f64 = 0.05;
/// Without a forecast, load is taken as it is now plus this headroom.
const FIXED_HEADROOM: f64 = 1.05;

/// The part of a service's load that no other member sends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Source {
    pub forecaster: Option<Box<Forecaster>>,
    mean_outside: f64,
    mean_offered: f64,
    /// Its expected load in the last round, which stands in for its calls while it is silent.
    #[serde(skip)]
    last_level: f64,
    #[serde(skip)]
    surprising_rounds: u32,
}

/// Its vectors are by member.
pub(super) struct Demand {
    /// All the load from outside now.
    pub outside: f64,
    /// The load now, had no queue upstream held it back.
    pub level: Vec<f64>,
    pub planned: Vec<f64>,
    pub lead: Vec<u32>,
    /// The most that it can pass on, where it cannot grow.
    pub passes: Vec<f64>,
    /// Some member is resized. If none is, the advice is what would be done with no bounds.
    pub acts: bool,
}

pub(super) fn estimate(
    now: Time,
    settings: &Settings,
    application: &Application,
    nodes: &[Node],
    mut sources: Vec<&mut Source>,
    outlooks: &[Outlook],
) -> Demand {
    let (members, lead) = (&application.members, leads(application, nodes));
    let acts = members.iter().any(|&index| nodes[index].advice_only().is_none());
    let passes: Vec<f64> =
        members.iter().map(|&index| if acts { most_served(&nodes[index]) } else { f64::MAX }).collect();

    let all_outside: f64 = sources.iter().map(|source| source.level()).sum();
    let mut outside = Vec::with_capacity(members.len());
    for (member, &index) in members.iter().enumerate() {
        let from_members: f64 = application.callers[member]
            .iter()
            .map(|link| {
                let caller = &nodes[members[link.from]];
                caller.edges[link.edge].rate.unwrap_or(sources[link.from].last_level * link.per_request)
            })
            .sum();
        let rates = nodes[index].offered(now).map(|offered| (offered, offered - from_members));
        let has_no_callers = application.callers[member].is_empty();
        let (level, mut planned) = sources[member].advance(now, rates, has_no_callers, outlooks, all_outside);
        if !settings.uses(Stage::Forecast) {
            planned.fill(level * FIXED_HEADROOM);
        }
        outside.push((level, planned));
    }

    let mut level = application.spread(&passes, |member, passed| passed + outside[member].0);
    let mut planned = vec![0.0; members.len()];
    for (number, outlook) in outlooks.iter().enumerate() {
        let rates = application.spread(&passes, |member, passed| passed + outside[member].1[number]);
        (0..members.len())
            .filter(|&member| lead[member] == outlook.lead)
            .for_each(|member| planned[member] = rates[member]);
    }

    // Arrivals that the graph does not explain count too, unless a queue upstream is emptying into them.
    let is_queued = |member: usize| nodes[members[member]].state.learned.condition.is_overloaded;
    let below_a_queue =
        application.spread(&passes, |member, passed| passed + f64::from(u8::from(is_queued(member))));
    for (member, &index) in members.iter().enumerate() {
        let is_flushed = application.callers[member].iter().any(|link| below_a_queue[link.from] > 0.0);
        let (arrivals, source) = (nodes[index].state.learned.arrivals.rate(), &mut sources[member]);
        let is_surprise = arrivals > 1.1 * level[member] + 2.0 * arrivals.sqrt() && !is_flushed;
        source.surprising_rounds = if is_surprise { source.surprising_rounds.saturating_add(1) } else { 0 };
        if source.surprising_rounds > 2 {
            level[member] = arrivals;
            planned[member] = planned[member].max(arrivals);
        }
        source.last_level = level[member];
    }
    Demand { outside: outside.iter().map(|(level, _)| level).sum(), level, planned, lead, passes, acts }
}

/// By member.
pub(super) fn leads(application: &Application, nodes: &[Node]) -> Vec<u32> {
    application.members.iter().map(|&index| lead_for(nodes[index].state.learned.startup.seconds())).collect()
}

fn most_served(node: &Node) -> f64 {
    let pods = if node.advice_only().is_none() { *safety::bounds(node).end() } else { node.replicas };
    let known = node.estimate.filter(|estimate| !estimate.is_lower_bound);
    known.map_or(f64::MAX, |estimate| f64::from(pods) * estimate.pod.capacity())
}

impl Source {
    fn level(&self) -> f64 {
        match &self.forecaster {
            Some(forecaster) => forecaster.level(),
            None if self.mean_outside > SOURCE_BELOW * self.mean_offered => self.mean_outside,
            None => 0.0,
        }
    }

    /// Takes all the load and the part from outside. Returns that part's level, and its plan for each outlook.
    fn advance(
        &mut self,
        now: Time,
        rates: Option<(f64, f64)>,
        has_no_callers: bool,
        outlooks: &[Outlook],
        all_outside: f64,
    ) -> (f64, Vec<f64>) {
        let share_of_all = (self.level() + 0.1) / (all_outside + 0.1);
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
            return (self.level(), vec![self.level(); outlooks.len()]);
        };
        let planned = match rates {
            Some((_, outside)) => forecaster.advance(now, outside.max(0.0), outlooks, share_of_all),
            None => forecaster.hold(outlooks),
        };
        (forecaster.level(), planned)
    }
}
