//! A rate over time, from points, as a run reads it.

/// A second, and the requests a second then.
pub(crate) type Point = (f64, f64);

/// Flat beyond the ends. Two points at one time make a step.
pub(super) fn interpolate(points: &[Point], time: f64) -> f64 {
    let after = points.partition_point(|point| point.0 <= time);
    let (from, to) = (points[after.saturating_sub(1)], points[after.min(points.len() - 1)]);
    if to.0 > from.0 { from.1 + (to.1 - from.1) * (time - from.0) / (to.0 - from.0) } else { from.1 }
}

pub(super) fn longest_gap(points: &[Point]) -> f64 {
    points.array_windows().map(|[first, next]| next.0 - first.0).fold(0.0, f64::max)
}

#[derive(Debug)]
pub(crate) struct Curve {
    points: Vec<Point>,
    /// By point, the requests since the first.
    totals: Vec<f64>,
    pub(super) highest: f64,
    from: f64,
    speed: f64,
    /// Infinite if it does not repeat.
    period: f64,
}

impl Curve {
    pub(super) fn new(points: Vec<Point>, from: f64, speed: f64, period: f64) -> Self {
        let areas = points.array_windows().map(|[first, next]| (next.0 - first.0) * (first.1 + next.1) / 2.0);
        let totals = [0.0].into_iter().chain(areas).scan(0.0, |total, area| {
            *total += area;
            Some(*total)
        });
        let highest = points.iter().map(|point| point.1).fold(0.0, f64::max);
        Self { totals: totals.collect(), points, highest, from, speed, period }
    }

    /// From the first point to the last.
    pub(super) fn span(&self) -> f64 {
        self.points[self.points.len() - 1].0 - self.points[0].0
    }

    /// Over its span.
    pub(super) fn mean(&self) -> f64 {
        if self.span() > 0.0 { self.totals[self.totals.len() - 1] / self.span() } else { self.highest }
    }

    /// At a time of the run.
    pub(super) fn at(&self, second: f64) -> f64 {
        interpolate(&self.points, self.from + (second * self.speed) % self.period)
    }

    /// Over one second of the run.
    pub(super) fn mean_in(&self, second: f64) -> f64 {
        let since_start = |second: f64| {
            let (rounds, rest) =
                ((second * self.speed).div_euclid(self.period), (second * self.speed) % self.period);
            let round =
                if rounds > 0.0 { self.total(self.from + self.period) - self.total(self.from) } else { 0.0 };
            rounds * round + self.total(self.from + rest)
        };
        ((since_start(second + 1.0) - since_start(second)) / self.speed).max(0.0)
    }

    /// The requests from the first point to a time of the points' own.
    fn total(&self, time: f64) -> f64 {
        let last = self.points.partition_point(|point| point.0 <= time).saturating_sub(1);
        let (since, rate) = self.points[last];
        self.totals[last] + (time - since) * (rate + interpolate(&self.points, time)) / 2.0
    }
}

/// Where in each second the requests fall, for a load that changes within one.
#[derive(Debug)]
pub(crate) struct WithinSeconds {
    pub(super) curve: Curve,
    /// By second of the run.
    pub(super) means: Vec<f64>,
}

impl WithinSeconds {
    /// The rate at a time of the run, over the mean of that second.
    pub fn factor(&self, time: f64) -> f64 {
        self.over_mean(self.curve.at(time), time as usize)
    }

    /// No factor in that second is higher.
    pub fn highest_factor(&self, second: usize) -> f64 {
        self.over_mean(self.curve.highest, second)
    }

    fn over_mean(&self, rate: f64, second: usize) -> f64 {
        if self.means[second] > 0.0 { rate / self.means[second] } else { 0.0 }
    }
}
