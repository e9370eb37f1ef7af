//! A pod's time for a request against its load. A queueing curve is fitted, and a Gaussian process learns the rest.

use serde::{Deserialize, Serialize};

use super::capacity::Capacity;
use super::estimate::{Estimate, STEPS};
use super::queueing::PodModel;
use crate::gaussian::{self, Prior};
use crate::observe::Work;

/// Loads within this share of each other are one point.
const POINT_WIDTH: f64 = 0.05;
/// Windows that one point averages, and over which all points fade.
const POINT_MEMORY: f64 = 9.0;
const MEMORY: f64 = 120.0;
const FAINTEST_POINT: f64 = 0.2;
const MOST_POINTS: usize = 30;
/// One window moves a known point as if it were at most this far off, in log time, so that a stall is not the curve.
const LARGEST_SURPRISE: f64 = 0.7;
/// Past this utilisation the time shows a backlog, and not the load.
const STEADY_BELOW: f64 = 0.95;
/// Before the points say otherwise, waits are taken to be this multiple of the formula's, give or take in logs.
const USUAL_WAIT_FACTOR: f64 = 1.5;
const WAIT_FACTOR_DOUBT: f64 = 0.6;
/// How far a request's time may be from the time for which it holds one of a known number of workers, in logs.
const HOLD_TIME_DOUBT: f64 = 0.2;
/// At least this share of the shortest time seen is not queueing.
const LEAST_OWN_SHARE: f64 = 0.1;
/// In log time: how far the truth may be from the fitted curve, and a few windows from the truth.
const MODEL_ERROR: f64 = 0.15;
const POINT_NOISE: f64 = 0.1;
/// In utilisation.
const LENGTH_SCALE: f64 = 0.2;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Point {
    rate_per_pod: f64,
    log_time: f64,
    pods: f64,
    windows: f64,
}

impl Point {
    fn wait(&self, pod: &PodModel) -> f64 {
        let pods = self.pods.round().max(1.0);
        pod.wait(pods as u32, self.rate_per_pod * pods)
    }

