//! The filter and the real scaler together, on a real Kubernetes.

mod bad_input;
mod identity;
mod scaling;

use anyhow::Result;
use meshscale_report::{Report, WorkerMark};
use meshscale_testbed::{Scaler, eventually};

/// A valid report of one second with this many arrivals.
fn report(namespace: &str, pod: &str, sequence: u64, arrivals: u64) -> Report {
    let mut report = Report {
        version: Report::VERSION,
        namespace: namespace.into(),
        pod: pod.into(),
        epoch_micros: 1,
        sequence,
        interval_micros: 1_000_000,
        workers: vec![WorkerMark { worker: 0, sequence }],
        ..Report::default()
    };
    report.inbound.arrivals = arrivals;
    report
}

/// Waits until the scaler sees a rate for the workload that meets a condition.
async fn wait_for_rate(scaler: &Scaler, workload: &str, holds: impl Fn(f64) -> bool) -> Result<f64> {
    eventually(&format!("the rate of {workload}"), async || {
        Ok(scaler
            .decision(workload)
            .await?
            .and_then(|decision| decision.evidence.rate)
            .filter(|&rate| holds(rate)))
    })
    .await
}
