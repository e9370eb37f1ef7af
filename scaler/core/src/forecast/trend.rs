//! Finds a ramp in the last seconds of load, and tells it from noise and from a step.

use std::collections::VecDeque;

const SPANS: [usize; 7] = [8, 11, 15, 20, 28, 40, 60];
/// A slope must be this many standard errors.
const SIGNIFICANT: f64 = 3.5;
/// A ramp is expected to go on for this multiple of the time that it has lasted.
const PERSISTENCE: f64 = 1.8;
/// A line still fits when this many of its seconds came before or after the ramp.
const UNSURE_SECONDS: f64 = 4.0;
/// A line counts in full if it fits as well as a step, and not at all if worse by this many variances.
const WORST_FIT: f64 = 5.0;
/// Reports come at different moments, so a step is smeared over this many seconds.
const STEP_SECONDS: usize = 2;

#[derive(Clone, Debug, Default)]
pub(super) struct Trend {
    /// Newest first.
    rates: VecDeque<f64>,
    /// With how far each is believed.
    ramps: Vec<(Line, f64)>,
}

#[derive(Clone, Copy, Debug)]
struct Line {
    seconds: f64,
    latest: f64,
    slope: f64,
    slope_error: f64,
    squared_residuals: f64,
}

impl Trend {
    /// `dispersion` is a second's variance over its mean: 1 for Poisson arrivals.
    pub fn add(&mut self, rate: f64, dispersion: f64) {
        self.rates.push_front(rate);
        self.rates.truncate(SPANS[SPANS.len() - 1]);
        let rates = &*self.rates.make_contiguous();
        let ramp = |span: usize| {
            let rates = rates.get(..span)?;
            let (line, newer) = (fit(rates, dispersion), fit(&rates[..span / 2], dispersion));
            let is_going_on = newer.slope > line.slope - 2.0 * newer.slope_error;
            let is_ramp = line.slope > SIGNIFICANT * line.slope_error && is_going_on;
            let line = is_ramp.then_some(line)?;
            let worse = (line.squared_residuals - best_step(rates)) / (dispersion * line.latest.max(1.0));
            (worse < WORST_FIT).then(|| (line, (1.0 - worse / WORST_FIT).min(1.0)))
        };
        self.ramps = SPANS.into_iter().filter_map(ramp).collect();
    }

    /// The rate `lead` seconds ahead, if it is on a ramp.
    pub fn ahead(&self, lead: u32) -> Option<f64> {
        let end = |(line, belief): &(Line, f64)| {
            let seconds = f64::from(lead).min(PERSISTENCE * (line.seconds - UNSURE_SECONDS));
            line.latest + belief * (line.slope - line.slope_error) * seconds
        };
        self.ramps.iter().map(end).reduce(f64::max)
    }
}

fn fit(rates: &[f64], dispersion: f64) -> Line {
    let seconds = rates.len() as f64;
    let (middle, spread) = ((seconds - 1.0) / 2.0, seconds * (seconds * seconds - 1.0) / 12.0);
    let mean = rates.iter().sum::<f64>() / seconds;
    let slope = (0..).zip(rates).map(|(age, rate)| (middle - f64::from(age)) * rate).sum::<f64>() / spread;
    Line {
        seconds,
        latest: mean + slope * middle,
        slope,
        slope_error: (dispersion * mean.max(1.0) / spread).sqrt(),
        squared_residuals: scatter(rates) - slope * slope * spread,
    }
}

/// The squared residuals of the single step that fits best.
fn best_step(rates: &[f64]) -> f64 {
    (0..=rates.len() - STEP_SECONDS)
        .map(|at| scatter(&rates[..at]) + scatter(&rates[at + STEP_SECONDS..]))
        .fold(f64::MAX, f64::min)
}

fn scatter(rates: &[f64]) -> f64 {
    let mean = rates.iter().sum::<f64>() / rates.len().max(1) as f64;
    rates.iter().map(|rate| (rate - mean).powi(2)).sum()
}
