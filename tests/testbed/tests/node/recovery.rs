//! How long a surge keeps a service out of its SLO, as its callers see it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use meshscale_testbed::load::{Load, Sample, percentile};

pub const SLO: &str = "p90 < 200ms";
const TARGET: Duration = Duration::from_millis(200);
const WINDOW: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(100);
const STEADY_FOR: Duration = Duration::from_secs(10);
/// The application gives up on a request sooner, so all that were sent this long ago have ended.
const LONGEST_REQUEST: Duration = Duration::from_secs(7);
const DEADLINE: Duration = Duration::from_secs(300);

pub struct Recovery {
    pub time: Duration,
    /// Requests that failed or took longer than the target.
    pub late: usize,
}

/// Raises the load, and waits until the requests sent in every second of ten have kept the SLO again.
pub async fn after_surge(load: &Load, rate: f64) -> Result<Recovery> {
    let (began, mut samples) = (Instant::now(), Vec::new());
    load.set_rate(rate);
    let (mut start, mut recovered) = (Duration::ZERO, Duration::ZERO);
    while start < recovered + STEADY_FOR {
        ensure!(start < DEADLINE, "the SLO was still missed after {start:?}");
        let window = began + start..began + start + WINDOW;
        tokio::time::sleep_until((window.end + LONGEST_REQUEST).into()).await;
        samples.extend(load.take().into_iter().filter(|sample| sample.sent >= began));
        let latencies = samples.iter().filter(|sample| window.contains(&sample.sent)).map(latency);
        start += STEP;
        if percentile(latencies, 0.9).is_none_or(|p90| p90 >= TARGET) {
            recovered = start;
        }
    }
    ensure!(!recovered.is_zero(), "the surge never broke the SLO, so there was nothing to recover from");
    Ok(Recovery { time: recovered, late: samples.iter().filter(|it| latency(it) >= TARGET).count() })
}

fn latency(sample: &Sample) -> Duration {
    if sample.is_ok { sample.latency } else { Duration::MAX }
}
