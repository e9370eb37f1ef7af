//! A small line chart, whose vertical axis starts at zero.

use maud::{Markup, html};

const SIZE: (f64, f64) = (560.0, 170.0);
const LEFT: f64 = 56.0;
const RIGHT: f64 = 8.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 22.0;

pub struct Chart<'a> {
    pub title: &'a str,
    /// Shared by all lines, in rising order.
    pub xs: &'a [f64],
    pub x_label: fn(f64) -> String,
    pub y_label: fn(f64) -> String,
    pub lines: Vec<Line>,
    /// Marked with a dot and named in the legend, in place of each line's last value.
    pub spot: Option<(String, f64, f64)>,
}

pub struct Line {
    pub name: String,
    /// CSS classes.
    pub style: &'static str,
    /// A value holds until the next, as a count does.
    pub is_stepped: bool,
    /// A gap breaks the line.
    pub ys: Vec<Option<f64>>,
}

impl Chart<'_> {
    pub fn draw(&self) -> Markup {
        let (first, last) = (self.xs.first().copied().unwrap_or(0.0), self.xs.last().copied().unwrap_or(0.0));
        let top = round_up(
            self.lines.iter().flat_map(|line| line.ys.iter().flatten()).copied().fold(0.0, f64::max),
        );
        let across = |x: f64| LEFT + (x - first) / (last - first).max(1e-9) * (SIZE.0 - LEFT - RIGHT);
        let up = |y: f64| TOP + (1.0 - y / top) * (SIZE.1 - TOP - BOTTOM);
        let strip = (SIZE.0 - LEFT - RIGHT) / self.xs.len().saturating_sub(1).max(1) as f64;
        let summary = format!("{}: {}", self.title, self.reading(self.xs.len().wrapping_sub(1)));
        html! { figure.chart {
            figcaption {
                b { (self.title) }
                @for line in &self.lines { span class=(line.style) {
                    i {} (line.name)
                    @if let (None, Some(Some(y))) = (&self.spot, line.ys.last()) { " " ((self.y_label)(*y)) }
                } }
                @if let Some((name, ..)) = &self.spot { span.busy { "● " (name) } }
            }
            svg viewBox={ "0 0 " (SIZE.0) " " (SIZE.1) } role="img" aria-label=(summary) {
                @for y in [0.0, top / 2.0, top] {
                    path.rule d={ "M" (LEFT) " " (up(y)) "H" (SIZE.0 - RIGHT) } {}
                    text x=(LEFT - 6.0) y=(up(y) + 4.0) text-anchor="end" { ((self.y_label)(y)) }
                }
                @for (x, anchor) in [(first, "start"), (first.midpoint(last), "middle"), (last, "end")] {
                    @if last > first { text x=(across(x)) y=(SIZE.1 - 4.0) text-anchor=(anchor) { ((self.x_label)(x)) } }
                }
                @for line in self.lines.iter().rev() { path class=(line.style) d=(line.path(self.xs, across, up)) {} }
                @if let Some((_, x, y)) = self.spot { circle.busy cx=(across(x)) cy=(up(y)) r="5" {} }
                @for (index, &x) in self.xs.iter().enumerate() {
                    rect.strip x=(format!("{:.1}", across(x) - strip / 2.0)) y=(TOP) width=(format!("{strip:.1}")) height=(SIZE.1 - TOP - BOTTOM) {
                        title { (self.reading(index)) }
                    }
                }
            }
        } }
    }

    fn reading(&self, index: usize) -> String {
        let values = self
            .lines
            .iter()
            .filter_map(|line| Some(format!("{} {}", line.name, (self.y_label)((*line.ys.get(index)?)?))));
        self.xs
            .get(index)
            .map(|&x| (self.x_label)(x))
            .into_iter()
            .chain(values)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Line {
    fn path(&self, xs: &[f64], across: impl Fn(f64) -> f64, up: impl Fn(f64) -> f64) -> String {
        let points = xs.iter().zip(&self.ys).enumerate().filter_map(|(index, (&x, &y))| {
            let (x, y) = (across(x), up(y?));
            Some(match (index > 0 && self.ys[index - 1].is_some(), self.is_stepped) {
                (false, _) => format!("M{x:.1} {y:.1}h0"),
                (true, false) => format!("L{x:.1} {y:.1}"),
                (true, true) => format!("H{x:.1}V{y:.1}"),
            })
        });
        points.collect()
    }
}

/// The next number up whose half is round too.
fn round_up(value: f64) -> f64 {
    let step = 2.0 * 10f64.powf((value / 2.0).max(1e-4).log10().floor());
    if value > 0.0 { step * (value / step).ceil().max(1.0) } else { 2.0 }
}
