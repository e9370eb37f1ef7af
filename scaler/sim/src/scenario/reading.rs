//! What was read of a load, to be printed with every run so that a misread file shows.

use std::fmt;
use std::time::Duration;

use super::Scenario;
use super::check::in_words;
use super::trace::Per;

/// Of the points or the trace as written, before `from`, `speed`, `noise` and `peak`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub span_seconds: f64,
    pub mean_rps: f64,
    pub peak_rps: f64,
    /// Between two values.
    pub longest_gap_seconds: f64,
    /// For a trace: its unit, and how many series were added up.
    pub(super) trace: Option<(Per, usize)>,
}

impl Scenario {
    /// A line for each entry: what was read of its load, and what the run makes of that.
    pub fn loads_in_words(&self) -> impl Iterator<Item = String> {
        self.entries.iter().map(|entry| {
            let [mean, peak] =
                [entry.rates.iter().sum::<f64>() / f64::from(self.seconds), entry.peak()].map(rounded);
            let service = &self.services[entry.service].name;
            format!(
                "{}: load of {service}: {}. In the run: mean {mean} rps, busiest second {peak} rps",
                self.name, entry.reading
            )
        })
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |seconds: f64| in_words(Duration::from_millis((seconds * 1e3).round() as u64));
        if self.trace.is_none() && self.span_seconds == 0.0 {
            return write!(formatter, "a constant {} rps", rounded(self.mean_rps));
        }
        if let Some((per, series)) = self.trace {
            if series > 1 {
                write!(formatter, "the sum of {series} series of ")?;
            }
            match per {
                Per::Seconds(seconds) => write!(formatter, "requests per {}, ", time(seconds))?,
                Per::Row => write!(formatter, "requests per row, ")?,
            }
        }
        let [span, gap] = [self.span_seconds, self.longest_gap_seconds].map(time);
        let [mean, peak] = [self.mean_rps, self.peak_rps].map(rounded);
        write!(formatter, "span {span}, mean {mean} rps, peak {peak} rps, longest gap {gap}")
    }
}

/// To three figures, or to a whole number.
fn rounded(rate: f64) -> f64 {
    let scale = 10f64.powf((2.0 - rate.log10().floor()).clamp(0.0, 9.0));
    (rate * scale).round() / scale
}
