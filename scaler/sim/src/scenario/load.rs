//! Turns a `load` into a rate for each second of the run.

use std::path::Path;
use std::time::Duration;

use rand_distr::{Distribution, LogNormal};
use serde_saphyr::Spanned;

use super::check::{Checked, limits, refuse, seconds, time_within, within, within_or};
use super::curve::{Curve, Point, WithinSeconds, interpolate, longest_gap};
use super::file::{LoadFile, Name, Number};
use super::trace::{self, Keys, Per};
use super::{Reading, parse_duration};
use crate::Random;

/// Rows of a trace that are closer than this are followed within seconds. It leaves room for a clock's jitter.
const SUB_SECOND: f64 = 0.9;

pub(super) struct Load {
    /// By second of the run.
    pub rates: Vec<f64>,
    pub reading: Reading,
    pub within_seconds: Option<WithinSeconds>,
}

/// Points, whichever way they were given.
struct Source {
    points: Vec<Point>,
    is_sub_second: bool,
    longest_gap: f64,
    trace: Option<(Per, usize)>,
}

pub(super) fn resolve(
    written: &Spanned<LoadFile>,
    run_seconds: u32,
    folder: &Path,
    random: Random,
) -> Checked<Load> {
    let load = &written.value;
    let source = source(written, folder)?;
    let from = load.from.as_ref().map_or(0.0, |from| from.value.0.as_secs_f64());
    let speed = within_or("speed", &load.speed, 0.001..=100_000.0, 1.0)?;
    let period = match &load.repeat {
        Some(repeat) => {
            time_within("repeat", repeat, Duration::from_secs(1)..=limits::DURATION)?.as_secs_f64()
        }
        None => f64::INFINITY,
    };
    let curve = Curve::new(source.points, from, speed, period);
    let reading = Reading {
        span_seconds: curve.span(),
        mean_rps: curve.mean(),
        peak_rps: curve.highest,
        longest_gap_seconds: source.longest_gap,
        trace: source.trace,
    };
    let times = (0..run_seconds).map(f64::from);
    if !source.is_sub_second && (period.is_infinite() || period.fract() == 0.0) {
        let rates = scaled(written, times.map(|second| curve.at(second)).collect(), random)?;
        return Ok(Load { rates, reading, within_seconds: None });
    }
    let means: Vec<f64> = times.map(|second| curve.mean_in(second)).collect();
    let rates = scaled(written, means.clone(), random)?;
    let within_seconds = WithinSeconds { curve, means };
    // Arrivals are drawn at the highest rate and then thinned, so that rate sets the time that a run takes.
    let ceilings =
        || rates.iter().enumerate().map(|(second, rate)| rate * within_seconds.highest_factor(second));
    if ceilings().any(|rate| rate > limits::RPS) || ceilings().sum::<f64>() > limits::REQUESTS {
        return Err(refuse(
            written,
            "the load's bursts within a second are too high to simulate: make them lower and longer",
        ));
    }
    Ok(Load { rates, reading, within_seconds: Some(within_seconds) })
}

/// Applies `noise`, and then `peak`.
fn scaled(written: &Spanned<LoadFile>, mut rates: Vec<f64>, mut random: Random) -> Checked<Vec<f64>> {
    let load = &written.value;
    if let Some(noise) = &load.noise {
        let every = seconds("every", &noise.every, 1)?;
        let factors = LogNormal::from_mean_cv(1.0, within("cv", &noise.cv, 0.0..=2.0)?)
            .map_err(|error| refuse(&noise.cv, error.to_string()))?;
        let mut next = factors.sample(&mut random);
        for stretch in rates.chunks_mut(every as usize) {
            let ends = [(0.0, next), (every.into(), factors.sample(&mut random))];
            stretch.iter_mut().zip(0..).for_each(|(rate, second)| *rate *= interpolate(&ends, second.into()));
            next = ends[1].1;
        }
    }

    let highest = rates.iter().copied().fold(0.0, f64::max);
    match &load.peak {
        Some(peak) if highest == 0.0 => {
            return Err(refuse(
                peak,
                "the load is zero throughout the run, so it cannot be scaled to `peak`",
            ));
        }
        Some(peak) => {
            let peak = within("peak", peak, 0.0..=limits::RPS)?;
            rates.iter_mut().for_each(|rate| *rate = *rate / highest * peak);
        }
        None if highest > limits::RPS => {
            let cause = format!(
                "the load reaches {} rps, and the limit is {}: set `peak`",
                highest.ceil(),
                limits::RPS
            );
            return Err(refuse(written, cause));
        }
        None => {}
    }
    Ok(rates)
}

