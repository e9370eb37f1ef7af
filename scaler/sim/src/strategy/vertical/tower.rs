//! Autothrottle's Tower, with the paper's actions, costs and training. A kernel average of each group's median cost
//! stands in for its small neural network.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;

use super::autothrottle::Captains;
use super::ready_containers;
use crate::strategy::Autoscaler;
use crate::world::{DeploymentView, Resize};
use crate::{Random, Scenario, Setup, Simulation, Stream};

const LADDER: [f64; 9] = [0.0, 0.02, 0.04, 0.06, 0.1, 0.15, 0.2, 0.25, 0.3];
const STEP_SECONDS: u32 = 60;
/// Contexts are grouped in this many steps up to the peak rate.
const RATE_GROUPS: f64 = 20.0;
/// The kernel's widths, in rungs and in groups of rate.
const ACTION_WIDTH: f64 = 0.8;
const RATE_WIDTH: f64 = 4.0;
/// The chance of trying a neighbour of the best action, in the second half of training.
const EXPLORATION: f64 = 0.5;

type Action = [usize; 2];

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Each action lasts two steps, of which the second counts.
    Random,
    Learning,
    Trained,
}

#[derive(Clone, Copy)]
struct Sample {
    cores: f64,
    /// The share of requests that were late, if that missed an SLO.
    missed_by: Option<f64>,
}

pub(super) struct Tower<'a> {
    scenario: &'a Scenario,
    captains: Captains<'a>,
    stage: Stage,
    random: Random,
    samples: BTreeMap<(u32, Action), Vec<Sample>>,
    /// The context and action of the open step, and its core-seconds.
    open: Option<(u32, Action)>,
    core_seconds: f64,
    /// By entry, the requests that had ended, and those of them that were late, when the step began.
    totals: Vec<(u64, u64)>,
}

impl<'a> Tower<'a> {
    /// It trains on the scenario itself, with other arrivals.
    pub fn trained(scenario: &'a Scenario, training: Duration) -> Self {
        let mut tower = Self {
            scenario,
            captains: Captains::new(scenario, [0.0; 2]),
            stage: Stage::Random,
            random: crate::random(scenario.seed, Stream::Exploration),
            samples: BTreeMap::new(),
            open: None,
            core_seconds: 0.0,
            totals: Vec::new(),
        };
        let setup = Setup::Vertical(super::Vertical::Autothrottle { training });
        let mut rehearsal = scenario.clone();
        for stage in [Stage::Random, Stage::Learning] {
            let mut seconds_left = training.as_secs() as usize / 2;
            while seconds_left > 0 {
                rehearsal.seed = rehearsal.seed.wrapping_add(1);
                tower.begin(stage);
                let mut simulation = Simulation::driven_by(&rehearsal, &setup, Box::new(&mut tower));
                seconds_left -= std::iter::from_fn(|| simulation.step()).take(seconds_left).count();
            }
        }
        tower.begin(Stage::Trained);
        tower
    }

    fn begin(&mut self, stage: Stage) {
        self.captains = Captains::new(self.scenario, [0.0; 2]);
        (self.stage, self.open, self.core_seconds) = (stage, None, 0.0);
        self.totals.clear();
    }

