//! Turns a `load` into a rate for each second of the run.

use std::path::Path;
use std::time::Duration;

use rand_distr::{Distribution, LogNormal};
use serde_saphyr::Spanned;

use super::check::{Checked, limits, refuse, seconds, time_within, within, within_or};
use super::file::{LoadFile, Number};
use super::read_trace;
use crate::Random;

/// A second, and the requests a second then.
pub(super) type Point = (f64, f64);

pub(super) fn rates(
    written: &Spanned<LoadFile>,
    run_seconds: u32,
    folder: &Path,
    mut random: Random,
) -> Checked<Vec<f64>> {
    let load = &written.value;
    let points = source(written, folder)?;
    let from = load.from.as_ref().map_or(0.0, |from| from.value.0.as_secs_f64());
    let speed = within_or("speed", &load.speed, 0.001..=100_000.0, 1.0)?;
    let period = match &load.repeat {
        Some(repeat) => {
            time_within("repeat", repeat, Duration::from_secs(1)..=limits::DURATION)?.as_secs_f64()
        }
        None => f64::INFINITY,
    };
    let read = |second| interpolate(&points, from + (f64::from(second) * speed) % period);
    let mut rates: Vec<f64> = (0..run_seconds).map(read).collect();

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

fn source(written: &Spanned<LoadFile>, folder: &Path) -> Checked<Vec<Point>> {
    let load = &written.value;
    match (&load.rps, &load.points, &load.trace) {
        (Some(rps), None, None) => Ok(vec![(0.0, within("rps", rps, 0.0..=limits::RPS)?)]),
        (None, Some(points), None) if !points.is_empty() => check_points(points),
        (None, None, Some(path)) => read_trace(&folder.join(&path.value), load.column.as_deref())
            .map_err(|cause| refuse(path, format!("trace {}: {cause}", path.value))),
        _ => Err(refuse(written, "`load` needs exactly one of `rps`, `points` (not empty) and `trace`")),
    }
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

/// Flat beyond the ends. Two points at one time make a step.
fn interpolate(points: &[Point], time: f64) -> f64 {
    let after = points.partition_point(|point| point.0 <= time);
    let (from, to) = (points[after.saturating_sub(1)], points[after.min(points.len() - 1)]);
    if to.0 > from.0 { from.1 + (to.1 - from.1) * (time - from.0) / (to.0 - from.0) } else { from.1 }
}
