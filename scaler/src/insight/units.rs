//! Latencies, rates and times, as operators read them.

use std::time::Duration;

use meshscale_core::Time;

pub fn latency(seconds: f64) -> String {
    match seconds * 1e3 {
        0.0 => "0".into(),
        millis @ ..10.0 => format!("{millis:.1}ms"),
        millis @ ..1000.0 => format!("{millis:.0}ms"),
        _ => format!("{seconds:.1}s"),
    }
}

/// A latency that misses its target, rounded up so that it never reads as the target.
pub fn latency_over(seconds: f64, target: Duration) -> String {
    let micros = ((seconds * 1e6).round() as u64).max(target.as_micros() as u64 + 1);
    let step = if micros < 10_000 { 100 } else { 1_000 };
    format!("{:?}", Duration::from_micros(micros.div_ceil(step).saturating_mul(step)))
}

pub fn rate(rate: f64) -> String {
    format!("{rate:.*}/s", usize::from(0.0 < rate && rate < 10.0))
}

pub fn span(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0}s"),
        ..7_200.0 => format!("{:.0}m", seconds / 60.0),
        _ => format!("{:.0}h", seconds / 3_600.0),
    }
}

pub fn clock(time: Time) -> String {
    timestamp(time).strftime("%F %T UTC").to_string()
}

pub fn timestamp(time: Time) -> jiff::Timestamp {
    jiff::Timestamp::from_second(time.as_secs().cast_signed()).unwrap_or_default()
}

pub fn shown(value: Option<f64>, format: impl Fn(f64) -> String) -> String {
    value.map_or_else(|| "-".into(), format)
}

#[test]
fn a_missed_target_is_plainly_missed() {
    for (seconds, target_ms, text) in
        [(0.250_000_1, 250, "251ms"), (0.251, 250, "251ms"), (1.02, 1_000, "1.02s"), (0.005_01, 5, "5.1ms")]
    {
        assert_eq!(latency_over(seconds, Duration::from_millis(target_ms)), text);
    }
}
