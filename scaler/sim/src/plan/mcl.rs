//! The global-scaling paper's table of capacities (MCL) and calls per request (MF).

use std::path::Path;
use std::time::Duration;

use super::Sizing;
use crate::sheet::Sheet;
use crate::{Scenario, Service, limits};

const NAME: &[&str] = &["service", "microservice", "name"];
const MCL: &[&str] = &["mcl", "capacity"];
const MF: &[&str] = &["mf"];
const REPLICAS: &[&str] = &["replicas"];

pub fn table_of(scenario: &Scenario) -> Vec<Sizing> {
    let sizing = |(service, calls_per_request): (&Service, f64)| Sizing {
        name: service.name.clone(),
        capacity: service.capacity(),
        calls_per_request,
        cores: service.cpu,
        memory: service.memory,
        startup: service.startup,
        min_replicas: service.min_replicas,
        replicas: Some(service.initial_replicas),
    };
    scenario.services.iter().zip(scenario.calls_per_request()).map(sizing).collect()
}

/// Memory is read only if it `needs_memory`, so that a column with no unit stops nothing else.
pub fn read_table(path: &Path, needs_memory: bool) -> Result<Vec<Sizing>, String> {
    let sheet = Sheet::read(path, &[NAME, MCL, MF], limits::SERVICES)?;
    let names = sheet.names(NAME)?;
    let is_unlimited =
        |text: &str| ["unlimited", "infinite", "inf", "∞"].contains(&text.to_lowercase().as_str());
    let capacities =
        sheet.numbers(MCL, 0.001..=f64::INFINITY, |text| is_unlimited(text).then_some(f64::INFINITY))?;
    let calls = sheet.numbers(MF, 0.0..=limits::CALLS_PER_REQUEST, |_| None)?;
    let cores = sheet.cores(Some(1.0))?;
    let memory = if needs_memory { sheet.memory()? } else { vec![0; names.len()] };
    let replicas = sheet
        .has(REPLICAS)
        .then(|| sheet.numbers(REPLICAS, 1.0..=limits::REPLICAS.into(), |_| None))
        .transpose()?;
    let sizing = |(row, name)| Sizing {
        name,
        capacity: capacities[row],
        calls_per_request: calls[row],
        cores: cores[row],
        memory: memory[row],
        startup: Duration::ZERO,
        min_replicas: 1,
        replicas: replicas.as_ref().map(|replicas: &Vec<f64>| replicas[row] as u32),
    };
    Ok(names.into_iter().enumerate().map::<Sizing, _>(sizing).collect())
}
