//! What the core decided for one workload, and why. Events, logs and the API all render this value.

mod wording;

use serde::{Deserialize, Serialize};

use crate::size::{ContainerEvidence, PodResize, SizeFinding};
use crate::{Pause, Slo, Strategy, WorkloadId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub workload: WorkloadId,
    pub strategy: Strategy,
    /// The count in its spec now.
    pub replicas: u32,
    /// What the strategy asked for.
    pub wanted: u32,
    /// What the safety rules allow.
    pub target: u32,
    pub reason: Reason,
    /// The rule that keeps `target` from `wanted`.
    pub hold: Option<Hold>,
    /// Why `target` is only advice. Absent where the scaler acts.
    pub advice_only: Option<AdviceOnly>,
    /// Pods to resize in place, if it is not `advice_only`.
    pub resizes: Vec<PodResize>,
    pub findings: Vec<Finding>,
    pub evidence: Evidence,
}

impl Decision {
    /// The count to write, if a write is due.
    pub fn change(&self) -> Option<u32> {
        (self.advice_only.is_none() && self.target != self.replicas).then_some(self.target)
    }

    /// The resizes to write.
    pub fn due_resizes(&self) -> &[PodResize] {
        if self.advice_only.is_none() { &self.resizes } else { &[] }
    }
}

/// What set the strategy's count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Reason {
    /// No SLO is set on it or on anything seen to call it.
    NoSlo,
    /// Too few of its requests have been seen to size it.
    Learning,
    /// The cheapest count that keeps the SLOs at the forecast load.
    Load,
    /// Extra capacity to work off requests that queue here or upstream.
    Backlog,
    /// More pods, so that cold ones here or elsewhere in the application do not break the SLO.
    ColdPods,
    /// Its pods are kept so idle that a new one can carry its share while it is cold.
    RoomForColdPods,
    /// One more pod, to see how slow new pods are.
    MeasuringWarmup,
    /// The count from before pods were added to an overload and served no more.
    PodsDidNotHelp,
    /// Fewer would do now, but have not for long enough.
    RecentlyNeeded,
    /// Fewer would do now, but pods that were asked for have yet to start or warm.
    PodsWarming,
    /// Its load or the cost of a request has just collapsed, and may come back at once.
    LoadCollapsed,
    /// A smaller count hurt, so a pod is kept to this many requests a second.
    HurtBefore { rate_per_pod: f64 },
    /// Fewer pods would have to be larger than they were created.
    RoomToGrow,
    /// Latency is inside the band, or has not been outside it for long enough.
    InBand,
    /// Latency is outside the band, and another service is the likelier cause.
    WaitingItsTurn,
    /// A count that Bayesian optimisation is trying.
    Searching { trial: u32 },
    /// Fewer replicas than have carried this load before, to see whether the SLO holds.
    SteppingDown,
    /// The last count that met the SLO.
    Settled,
}

/// A safety rule or a bound that overrode the strategy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Hold {
    IncompleteData,
    Overloaded,
    Failing,
    CallerFailing { caller: WorkloadId },
    RollingOut,
    BrokenPolicy,
    Drained,
    UnseenWork,
    OpenStreams,
    ShrinkingInSteps,
    GrowingInSteps,
    PodsCrash,
    NewPodsFail,
    DisruptionBudget,
    MinReplicas,
    MaxReplicas,
    Schedule,
    ScaledUpByHand,
    ScaledToZero,
    CoreBudget,
    Paused { scope: Pause },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum AdviceOnly {
    RecommendMode,
    Rival {
        name: String,
    },
    /// Its namespace is opted in, but a stateful workload must opt in itself.
    Stateful,
    /// Its namespace is opted in, but it has not been seen serving under an SLO.
    NotUnderSlo,
}

/// Something that an operator should know, whatever the count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Finding {
    /// Some Ready pods, or workers of their proxies, do not report.
    StaleData {
        reporting: u32,
        ready: u32,
    },
    Unschedulable {
        pods: u32,
    },
    Crashing {
        pods: u32,
    },
    /// One pod takes this share of the traffic.
    Skew {
        share: f64,
    },
    /// Its delay is spent waiting for this callee.
    SlowCallee {
        callee: String,
    },
    /// Its delay is not queueing, so it lies downstream in something that the mesh cannot see.
    UnseenDownstream,
    /// Even with no queueing, the percentile would be `best_seconds`.
    UnattainableSlo {
        slo: Slo,
        best_seconds: f64,
    },
    /// Something else keeps resetting its replicas.
    RivalWriter {
        name: Option<String>,
    },
    /// The scaler set its count, and the callers that brought it under an SLO have gone.
    SloGone,
    /// Someone has scaled it past its ceiling.
    ScaledAboveMax {
        replicas: u32,
        max_replicas: u32,
    },
    /// Holds have kept it from the count that the strategy wants for over `seconds`. This is the one now.
    LongHold {
        hold: Hold,
        replicas: u32,
        wanted: u32,
        seconds: u64,
    },
    Size {
        finding: SizeFinding,
    },
}

/// The numbers behind a decision. Times are in seconds and rates in requests a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    pub slos: Vec<SloStatus>,
    pub ready: u32,
    /// Its ceiling where no `max-replicas` is set.
    #[serde(default)]
    pub default_max_replicas: u32,
    pub cores_per_pod: f64,
    /// Absent while no pod reports.
    pub rate: Option<f64>,
    pub error_rate: Option<f64>,
    /// Over the last ten seconds.
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    /// P50 over P90, now and with little queueing.
    pub service_power: Option<f64>,
    pub unloaded_service_power: Option<f64>,
    /// The rate that it is sized for: the forecast one start-up time ahead, with its headroom.
    pub planned_rate: Option<f64>,
    /// The rate that keeps a pod fully busy: the global-scaling paper's MCL.
    pub capacity_per_pod: Option<f64>,
    /// No pod has been seen to queue, so the true capacity may be higher.
    pub capacity_is_lower_bound: bool,
    /// Requests that a pod works on at once, and how long each takes of its own.
    pub workers: Option<u32>,
    pub own_time: Option<f64>,
    /// A request keeps its worker while it waits for callees.
    pub holds_workers: bool,
    pub startup: Option<f64>,
    /// Absent unless new pods have been seen to be slow.
    #[serde(default)]
    pub cold_start: Option<ColdStart>,
    /// Absent unless it has a CPU limit, and the metrics API has shown what requests use of it.
    #[serde(default)]
    pub cpu_limit: Option<CpuLimit>,
    pub callees: Vec<CalleeEvidence>,
    /// Its calls to other workloads, and the time that a request waits for anything else.
    pub calls: Vec<CallEvidence>,
    pub outside_delay: f64,
    /// Empty unless it is resized in place.
    pub containers: Vec<ContainerEvidence>,
}

/// A pod's CPU limit, and the rate that would use it up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuLimit {
    pub cores: f64,
    pub rate: f64,
}

/// A new pod's requests cost up to this multiple of the usual, until it has been Ready for this many seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColdStart {
    pub cost: f64,
    pub seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallEvidence {
    pub to: WorkloadId,
    /// Calls for each request served, and those of them that no parallel call outlasts.
    pub per_request: f64,
    pub awaited: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SloStatus {
    pub slo: Slo,
    /// Its percentile over the last ten seconds.
    pub observed: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CalleeEvidence {
    /// `service.namespace`, or an outside host.
    pub name: String,
    pub rate: f64,
    pub calls_per_request: Option<f64>,
}
