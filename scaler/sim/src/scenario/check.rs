//! Limits, and errors that name a line and a cause.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_saphyr::Spanned;

use super::file::Time;
use super::written::Wording;

/// What a scenario may hold. Anything larger is refused before it runs.
pub mod limits {
    use std::time::Duration;

    pub const SCENARIO_BYTES: u64 = 2 << 20;
    pub const TRACE_BYTES: u64 = 64 << 20;
    pub const DURATION: Duration = Duration::from_secs(31 * 24 * 3600);
    /// Of work, delays, time-outs and start-up.
    pub const WAIT: Duration = Duration::from_secs(3600);
    pub const SERVICES: usize = 500;
    pub const CALLS_PER_SERVICE: usize = 64;
    pub const ROUTES: usize = 64;
    pub const ENTRIES: usize = 16;
    pub const EVENTS: usize = 1_000;
    /// With each repeat of an event counted.
    pub const REPEATED_EVENTS: usize = 20_000;
    pub const REPLICAS: u32 = 10_000;
    pub const RPS: f64 = 1e6;
    /// Expected requests to all services, for one entry request and for the whole run.
    pub const CALLS_PER_REQUEST: f64 = 10_000.0;
    pub const REQUESTS: f64 = 3e9;
    pub const POD_SECONDS: f64 = 3e8;
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidScenario {
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    #[error("{}", .0.render_with_formatter(&Wording).trim_start_matches("error: "))]
    Syntax(Box<serde_saphyr::Error>),
    #[error("line {line}: {cause}")]
    Value { line: u64, cause: String },
}

pub type Checked<T> = Result<T, InvalidScenario>;

pub fn refuse<T>(place: &Spanned<T>, cause: impl Into<String>) -> InvalidScenario {
    InvalidScenario::Value { line: place.referenced.line(), cause: cause.into() }
}

pub fn within<T: Copy + Display + PartialOrd>(
    key: &str,
    written: &Spanned<T>,
    range: RangeInclusive<T>,
) -> Checked<T> {
    if range.contains(&written.value) {
        return Ok(written.value);
    }
    let (lowest, highest) = range.into_inner();
    Err(refuse(written, format!("`{key}` is {}, and must be from {lowest} to {highest}", written.value)))
}

pub fn within_or<T: Copy + Display + PartialOrd>(
    key: &str,
    written: &Option<Spanned<T>>,
    range: RangeInclusive<T>,
    default: T,
) -> Checked<T> {
    written.as_ref().map_or(Ok(default), |written| within(key, written, range))
}

pub fn time_within(key: &str, written: &Time, range: RangeInclusive<Duration>) -> Checked<Duration> {
    if range.contains(&written.value.0) {
        return Ok(written.value.0);
    }
    let [value, lowest, highest] = [written.value.0, *range.start(), *range.end()].map(in_words);
    Err(refuse(written, format!("`{key}` is {value}, and must be from {lowest} to {highest}")))
}

/// Days stay days, where `humantime` would give months of 30.44 days.
pub fn in_words(time: Duration) -> String {
    const DAY: u64 = 86_400;
    let rest = Duration::new(time.as_secs() % DAY, time.subsec_nanos());
    match time.as_secs() / DAY {
        days @ 2.. if rest.is_zero() => format!("{days}days"),
        days @ 2.. => format!("{days}days {}", humantime::format_duration(rest)),
        _ => humantime::format_duration(time).to_string(),
    }
}

pub fn too_many(count: usize, things: &str, limit: usize) -> String {
    format!("there are {count} {things}, and the limit is {limit}")
}

/// A time that may be zero.
pub fn wait_or(key: &str, written: &Option<Time>, default: Duration) -> Checked<Duration> {
    written.as_ref().map_or(Ok(default), |written| time_within(key, written, Duration::ZERO..=limits::WAIT))
}

pub fn positive_wait(key: &str, written: &Time) -> Checked<Duration> {
    time_within(key, written, Duration::from_micros(1)..=limits::WAIT)
}

/// A time on the run's clock, rounded up to a whole second.
pub fn seconds(key: &str, written: &Time, at_least: u64) -> Checked<u32> {
    let time = time_within(key, written, Duration::from_secs(at_least)..=limits::DURATION)?;
    Ok(time.as_secs_f64().ceil() as u32)
}
