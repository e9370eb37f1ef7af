//! Axes, and a line chart over a run's time, as SVG.

use maud::{Markup, html};

use crate::Scenario;

/// The margins around the plotting area.
pub(super) const LEFT: f64 = 52.0;
const RIGHT: f64 = 24.0;
pub(super) const TOP: f64 = 28.0;
const BOTTOM: f64 = 26.0;
const BAR_HEIGHT: f64 = 5.0;
/// Points are averaged so that each takes about this much width.
const PIXELS_PER_POINT: f64 = 1.5;
const TIME_STEPS: [u32; 14] =
    [1, 5, 15, 30, 60, 120, 300, 600, 1_800, 3_600, 10_800, 21_600, 86_400, 604_800];

/// Values at even steps through the run.
pub(super) struct Line {
    colour: &'static str,
    values: Vec<Option<f64>>,
    is_dashed: bool,
}

impl Line {
    pub fn new(colour: &'static str, values: Vec<Option<f64>>) -> Self {
        Self { colour, values, is_dashed: false }
    }

    pub fn dashed(self) -> Self {
        Self { is_dashed: true, ..self }
    }

    /// Means, each with its place in the run from 0 to 1.
    fn thinned(&self, points: f64) -> Vec<(f64, f64)> {
        let size = (self.values.len() as f64 / points).ceil().max(1.0) as usize;
        let mean = |(index, chunk): (usize, &[Option<f64>])| {
            let known = chunk.iter().flatten();
            let middle = ((index * size) as f64 + chunk.len() as f64 / 2.0) / self.values.len() as f64;
            Some((middle, known.clone().copied().reduce(|sum, value| sum + value)? / known.count() as f64))
        };
        self.values.chunks(size).enumerate().filter_map(mean).collect()
    }

    /// Where each stretch of values starts and ends, from 0 to 1.
    fn stretches(&self) -> Vec<(f64, f64)> {
        let mut end = 0.0;
        let stretch = |alike: &[Option<f64>]| {
            let start = end;
            end += alike.len() as f64 / self.values.len() as f64;
            alike[0].map(|_| (start, end))
        };
        self.values.chunk_by(|first, next| first.is_some() == next.is_some()).filter_map(stretch).collect()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Scale {
    /// From zero.
    Linear,
    /// Linear, around the values.
    Fitted,
    Logarithmic,
}

impl Scale {
    fn position(self, value: f64) -> f64 {
        match self {
            Self::Linear | Self::Fitted => value,
            Self::Logarithmic => value.max(0.01).log10(),
        }
    }

    /// Round numbers, the first and last of which enclose the values.
    fn ticks(self, lowest: f64, highest: f64) -> Vec<f64> {
        let round = |leads: &'static [f64]| {
            (-2..10).flat_map(move |power| leads.iter().map(move |lead| lead * 10f64.powi(power)))
        };
        match self {
            Self::Linear => {
                let step =
                    round(&[1.0, 2.0, 5.0]).find(|&step| step >= (highest / 5.0).max(1.0)).unwrap_or(highest);
                (0..=(highest / step) as u32 + 1).map(|index| f64::from(index) * step).collect()
            }
            Self::Fitted => {
                let lowest = lowest.min(highest);
                let step =
                    round(&[1.0, 2.0, 5.0]).find(|&step| step >= (highest - lowest) / 8.0).unwrap_or(highest);
                ((lowest / step) as u32..=(highest / step) as u32 + 1)
                    .map(|index| f64::from(index) * step)
                    .collect()
            }
            Self::Logarithmic => {
                let all: Vec<f64> =
                    round(if highest > 20.0 * lowest { &[1.0, 3.0] } else { &[1.0, 2.0, 5.0] }).collect();
                let below = |value| all.partition_point(|&tick| tick <= value).clamp(1, all.len() - 1) - 1;
                all[below(lowest.min(highest))..=below(highest) + 1].to_vec()
            }
        }
    }
}

/// A plotting area, and its vertical scale.
pub(super) struct Axes {
    right: f64,
    pub bottom: f64,
    scale: Scale,
    ticks: Vec<f64>,
}

impl Axes {
    pub fn new((width, height): (f64, f64), scale: Scale, values: impl Iterator<Item = f64> + Clone) -> Self {
        let ticks = scale.ticks(values.clone().fold(f64::INFINITY, f64::min), values.fold(0.0, f64::max));
        Self { right: width - RIGHT, bottom: height - BOTTOM, scale, ticks }
    }

