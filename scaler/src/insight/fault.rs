//! What `meshscale doctor` reports.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    /// Absent where the fault is the scaler's own.
    pub namespace: Option<Arc<str>>,
    pub subject: String,
    pub cause: String,
    pub fix: String,
}

/// One test keeps `docs/operating.md` to this list, and another plants each kind that the page names.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[cfg_attr(test, derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    Unreachable,
    CannotList,
    CannotScale,
    BrokenWatch,
    CheckpointNotSaved,
    EndlessPause,
    ScalerHasNoProxy,
    NoIdentity,
    WrongIdentity,
    NotAPeer,
    NotAnAgent,
    NoTokenReview,
    InvalidReport,
    Overloaded,
    Failing,
    SloMissed,
    NoneReady,
    NoProxy,
    NoReports,
    StaleData,
    Crashing,
    Unschedulable,
    PodsRefused,
    WriteRefused,
    WriteAltered,
    BadAnnotation,
    AnnotationsRemoved,
    NotOptedIn,
    AtBound,
    AboveBound,
    LongHold,
    UnattainableSlo,
    RivalScaler,
    RivalWriter,
    ReplicasInManifest,
    NotResizable,
    NoUsage,
    ResizeNotApplied,
    ResizeRefused,
    WouldRestart,
    AtCeiling,
    Skew,
    SlowCallee,
    DelayOutsideMesh,
}
