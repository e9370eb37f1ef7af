//! What the heading of a trace's column says of it.

use super::Per;
use crate::sheet::{shortened, words};

pub const TIME: &[&str] =
    &["time", "timestamp", "date", "datetime", "epoch", "elapsed", "t", "start", "from"];
pub const END: &[&str] = &["end", "until", "to", "stop"];
pub const LOAD: &[&str] = &["rps", "qps", "rpm", "rate", "req", "requests", "load", "value", "count"];
/// Series that differ only in these are parts of one load.
pub const PART: &[&str] = &["pod", "instance", "replica", "host", "hostname", "node"];
pub const COUNT: &[&str] = &["count", "counts", "requestcount", "increase"];
const PER_SECOND: &[&str] = &["rps", "qps", "rate", "irate"];
const TIME_UNITS: [(&[&str], f64); 5] = [
    (&["ms", "millis", "milliseconds"], 0.001),
    (&["s", "sec", "secs", "second", "seconds"], 1.0),
    (&["m", "min", "mins", "minute", "minutes"], 60.0),
    (&["h", "hr", "hour", "hours"], 3_600.0),
    (&["day", "days"], 86_400.0),
];

pub fn says(heading: &str, known: &[&str]) -> bool {
    words(heading).iter().any(|word| known.contains(&word.as_str()))
}

pub fn is_of_load(heading: &str) -> bool {
    says(heading, LOAD) || rate_unit(heading).is_some()
}

pub fn is_known(heading: &str) -> bool {
    says(heading, TIME) || says(heading, END) || time_unit(heading).is_some() || is_of_load(heading)
}

/// As in a row of units: empty, in brackets, or a symbol such as `s` or `UTC`.
pub fn is_unit(cell: &str) -> bool {
    cell.starts_with(['(', '[']) || cell.chars().count() <= 3 && !says(cell, TIME)
}

/// Seconds in the unit of time that it names.
pub fn time_unit(heading: &str) -> Option<f64> {
    TIME_UNITS.iter().find(|unit| says(heading, unit.0)).map(|unit| unit.1)
}

/// The seconds in `Requests per minute`, `req/s`, `hits_per_5_min` or `RPM`.
pub fn rate_unit(heading: &str) -> Option<f64> {
    // The labels of a query, such as {path="/m"}, are not a unit.
    let outside_labels: String = heading.split(['{', '}']).step_by(2).collect();
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in outside_labels.chars() {
        // `requestsPerMinute` and `5m` are several words.
        let is_boundary = previous.is_lowercase() && letter.is_uppercase()
            || previous.is_numeric() && letter.is_alphabetic();
        spaced.extend(is_boundary.then_some(' ').into_iter().chain(letter.to_lowercase()));
        previous = letter;
    }
    let spaced = spaced.replace('/', " per ");
    let words: Vec<_> =
        spaced.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    (0..words.len()).find_map(|index| match words[index..] {
        ["rpm" | "qpm", ..] => Some(60.0),
        ["per" | "a" | "an", count, unit, ..] if let Ok(count @ 1..) = count.parse::<u32>() => {
            Some(f64::from(count) * time_unit(unit)?)
        }
        ["per" | "a" | "an", unit, ..] => time_unit(unit),
        _ => None,
    })
}

/// The unit of a column of load. `without_unit` is that of one that names none.
pub fn per(heading: &str, without_unit: Result<Per, String>) -> Result<Per, String> {
    match rate_unit(heading) {
        Some(seconds) => Ok(Per::Seconds(seconds)),
        None if says(heading, PER_SECOND) => Ok(Per::Seconds(1.0)),
        None if says(heading, COUNT) && without_unit != Ok(Per::Row) => {
            Err(unknown_unit(&format!("the column `{}`", shortened(heading))))
        }
        None => without_unit,
    }
}

pub fn unknown_unit(what: &str) -> String {
    format!(
        "{what} does not say its unit: add `per: row` if each value counts the requests until the next row, \
         or `per: 1s` or `per: 1m` if it is a rate"
    )
}
