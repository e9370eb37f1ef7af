//! The queueing model: how long a request waits at a given size and load.

use serde::{Deserialize, Serialize};

/// Past this utilisation the formula gives way to a steep line, so that a search can find its way back.
const STEEPEST: f64 = 0.98;

/// What is known of one service's pods.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodModel {
    pub workers: u32,
    /// Seconds for which a request holds a worker.
    pub hold_time: f64,
    /// Measured waits over the formula's: uneven work, bursts and imperfect balancing.
    pub wait_factor: f64,
}

impl PodModel {
    /// Requests a second that keep a pod fully busy.
    pub fn capacity(&self) -> f64 {
        f64::from(self.workers) / self.hold_time
    }

    /// The mean seconds in the queue. The first term is Sakasegawa's for one queue shared by all workers;
    /// the second is what balancing between the less loaded of two pods adds.
    pub fn wait(&self, pods: u32, rate: f64) -> f64 {
        let (pods, workers) = (f64::from(pods.max(1)), f64::from(self.workers));
        let asked = rate / (pods * self.capacity());
        let used = asked.clamp(0.0, STEEPEST);
        let all_busy = |servers: f64| used.powf((2.0 * (servers + 1.0)).sqrt() - 1.0);
        let shared = all_busy(pods * workers) / (pods * (1.0 - used));
        let split = 0.6 * (1.0 - 1.0 / pods) * all_busy(workers) * used / (1.0 - used).sqrt();
        self.wait_factor * (shared + split) / self.capacity() * (1.0 + 100.0 * (asked - used).max(0.0))
    }
}
