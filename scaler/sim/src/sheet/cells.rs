//! The ways in which people write a number or a time in one cell.

use jiff::civil::{Date, DateTime, Time};
use jiff::{Timestamp, tz::Offset};

const GAPS: [&str; 10] = ["", "-", "null", "nan", "na", "n/a", "#n/a", "none", "undefined", "no data"];
/// Grafana's formatted export writes these after each value.
const RATE_UNITS: [&str; 7] = ["req/s", "reqps", "rps", "qps", "ops/s", "c/s", "/s"];
const MULTIPLES: [(&str, f64); 3] = [("K", 1e3), ("k", 1e3), ("Mil", 1e6)];

#[derive(Clone, Copy)]
pub(crate) enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy)]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

pub(crate) fn is_gap(text: &str) -> bool {
    GAPS.iter().any(|gap| text.eq_ignore_ascii_case(gap))
}

pub(crate) fn is_number(text: &str) -> bool {
    number(text, DecimalMark::Point).or_else(|| number(text, DecimalMark::Comma)).is_some()
}

pub(crate) fn is_moment(text: &str) -> bool {
    !is_number(text)
        && moment(text, DateOrder::DayFirst).or_else(|| moment(text, DateOrder::MonthFirst)).is_some()
}

pub(crate) fn is_clock(text: &str) -> bool {
    clock(text).is_some()
}

pub(crate) fn number(text: &str, mark: DecimalMark) -> Option<f64> {
    let text = RATE_UNITS.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(text).trim_end();
    let multiple = MULTIPLES.iter().find_map(|&(suffix, factor)| Some((text.strip_suffix(suffix)?, factor)));
    let (text, factor) = multiple.unwrap_or((text, 1.0));
    let (decimal, thousands) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let (whole, fraction) = text.trim_end().split_once(decimal).unwrap_or((text.trim_end(), ""));
    let mut groups = whole.split([thousands, '\u{a0}', '\u{202f}', '\'', '’']);
    let mut digits = groups.next()?.to_owned();
    let may_have_groups = (1..=3).contains(&digits.trim_start_matches('-').len()) && !digits.starts_with('0');
    for group in groups {
        digits.push_str((may_have_groups && group.len() == 3).then_some(group)?);
    }
    let plain = if fraction.is_empty() { digits } else { format!("{digits}.{fraction}") };
    Some(plain.parse::<f64>().ok()? * factor).filter(|number| number.is_finite())
}

/// An amount of memory, such as `512Mi` or `16 GB`.
pub(crate) fn bytes(text: &str) -> Result<u64, String> {
    // Kubernetes reads a final `m` as thousandths, and a bare number as bytes: neither is ever meant.
    let size =
        text.trim().parse::<bytesize::ByteSize>().ok().filter(|_| !text.ends_with('m') && !is_number(text));
    size.map(|size| size.as_u64())
        .ok_or_else(|| format!("`{text}` is not an amount of memory, such as 512Mi or 16Gi"))
}

/// Seconds since some fixed time. One with no offset is read as UTC.
pub(crate) fn moment(text: &str, order: DateOrder) -> Option<f64> {
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    if let Ok(timestamp) = text.parse::<Timestamp>() {
        return Some(timestamp.as_duration().as_secs_f64());
    }
    let civil = text.parse::<DateTime>().ok().or_else(|| {
        // The time of day is the word that holds the first colon, and what follows it.
        let start =
            text.find(':').map_or(text.len(), |colon| text[..colon].rfind([' ', 'T']).map_or(0, |at| at + 1));
        let (day, time) = (text[..start].trim_end_matches([' ', ',', 'T']), &text[start..]);
        match (day, time) {
            ("", time) => Some(Date::constant(1970, 1, 1).to_datetime(clock(time)?)),
            (day, "") => Some(date(day, order)?.into()),
            (day, time) => Some(date(day, order)?.to_datetime(clock(time)?)),
        }
    })?;
    Some(Offset::UTC.to_timestamp(civil).ok()?.as_duration().as_secs_f64())
}

fn date(text: &str, order: DateOrder) -> Option<Date> {
    let either_order = match order {
        DateOrder::DayFirst => ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y"],
        DateOrder::MonthFirst => ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y"],
    };
    let plain =
        ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"];
    let mut readings =
        either_order.into_iter().chain(plain).filter_map(|format| Date::strptime(format, text).ok());
    readings.find(|date| date.year() >= 1900)
}

fn clock(text: &str) -> Option<Time> {
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    formats.into_iter().find_map(|format| Time::strptime(format, text).ok())
}
