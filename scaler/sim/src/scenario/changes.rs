//! What an event can change, and what events have made of a service so far.

use std::time::Duration;

use super::Service;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    WorkFactor(f64),
    Delay(Duration),
    CallCount {
        call: usize,
        count: f64,
    },
    Share(f64),
    Failing(bool),
    Unready(bool),
    Crashing(bool),
    Skew(f64),
    Streams(u32),
    Rollout {
        surge: f64,
    },
    /// The work of pods made from now on. A rollout comes with it.
    Release(f64),
    Evict(f64),
    Paused(u32),
    NodeCores(f64),
    IdleCores(f64),
    RouteShare {
        route: usize,
        share: f64,
    },
    ScaleTo(u32),
    Silent(f64),
    DeadWorker(bool),
    EmptyReports(bool),
    Spike(u64),
    Leak(u64),
    Restart,
}

/// What events have made of a service so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Conditions {
    pub work_factor: f64,
    /// Of the latest release.
    pub release_factor: f64,
    /// For each of its routes.
    pub route_shares: Vec<f64>,
    pub paused_pods: u32,
    /// What its pods can get from their nodes, all together.
    pub node_cores: f64,
    pub idle_cores: f64,
    pub delay: Duration,
    /// For each of [`Service::calls`].
    pub counts: Vec<f64>,
    pub share: f64,
    pub is_failing: bool,
    pub new_pods_crash: bool,
    pub skew: f64,
    pub surge: f64,
    pub silent_share: f64,
    pub has_dead_worker: bool,
    pub reports_are_empty: bool,
    /// Bytes in each pod, and bytes a minute.
    pub spike: u64,
    pub leak: u64,
}

impl Conditions {
    pub fn at_start(service: &Service) -> Self {
        Self {
            work_factor: 1.0,
            release_factor: 1.0,
            route_shares: service.runtime.routes.iter().map(|route| route.share).collect(),
            node_cores: f64::INFINITY,
            idle_cores: service.runtime.idle_cores,
            delay: service.delay,
            counts: service.calls.iter().map(|call| call.count).collect(),
            share: service.share,
            ..Self::default()
        }
    }

    /// Seconds that a request takes in a warm pod of the latest release.
    pub fn mean_work(&self, service: &Service) -> f64 {
        let mix = service.runtime.mean_work_factor(self.route_shares.iter().copied());
        service.work.as_secs_f64() * self.work_factor * self.release_factor * mix
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::WorkFactor(factor) => self.work_factor = factor,
            Change::Delay(delay) => self.delay = delay,
            Change::CallCount { call, count } => self.counts[call] = count,
            Change::Share(share) => self.share = share,
            Change::Failing(is_on) => self.is_failing = is_on,
            Change::Crashing(is_on) => self.new_pods_crash = is_on,
            Change::Skew(skew) => self.skew = skew,
            Change::Rollout { surge } => self.surge = surge,
            Change::Release(factor) => self.release_factor = factor,
            Change::Paused(pods) => self.paused_pods = pods,
            Change::NodeCores(cores) => self.node_cores = cores,
            Change::IdleCores(cores) => self.idle_cores = cores,
            Change::RouteShare { route, share } => self.route_shares[route] = share,
            Change::Silent(share) => self.silent_share = share,
            Change::DeadWorker(is_on) => self.has_dead_worker = is_on,
            Change::EmptyReports(is_on) => self.reports_are_empty = is_on,
            Change::Spike(bytes) => self.spike = bytes,
            Change::Leak(bytes) => self.leak = bytes,
            // These are the state of single pods, or of their Deployment.
            Change::Unready(_)
            | Change::Streams(_)
            | Change::Restart
            | Change::ScaleTo(_)
            | Change::Evict(_) => {}
        }
    }
}

impl Change {
    /// The change back to the service as it is written.
    pub(super) fn undone(self, service: &Service) -> Option<Self> {
        Some(match self {
            Self::WorkFactor(_) => Self::WorkFactor(1.0),
            Self::Delay(_) => Self::Delay(service.delay),
            Self::CallCount { call, .. } => Self::CallCount { call, count: service.calls[call].count },
            Self::Share(_) => Self::Share(service.share),
            Self::Failing(_) => Self::Failing(false),
            Self::Unready(_) => Self::Unready(false),
            Self::Crashing(_) => Self::Crashing(false),
            Self::Skew(_) => Self::Skew(0.0),
            Self::Streams(_) => Self::Streams(0),
            Self::Silent(_) => Self::Silent(0.0),
            Self::DeadWorker(_) => Self::DeadWorker(false),
            Self::EmptyReports(_) => Self::EmptyReports(false),
            Self::Spike(_) => Self::Spike(0),
            Self::Leak(_) => Self::Leak(0),
            Self::Paused(_) => Self::Paused(0),
            Self::NodeCores(_) => Self::NodeCores(f64::INFINITY),
            Self::IdleCores(_) => Self::IdleCores(service.runtime.idle_cores),
            Self::RouteShare { route, .. } => {
                Self::RouteShare { route, share: service.runtime.routes[route].share }
            }
            Self::Rollout { .. } | Self::Release(_) | Self::Evict(_) | Self::Restart | Self::ScaleTo(_) => {
                return None;
            }
        })
    }
}
