//! Reads a request-rate trace from CSV, as Grafana or a spreadsheet exports it.

use std::path::Path;

use super::limits;
use super::load::Point;
use crate::sheet::cells::{self, DateOrder};
use crate::sheet::{
    Cell, Row, SAMPLE_ROWS, SEPARATORS, read_either_way, read_numbers, read_text, rows, shortened,
};

const TIME_WORDS: [&str; 7] = ["time", "timestamp", "date", "datetime", "epoch", "elapsed", "t"];
const RATE_WORDS: [&str; 7] = ["rps", "qps", "rate", "req", "requests", "load", "value"];
const TIME_UNITS: [(&[&str], f64); 5] = [
    (&["ms", "millis", "milliseconds"], 0.001),
    (&["s", "sec", "secs", "second", "seconds"], 1.0),
    (&["min", "mins", "minute", "minutes"], 60.0),
    (&["h", "hour", "hours"], 3_600.0),
    (&["day", "days"], 86_400.0),
];
const NO_DATA: &str = "no row has both a time and a rate, as `60,125.5` or `2024-03-14T10:00:00Z,125.5` does";

/// Seconds and requests a second, in order of time. `column` names the series, where there are several.
pub fn read_trace(path: &Path, column: Option<&str>) -> Result<Vec<Point>, String> {
    let text = read_text(path, limits::TRACE_BYTES).map_err(|error| error.to_string())?;
    let sample = |separator| rows(&text, separator).take(SAMPLE_ROWS).collect::<Vec<_>>();
    let data_rows = |&separator: &u8| sample(separator).iter().filter(|row| is_data(&row.1)).count();
    let separator = SEPARATORS.into_iter().max_by_key(data_rows).unwrap_or(b',');
    let layout = Layout::find(&sample(separator), column)?;

    let (mut times, mut rates, mut footer) = (Vec::new(), Vec::new(), None);
    for (line, row) in rows(&text, separator).skip(layout.header_rows) {
        let cell = |column: usize| row.get(column).map_or("", String::as_str);
        if !cell(layout.time).contains(char::is_numeric) {
            footer.get_or_insert((line, cell(layout.time).to_owned()));
            continue;
        }
        if let Some((line, text)) = footer {
            return Err(format!("line {line}: `{}` is not a time", shortened(&text)));
        }
        if row.len() > layout.width {
            return Err(format!(
                "line {line} has more cells than the header: quote a number that holds a comma"
            ));
        }
        let clock = layout.clock.map(|column| format!(" {}", cell(column))).unwrap_or_default();
        times.push((line, format!("{}{clock}", cell(layout.time))));
        rates.push((line, cell(layout.rate).to_owned()));
    }
    // A gap's time still counts, since the first one may be where the trace begins.
    let seconds = read_times(&times, separator, layout.time_unit)?;
    if let Some((_, (line, text))) = seconds.iter().zip(&times).find(|(second, _)| !second.is_finite()) {
        return Err(format!("line {line}: `{}` is too large for a time", shortened(text)));
    }
    let (seconds, rates): (Vec<_>, Vec<_>) =
        seconds.into_iter().zip(rates).filter(|(_, rate)| !cells::is_gap(&rate.1)).unzip();
    if rates.is_empty() {
        return Err(NO_DATA.into());
    }
    let mut points: Vec<_> =
        seconds.into_iter().zip(read_numbers(&rates, separator, "a rate")?).zip(&rates).collect();
    if let Some((_, (line, text))) = points.iter().find(|((_, rate), _)| *rate < 0.0) {
        return Err(format!("line {line}: the rate is negative: {text}"));
    }
    points.sort_by(|first, second| first.0.0.total_cmp(&second.0.0));
    if let Some([first, second]) = points.array_windows().find(|[a, b]| a.0.0 == b.0.0 && a.0.1 != b.0.1) {
        let advice = "export one series, in UTC";
        return Err(format!("lines {} and {} give two rates for one time: {advice}", first.1.0, second.1.0));
    }
    Ok(points.into_iter().map(|(point, _)| point).collect())
}

fn is_data(row: &[String]) -> bool {
    row.iter().filter(|cell| cells::is_number(cell) || cells::is_moment(cell)).count() >= 2
}

