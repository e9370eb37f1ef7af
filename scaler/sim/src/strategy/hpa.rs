//! The Kubernetes HorizontalPodAutoscaler on CPU, after `pkg/controller/podautoscaler`.

use std::collections::VecDeque;
use std::time::Duration;

use meshscale_core::PodState;

use super::ControlLaw;
use super::metrics_server::MetricsServer;
use crate::clock::SECOND;
use crate::world::{DeploymentView, PodView, wall_clock};

pub(super) const DEFAULT_HOLD: Duration = Duration::from_secs(300);
const SYNC_PERIOD: u32 = 15;
const CPU_INITIALISATION: Duration = Duration::from_secs(300);

pub(super) fn is_within_tolerance(ratio: f64) -> bool {
    (0.9..=1.1).contains(&ratio)
}

/// The half of the HPA that does not depend on the metric: its tick, scale-down window and rate limit.
pub(super) struct Controller {
    hold: Duration,
    proposals: VecDeque<(u32, u32)>,
}

impl Controller {
    pub fn new(hold: Duration) -> Self {
        Self { hold, proposals: VecDeque::new() }
    }

    /// Asks for a proposal if a tick is due. `None` from it means that the metric failed.
    pub fn tick(&mut self, second: u32, replicas: u32, propose: impl FnOnce() -> Option<u32>) -> Option<u32> {
        if self.proposals.is_empty() {
            self.proposals.push_back((second, replicas));
        }
        let proposal = second.is_multiple_of(SYNC_PERIOD).then(propose)??;
        self.proposals.retain(|&(made, _)| u64::from(second - made) < self.hold.as_secs());
        self.proposals.push_back((second, proposal));
        let highest = self.proposals.iter().map(|&(_, proposal)| proposal).max()?;
        // Any other hold needs a `behavior` block, and that takes another path through the controller.
        Some(if self.hold == DEFAULT_HOLD {
            highest.min((2 * replicas).max(4))
        } else {
            replicas.clamp(proposal, highest).min((2 * replicas).max(replicas + 4))
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Sample {
    /// The share of its request that it used.
    Ready(f64),
    Unready,
    Missing,
}

pub(super) struct Hpa {
    target: f64,
    metrics: MetricsServer,
    controller: Controller,
}

impl Hpa {
    pub fn new(target: f64, hold: Duration) -> Self {
        Self { target, metrics: MetricsServer::default(), controller: Controller::new(hold) }
    }
}

impl ControlLaw for Hpa {
    fn replicas(&mut self, second: u32, deployment: &DeploymentView) -> Option<u32> {
        self.metrics.watch(second, deployment);
        self.controller.tick(second, deployment.replicas, || {
            let samples: Vec<_> =
                deployment.pods.iter().filter_map(|pod| sample(pod, &self.metrics, second)).collect();
            propose(deployment.replicas, &samples, self.target)
        })
    }
}

fn sample(pod: &PodView, metrics: &MetricsServer, second: u32) -> Option<Sample> {
    let is_young = wall_clock(u64::from(second) * SECOND).since(pod.created) < CPU_INITIALISATION;
    let was_ready_throughout =
        pod.state == PodState::Ready && pod.ready_since <= Some(metrics.window_began());
    Some(match (pod.state, metrics.usage(pod.serial)) {
        (PodState::Terminating, _) => return None,
        (PodState::Unschedulable | PodState::Starting | PodState::Crashing, _) => Sample::Unready,
        (_, None) => Sample::Missing,
        (_, Some(_)) if is_young && !was_ready_throughout => Sample::Unready,
        (_, Some(usage)) => Sample::Ready(usage),
    })
}

fn propose(replicas: u32, samples: &[Sample], target: f64) -> Option<u32> {
    let count = |kind| samples.iter().filter(|&&sample| sample == kind).count() as f64;
    let (unready, missing) = (count(Sample::Unready), count(Sample::Missing));
    let ready = samples.len() as f64 - unready - missing;
    let usage: f64 =
        samples.iter().map(|sample| if let Sample::Ready(usage) = sample { *usage } else { 0.0 }).sum();
    // Kubernetes works in whole percent. The slack stands in for its exact integer arithmetic.
    let ratio_of = |usage: f64, pods: f64| (100.0 * usage / pods + 1e-9).floor() / (100.0 * target).round();
    if ready == 0.0 {
        return None;
    }
    let ratio = ratio_of(usage, ready);
    if missing == 0.0 && (unready == 0.0 || ratio <= 1.0) {
        return Some(if is_within_tolerance(ratio) { replicas } else { (ratio * ready).ceil() as u32 });
    }
    // The pods without a sample are given whatever value argues against the change.
    let (usage, pods) = match ratio {
        ..1.0 => (usage + missing * target.max(1.0), ready + missing),
        1.0 => (usage, ready),
        _ => (usage, ready + missing + unready),
    };
    let damped = ratio_of(usage, pods);
    let proposal = (damped * pods).ceil() as u32;
    let is_growing = damped > 1.0;
    let holds =
        is_within_tolerance(damped) || is_growing != (ratio > 1.0) || is_growing != (proposal > replicas);
    Some(if holds { replicas } else { proposal })
}

#[cfg(test)]
mod tests {
    use super::Sample::{Missing, Ready, Unready};
    use super::*;

    #[test]
    fn four_pods_at_90_percent_against_60_become_six() {
        assert_eq!(propose(4, &[Ready(0.9); 4], 0.6), Some(6));
    }

    #[test]
    fn a_ratio_within_a_tenth_holds() {
        assert_eq!(propose(10, &[Ready(0.65); 10], 0.6), Some(10));
    }

    #[test]
    fn pending_pods_count_as_idle_when_growing() {
        assert_eq!(propose(8, &[[Ready(0.9); 4], [Unready; 4]].concat(), 0.6), Some(8));
    }

    #[test]
    fn a_missing_pod_counts_as_fully_busy_when_shrinking_and_the_window_must_pass() {
        let proposal = propose(10, &[&[Ready(0.2); 9][..], &[Missing]].concat(), 0.5);
        let mut controller = Controller::new(DEFAULT_HOLD);
        let first_shrink = (0..400).find_map(|second| {
            Some((second, controller.tick(second, 10, || proposal).filter(|&replicas| replicas < 10)?))
        });
        assert_eq!(first_shrink, Some((300, 6)));
    }

    #[test]
    fn the_first_step_from_two_is_four_without_a_behavior_block_and_six_with_one() {
        assert_eq!(Controller::new(DEFAULT_HOLD).tick(0, 2, || Some(20)), Some(4));
        assert_eq!(Controller::new(Duration::from_secs(60)).tick(0, 2, || Some(20)), Some(6));
    }

    #[test]
    fn an_old_peak_goes_on_growing_it_only_without_a_behavior_block() {
        let second_step = |hold| {
            let mut controller = Controller::new(hold);
            let replicas = controller.tick(0, 10, || Some(40)).unwrap();
            controller.tick(15, replicas, || Some(5))
        };
        assert_eq!(second_step(DEFAULT_HOLD), Some(40));
        assert_eq!(second_step(Duration::from_secs(60)), Some(20));
    }

    #[test]
    fn with_no_ready_pod_the_metric_fails() {
        assert_eq!(propose(3, &[Unready, Missing, Missing], 0.6), None);
    }
}
