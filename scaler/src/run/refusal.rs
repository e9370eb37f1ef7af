//! Why a report was not counted.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use meshscale_report::InvalidReport;
use tracing::warn;

const LOG_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] InvalidReport),
    #[error("the report's body did not arrive")]
    Incomplete,
    #[error(
        "the report did not come through this pod's own proxy, so no identity can be believed; give the scaler \
         a sidecar, or in a mesh without mTLS pass --trust-unauthenticated-reports"
    )]
    NoProxy,
    #[error("the report has no identity that can be believed: {0}")]
    NoIdentity(&'static str),
    #[error("{identity:?} may not speak for the pod {pod:?}")]
    WrongIdentity { identity: String, pod: String },
    #[error("the call is not signed with the peer key, or the two clocks are over a minute apart")]
    NotAPeer,
    #[error("the sender is not an agent: {0}")]
    NotAnAgent(String),
    #[error("Kubernetes did not review an agent's token: {0}")]
    NoReview(String),
    #[error("the agent's report is malformed: {0:?}")]
    InvalidUsage(String),
    #[error("no pod {0:?} is known; it may be new, or in a namespace that is not watched")]
    UnknownPod(String),
    #[error(transparent)]
    Repeated(#[from] meshscale_core::RepeatedReport),
    #[error("the pod {0:?} reports too much")]
    TooOften(String),
    #[error("too many reports are waiting")]
    Overloaded,
    #[error("no leader can be reached")]
    NoLeader,
}

impl Refusal {
    /// Every name that [`Self::class`] gives.
    pub const CLASSES: [&str; 14] = [
        "too_large",
        "invalid",
        "incomplete",
        "no_proxy",
        "no_identity",
        "wrong_identity",
        "not_a_peer",
        "not_an_agent",
        "no_review",
        "unknown_pod",
        "repeated",
        "too_often",
        "overloaded",
        "no_leader",
    ];

    /// A short name, from a fixed set, and the status to answer with.
    pub fn class(&self) -> (&'static str, StatusCode) {
        match self {
            Self::Invalid(InvalidReport::TooLarge) => ("too_large", StatusCode::PAYLOAD_TOO_LARGE),
            Self::Invalid(_) | Self::InvalidUsage(_) => ("invalid", StatusCode::BAD_REQUEST),
            Self::Incomplete => ("incomplete", StatusCode::REQUEST_TIMEOUT),
            Self::NoProxy => ("no_proxy", StatusCode::FORBIDDEN),
            Self::NoIdentity(_) => ("no_identity", StatusCode::FORBIDDEN),
            Self::WrongIdentity { .. } => ("wrong_identity", StatusCode::FORBIDDEN),
            Self::NotAPeer => ("not_a_peer", StatusCode::FORBIDDEN),
            Self::NotAnAgent(_) => ("not_an_agent", StatusCode::FORBIDDEN),
            Self::NoReview(_) => ("no_review", StatusCode::SERVICE_UNAVAILABLE),
            Self::UnknownPod(_) => ("unknown_pod", StatusCode::NOT_FOUND),
            Self::Repeated(_) => ("repeated", StatusCode::CONFLICT),
            Self::TooOften(_) => ("too_often", StatusCode::TOO_MANY_REQUESTS),
            Self::Overloaded => ("overloaded", StatusCode::SERVICE_UNAVAILABLE),
            Self::NoLeader => ("no_leader", StatusCode::SERVICE_UNAVAILABLE),
        }
    }
}

/// Counts refusals by class, and logs a sample of each, so that a flood of them is no flood of logs.
#[derive(Default)]
pub struct Refusals {
    by_class: Mutex<BTreeMap<&'static str, Tally>>,
}

#[derive(Clone, Default)]
pub struct Tally {
    pub count: u64,
    /// Of the last one that was logged.
    pub last_cause: String,
    logged_at: Option<Instant>,
}

impl Refusals {
    pub fn all(&self) -> BTreeMap<&'static str, Tally> {
        self.by_class.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The classes that have been seen in about the last five minutes.
    pub fn recent(&self) -> impl Iterator<Item = (&'static str, Tally)> {
        self.all()
            .into_iter()
            .filter(|(_, tally)| tally.logged_at.is_some_and(|at| at.elapsed() < 10 * LOG_INTERVAL))
    }

    pub fn record(&self, refusal: &Refusal) {
        let (class, _) = refusal.class();
        let mut by_class = self.by_class.lock().unwrap_or_else(PoisonError::into_inner);
        let tally = by_class.entry(class).or_default();
        tally.count += 1;
        if tally.logged_at.is_none_or(|logged_at| logged_at.elapsed() > LOG_INTERVAL) {
            tally.logged_at = Some(Instant::now());
            tally.last_cause = refusal.to_string();
            warn!(class, total = tally.count, cause = tally.last_cause, "refused a report");
        }
    }
}
