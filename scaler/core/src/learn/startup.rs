//! How long a pod takes from being asked for to being Ready.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Pod, PodState, Time, Workload};

const ASSUMED_SECONDS: f64 = 30.0;
const LONGEST_SECONDS: f64 = 600.0;
const SAMPLES: usize = 9;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Startup {
    /// Seconds that pods were watched to take, newest first.
    samples: VecDeque<f64>,
    #[serde(skip)]
    starting: Vec<Arc<str>>,
    /// What the pods' timestamps suggest, until one has been watched.
    #[serde(skip)]
    guess: Option<f64>,
}

impl Startup {
    pub fn known(&self) -> Option<f64> {
        let mut sorted: Vec<f64> = self.samples.iter().copied().collect();
        sorted.sort_by(f64::total_cmp);
        sorted.get(sorted.len() / 2).copied().or(self.guess)
    }

    pub fn seconds(&self) -> f64 {
        self.known().unwrap_or(ASSUMED_SECONDS).clamp(0.0, LONGEST_SECONDS)
    }

    pub(super) fn add(&mut self, now: Time, workload: &Workload) {
        let took = |pod: &Pod| Some(pod.ready_since?.since(pod.created).as_secs_f64());
        let ready = || workload.pods.iter().filter(|pod| pod.state == PodState::Ready);
        // One sample for each batch, so that one slow batch does not fill the list.
        let just_ready = ready().filter(|pod| self.starting.binary_search(&pod.name).is_ok());
        if let Some(seconds) = just_ready.filter_map(took).reduce(f64::max) {
            self.samples.push_front(seconds);
            self.samples.truncate(SAMPLES);
        }
        let starting = || workload.pods.iter().filter(|pod| pod.state == PodState::Starting);
        self.starting = starting().map(|pod| Arc::clone(&pod.name)).collect();
        self.starting.sort();
        if self.samples.is_empty() {
            // A pod that was unready for a while has a later timestamp, so the quickest is the best witness.
            let quickest = ready()
                .filter_map(took)
                .filter(|took| (0.5..LONGEST_SECONDS).contains(took))
                .reduce(f64::min);
            let waited = starting().map(|pod| now.since(pod.created).as_secs_f64()).fold(0.0, f64::max);
            self.guess = if waited > quickest.unwrap_or(ASSUMED_SECONDS) { Some(waited) } else { quickest };
        }
    }
}
