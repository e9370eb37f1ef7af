//! What is learned of one SLO: the make-up of its slow requests, and the model's error.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal};

use super::application::Application;
use super::demand::Demand;
use super::objective::{Objective, QUEUE_DRIFT, Waits};
use super::tail::{Tail, own_delay};
use crate::Slo;
use crate::correction::Correction;
use crate::graph::Node;
use crate::observe::SLO_WINDOW;

const WINDOW_ROUNDS: u32 = SLO_WINDOW.as_secs() as u32;
/// Requests that met a disturbance go on ending for this long after it.
const AFTERMATH_ROUNDS: u32 = 3;
/// Rounds over which the least cores, and a rise in unloaded latency, are averaged.
const LONG_MEMORY: f64 = 1_800.0;
/// One miss may be chance. A second within this many windows is looked into.
const REPEAT_WINDOWS: u32 = 5;
/// An SLO that cannot be met is replaced by this multiple of the usual unloaded latency.
const FALLBACK_TARGET: f64 = 1.5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub slo: Slo,
    tail: Tail,
    correction: Correction,
    least_cores: f64,
    rounds: f64,
    /// Follows a fall at once and a rise slowly, so that it outlasts an incident.
    usual_unloaded: Option<f64>,
    is_unattainable: bool,
    #[serde(skip)]
    window: OpenWindow,
    /// Windows left in which another unexplained miss would count.
    #[serde(skip)]
    repeat_windows: u32,
    #[serde(skip)]
    calm_rounds: u32,
    #[serde(skip)]
    modelled_services: usize,
}

#[derive(Clone, Debug, Default)]
struct OpenWindow {
    rounds: u32,
    log_latency: f64,
    queue_share: f64,
}

impl Entry {
    pub fn new(slo: Slo) -> Self {
        Self {
            slo,
            tail: Tail::default(),
            correction: Correction::default(),
            least_cores: 0.0,
            rounds: 0.0,
            usual_unloaded: None,
            is_unattainable: false,
            window: OpenWindow::default(),
            repeat_windows: 0,
            calm_rounds: 0,
            modelled_services: 0,
        }
    }

    /// The model as it stands. `price` is in multiples of the least cores that its services need.
    pub fn objective(
        &mut self,
        application: &Application,
        nodes: &[Node],
        index: usize,
        demand: &Demand,
        price: f64,
    ) -> Objective {
        let modelled_services =
            application.members.iter().filter(|&&member| nodes[member].estimate.is_some()).count();
        let is_due = nodes[index].round.slid && self.window.rounds + 1 >= WINDOW_ROUNDS;
        let is_new = std::mem::replace(&mut self.modelled_services, modelled_services) != modelled_services;
        if is_new {
            self.calm_rounds = 0;
        }
        if is_new || is_due {
            self.tail.redraw(nodes, index, self.slo.quantile());
        }
        let (mut visits, mut unloaded, mut mean, mut least_cores) = (Vec::new(), 0.0, 0.0, 0.0);
        for (index, part) in self.tail.parts(nodes) {
            let (node, Some(&member)) = (&nodes[index], application.places.get(&index)) else { continue };
            visits.push((member, part.slow_visits));
            unloaded += part.slow_work * own_delay(node);
            mean += part.mean_work * own_delay(node);
            let pods = node
                .estimate
                .map_or(1.0, |estimate| (demand.level[member] / estimate.pod.capacity()).ceil().max(1.0));
            least_cores += pods * node.workload.cores_per_pod;
        }
        self.rounds = (self.rounds + 1.0).min(LONG_MEMORY);
        self.least_cores += (least_cores - self.least_cores) / self.rounds;
        let requests = demand.level[application.places[&index]] * SLO_WINDOW.as_secs_f64();
        Objective {
            visits,
            unloaded,
            unloaded_spread: (unloaded - mean).max(0.0),
            deviations: Normal::standard().inverse_cdf(self.slo.quantile().clamp(0.5, 0.9999)),
            tail_requests: requests * (1.0 - self.slo.quantile()),
            target: self.slo.latency.as_secs_f64(),
            price: price * self.least_cores,
            correction: self.correction.clone(),
        }
    }

    /// Adds a round to the open window. `waits` is what the model expects now, unless the round is disturbed.
    pub fn expect(&mut self, objective: &Objective, waits: Option<Waits>) {
        let (latency, queue_share) = objective.modelled(waits.unwrap_or_default());
        self.window.rounds += 1;
        self.window.log_latency += latency.ln();
        self.window.queue_share += queue_share;
        self.calm_rounds = if waits.is_some() { self.calm_rounds.saturating_add(1) } else { 0 };
    }

    /// Sets a full window's latency against the model's. If the SLO keeps being missed though the model says
    /// that it should not be, gives the seconds that the model does not explain.
    pub fn observe(&mut self, objective: &Objective, observed: Option<f64>, corrects: bool) -> Option<f64> {
        if self.window.rounds < WINDOW_ROUNDS {
            return None;
        }
        let window = std::mem::take(&mut self.window);
        let observed = observed.filter(|_| self.calm_rounds >= window.rounds + AFTERMATH_ROUNDS)?;
        let (log_latency, queue_share) =
            (window.log_latency / f64::from(window.rounds), window.queue_share / f64::from(window.rounds));
        let expected = (log_latency + self.correction.at(queue_share).mean).exp();
        if corrects {
            self.correction.add(
                queue_share,
                observed.ln() - log_latency,
                objective.tail_requests,
                QUEUE_DRIFT,
            );
        }
        let is_unexplained =
            observed > objective.target && expected < objective.target && !self.is_unattainable;
        let is_repeated = self.repeat_windows > 0;
        self.repeat_windows =
            if is_unexplained { REPEAT_WINDOWS } else { self.repeat_windows.saturating_sub(1) };
        (is_unexplained && is_repeated).then_some(observed - expected)
    }

    /// If no size can meet the SLO, returns the best latency, and makes the objective one that is worth
    /// buying for: that of the application on a usual day.
    pub fn give_up_if_unattainable(&mut self, objective: &mut Objective) -> Option<f64> {
        let best = objective.unloaded * self.correction.least_unloaded_error().exp();
        let usual =
            self.usual_unloaded.map_or(best, |usual| best.min(usual + (best - usual) / self.rounds.max(1.0)));
        self.usual_unloaded = Some(usual);
        self.is_unattainable = best > objective.target * if self.is_unattainable { 0.95 } else { 1.0 };
        if !self.is_unattainable {
            return None;
        }
        (objective.unloaded, objective.unloaded_spread) =
            (usual, objective.unloaded_spread * usual / objective.unloaded.max(1e-9));
        objective.correction = Correction::default();
        objective.target = objective.target.max(FALLBACK_TARGET * usual);
        objective.tail_requests = f64::MAX;
        Some(best)
    }
}
