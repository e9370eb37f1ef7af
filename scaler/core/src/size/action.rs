//! Resizes, with their reasons.

use std::fmt::{Display, Formatter, Result};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Allotment, Resource};

/// One write to a pod's `resize` subresource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodResize {
    pub pod: Arc<str>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub container: Arc<str>,
    pub resource: Resource,
    /// As in the pod's spec. `to` has a request or a limit only where `from` has one.
    pub from: Allotment,
    pub to: Allotment,
    pub reason: SizeReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum SizeReason {
    /// It used up its quota in this share of periods, which is above its target.
    Throttled {
        ratio: f64,
        target: f64,
    },
    /// Its recent use of CPU, with a margin.
    CpuUse,
    /// The last shrink led to throttling.
    RolledBack,
    /// Its working set, at its recent peak, crossed a watermark.
    WorkingSet {
        peak: u64,
    },
    OomKilled {
        at: u64,
    },
    /// A new pod takes the size of the others.
    NewPod,
    /// The kubelet did not apply the last resize.
    Withdrawn,
    /// Its annotations or a LimitRange do not allow the size that it has.
    Bounds,
    /// It is no longer resized, or its use is no longer reported, so it returns to its original size.
    Restored,
}

/// Why resizing cannot do its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum SizeFinding {
    /// Its pods have no requests, or the cluster cannot resize them.
    NotResizable,
    NoUsage {
        pods: u32,
    },
    /// The kubelet did not apply a resize, which was then withdrawn.
    NotApplied {
        pods: u32,
    },
    /// By the API server.
    Refused {
        pods: u32,
    },
    WouldRestart {
        container: Arc<str>,
        resource: Resource,
    },
    AtCeiling {
        container: Arc<str>,
        resource: Resource,
        ceiling: u64,
    },
}

/// The numbers behind the size of the containers of one name, as means over the Ready pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerEvidence {
    pub name: Arc<str>,
    /// In millicores, as the newest pod was created.
    pub original_cpu: Allotment,
    pub cores_used: Option<f64>,
    /// Seconds of CPU, background work included.
    pub cpu_per_request: Option<f64>,
    pub throttle_ratio: Option<f64>,
    pub throttle_target: Option<f64>,
    /// More CPU than this does not help, where that has been learned.
    pub useful_cores: Option<f64>,
    /// The highest recent working set in any pod, in bytes.
    pub peak_memory: Option<u64>,
}

impl Change {
    pub(super) fn grows(&self) -> bool {
        self.to.request > self.from.request || self.to.limit > self.from.limit
    }
}

impl PodResize {
    /// Growth should be written before shrinking.
    pub fn grows(&self) -> bool {
        self.changes.iter().any(Change::grows)
    }
}

impl Resource {
    /// An amount as a Kubernetes quantity.
    pub fn quantity(self, amount: u64) -> String {
        match self {
            Self::Cpu => format!("{amount}m"),
            Self::Memory if amount.is_multiple_of(1 << 20) => format!("{}Mi", amount >> 20),
            Self::Memory => amount.to_string(),
        }
    }
}

impl Display for Resource {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        out.write_str(match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        })
    }
}

impl Display for PodResize {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        let changes: Vec<String> = self.changes.iter().map(Change::to_string).collect();
        write!(out, "Resizing {}: {}", self.pod, changes.join("; "))
    }
}

impl Display for Change {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        write!(out, "{} {}", self.container, self.resource)?;
        let parts =
            [("request", self.from.request, self.to.request), ("limit", self.from.limit, self.to.limit)];
        for (part, from, to) in parts {
            if let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) {
                write!(out, " {part} {} to {},", self.resource.quantity(from), self.resource.quantity(to))?;
            }
        }
        write!(out, " as {}", self.reason)
    }
}

impl Display for ContainerEvidence {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        let target =
            self.throttle_target.map(|target| format!(" against {:.1}%", target * 100.0)).unwrap_or_default();
        let parts = [
            Some(self.cores_used.map_or("use not reported".into(), |cores| format!("uses {cores:.2} cores"))),
            self.useful_cores.map(|cores| format!("can use {cores:.2}")),
            self.throttle_ratio.map(|ratio| format!("throttled in {:.1}% of periods{target}", ratio * 100.0)),
            self.peak_memory.map(|bytes| format!("peak working set {}Mi", bytes >> 20)),
        ];
        write!(out, "{}: {}", self.name, parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl Display for SizeFinding {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        match self {
            Self::NotResizable => write!(out, "its pods cannot be resized in place"),
            Self::NoUsage { pods } => write!(out, "no agent reports what {pods} of its pods use"),
            Self::NotApplied { pods } => {
                write!(out, "the nodes of {pods} of its pods did not apply a resize")
            }
            Self::Refused { pods } => write!(out, "a resize of {pods} of its pods was refused"),
            Self::WouldRestart { container, resource } => {
                write!(out, "{container} keeps its {resource}, since a resize would restart it")
            }
            Self::AtCeiling { container, resource, ceiling } => {
                write!(
                    out,
                    "{container} needs more {resource} than its ceiling, {}",
                    resource.quantity(*ceiling)
                )
            }
        }
    }
}

impl Display for SizeReason {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        match *self {
            Self::Throttled { ratio, target } => {
                write!(
                    out,
                    "it is throttled in {:.0}% of periods, against {:.0}%",
                    ratio * 100.0,
                    target * 100.0
                )
            }
            Self::CpuUse => write!(out, "its recent use calls for"),
            Self::RolledBack => write!(out, "the last shrink throttled it"),
            Self::WorkingSet { peak } => write!(out, "its working set peaked at {}Mi", peak >> 20),
            Self::OomKilled { at } => write!(out, "it ran out of memory at {}Mi", at >> 20),
            Self::NewPod => write!(out, "the other pods have"),
            Self::Withdrawn => write!(out, "its node did not apply the last resize"),
            Self::Bounds => write!(out, "its bounds require"),
            Self::Restored => write!(out, "it was created"),
        }
    }
}
