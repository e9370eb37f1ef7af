//! A small line chart, with both axes from their first value to their last.

use maud::{Markup, html};

const SIZE: (f64, f64) = (540.0, 170.0);
const LEFT: f64 = 56.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 22.0;

pub struct Line {
    pub name: String,
    /// CSS classes.
    pub style: &'static str,
    /// Evenly spaced. A gap breaks the line.
    pub values: Vec<Option<f64>>,
}

pub fn draw(title: &str, [first, last]: [String; 2], label: fn(f64) -> String, lines: &[Line]) -> Markup {
    let highest = lines.iter().flat_map(|line| line.values.iter().flatten()).copied().fold(0.0, f64::max);
    // Even, so that half of it is a round number too.
    let step = 2.0 * 10f64.powf((highest / 2.0).max(1e-4).log10().floor());
    let top = step * (highest / step).ceil().max(1.0);
    let height_of = |value: f64| TOP + (1.0 - value / top) * (SIZE.1 - TOP - BOTTOM);
    let path = |values: &[Option<f64>]| -> String {
        let gap = (SIZE.0 - LEFT - 4.0) / (values.len().max(2) - 1) as f64;
        let points = values.iter().enumerate().filter_map(|(index, value)| {
            let (x, y) = (LEFT + gap * index as f64, height_of((*value)?));
            let follows_on = index > 0 && values[index - 1].is_some();
            Some(if follows_on { format!("L{x:.1} {y:.1}") } else { format!("M{x:.1} {y:.1}h0") })
        });
        points.collect()
    };
    html! {
        figure {
            figcaption { b { (title) } @for line in lines { span class=(line.style) { @if line.style.contains("dashed") { "╌ " } @else { "— " } (line.name) } } }
            svg viewBox={ "0 0 " (SIZE.0) " " (SIZE.1) } role="img" aria-label=(title) {
                @for value in [0.0, top / 2.0, top] {
                    path.rule d={ "M" (LEFT) " " (height_of(value)) "H" (SIZE.0) } {}
                    text x=(LEFT - 6.0) y=(height_of(value) + 4.0) text-anchor="end" { (label(value)) }
                }
                @for line in lines { path class=(line.style) d=(path(&line.values)) {} }
                text x=(LEFT) y=(SIZE.1 - 4.0) { (first) }
                text x=(SIZE.0) y=(SIZE.1 - 4.0) text-anchor="end" { (last) }
            }
        }
    }
}
