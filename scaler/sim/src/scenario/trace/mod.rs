//! Reads a request-rate trace: a table as Grafana or a spreadsheet exports it, or Prometheus' JSON.

mod headings;
mod layout;
mod prometheus;
mod series;
mod table;
mod times;

use std::path::Path;

use super::curve::Point;
use super::limits;
use crate::sheet::read_text;
use series::Series;

/// The requests in one value of a trace are those of…
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Per {
    /// …this many seconds: the value is a rate.
    Seconds(f64),
    /// …the time until the next row: the value is a count.
    Row,
}

/// What a scenario says of a trace, where the file cannot.
#[derive(Clone, Copy, Default)]
pub(super) struct Keys<'a> {
    pub column: Option<&'a str>,
    pub per: Option<Per>,
    /// Seconds between the rows of a file that has no times.
    pub every: Option<f64>,
    pub sum: bool,
}

/// What a file holds, in its own unit.
struct Contents {
    series: Vec<Series>,
    /// The unit that the file names, or why it must be told one.
    per: Result<Per, String>,
}

pub(super) struct Trace {
    /// Seconds and requests a second, in order of time.
    pub points: Vec<Point>,
    pub per: Per,
    /// How many were added up.
    pub series: usize,
    /// The most seconds between two values.
    pub longest_gap: f64,
}

/// Seconds and requests a second, in order of time. `column` names the series, where there are several.
pub fn read_trace(path: &Path, column: Option<&str>) -> Result<Vec<Point>, String> {
    Ok(read(path, Keys { column, ..Keys::default() })?.points)
}

pub(super) fn read(path: &Path, keys: Keys) -> Result<Trace, String> {
    let text = read_text(path, limits::TRACE_BYTES).map_err(|error| error.to_string())?;
    let is_json = text.trim_start().starts_with(['{', '[']);
    let contents = if is_json { prometheus::read(&text, keys)? } else { table::read(&text, keys)? };
    let per = keys.per.map_or(contents.per, Ok)?;
    series::into_trace(contents.series, per, keys.every)
}