struct Layout {
    header_rows: usize,
    width: usize,
    time: usize,
    /// A time of day that goes with the date in `time`.
    clock: Option<usize>,
    /// Seconds in the unit that the header names for the time.
    time_unit: Option<f64>,
    rate: usize,
}

impl Layout {
    fn find(sample: &[Row], wanted: Option<&str>) -> Result<Self, String> {
        let Some(last) = sample.iter().rposition(|row| is_data(&row.1)) else {
            return Err(NO_DATA.into());
        };
        let example = &sample[last].1;
        let is_value = |cell: &String| cells::is_number(cell) || cells::is_moment(cell);
        let dated = example.iter().position(|cell| cells::is_moment(cell));
        let first_value = dated.or_else(|| example.iter().position(is_value)).unwrap_or(0);
        let is_header = |row: &&Row| {
            !row.1.get(first_value).is_some_and(is_value)
                || (row.1.len() > 1 && !is_data(&row.1) && first_value > 0)
        };
        let (header, data) = sample.split_at(sample[..last].iter().take_while(is_header).count());
        let names = |column: usize| {
            header.iter().filter(|row| row.1.len() > 1).filter_map(move |row| row.1.get(column))
        };
        let is_named = |column: usize, known: &[&str]| {
            let mut words = names(column).flat_map(|name| name.split(|letter: char| !letter.is_alphabetic()));
            words.any(|word| known.contains(&word.to_lowercase().as_str()))
        };
        let unit = |column| TIME_UNITS.iter().find(|unit| is_named(column, unit.0)).map(|unit| unit.1);
        let is_time = |&column: &usize| {
            is_value(&example[column])
                && !is_named(column, &RATE_WORDS)
                && (is_named(column, &TIME_WORDS) || unit(column).is_some())
        };
        let time = dated.or_else(|| (0..example.len()).find(is_time)).unwrap_or(first_value);
        let has_clock = example.get(time + 1).is_some_and(|cell| cells::is_clock(cell));

        let width =
            header.iter().map(|row| row.1.len()).max().filter(|&width| width > 1).unwrap_or(usize::MAX);
        let has_numbers = |column| {
            data.iter().any(|row| row.1.get(column).is_some_and(|cell: &String| cells::is_number(cell)))
        };
        let widest = data.iter().map(|row| row.1.len()).max().unwrap_or(0).min(width);
        let series: Vec<usize> =
            (0..widest).filter(|&column| column != time && has_numbers(column)).collect();
        if series.is_empty() {
            return Err(NO_DATA.into());
        }
        let is_rate = |&&column: &&usize| match wanted {
            Some(wanted) => names(column).any(|name| name.to_lowercase() == wanted.trim().to_lowercase()),
            None => series.len() == 1 || is_named(column, &RATE_WORDS),
        };
        let [&rate] = series.iter().filter(is_rate).collect::<Vec<_>>()[..] else {
            let name = |&column: &usize| {
                names(column).next_back().map_or("(no header)".into(), |name| shortened(name))
            };
            let names = series.iter().take(20).map(name).collect::<Vec<_>>().join("`, `");
            return Err(format!(
                "set `column` to the one column that holds the rate; those with numbers are: `{names}`"
            ));
        };
        Ok(Self {
            header_rows: header.len(),
            width,
            time,
            clock: has_clock.then_some(time + 1),
            time_unit: unit(time),
            rate,
        })
    }
}

/// Seconds stay as they are. Dates and epoch times count from the earliest.
fn read_times(column: &[Cell], separator: u8, unit: Option<f64>) -> Result<Vec<f64>, String> {
    let from_earliest = |times: Vec<f64>| {
        let earliest = times.iter().copied().fold(f64::INFINITY, f64::min);
        times.iter().map(|time| time - earliest).collect::<Vec<_>>()
    };
    let (line, first) = column.first().ok_or(NO_DATA)?;
    if !cells::is_number(first) {
        let orders = [DateOrder::DayFirst, DateOrder::MonthFirst];
        return read_either_way(
            column,
            orders,
            cells::moment,
            "a time",
            "write dates as 2024-03-14",
            from_earliest,
        );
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
    Ok(match epoch_units.into_iter().find(|&(at_least, _)| numbers[0] >= at_least) {
        Some((_, per_second)) => from_earliest(numbers).iter().map(|time| time / per_second).collect(),
        None => numbers.iter().map(|time| time * unit.unwrap_or(1.0)).collect(),
    })
}
