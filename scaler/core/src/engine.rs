//! The one state value: reports and cluster state go in, and decisions come out.

use serde::{Deserialize, Serialize};

use crate::{Cluster, Decision, Evidence, Mode, Reason, Settings, Time, WorkloadId};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this report, or a later one from its pod, has already been counted")]
pub struct RepeatedReport;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: u32,
    pub workloads: Vec<(WorkloadId, u32)>,
}

impl Checkpoint {
    pub const VERSION: u32 = 1;
}

pub struct Engine {}

impl Engine {
    pub fn new(_: Settings) -> Self {
        Self {}
    }

    pub fn restore(settings: Settings, _: Checkpoint) -> Self {
        Self::new(settings)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { version: Checkpoint::VERSION, workloads: Vec::new() }
    }

    pub fn ingest(
        &mut self,
        _: Time,
        _: &WorkloadId,
        _: meshscale_report::Report,
    ) -> Result<(), RepeatedReport> {
        Ok(())
    }

    pub fn applied(&mut self, _: Time, _: &WorkloadId, _: u32) {}

    pub fn decide(&mut self, _: Time, cluster: &Cluster) -> Vec<Decision> {
        let managed = cluster.workloads.iter().filter(|(_, workload)| workload.policy.mode != Mode::Off);
        managed
            .map(|(id, workload)| Decision {
                workload: id.clone(),
                strategy: workload.policy.strategy,
                replicas: workload.replicas,
                wanted: workload.replicas,
                target: workload.replicas,
                reason: Reason::Learning,
                hold: None,
                advice_only: None,
                findings: Vec::new(),
                evidence: Evidence::default(),
            })
            .collect()
    }
}