    fn best_action(&self, context: u32) -> Action {
        let all = || self.samples.values().flatten();
        let least = all().map(|sample| sample.cores).fold(f64::MAX, f64::min);
        let most = all().filter(|it| it.missed_by.is_none()).map(|it| it.cores).fold(least, f64::max);
        let cost =
            |it: &Sample| it.missed_by.map_or((it.cores - least) / (most - least + 1e-9), |late| 2.0 + late);
        let median = |samples: &[Sample]| {
            let mut costs: Vec<f64> = samples.iter().map(cost).collect();
            costs.sort_by(f64::total_cmp);
            costs[(costs.len() - 1) / 2].midpoint(costs[costs.len() / 2])
        };
        let groups: Vec<_> =
            self.samples.iter().map(|(&(rate, action), it)| (rate, action, median(it))).collect();
        // Cores rise with the rate whatever the action, so each cost counts against the least at its rate.
        let mut floors = BTreeMap::<u32, f64>::new();
        groups.iter().for_each(|&(rate, _, cost)| {
            floors.entry(rate).and_modify(|floor| *floor = floor.min(cost)).or_insert(cost.min(1.0));
        });
        let expected = |[light, heavy]: Action| {
            let (sum, weights) = groups.iter().fold((0.0, 0.0), |(sum, weights), &(rate, action, cost)| {
                let rungs = (light.abs_diff(action[0]).pow(2) + heavy.abs_diff(action[1]).pow(2)) as f64;
                let distance =
                    rungs / ACTION_WIDTH.powi(2) + (f64::from(rate.abs_diff(context)) / RATE_WIDTH).powi(2);
                let weight = (-distance / 2.0).exp();
                (sum + weight * (cost - floors[&rate]), weights + weight)
            });
            if weights > 0.0 { sum / weights } else { f64::MAX }
        };
        let actions = (0..LADDER.len()).flat_map(|light| (0..LADDER.len()).map(move |heavy| [light, heavy]));
        let costs = actions.map(|action| (expected(action), action));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).map_or([0, 0], |(_, action)| action)
    }

    fn choose(&mut self, context: u32) -> Action {
        if self.stage == Stage::Random {
            return [(); 2].map(|()| self.random.random_range(0..LADDER.len()));
        }
        let mut action = self.best_action(context);
        if self.stage == Stage::Learning && self.random.random_bool(EXPLORATION) {
            let (cluster, step) = (self.random.random_range(0..2), if self.random.random() { 1 } else { -1 });
            action[cluster] = action[cluster].saturating_add_signed(step).min(LADDER.len() - 1);
        }
        action
    }
}

impl Autoscaler for Tower<'_> {
    fn each_period(&mut self, deployments: &[DeploymentView]) -> Vec<Resize> {
        self.captains.each_period(deployments)
    }

    fn resizes(&mut self, second: u32, deployments: &[DeploymentView]) -> Vec<Resize> {
        let containers = ready_containers(self.scenario, deployments);
        self.core_seconds +=
            containers.filter_map(|(_, _, it)| it.applied.cpu.request).sum::<u64>() as f64 / 1e3;
        if !second.is_multiple_of(STEP_SECONDS) {
            return Vec::new();
        }
        let entries = &self.scenario.entries;
        let totals: Vec<_> = entries.iter().map(|entry| deployments[entry.service].entry_totals).collect();
        let earlier = std::mem::replace(&mut self.totals, totals);
        let counts = || self.totals.iter().zip(&earlier).map(|(now, then)| (now.0 - then.0, now.1 - then.1));
        let misses = counts().zip(entries).filter_map(|((ended, late), entry)| {
            Some(late as f64 / ended.max(1) as f64).filter(|&share| share > 1.0 - entry.slo.quantile())
        });
        let cores = std::mem::take(&mut self.core_seconds) / f64::from(STEP_SECONDS);
        let sample = Sample { cores, missed_by: misses.reduce(f64::max) };
        let rate = counts().map(|(ended, _)| ended).sum::<u64>() as f64 / f64::from(STEP_SECONDS);
        let context =
            (RATE_GROUPS * rate / entries.iter().map(|entry| entry.peak()).sum::<f64>()).round() as u32;

        let is_settling = self.stage == Stage::Random && !(second / STEP_SECONDS).is_multiple_of(2);
        let action = match self.open {
            Some((_, action)) if is_settling => action,
            open => {
                open.into_iter().for_each(|group| self.samples.entry(group).or_default().push(sample));
                self.choose(context)
            }
        };
        self.open = Some((context, action));
        self.captains.targets = action.map(|rung| LADDER[rung]);
        Vec::new()
    }
}
