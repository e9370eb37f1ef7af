//! One run of one strategy, a second at a time.

use meshscale_core::Decision;

use crate::clock::SECOND;
use crate::score::{Cost, Point, Score};
use crate::scoreboard::Usage;
use crate::strategy::Autoscaler;
use crate::world::{DeploymentView, PERIOD, World};
use crate::{Scenario, Setup};

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub score: Score,
    pub timeline: Vec<Point>,
}

/// Step through it to watch the core's decisions; [`crate::run`] does it all at once.
pub struct Simulation<'a> {
    scenario: &'a Scenario,
    setup: &'a Setup,
    world: World<'a>,
    autoscaler: Box<dyn Autoscaler + 'a>,
    views: Vec<DeploymentView>,
    restarts: &'a [u32],
    second: u32,
}

impl<'a> Simulation<'a> {
    pub fn new(scenario: &'a Scenario, setup: &'a Setup) -> Self {
        Self {
            restarts: &scenario.scaler_events.restarts,
            ..Self::driven_by(scenario, setup, setup.start(scenario))
        }
    }

    /// For a strategy that trains itself in runs of its own.
    pub(crate) fn driven_by(
        scenario: &'a Scenario,
        setup: &'a Setup,
        autoscaler: Box<dyn Autoscaler + 'a>,
    ) -> Self {
        Self {
            scenario,
            setup,
            world: World::new(scenario, setup.instruments()),
            autoscaler,
            restarts: &[],
            views: vec![DeploymentView::default(); scenario.services.len()],
            second: 0,
        }
    }

    /// Lets the strategy decide, and runs the second that follows. Returns that second, or `None` at the end.
    pub fn step(&mut self) -> Option<u32> {
        let second = self.second;
        if second == self.scenario.seconds {
            return None;
        }
        self.second += 1;
        if self.restarts.contains(&second) {
            self.autoscaler = self.setup.start(self.scenario);
        }
        self.world.begin_second();
        self.look();
        let is_reachable = !self.scenario.scaler_events.unreachable.iter().any(|time| time.contains(&second));
        if is_reachable {
            self.autoscaler.receive_usage(second, &self.views);
        }
        for (service, replicas) in self.autoscaler.decide(second, &self.views) {
            self.world.scale(service, replicas);
        }
        self.autoscaler.resizes(second, &self.views).into_iter().for_each(|resize| self.world.resize(resize));
        let usage = |service| Usage {
            replicas: self.world.replicas(service),
            billed_pods: self.world.billed_pods(service),
            ready: self.world.ready_pods(service),
            reserved: self.world.reserved(service),
        };
        let usage: Vec<_> = (0..self.views.len()).map(usage).collect();
        self.world.scoreboard.begin_second(second, &usage);
        if self.setup.instruments().periods {
            self.run_periods();
            return Some(second);
        }
        self.world.run_second(|delivery| {
            if is_reachable {
                self.autoscaler.receive(delivery);
            }
        });
        Some(second)
    }

    fn look(&mut self) {
        self.views.iter_mut().enumerate().for_each(|(service, view)| self.world.look(service, view));
    }

    fn run_periods(&mut self) {
        for _ in 0..SECOND / PERIOD {
            self.world.run_period();
            self.look();
            self.autoscaler.each_period(&self.views).into_iter().for_each(|resize| self.world.resize(resize));
        }
    }

    /// The core's decisions in the last step, for the scenario's services. A rival has none.
    pub fn decisions(&self) -> &[Decision] {
        self.autoscaler.decisions()
    }

    /// What the core was told of the cluster in the last step.
    pub fn cluster(&self) -> Option<&meshscale_core::Cluster> {
        self.autoscaler.cluster()
    }

    /// A service's replica count after the last step.
    pub(crate) fn replicas(&self, service: usize) -> u32 {
        self.world.replicas(service)
    }

    pub(crate) fn cost_so_far(&self, least_core_hours: f64) -> Cost {
        self.world.scoreboard.cost_so_far(least_core_hours)
    }

    /// Runs whatever is left.
    pub fn finish(mut self) -> Outcome {
        while self.step().is_some() {}
        self.world.drain();
        let (score, timeline) = self.world.scoreboard.finish(self.setup.to_string());
        Outcome { score, timeline }
    }
}
