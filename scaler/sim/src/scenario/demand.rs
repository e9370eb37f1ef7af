//! The true expected work on each service. Only scoring and the strategies that are told it read this.

use std::sync::Arc;

use super::{Change, Conditions, Entry, Event, Service, limits};

/// A cycle whose calls have not died out after this many rounds is taken never to.
const ROUNDS: usize = 2 * limits::SERVICES;

#[derive(Clone, Debug)]
pub(crate) struct Demand {
    phases: Vec<Phase>,
}

/// The time from one event to the next.
#[derive(Clone, Debug)]
pub(crate) struct Phase {
    from: u32,
    /// Requests to each service for one request to each entry, by entry and then by service.
    pub visits: Arc<[Vec<f64>]>,
    /// Mean seconds of work for a request, by service.
    pub work: Vec<f64>,
}

impl Phase {
    /// Requests a second to a service.
    pub fn rate(&self, entries: &[Entry], service: usize, second: u32) -> f64 {
        let from_entry =
            |(entry, visits): (&Entry, &Vec<f64>)| entry.rates[second as usize] * visits[service];
        entries.iter().zip(self.visits.iter()).map(from_entry).sum()
    }
}

impl Demand {
    pub(super) fn new(services: &[Service], entries: &[Entry], events: &[Event]) -> Result<Self, String> {
        let mut conditions: Vec<_> = services.iter().map(Conditions::at_start).collect();
        let all_visits = |conditions: &[Conditions]| -> Result<Arc<[_]>, String> {
            entries.iter().map(|entry| visits(services, conditions, entry.service)).collect()
        };
        let work = |conditions: &[Conditions]| {
            services.iter().zip(conditions).map(|(service, now)| now.mean_work(service)).collect()
        };
        let mut phases = vec![Phase { from: 0, visits: all_visits(&conditions)?, work: work(&conditions) }];
        for together in events.chunk_by(|first, second| first.second == second.second) {
            together.iter().for_each(|event| conditions[event.service].apply(event.change));
            let moves_calls = together
                .iter()
                .any(|event| matches!(event.change, Change::CallCount { .. } | Change::Share(_)));
            let visits =
                if moves_calls { all_visits(&conditions)? } else { phases[phases.len() - 1].visits.clone() };
            phases.push(Phase { from: together[0].second, visits, work: work(&conditions) });
        }
        Ok(Self { phases })
    }

    /// Before any event.
    pub fn as_written(&self) -> &Phase {
        &self.phases[0]
    }

    pub(super) fn without_events(&self) -> Self {
        Self { phases: vec![self.as_written().clone()] }
    }

    pub fn at(&self, second: u32) -> &Phase {
        &self.phases[self.phases.partition_point(|phase| phase.from <= second) - 1]
    }

    pub(super) fn requests(&self, entries: &[Entry]) -> f64 {
        let ends = self.phases.iter().skip(1).map(|phase| phase.from as usize).chain([usize::MAX]);
        let in_phase = |(phase, end): (&Phase, usize)| -> f64 {
            let from_entry = |(entry, visits): (&Entry, &Vec<f64>)| {
                entry.rates.iter().take(end).skip(phase.from as usize).sum::<f64>()
                    * visits.iter().sum::<f64>()
            };
            entries.iter().zip(phase.visits.iter()).map(from_entry).sum()
        };
        self.phases.iter().zip(ends).map(in_phase).sum()
    }
}

/// Follows one entry request through the graph, a hop each round.
fn visits(services: &[Service], conditions: &[Conditions], entry: usize) -> Result<Vec<f64>, String> {
    let send = |arriving: &mut [f64], to: usize, count: f64| {
        let diverted = services[to].other_version.map_or(0.0, |version| {
            arriving[version] += count * conditions[version].share;
            conditions[version].share
        });
        arriving[to] += count * (1.0 - diverted);
    };
    let mut total = vec![0.0; services.len()];
    let mut arriving = total.clone();
    send(&mut arriving, entry, 1.0);
    for _ in 0..ROUNDS {
        let mut next = vec![0.0; services.len()];
        for (index, &requests) in arriving.iter().enumerate().filter(|(_, requests)| **requests > 0.0) {
            total[index] += requests;
            for (call, count) in services[index].calls.iter().zip(&conditions[index].counts) {
                send(&mut next, call.to, requests * count);
            }
        }
        if total.iter().sum::<f64>() > limits::CALLS_PER_REQUEST {
            break;
        }
        if next.iter().sum::<f64>() < 1e-9 {
            return Ok(total);
        }
        arriving = next;
    }
    Err(format!(
        "one request to `{}` leads to over {} calls, or round a cycle that does not die out: lower the `count`s",
        services[entry].name,
        limits::CALLS_PER_REQUEST
    ))
}