    /// Windows close in time go together, so it takes three to count as one more sample.
    fn samples(&self) -> usize {
        (self.windows / 3.0).ceil() as usize
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Curve {
    points: Vec<Point>,
}

impl Curve {
    pub fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub fn highest_rate(&self) -> f64 {
        self.points.iter().map(|point| point.rate_per_pod).fold(0.0, f64::max)
    }

    /// This is less load than pods have been seen under, and they are no slower. The fit may still be surprised,
    /// since it could not tell their work from their queue.
    pub fn is_just_lighter(&self, work: &Work) -> bool {
        let lightest = self.points.iter().min_by(|a, b| a.rate_per_pod.total_cmp(&b.rate_per_pod));
        lightest.is_some_and(|it| {
            work.rate_per_pod() < it.rate_per_pod && work.own_time().ln() < it.log_time + POINT_NOISE
        })
    }

    pub fn add(&mut self, pods: u32, window: &Work) {
        self.points.iter_mut().for_each(|point| point.windows *= 1.0 - 1.0 / MEMORY);
        self.points.sort_by(|a, b| b.windows.total_cmp(&a.windows));
        self.points.retain(|point| point.windows > FAINTEST_POINT);
        self.points.truncate(MOST_POINTS - 1);

        let (rate_per_pod, log_time, pods) = (window.rate_per_pod(), window.own_time().ln(), f64::from(pods));
        let is_near = |point: &&mut Point| (rate_per_pod / point.rate_per_pod).ln().abs() < POINT_WIDTH;
        let Some(point) = self.points.iter_mut().find(is_near) else {
            return self.points.push(Point { rate_per_pod, log_time, pods, windows: 1.0 });
        };
        point.windows = (point.windows + 1.0).min(POINT_MEMORY);
        point.rate_per_pod += (rate_per_pod - point.rate_per_pod) / point.windows;
        point.log_time +=
            (log_time - point.log_time).clamp(-LARGEST_SURPRISE, LARGEST_SURPRISE) / point.windows;
        point.pods += (pods - point.pods) / point.windows;
    }

    /// Every request now costs this multiple of what it did. The shape of the curve stays.
    pub fn rescale(&mut self, cost: f64) {
        for point in &mut self.points {
            (point.rate_per_pod, point.log_time) = (point.rate_per_pod / cost, point.log_time + cost.ln());
        }
    }

    pub fn estimate(&self, capacity: Capacity, uses_gaussian_process: bool) -> Estimate {
        let is_steady = |point: &&Point| point.rate_per_pod < STEADY_BELOW * capacity.rate_per_pod;
        let points: Vec<&Point> = self.points.iter().filter(is_steady).collect();
        let (pod, own_time) = fit(&points, capacity);
        let mut estimate = Estimate {
            holds_workers: capacity.holds_workers,
            is_lower_bound: capacity.is_lower_bound,
            tried_rate: self.highest_rate(),
            ..Estimate::of(pod, own_time)
        };
        if uses_gaussian_process {
            let sample = |point: &&Point| {
                let error = point.log_time - (own_time + point.wait(&pod)).ln();
                std::iter::repeat_n((point.rate_per_pod / capacity.rate_per_pod, error), point.samples())
            };
            let prior =
                Prior { mean: 0.0, deviation: MODEL_ERROR, noise: POINT_NOISE, length_scale: LENGTH_SCALE };
            let steps: [f64; STEPS] = std::array::from_fn(|step| step as f64 / (STEPS - 1) as f64);
            let samples: Vec<(f64, f64)> = points.iter().flat_map(sample).collect();
            estimate.errors.copy_from_slice(&gaussian::regress(prior, &samples, &steps));
        }
        estimate
    }
}

/// The likeliest queueing curve with this capacity, and its time with no queue.
fn fit(points: &[&Point], capacity: Capacity) -> (PodModel, f64) {
    let model = |workers: u32, wait_factor| PodModel {
        workers,
        hold_time: f64::from(workers) / capacity.rate_per_pod,
        wait_factor,
    };
    let hold_time = capacity.workers.filter(|_| !capacity.holds_workers).map(|it| model(it, 1.0).hold_time);
    let Some(shortest) = points.iter().map(|point| point.log_time.exp()).reduce(f64::min) else {
        return (
            model(capacity.workers.unwrap_or(1), USUAL_WAIT_FACTOR),
            hold_time.unwrap_or(1.0 / capacity.rate_per_pod),
        );
    };
    // With no count of workers, it is the requests that a full pod would hold with no queue.
    let workers_for = |own_time: f64| (own_time * capacity.rate_per_pod).round().clamp(1.0, 1e6) as u32;
    let mut best = (model(capacity.workers.unwrap_or(workers_for(shortest)), 1.0), shortest);
    for _ in 0..2 {
        let workers = capacity.workers.unwrap_or(workers_for(best.1));
        let waits: Vec<f64> = points.iter().map(|point| point.wait(&model(workers, 1.0))).collect();
        let candidate = |step: i32| {
            let log_factor = 0.2 * f64::from(step);
            let factor = USUAL_WAIT_FACTOR * log_factor.exp();
            let (mut total, mut weights) = (0.0, 0.0);
            for (point, wait) in points.iter().zip(&waits) {
                let weight = point.samples() as f64 * (-2.0 * point.log_time).exp();
                (total, weights) =
                    (total + weight * (point.log_time.exp() - factor * wait), weights + weight);
            }
            let own_time = (total / weights).max(LEAST_OWN_SHARE * shortest);
            let misfits = points.iter().zip(&waits).map(|(point, wait)| {
                point.samples() as f64
                    * ((point.log_time - (own_time + factor * wait).ln()) / POINT_NOISE).powi(2)
            });
            let doubts = (log_factor / WAIT_FACTOR_DOUBT).powi(2)
                + hold_time.map_or(0.0, |time| ((own_time / time).ln() / HOLD_TIME_DOUBT).powi(2));
            (misfits.sum::<f64>() + doubts, (model(workers, factor), own_time))
        };
        best = (-15..=10).map(candidate).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(best, |(_, fit)| fit);
    }
    best
}
