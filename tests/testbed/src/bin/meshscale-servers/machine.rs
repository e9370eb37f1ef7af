//! Whether the machine had CPU to spare. Without it, pods wait for a core as well as for their quota.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};

const WINDOW_SECONDS: usize = 10;
const MOST_BUSY: f64 = 0.9;

/// Shares of all cores.
pub struct CpuUse {
    mean: f64,
    busiest_window: f64,
}

#[derive(Clone, Copy)]
struct Ticks {
    idle: f64,
    all: f64,
}

impl Ticks {
    /// Time that a hypervisor stole is not idle.
    fn read() -> Result<Self> {
        let text = std::fs::read_to_string("/proc/stat").context("this needs Linux")?;
        let fields = text.split_whitespace().skip(1).take(8).map(str::parse);
        let ticks: Vec<f64> = fields.collect::<Result<_, _>>()?;
        Ok(Self { idle: ticks[3] + ticks[4], all: ticks.iter().sum() })
    }
}

impl CpuUse {
    /// From one reading a second.
    fn of(readings: &[Ticks]) -> Self {
        let busy = |readings: &[Ticks]| {
            let (first, last) = (readings[0], readings[readings.len() - 1]);
            1.0 - (last.idle - first.idle) / (last.all - first.all)
        };
        let mean = busy(readings);
        Self { mean, busiest_window: readings.windows(WINDOW_SECONDS + 1).map(busy).fold(mean, f64::max) }
    }

    pub fn was_starved(&self) -> bool {
        self.busiest_window > MOST_BUSY
    }
}

impl fmt::Display for CpuUse {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (mean, busiest) = (self.mean * 100.0, self.busiest_window * 100.0);
        write!(formatter, "The machine was {mean:.0}% busy, and {busiest:.0}% in its busiest ten seconds.")?;
        if self.was_starved() {
            write!(formatter, " This run was STARVED of CPU, and does not count.")?;
        }
        Ok(())
    }
}

/// The coarse clock moves once a tick.
pub fn kernel_tick_ms() -> f64 {
    #[cfg(target_os = "linux")]
    return rustix::time::clock_getres(rustix::time::ClockId::MonotonicCoarse).tv_nsec as f64 / 1e6;
    #[cfg(not(target_os = "linux"))]
    0.0
}

pub async fn watch<T>(work: impl Future<Output = Result<T>>) -> Result<(T, CpuUse)> {
    let (mut work, mut seconds) = (std::pin::pin!(work), tokio::time::interval(Duration::from_secs(1)));
    let mut readings = Vec::new();
    loop {
        tokio::select! {
            biased;
            _ = seconds.tick() => readings.push(Ticks::read()?),
            outcome = &mut work => return Ok((outcome?, CpuUse::of(&readings))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_busy_seconds_starve_a_run_and_three_do_not() {
        let minute_with = |busy_seconds: u32| {
            let ticks = |second: u32| Ticks {
                idle: f64::from(second.saturating_sub(busy_seconds)) * 100.0,
                all: f64::from(second) * 200.0,
            };
            CpuUse::of(&(0..=60).map(ticks).collect::<Vec<_>>())
        };
        assert!(minute_with(10).was_starved());
        assert!(!minute_with(3).was_starved());
    }
}