    /// From 0 at the left to 1 at the right.
    pub fn x(&self, share: f64) -> f64 {
        tenths(LEFT + share * (self.right - LEFT))
    }

    pub fn y(&self, value: f64) -> f64 {
        let [lowest, highest, value] =
            [self.ticks[0], self.ticks[self.ticks.len() - 1], value].map(|value| self.scale.position(value));
        tenths(self.bottom - (value - lowest) / (highest - lowest) * (self.bottom - TOP))
    }

    /// The title, the grid, and labels at these places along the bottom.
    pub fn draw(&self, title: &str, labels: impl Iterator<Item = (f64, String)>) -> Markup {
        html! {
            text x=(LEFT) y="18" font-size="13" font-weight="600" { (title) }
            @for &tick in &self.ticks {
                line x1=(LEFT) x2=(self.right) y1=(self.y(tick)) y2=(self.y(tick)) stroke="#e4e7ec" {}
                text x=(LEFT - 6.0) y=(self.y(tick) + 4.0) text-anchor="end" { (tick as f32) }
            }
            @for (x, label) in labels {
                text x=(x) y=(self.bottom + 16.0) text-anchor="middle" { (label) }
            }
        }
    }
}

fn tenths(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}

pub(super) struct Chart {
    pub title: String,
    pub scale: Scale,
    pub lines: Vec<Line>,
    /// Each is drawn along the top, wherever it has a value.
    pub bars: Vec<Line>,
    pub seconds: u32,
    pub warmup_seconds: u32,
}

impl Chart {
    pub fn new(scenario: &Scenario, title: String, lines: Vec<Line>) -> Self {
        let Scenario { seconds, warmup_seconds, .. } = *scenario;
        Self { title, scale: Scale::Linear, lines, bars: Vec::new(), seconds, warmup_seconds }
    }

    pub fn draw(&self, (width, height): (f64, f64)) -> Markup {
        let points = (width - RIGHT - LEFT) / PIXELS_PER_POINT;
        let lines: Vec<_> = self.lines.iter().map(|line| line.thinned(points)).collect();
        let axes = Axes::new((width, height), self.scale, lines.iter().flatten().map(|point| point.1));
        let (x, y) = (|share| axes.x(share), |value| axes.y(value));
        let x_of_second = |second: u32| x(f64::from(second) / f64::from(self.seconds));
        let time_step = TIME_STEPS
            .into_iter()
            .find(|step| f64::from(self.seconds / step) < width / 70.0)
            .unwrap_or(self.seconds);
        let path = |points: &[(f64, f64)]| -> String {
            points.iter().map(|&(share, value)| format!("{},{} ", x(share), y(value))).collect()
        };
        let label = |second| (x_of_second(second), time_label(second, time_step));
        html! {
            rect x=(LEFT) y=(TOP) width=(tenths(x_of_second(self.warmup_seconds) - LEFT)) height=(axes.bottom - TOP) fill="#f2f4f7" {}
            (axes.draw(&self.title, (0..=self.seconds).step_by(time_step as usize).map(label)))
            // The first strategy is drawn last, so that it lies on top.
            @for (line, points) in self.lines.iter().zip(&lines).rev() {
                polyline points=(path(points)) fill="none" stroke=(line.colour) stroke-width="1.5"
                    stroke-linejoin="round" stroke-dasharray=[line.is_dashed.then_some("5 3")] {}
            }
            @for (row, bar) in self.bars.iter().enumerate() {
                @for (start, end) in bar.stretches() {
                    rect x=(x(start)) y=(TOP + row as f64 * (BAR_HEIGHT + 1.0)) width=(tenths(x(end) - x(start)).max(1.0))
                        height=(BAR_HEIGHT) fill=(bar.colour) {}
                }
            }
        }
    }
}

fn time_label(second: u32, step: u32) -> String {
    let units = [(86_400, "d"), (3_600, "h"), (60, "min")];
    let (size, unit) = units.into_iter().find(|unit| step.is_multiple_of(unit.0)).unwrap_or((1, "s"));
    format!("{} {unit}", second / size)
}
