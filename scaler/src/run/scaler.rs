//! What the scaler's tasks share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use kube::api::ObjectMeta;
use kube::{Api, Client, Config};
use meshscale_core::{Decision, Engine, Time, WorkloadId};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::admission::Admission;
use super::args::Args;
use super::history::History;
use super::leadership::Leadership;
use super::peers::Peers;
use super::refusal::Refusals;
use super::removals::Removals;
use crate::names::state_metadata;
use crate::pauses::Pauses;
use crate::watch::{Index, ValidPolicies, View, to_time};

pub struct Scaler {
    pub args: Args,
    pub config: Config,
    pub client: Client,
    /// In a pod, the pod's name.
    pub host: String,
    /// This process's name in the Lease.
    pub identity: String,
    started: (Instant, Time),

    pub index: Arc<Mutex<Index>>,
    pub valid_policies: Mutex<ValidPolicies>,
    /// Renewed each second, on every replica. `None` until the cluster has been read in full.
    pub view: watch::Sender<Option<Arc<View>>>,
    /// `None` until they have been read.
    pub pauses: watch::Sender<Option<Pauses>>,
    pub leadership: watch::Sender<Leadership>,
    /// `None` unless this replica leads.
    pub engine: Mutex<Option<Engine>>,
    /// The latest round. `None` unless this replica leads.
    pub decisions: watch::Sender<Option<Arc<Vec<Decision>>>>,
    /// For the replies to reports: see [`super::long_requests`].
    pub longest_requests: watch::Sender<BTreeMap<WorkloadId, u32>>,

    pub history: Mutex<History>,
    pub removals: Mutex<Removals>,
    /// Why this leader's checkpoint is not being saved.
    pub checkpoint_failure: watch::Sender<Option<String>>,
    pub counts: Counts,

    pub peers: Peers,
    pub admission: Admission,
    pub refusals: Refusals,
}

/// For `/metrics`.
#[derive(Default)]
pub struct Counts {
    pub reports: AtomicU64,
    pub writes: AtomicU64,
    pub failed_writes: AtomicU64,
    pub resizes: AtomicU64,
    pub failed_resizes: AtomicU64,
    pub last_round_micros: AtomicU64,
}

impl Scaler {
    pub fn new(args: Args, config: Config) -> anyhow::Result<Self> {
        let now = jiff::Timestamp::now();
        let host = hostname::get()?.to_string_lossy().into_owned();
        Ok(Self {
            args,
            client: config.clone().try_into()?,
            config,
            // A restarted container keeps its host name, but not what the last process knew.
            identity: format!("{host}_{:x}", now.as_nanosecond()),
            host,
            started: (Instant::now(), to_time(now)),
            index: Arc::default(),
            valid_policies: Mutex::default(),
            view: watch::Sender::default(),
            leadership: watch::Sender::default(),
            engine: Mutex::default(),
            decisions: watch::Sender::default(),
            pauses: watch::Sender::default(),
            longest_requests: watch::Sender::default(),
            history: Mutex::default(),
            removals: Mutex::default(),
            checkpoint_failure: watch::Sender::default(),
            counts: Counts::default(),
            peers: Peers::new(),
            admission: Admission::default(),
            refusals: Refusals::default(),
        })
    }

    /// Wall-clock time that never jumps.
    pub fn now(&self) -> Time {
        self.started.1 + self.started.0.elapsed()
    }

    pub fn view(&self) -> Option<Arc<View>> {
        self.view.borrow().clone()
    }

    pub fn decisions(&self) -> Option<Arc<Vec<Decision>>> {
        self.decisions.borrow().clone()
    }

    pub fn leadership(&self) -> Leadership {
        *self.leadership.borrow()
    }

    /// Objects in the namespace where the scaler keeps its own state.
    pub fn state_api<K>(&self) -> Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), self.state_namespace())
    }

    pub fn state_namespace(&self) -> &str {
        self.args.state_namespace.as_deref().unwrap_or(self.client.default_namespace())
    }

    pub fn state_metadata(&self, name: String) -> ObjectMeta {
        state_metadata(&self.args.name, name)
    }
}
