//! Each workload's recent past, for `explain` and the dashboard. It is kept only while this replica leads.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use meshscale_core::{Decision, Time, WorkloadId};

use crate::insight::{Change, Sample};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);
const MAX_SAMPLES: usize = 256;
const MAX_CHANGES: usize = 20;

#[derive(Default)]
pub struct History(pub BTreeMap<WorkloadId, Past>);

#[derive(Default)]
pub struct Past {
    pub samples: VecDeque<Sample>,
    pub changes: VecDeque<Change>,
    last_counts: (u32, u32),
}

impl History {
    pub fn record(&mut self, now: Time, decisions: &[Decision]) {
        let mut before = std::mem::take(&mut self.0);
        for decision in decisions {
            let mut past = before.remove(&decision.workload).unwrap_or_default();
            past.record(now, decision);
            self.0.insert(decision.workload.clone(), past);
        }
    }
}

impl Past {
    fn record(&mut self, now: Time, decision: &Decision) {
        let Decision { replicas, target, ref evidence, .. } = *decision;
        if std::mem::replace(&mut self.last_counts, (replicas, target)) != (replicas, target)
            && replicas != target
        {
            self.changes.truncate(MAX_CHANGES - 1);
            self.changes.push_front(Change { at: now, text: decision.to_string() });
        }
        if self.samples.back().is_none_or(|last| now.since(last.at) >= SAMPLE_INTERVAL) {
            let latency = evidence.slos.first().map_or(evidence.p90, |status| status.observed);
            let [rate, planned_rate, latency] =
                [evidence.rate, evidence.planned_rate, latency].map(|it| it.map(|it| it as f32));
            if self.samples.len() == MAX_SAMPLES {
                self.samples.pop_front();
            }
            self.samples.push_back(Sample { at: now, rate, planned_rate, latency, replicas, target });
        }
    }
}
