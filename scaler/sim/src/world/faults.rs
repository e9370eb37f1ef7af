//! Carries out a scenario's events.

use meshscale_core::PodState;

use super::World;
use super::proxies::{Delivery, Flaws, Reporter, Sender};
use crate::clock::SECOND;
use crate::scenario::{Change, Event};

impl World<'_> {
    pub(super) fn apply_due_events(&mut self) {
        let second = (self.now / SECOND) as u32;
        while let Some(event) =
            self.scenario.events.get(self.next_event).filter(|event| event.second <= second)
        {
            self.next_event += 1;
            self.apply(event);
        }
    }

    fn apply(&mut self, &Event { service, change, .. }: &Event) {
        self.deployments[service].conditions.apply(change);
        if let Change::Skew(skew) = change {
            self.deployments[service].pinned_below = if skew > 0.0 { self.pods_made } else { u64::MAX };
        }
        if let (Change::Streams(streams), Some(proxies)) = (change, &mut self.proxies) {
            proxies.set_streams(service, &self.deployments[service].endpoints, streams, self.now);
        }
        if let Change::ScaleTo(replicas) = change {
            self.scale(service, replicas);
        }
        if let Change::Evict(share) = change {
            self.evict(service, share);
        }
        self.deployments[service].revision += u32::from(matches!(change, Change::Rollout { .. }));
        for slot in self.deployments[service].pods.clone() {
            let pod = &mut self.pods[slot];
            match (change, pod.state) {
                (Change::Rollout { .. }, _) => pod.is_outdated = true,
                (Change::Unready(true), PodState::Ready) => pod.state = PodState::Unready,
                (Change::Unready(false), PodState::Unready) => {
                    pod.state = PodState::Ready;
                    pod.ready_since = Some(self.now);
                }
                (Change::Crashing(false), PodState::Crashing) => self.start(slot),
                (Change::Restart, PodState::Ready) => self.restart(slot, std::time::Duration::ZERO),
                _ => {}
            }
        }
    }

    pub(super) fn send_report(&mut self, reporter: Reporter, deliver: &mut impl FnMut(Delivery)) {
        let (sender, flaws) = match reporter {
            Reporter::Gateway => (Sender::Gateway, Flaws::default()),
            Reporter::Pod(slot) => {
                let service = self.pods[slot].service;
                (Sender::Service(service), self.flaws_of(service, slot))
            }
        };
        if let Some(proxies) = &mut self.proxies {
            proxies.report(reporter, sender, flaws, self.now, deliver);
        }
    }

    fn flaws_of(&self, service: usize, slot: usize) -> Flaws {
        let deployment = &self.deployments[service];
        let conditions = &deployment.conditions;
        let silent_pods = (conditions.silent_share * deployment.pods.len() as f64).round() as usize;
        Flaws {
            is_silent: conditions.silent_share >= 1.0 || deployment.pods[..silent_pods].contains(&slot),
            has_dead_worker: conditions.has_dead_worker,
            is_empty: conditions.reports_are_empty,
        }
    }
}
