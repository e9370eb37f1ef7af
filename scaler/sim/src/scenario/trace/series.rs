//! Turns a file's series into one line of requests a second.

use std::collections::{BTreeMap, BTreeSet};

use super::headings::{PART, says};
use super::{Per, Trace};
use crate::scenario::curve::{Point, interpolate, longest_gap};
use crate::sheet::shortened;

/// Rows further apart than this many usual intervals have a gap between them.
const GAP: f64 = 1.5;

pub struct Sample {
    pub line: Option<u64>,
    pub second: f64,
    /// The end of its interval, where the file gives one.
    pub until: Option<f64>,
    pub value: f64,
}

pub struct Series {
    pub labels: BTreeMap<String, String>,
    pub samples: Vec<Sample>,
}

/// The series to add up. Those of pods are parts of one load; any others may count a request twice.
pub fn choose(mut all: Vec<Series>, wanted: Option<&str>, sum: bool) -> Result<Vec<Series>, String> {
    let values = |all: &[Series], label: &str| {
        let values: BTreeSet<_> =
            all.iter().map(|it| it.labels.get(label).map_or("", String::as_str)).collect();
        (values.len(), values.into_iter().take(5).map(shortened).collect::<Vec<_>>().join("`, `"))
    };
    if let Some(wanted) = wanted {
        all.retain(|series| series.labels.values().any(|value| value.eq_ignore_ascii_case(wanted.trim())));
        if all.is_empty() {
            return Err(format!("`column` is `{wanted}`, and no column or series has that name"));
        }
    }
    let is_total =
        |value: &String| ["total", "all", "sum"].iter().any(|word| value.eq_ignore_ascii_case(word));
    for label in all.iter().flat_map(|series| series.labels.keys()).collect::<BTreeSet<_>>() {
        let is_part = says(label, PART) && !all.iter().filter_map(|it| it.labels.get(label)).any(is_total);
        if let ((2.., some), false) = (values(&all, label), sum || is_part) {
            let advice = "set `column` to one of them, or `sum: true` to add them up";
            return Err(format!("the series differ in `{}` (`{some}`): {advice}", shortened(label)));
        }
    }
    Ok(all)
}

/// `every` is the length of a row, where the scenario gives it.
pub fn into_trace(mut all: Vec<Series>, per: Per, every: Option<f64>) -> Result<Trace, String> {
    all.retain(|series| !series.samples.is_empty());
    for Series { samples, .. } in &mut all {
        samples.sort_by(|first, second| first.second.total_cmp(&second.second));
        if let Some([first, second]) =
            samples.array_windows().find(|[a, b]| a.second == b.second && a.value != b.value)
        {
            let lines =
                first.line.zip(second.line).map(|(first, second)| format!("lines {first} and {second}"));
            let advice = "export one series in UTC, or add a column that names each row's pod";
            return Err(format!(
                "{} give two rates for one time: {advice}",
                lines.unwrap_or("two values".into())
            ));
        }
        samples.dedup_by_key(|sample| sample.second);
    }
    let mut intervals: Vec<_> =
        all.iter().flat_map(|it| it.samples.array_windows()).map(|[a, b]| b.second - a.second).collect();
    intervals.sort_by(f64::total_cmp);
    let usual = every.or(intervals.get(intervals.len().saturating_sub(1) / 2).copied());

    let length = |samples: &[Sample], index: usize| match samples[index] {
        Sample { second, until: Some(until), .. } => Ok(until - second),
        Sample { second, .. } => {
            let usual = usual.ok_or("one row cannot show how long its interval is: give `per` a time")?;
            let to_next = samples.get(index + 1).map(|next| next.second - second);
            Ok::<_, String>(to_next.filter(|&length| length <= GAP * usual).unwrap_or(usual))
        }
    };
    let rates = |Series { samples, .. }: &Series| -> Result<Vec<Point>, String> {
        let rate = |(index, sample): (usize, &Sample)| match per {
            Per::Seconds(seconds) => Ok((sample.second, sample.value / seconds)),
            Per::Row => Ok((sample.second, sample.value / length(samples, index)?)),
        };
        samples.iter().enumerate().map(rate).collect()
    };
    let mut lines = all.iter().map(rates).collect::<Result<Vec<_>, _>>()?;
    let (points, samples) = match &mut all[..] {
        [] => return Err("the trace has times, but no rate".into()),
        [only] => (lines.remove(0), std::mem::take(&mut only.samples)),
        _ => {
            let total = sum(&lines, usual.unwrap_or(1.0));
            let sample = |&(second, value)| Sample { line: None, second, until: None, value };
            let samples = total.iter().map(sample).collect();
            (total, samples)
        }
    };
    let longest_gap = longest_gap(&points);
    let points = match per {
        Per::Seconds(_) => points,
        // A count holds through its interval, so that the run has as many requests as the file.
        Per::Row => {
            let step = |(index, &(second, rate)): (usize, &Point)| {
                let next = points.get(index + 1).map_or(f64::INFINITY, |next| next.0);
                Ok([(second, rate), (next.min(second + length(&samples, index)?), rate)])
            };
            points.iter().enumerate().map(step).collect::<Result<Vec<_>, String>>()?.concat()
        }
    };
    if points.iter().any(|point| !(point.0.abs() <= 1e12 && point.1 <= 1e15)) {
        return Err("the trace's numbers are too large".into());
    }
    Ok(Trace { points, per, series: all.len(), longest_gap })
}

/// Pods come and go, and are scraped at different moments. So each counts from just under one
/// `interval` before its first value to as long after its last.
fn sum(lines: &[Vec<Point>], interval: f64) -> Vec<Point> {
    let mut total: Vec<Point> = lines.iter().flatten().map(|point| (point.0, 0.0)).collect();
    total.sort_by(|first, second| first.0.total_cmp(&second.0));
    let reach = 0.99 * interval;
    total.dedup_by(|next, kept| next.0 - kept.0 < reach);
    for line in lines {
        let first = total.partition_point(|point| point.0 <= line[0].0 - reach);
        let last = total.partition_point(|point| point.0 < line[line.len() - 1].0 + reach);
        total[first..last.max(first)].iter_mut().for_each(|point| point.1 += interpolate(line, point.0));
    }
    total
}
