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

/// Fits [`PodModel::wait_factor`] to the queues seen, ten rounds at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct WaitFit {
    log_factor: f64,
    weight: f64,
    #[serde(skip)]
    open: Vec<WaitSample>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct WaitSample {
    pub pods: u32,
    pub pod_seconds: f64,
    pub busy: f64,
    pub queued: f64,
}

impl WaitFit {
    const ROUNDS: usize = 10;
    /// In windows that each saw plenty of queueing.
    const MEMORY: f64 = 20.0;

    pub fn factor(&self) -> f64 {
        self.log_factor.exp()
    }

    /// Drops the open window, which an overload or a change has spoiled.
    pub fn discard(&mut self) {
        self.open.clear();
    }

    pub fn add(&mut self, sample: WaitSample, model: PodModel) {
        self.open.push(sample);
        if self.open.len() < Self::ROUNDS {
            return;
        }
        let total = |part: fn(&WaitSample) -> f64| self.open.iter().map(part).sum::<f64>();
        let (busy, queued) = (total(|it| it.busy), total(|it| it.queued));
        let pods = (total(|it| f64::from(it.pods)) / Self::ROUNDS as f64).round();
        let used = busy / (total(|it| it.pod_seconds) * f64::from(model.workers));
        self.open.clear();
        let served = busy / model.hold_time;
        let expected = served * model.wait(pods as u32, used * pods * model.capacity());
        if !(0.05..STEEPEST).contains(&used) || expected <= 0.0 {
            return;
        }
        // A window counts in full once its requests have waited a hundred turns in all.
        let weight = (expected.max(queued) * model.capacity() / 100.0).min(1.0) * used;
        self.weight = (self.weight + weight).min(Self::MEMORY);
        let error = (queued / expected).ln().clamp(-1.0, 1.0);
        self.log_factor = (self.log_factor + error * weight / (self.weight + 1.0)).clamp(-2.0, 2.5);
    }
}
