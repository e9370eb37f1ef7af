//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap, and only this process's monotonic clock is read. A leader stops
//! writing [`WRITE_WINDOW`] after it sent its last good renewal; a successor waits for the longer
//! [`LEASE_DURATION`] after it first saw that renewal.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::leadership::{LEASE_DURATION, Leadership, Role};
use super::scaler::Scaler;
use crate::connection::{cause, status_code, within};
use crate::names::HTTP_ADDRESS;

const WRITE_WINDOW: Duration = Duration::from_secs(7);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const PEER_ADDRESS: &str = "meshscale.dev/peer-address";

/// What a leader publishes in the Lease.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub http: SocketAddr,
    pub peer: Option<SocketAddr>,
}

/// Stands for election until `retiring` turns true, then gives the Lease up and only follows.
pub async fn run(scaler: Arc<Scaler>, addresses: Addresses, mut retiring: watch::Receiver<bool>) {
    scaler.view.subscribe().wait_for(Option::is_some).await.ok();
    let mut election = Election { api: scaler.state_api(), scaler, addresses, last_seen: None, term: 0 };
    let mut last_cause = None;
    loop {
        let is_retiring = *retiring.borrow_and_update();
        let pause = match within(CALL_TIMEOUT, election.step(is_retiring)).await {
            Ok(role) => {
                last_cause = None;
                election.scaler.leadership.send_replace(Leadership { role, seen_at: Some(Instant::now()) });
                if matches!(role, Role::Leading { .. }) { RENEW_INTERVAL } else { POLL_INTERVAL }
            }
            Err(error) => {
                let cause = Some(cause(&error));
                // 409: another replica was quicker.
                if cause != last_cause && status_code(&error) != Some(409) {
                    warn!(cause, "cannot read or renew the Lease");
                }
                last_cause = cause;
                POLL_INTERVAL
            }
        };
        tokio::select! {
            () = sleep(pause) => {}
            Ok(()) = retiring.changed() => {}
        }
    }
}

struct Election {
    scaler: Arc<Scaler>,
    api: Api<Lease>,
    addresses: Addresses,
    /// The last spec seen with a holder or released, and when it was first seen.
    last_seen: Option<(LeaseSpec, Instant)>,
    term: u64,
}

impl Election {
    async fn step(&mut self, is_retiring: bool) -> kube::Result<Role> {
        let name = &self.scaler.args.name;
        let found = self.api.get_opt(name).await?;
        let last_holder = self.last_seen.as_ref().and_then(|(spec, _)| spec.holder_identity.clone());
        if let Some(spec) = found.as_ref().map(|lease| lease.spec.clone().unwrap_or_default())
            && self.last_seen.as_ref().is_none_or(|(last, _)| *last != spec)
            // A Lease that was deleted, or wiped by an apply, has not been released by its holder.
            && spec.renew_time.is_some()
        {
            self.last_seen = Some((spec, Instant::now()));
        }
        let (spec, unchanged_since) =
            self.last_seen.clone().unwrap_or((LeaseSpec::default(), Instant::now()));
        let holder = spec.holder_identity.as_deref().filter(|holder| !holder.is_empty());
        let is_mine = holder == Some(&self.scaler.identity);
        let is_free = holder.is_none() || unchanged_since.elapsed() > LEASE_DURATION;
        if !is_mine && (is_retiring || !is_free) {
            if holder != last_holder.as_deref() && holder.is_some() {
                info!(leader = holder, "following");
            }
            let leader = found.and_then(|lease| lease.annotations().get(PEER_ADDRESS)?.parse().ok());
            return Ok(if holder.is_some() { Role::Following { leader } } else { Role::NoLeader });
        }

        let exists = found.is_some();
        let mut lease =
            found.unwrap_or(Lease { metadata: self.scaler.state_metadata(name.clone()), spec: None });
        lease.annotations_mut().remove(PEER_ADDRESS);
        lease
            .annotations_mut()
            .extend(self.addresses.peer.map(|address| (PEER_ADDRESS.into(), address.to_string())));
        lease.annotations_mut().insert(HTTP_ADDRESS.into(), self.addresses.http.to_string());
        let now = Some(MicroTime(jiff::Timestamp::now()));
        lease.spec = Some(LeaseSpec {
            holder_identity: (!is_retiring).then(|| self.scaler.identity.clone()),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
            acquire_time: if is_mine { spec.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(
                spec.lease_transitions.unwrap_or_default().saturating_add((!is_mine).into()),
            ),
            ..LeaseSpec::default()
        });
        self.term += u64::from(!is_mine);
        let writes_until = Instant::now() + WRITE_WINDOW;
        let params = PostParams::default();
        let written = if exists {
            self.api.replace(name, &params, &lease).await
        } else {
            self.api.create(&params, &lease).await
        }?;
        self.last_seen = written.spec.map(|spec| (spec, Instant::now()));
        Ok(if is_retiring { Role::NoLeader } else { Role::Leading { term: self.term, writes_until } })
    }
}
