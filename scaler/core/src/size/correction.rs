//! Learns the latency model's error from observed latency, with a Gaussian process.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::gaussian::{self, Belief, Prior};

/// Windows kept: ten minutes.
const WINDOWS: usize = 60;
const GRID: usize = 11;
/// How far off the model is taken to be before any window, in log latency.
const MODEL_ERROR: f64 = 0.15;
/// Windows over which their scatter is averaged, and how many the assumed scatter counts for.
const SCATTER_MEMORY: f64 = 120.0;
const ASSUMED_WINDOWS: f64 = 6.0;
/// This many windows in a row far off to one side mean that the service changed.
const CHANGED_AFTER: usize = 3;

/// The log of observed over modelled latency, by the share of the modelled latency that is queueing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Correction {
    /// Queue share and error, oldest first.
    windows: VecDeque<(f64, f64)>,
    /// Mean and deviation at even steps of the queue share.
    curve: Option<[(f64, f64); GRID]>,
    /// Squared errors above the curve over the assumed variance, and their count.
    scatter: (f64, f64),
    #[serde(skip)]
    surprises: Vec<f64>,
}

impl Correction {
    pub fn at(&self, queue_share: f64) -> Belief {
        let Some(curve) = &self.curve else { return Belief { mean: 0.0, deviation: MODEL_ERROR / 2.0 } };
        let position = queue_share.clamp(0.0, 1.0) * (GRID - 1) as f64;
        let index = (position as usize).min(GRID - 2);
        let between = |low: f64, high: f64| low + (high - low) * (position - index as f64);
        Belief {
            mean: between(curve[index].0, curve[index + 1].0),
            deviation: between(curve[index].1, curve[index + 1].1),
        }
    }

    /// How much one window's log latency scatters, given how many of its requests lie past the percentile.
    /// Until windows show otherwise, the queueing is taken to vary between them by the share `drift`.
    pub fn noise(&self, queue_share: f64, tail_requests: f64, drift: f64) -> f64 {
        let scale = (self.scatter.0 + ASSUMED_WINDOWS) / (self.scatter.1 + ASSUMED_WINDOWS);
        (scale * assumed_variance(queue_share, tail_requests, drift)).sqrt()
    }

    pub fn add(&mut self, queue_share: f64, error: f64, tail_requests: f64, drift: f64) {
        let (belief, noise) = (self.at(queue_share), self.noise(queue_share, tail_requests, drift));
        let surprise = (error - belief.mean) / noise.hypot(belief.deviation);
        if surprise.abs() < 3.0 || self.surprises.last().is_some_and(|last| last * surprise < 0.0) {
            self.surprises.clear();
        }
        self.surprises.extend((surprise.abs() >= 3.0).then_some(surprise));
        if self.surprises.len() >= CHANGED_AFTER {
            self.surprises.clear();
            self.windows.clear();
        }
        let mut error = error;
        if !self.windows.is_empty() {
            // Only the upper side breaks the SLO, and it is the longer one.
            let above = surprise.clamp(0.0, 4.0) * noise;
            let keep = 1.0 - 1.0 / SCATTER_MEMORY;
            let squared = 2.0 * above * above / assumed_variance(queue_share, tail_requests, drift);
            self.scatter = (self.scatter.0 * keep + squared, self.scatter.1 * keep + 1.0);
            error = belief.mean + surprise.clamp(-4.0, 4.0) * noise.hypot(belief.deviation);
        }
        self.windows.push_back((queue_share, error));
        self.windows.drain(..self.windows.len().saturating_sub(WINDOWS));

        let points = self.windows.make_contiguous();
        let mean = points.iter().map(|&(_, error)| error).sum::<f64>() / points.len() as f64;
        // Errors of windows close in time go together, so each counts for less than an independent one.
        let prior = Prior { mean, deviation: MODEL_ERROR, noise: 1.4 * noise, length_scale: 0.5 };
        let grid: [f64; GRID] = std::array::from_fn(|step| step as f64 / (GRID - 1) as f64);
        let beliefs = gaussian::regress(prior, points, &grid);
        self.curve = Some(std::array::from_fn(|step| (beliefs[step].mean, beliefs[step].deviation)));
    }
}

/// Sampling of the percentile, the drift of the queues, and a little of everything else.
fn assumed_variance(queue_share: f64, tail_requests: f64, drift: f64) -> f64 {
    0.25f64.powi(2) / (tail_requests + 0.5) + (drift * queue_share).powi(2) + 0.015f64.powi(2)
}
