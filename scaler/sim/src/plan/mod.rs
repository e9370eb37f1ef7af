//! Capacity plans: the replicas, cores and nodes that a request rate will need.

mod mcl;
mod nodes;
mod packing;
mod queueing;
mod text;

use std::time::Duration;

use serde::Serialize;

pub use mcl::{read_table, table_of};
pub use nodes::{NodePlan, NodeType, read_node_types};
pub use packing::{Packing, Shape, pack};

use crate::{Scenario, limits};

pub const MOST_RATES: usize = 20;

/// One service, as the global-scaling paper sees it.
#[derive(Clone, Debug)]
pub struct Sizing {
    pub name: String,
    /// Requests a second that one pod can take: the paper's MCL.
    pub capacity: f64,
    /// Requests to it for each entry request: the paper's MF.
    pub calls_per_request: f64,
    pub cores: f64,
    pub memory: u64,
    pub startup: Duration,
    pub min_replicas: u32,
    /// What it has today, where that is known.
    pub replicas: Option<u32>,
}

impl Sizing {
    fn utilisation(&self, pods: u32, rate: f64) -> f64 {
        rate * self.calls_per_request / (f64::from(pods) * self.capacity)
    }

    /// The fewest pods that are at most this busy.
    pub(crate) fn pods_for(&self, rate: f64, utilisation: f64) -> u32 {
        // The slack keeps an exact fit from gaining a pod by rounding.
        ((self.utilisation(1, rate) / utilisation - 1e-9).ceil() as u32).max(self.min_replicas)
    }
}

pub enum Model<'a> {
    /// Sized to keep the scenario's SLOs.
    Queueing(&'a Scenario),
    /// Sized to be fully busy, as in the paper.
    Mcl(Vec<Sizing>),
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// By rising rate. No service has fewer replicas than on the rung below.
    pub rungs: Vec<Rung>,
    pub today: Option<Today>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rung {
    pub rate: f64,
    pub cores: f64,
    pub services: Vec<PlannedService>,
    /// By entry. The MCL model predicts none.
    pub latencies: Vec<Prediction>,
    pub nodes: Option<NodePlan>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedService {
    pub name: String,
    pub replicas: u32,
    /// Over the rung below.
    pub added: u32,
    pub cores: f64,
    pub utilisation: f64,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prediction {
    pub service: String,
    pub percentile: f64,
    pub predicted_ms: f64,
    pub target_ms: f64,
    /// False where even no queueing at all would miss the target.
    pub is_attainable: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Today {
    pub cores: f64,
    /// By service, in the order of each rung's.
    pub replicas: Vec<u32>,
    pub cores_by_service: Vec<f64>,
    pub highest_rate: f64,
    /// The service that is first to be fully busy.
    pub bottleneck: String,
}

/// `node_types` may be empty. `time_limit` bounds the search for each rung's nodes.
pub fn plan(
    model: &Model,
    rates: &[f64],
    node_types: &[NodeType],
    time_limit: Duration,
) -> Result<Plan, String> {
    let mut rates = rates.to_vec();
    rates.sort_by(f64::total_cmp);
    rates.dedup();
    if !(1..=MOST_RATES).contains(&rates.len()) {
        return Err(format!("there are {} rates: give 1 to {MOST_RATES}", rates.len()));
    }
    if let Some(rate) = rates.iter().find(|rate| !(0.001..=limits::RPS).contains(*rate)) {
        return Err(format!("a rate is {rate}, and must be from 0.001 to {}", limits::RPS));
    }
    let (services, planner) = match model {
        Model::Mcl(services) => (services.clone(), None),
        Model::Queueing(scenario) => {
            let planner = queueing::Planner::new(scenario, rates[rates.len() - 1])?;
            (planner.services.clone(), Some(planner))
        }
    };
    let ladder = || {
        let mut below = vec![0; services.len()];
        let rung = |&rate: &f64| {
            let (replicas, latencies) = match &planner {
                Some(planner) => planner.size(rate, &below),
                None => (services.iter().map(|service| service.pods_for(rate, 1.0)).collect(), Vec::new()),
            };
            let planned =
                services.iter().zip(&replicas).zip(&below).map(|((service, &pods), below)| PlannedService {
                    name: service.name.clone(),
                    replicas: pods,
                    added: pods - below,
                    cores: f64::from(pods) * service.cores,
                    utilisation: service.utilisation(pods, rate),
                });
            let planned = planned.collect();
            let nodes =
                (!node_types.is_empty()).then(|| nodes::plan(&services, &replicas, node_types, time_limit));
            let cores = cores(&services, &replicas);
            below = replicas;
            Ok(Rung { rate, cores, services: planned, latencies, nodes: nodes.transpose()? })
        };
        rates.iter().map(rung).collect::<Result<_, String>>()
    };
    let (rungs, today) = rayon::join(ladder, || today(&services, planner.as_ref()));
    Ok(Plan { rungs: rungs?, today })
}

fn today(services: &[Sizing], planner: Option<&queueing::Planner>) -> Option<Today> {
    let replicas: Vec<u32> = services.iter().map(|service| service.replicas).collect::<Option<_>>()?;
    let saturations = services
        .iter()
        .zip(&replicas)
        .map(|(service, &pods)| (1.0 / service.utilisation(pods, 1.0), service));
    let (saturation, bottleneck) = saturations.min_by(|first, second| first.0.total_cmp(&second.0))?;
    Some(Today {
        cores: cores(services, &replicas),
        cores_by_service: services
            .iter()
            .zip(&replicas)
            .map(|(it, &pods)| f64::from(pods) * it.cores)
            .collect(),
        highest_rate: planner.map_or(saturation, |planner| planner.highest_rate(&replicas, saturation)),
        replicas,
        bottleneck: bottleneck.name.clone(),
    })
}

fn cores(services: &[Sizing], replicas: &[u32]) -> f64 {
    services.iter().zip(replicas).map(|(service, &pods)| f64::from(pods) * service.cores).sum()
}