fn source(written: &Spanned<LoadFile>, folder: &Path) -> Checked<Source> {
    let load = &written.value;
    let points = match (&load.rps, &load.points, &load.trace) {
        (Some(rps), None, None) => vec![(0.0, within("rps", rps, 0.0..=limits::RPS)?)],
        (None, Some(points), None) if !points.is_empty() => check_points(points)?,
        (None, None, Some(path)) => return read_trace(load, path, folder),
        _ => {
            return Err(refuse(
                written,
                "`load` needs exactly one of `rps`, `points` (not empty) and `trace`",
            ));
        }
    };
    if load.per.is_some() || load.every.is_some() || load.sum.is_some() {
        return Err(refuse(
            written,
            "`per`, `every` and `sum` describe a `trace`; `rps` and `points` are requests a second",
        ));
    }
    let is_sub_second = points.iter().any(|point| point.0.fract() != 0.0);
    Ok(Source { is_sub_second, longest_gap: longest_gap(&points), points, trace: None })
}

fn read_trace(load: &LoadFile, path: &Name, folder: &Path) -> Checked<Source> {
    let lengths = Duration::from_millis(1)..=limits::DURATION;
    let per = |per: &Name| match (per.value.as_str(), parse_duration(&per.value)) {
        ("row", _) => Ok(Per::Row),
        (_, Ok(time)) if lengths.contains(&time) => Ok(Per::Seconds(time.as_secs_f64())),
        (text, _) => Err(refuse(per, format!("`per` is `{text}`: write `row`, or a time such as 1s or 1m"))),
    };
    let every = load.every.as_ref().map(|every| time_within("every", every, lengths.clone())).transpose()?;
    let keys = Keys {
        column: load.column.as_deref(),
        per: load.per.as_ref().map(per).transpose()?,
        every: every.map(|every| every.as_secs_f64()),
        sum: load.sum.as_ref().is_some_and(|sum| sum.value),
    };
    let trace = trace::read(&folder.join(&path.value), keys)
        .map_err(|cause| refuse(path, format!("trace {}: {cause}", path.value)))?;
    let is_close = |[first, next]: &[Point; 2]| next.0 > first.0 && next.0 - first.0 < SUB_SECOND;
    Ok(Source {
        is_sub_second: trace.points.array_windows().any(is_close),
        longest_gap: trace.longest_gap,
        trace: Some((trace.per, trace.series)),
        points: trace.points,
    })
}

fn check_points(written: &[(Number, Number)]) -> Checked<Vec<Point>> {
    let mut points: Vec<Point> = Vec::new();
    for (second, rate) in written {
        let earliest = points.last().map_or(0.0, |point| point.0);
        if !(earliest..f64::INFINITY).contains(&second.value) {
            let cause = format!(
                "`points` must be in order of time, and second {} is before {earliest}",
                second.value
            );
            return Err(refuse(second, cause));
        }
        if rate.value < 0.0 {
            return Err(refuse(
                rate,
                format!("the rate at second {} is negative: {}", second.value, rate.value),
            ));
        }
        points.push((second.value, within("rps", rate, 0.0..=1e12)?));
    }
    Ok(points)
}
