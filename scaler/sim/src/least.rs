//! The physical limit that a run's cores are set against.

use crate::Scenario;

/// By service, the whole pods that a second's expected work would keep fully busy, and their cores.
/// Pods that are resized need only the cores that the work uses.
pub(crate) fn least(scenario: &Scenario, second: u32) -> impl Iterator<Item = (u32, f64)> {
    let phase = scenario.demand.at(second);
    scenario.services.iter().enumerate().map(move |(index, service)| {
        let busy_workers = phase.rate(&scenario.entries, index, second) * phase.work[index];
        let workers = f64::from(service.workers).min(service.quota_workers());
        // The slack keeps 300 rps of 10 ms at three pods, whatever the rounding.
        let pods = ((busy_workers / workers - 1e-9).ceil() as u32).max(service.min_replicas);
        let used = (busy_workers * service.sizes.worker_cores).max(0.01);
        (pods, if service.sizes.resize.cpu { used } else { f64::from(pods) * service.cpu })
    })
}

pub(crate) fn least_core_hours(scenario: &Scenario) -> f64 {
    let cores = |second| least(scenario, second).map(|(_, cores)| cores).sum::<f64>();
    (scenario.warmup_seconds..scenario.seconds).map(cores).sum::<f64>() / 3_600.0
}
