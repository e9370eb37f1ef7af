//! The least time that requests have lately spent in a pod. Anything above it, under more load, is queueing.

use serde::{Deserialize, Serialize};

/// Rounds over which the time is averaged, or requests if those take longer.
const MEMORY_ROUNDS: f64 = 15.0;
const MEMORY_REQUESTS: f64 = 1_000.0;
/// The least time creeps up by this share a round, so that it follows a dearer release.
const CREEP: f64 = 0.0005;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Point {
    time_in_pod: f64,
    rate_per_pod: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Lightest {
    least: Option<Point>,
    /// Seconds in pods, requests served and seconds of pods.
    #[serde(skip)]
    sums: [f64; 3],
}

impl Lightest {
    pub fn add(&mut self, seconds_in_pods: f64, served: f64, pod_seconds: f64) {
        // A queue that has drained would linger in the sums for minutes.
        if served > 0.0 && self.now().is_some_and(|now| seconds_in_pods / served < now.time_in_pod / 3.0) {
            self.sums = [0.0; 3];
        }
        let keep = 1.0 - 1.0 / MEMORY_ROUNDS.max(MEMORY_REQUESTS / served.max(0.1));
        self.sums
            .iter_mut()
            .zip([seconds_in_pods, served, pod_seconds])
            .for_each(|(sum, part)| *sum = *sum * keep + part);
        let Some(now) = self.now() else { return };
        let crept = self.least.map(|least| Point { time_in_pod: least.time_in_pod * (1.0 + CREEP), ..least });
        self.least = crept.filter(|least| least.time_in_pod < now.time_in_pod).or(Some(now));
    }

    /// The least time, if requests now take this many times as long under clearly more load.
    pub fn exceeded_by(&self, factor: f64) -> Option<f64> {
        let (least, now) = (self.least?, self.now()?);
        let is_exceeded =
            now.time_in_pod > factor * least.time_in_pod && now.rate_per_pod > 1.1 * least.rate_per_pod;
        is_exceeded.then_some(least.time_in_pod)
    }

    fn now(&self) -> Option<Point> {
        let [seconds_in_pods, served, pod_seconds] = self.sums;
        (served > MEMORY_REQUESTS / 4.0)
            .then(|| Point { time_in_pod: seconds_in_pods / served, rate_per_pod: served / pod_seconds })
    }
}
