//! A trace's column of times, in seconds.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

use crate::sheet::cells::is_number;
use crate::sheet::{Cell, read_either_way, read_numbers, shortened};

/// Day first and month first. A column is read both ways, and refused if that changes its intervals.
const ORDERS: [[&str; 2]; 2] = [["%d/%m/%y", "%d/%m/%Y"], ["%m/%d/%y", "%m/%d/%Y"]];
const OTHER_DATES: [&str; 5] = ["%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"];
const CLOCKS: [&str; 6] =
    ["%H:%M:%S%.f", "%H:%M", "%H:%M:%S%.f%:z", "%H:%M:%S%.f%z", "%I:%M:%S %p", "%I:%M %p"];

pub fn is_moment(text: &str) -> bool {
    ORDERS.into_iter().any(|order| moment(text, order).is_some())
}

/// Seconds since 1970, from a date, a time of day, or both. A time with no offset is read as UTC.
fn moment(text: &str, order: [&str; 2]) -> Option<f64> {
    let text = text.trim_end_matches(" UTC").trim_end_matches('Z');
    let on = |date: jiff::civil::Date, clock: &str| {
        let whole = |format| BrokenDownTime::parse(format, clock).ok();
        let parts =
            if clock.is_empty() { BrokenDownTime::default() } else { CLOCKS.into_iter().find_map(whole)? };
        parts
            .offset()
            .unwrap_or(Offset::UTC)
            .to_timestamp(date.to_datetime(parts.to_time().unwrap_or_default()))
            .ok()
    };
    let dated = ["%Y-%m-%d"].into_iter().chain(order).chain(OTHER_DATES).find_map(|format| {
        let (parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
        // `14/03/24` must not pass for the year 14, or the year 24.
        let date = parts.to_date().ok().filter(|date| date.year() >= 1900)?;
        on(date, text.get(length..)?.trim_start_matches([',', ' ', 'T']))
    });
    let timestamp = dated.or_else(|| on(jiff::civil::date(1970, 1, 1), text).filter(|_| !text.is_empty()))?;
    Some(timestamp.as_duration().as_secs_f64())
}

/// Seconds, or the heading's `unit`, stay as they are. Dates and epoch times count from the earliest.
pub fn read(column: &[Cell], separator: u8, unit: Option<f64>) -> Result<Vec<f64>, String> {
    let Some((line, first)) = column.first() else { return Ok(Vec::new()) };
    if !is_number(first) {
        let readings = ORDERS.map(|order| move |text: &str| moment(text, order));
        return read_either_way(column, readings, "a time", "write dates as 2024-03-14", from_earliest);
    }
    let numbers = read_numbers(column, separator, "a time")?;
    // Days since 1900, for the years 1982 to 2091.
    let is_serial_date =
        (30_000.0..70_000.0).contains(&numbers[0]) && numbers.iter().any(|day| day.fract() != 0.0);
    if is_serial_date && unit.is_none() {
        let advice = "format the column as 2024-03-14 10:00:00, or head it `seconds` or `days`";
        return Err(format!("line {line}: `{first}` looks like a spreadsheet's serial date: {advice}"));
    }
    let epoch_units = [(1e17, 1e9), (1e14, 1e6), (1e11, 1e3), (9e8, 1.0)];
    let seconds: Vec<_> = match epoch_units.into_iter().find(|&(at_least, _)| numbers[0] >= at_least) {
        Some((_, per_second)) => from_earliest(numbers).iter().map(|time| time / per_second).collect(),
        None => numbers.iter().map(|time| time * unit.unwrap_or(1.0)).collect(),
    };
    match seconds.iter().zip(column).find(|(second, _)| second.abs() > 1e12) {
        Some((_, (line, text))) => Err(format!("line {line}: `{}` is too large for a time", shortened(text))),
        None => Ok(seconds),
    }
}

fn from_earliest(times: Vec<f64>) -> Vec<f64> {
    let earliest = times.iter().copied().fold(f64::INFINITY, f64::min);
    times.iter().map(|time| time - earliest).collect()
}
