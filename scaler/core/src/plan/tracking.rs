//! What is learned of one SLO from its windows: the model's error, the budget spent, and whether it can be kept.

use serde::{Deserialize, Serialize};

use super::budget::Budget;
use super::objective::Objective;
use crate::observe::SLO_WINDOW;
use crate::smoothing::Mean;
use crate::{Priority, Slo};

/// Windows over which the model's error is averaged, and its scatter.
const ERROR_MEMORY: f64 = 30.0;
const SCATTER_MEMORY: f64 = 90.0;
/// The scatter of a window's log latency until windows show otherwise, and how many windows that counts for.
const FIRST_SCATTER: f64 = 0.1;
const FIRST_WINDOWS: f64 = 6.0;
/// A window counts as at most this many deviations off.
const LARGEST_SURPRISE: f64 = 3.0;
/// However much windows scatter, this share of the room between unloaded latency and the target is used.
const LEAST_ROOM: f64 = 0.3;
/// An SLO is unattainable once this many windows in a row miss it and unloaded latency is this share of it.
const UNATTAINABLE_WINDOWS: u32 = 2;
const NO_ROOM: f64 = 0.95;
/// An SLO that has never been attainable is planned with this share of unloaded latency as room for queues.
const FALLBACK_ROOM: f64 = 0.5;

/// Each window above this share of the target lowers the latency that is planned for, and each below it takes that
/// back, by at most the second number in logs. It works within a minute, and also where the model is at a loss.
const CLOSE_CALL: f64 = 0.85;
const PRESSURE_STEP: f64 = 0.06;
const MOST_PRESSURE: f64 = 0.3;
/// A window with fewer requests than this is too much a matter of chance to move the margins.
const FEWEST_REQUESTS: f64 = 20.0;
/// With fewer requests than this past the percentile, a close call is chance.
const TAIL_REQUESTS: f64 = 5.0;

/// One round, as far as it bears on the SLO.
pub(super) struct Observation {
    /// The model's latency at the present counts and load, unless something is going on that it does not describe.
    pub modelled: Option<f64>,
    /// At the end of a block: the percentile of the last window, and whether too many requests failed.
    pub window: Option<(Option<f64>, bool)>,
    /// Successes in that window.
    pub requests: f64,
    /// No number of pods would have kept the SLO.
    pub is_excused: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tracking {
    pub slo: Slo,
    pub budget: Budget,
    /// The log of observed over modelled latency, and its square on the upper side, which is the longer one.
    error: Mean,
    squared_error: Mean,
    /// Seconds between unloaded latency and the target, while it was kept.
    usual_room: Mean,
    is_unattainable: bool,
    #[serde(skip)]
    pressure: f64,
    #[serde(skip)]
    missed_windows: u32,
    #[serde(skip)]
    rounds: u32,
    /// The log of the model's latency, over the rounds of this window that it described.
    #[serde(skip)]
    modelled: Mean,
}

impl Tracking {
    pub fn new(slo: Slo) -> Self {
        Self {
            slo,
            budget: Budget::default(),
            error: Mean::assumed(0.0, 0.3),
            squared_error: Mean::assumed(FIRST_SCATTER.powi(2), FIRST_WINDOWS),
            usual_room: Mean::default(),
            is_unattainable: false,
            pressure: 0.0,
            missed_windows: 0,
            rounds: 0,
            modelled: Mean::default(),
        }
    }

    pub fn is_missed(&self) -> bool {
        self.missed_windows > 0
    }

    /// `unloaded` is the model's latency with no queue anywhere.
    pub fn add(&mut self, priority: Priority, unloaded: f64, observation: &Observation) {
        let window_rounds = SLO_WINDOW.as_secs_f64();
        self.rounds += 1;
        observation.modelled.into_iter().for_each(|latency| self.modelled.add(latency.ln(), f64::MAX));
        let Some((observed, has_failures)) =
            observation.window.filter(|_| f64::from(self.rounds) >= window_rounds)
        else {
            return;
        };
        let (modelled, rounds) = (std::mem::take(&mut self.modelled), std::mem::take(&mut self.rounds));
        let is_chance = observation.requests < FEWEST_REQUESTS && !has_failures;
        if let Some(observed) = observed.filter(|_| modelled.weight() == f64::from(rounds)) {
            self.add_error(observed.ln() - modelled.value(), is_chance);
        }
        let (target, best) = (self.slo.latency.as_secs_f64(), unloaded * self.error.value().exp());
        let is_late = observed > Some(target);
        self.missed_windows = if is_late || has_failures { self.missed_windows.saturating_add(1) } else { 0 };
        self.is_unattainable = best > NO_ROOM * target
            && (self.is_unattainable || is_late && self.missed_windows >= UNATTAINABLE_WINDOWS);
        if observed.is_some() && !self.is_missed() && best < target {
            self.usual_room.add(target - best, SCATTER_MEMORY);
        }
        let is_telling =
            observation.requests * (1.0 - self.slo.quantile()) >= TAIL_REQUESTS && !observation.is_excused;
        let closeness = observed.filter(|_| is_telling);
        let step = closeness.map_or(f64::MIN, |observed| (observed / (CLOSE_CALL * target)).ln());
        self.pressure =
            (self.pressure + step.clamp(-PRESSURE_STEP / 2.0, PRESSURE_STEP)).clamp(0.0, MOST_PRESSURE);
        if observed.is_some() || has_failures {
            self.budget.add_window(
                priority,
                self.is_missed(),
                observation.is_excused || self.is_unattainable || is_chance,
            );
        }
    }

    /// Corrects the objective, and sets the latency to plan for. Where no size can keep the SLO, the services keep the
    /// room for queues that they had, and this returns the best latency.
    pub fn aim(&self, priority: Priority, unloaded: f64, objective: &mut Objective) -> Option<f64> {
        objective.correction = self.error.value().exp();
        let (target, best) = (self.slo.latency.as_secs_f64(), unloaded * objective.correction);
        let has_room = best <= NO_ROOM * target;
        let room =
            if has_room { target - best } else { self.usual_room.get().unwrap_or(FALLBACK_ROOM * best) };
        let log_margin =
            self.budget.deviations(priority) * self.scatter() + if has_room { self.pressure } else { 0.0 };
        let margin = (best + room).min(target) * (1.0 - (-log_margin).exp());
        objective.target = best + (room - margin).max(LEAST_ROOM * room);
        self.is_unattainable.then_some(best)
    }

    fn scatter(&self) -> f64 {
        self.squared_error.value().sqrt()
    }

    fn add_error(&mut self, error: f64, is_chance: bool) {
        let mut surprise = error - self.error.value();
        if self.error.weight() > FIRST_WINDOWS / 2.0 && !is_chance {
            let largest = LARGEST_SURPRISE * self.scatter();
            surprise = surprise.clamp(-largest, largest);
            self.squared_error.add(2.0 * surprise.max(0.0).powi(2) + 1e-4, SCATTER_MEMORY);
        }
        self.error.add(self.error.value() + surprise, ERROR_MEMORY);
    }
}
