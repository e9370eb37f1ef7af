//! One run of one strategy, a second at a time.

use meshscale_core::Decision;

use crate::score::{Point, Score, Usage};
use crate::strategy::Autoscaler;
use crate::world::{DeploymentView, World};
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
    second: u32,
}

impl<'a> Simulation<'a> {
    pub fn new(scenario: &'a Scenario, setup: &'a Setup) -> Self {
        Self {
            scenario,
            setup,
            world: World::new(scenario, setup.instruments()),
            autoscaler: setup.start(scenario),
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
        if self.scenario.scaler_events.restarts.contains(&second) {
            self.autoscaler = self.setup.start(self.scenario);
        }
        self.world.begin_second();
        self.views.iter_mut().enumerate().for_each(|(service, view)| self.world.look(service, view));
        for (service, replicas) in self.autoscaler.decide(second, &self.views) {
            self.world.scale(service, replicas);
        }
        let usage = |service| Usage {
            replicas: self.world.replicas(service),
            billed_pods: self.world.billed_pods(service),
            ready: self.world.ready_pods(service),
        };
        let usage: Vec<_> = (0..self.views.len()).map(usage).collect();
        self.world.scoreboard.begin_second(second, &usage);
        let is_reachable = !self.scenario.scaler_events.unreachable.iter().any(|time| time.contains(&second));
        self.world.run_second(|delivery| {
            if is_reachable {
                self.autoscaler.receive(delivery);
            }
        });
        Some(second)
    }

    /// The core's decisions in the last step, for the scenario's services. A rival has none.
    pub fn decisions(&self) -> &[Decision] {
        self.autoscaler.decisions()
    }

    /// The bill can only rise from here.
    pub(crate) fn bill_so_far(&self, least_core_hours: f64) -> f64 {
        self.world.scoreboard.bill_so_far(least_core_hours)
    }

    /// Runs whatever is left.
    pub fn finish(mut self) -> Outcome {
        while self.step().is_some() {}
        self.world.drain();
        let (score, timeline) = self.world.scoreboard.finish(self.setup.to_string());
        Outcome { score, timeline }
    }
}
