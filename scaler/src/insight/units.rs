//! Latencies, rates and times, as operators read them.

use meshscale_core::Time;

pub fn latency(seconds: f64) -> String {
    match seconds * 1e3 {
        0.0 => "0".into(),
        millis @ ..10.0 => format!("{millis:.1}ms"),
        millis @ ..1000.0 => format!("{millis:.0}ms"),
        _ => format!("{seconds:.1}s"),
    }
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
