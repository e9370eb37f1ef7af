//! Cores against time outside the SLO: a line for each rival's frontier, and a point for each other strategy.

use maud::html;

use super::chart::{Axes, LEFT, Scale, TOP};
use super::{COLOURS, GREY, LEGEND_ROW, svg};
use crate::bench::Column;
use crate::{Promise, Totals};

const SIZE: (f64, f64) = (960.0, 420.0);
/// Percent outside. The scale is by the square root, which spreads out the small shares and still has a zero.
const TICKS: [f64; 11] = [0.0, 0.1, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 40.0, 70.0, 100.0];

pub fn frontier_plot(columns: &[Column], promise: Promise) -> String {
    let place = |totals: &Totals| (100.0 * (1.0 - totals.inside_slo), totals.cores_over_least);
    let points = |column: &Column| match &column.frontier {
        Some(frontier) => frontier.iter().map(|setting| place(&setting.totals)).collect(),
        None => vec![place(&column.totals)],
    };
    let series: Vec<Vec<_>> = columns.iter().map(points).collect();
    let all = || series.iter().flatten();
    let furthest = all().map(|point| point.0).fold(150.0 * promise.outside(), f64::max);
    let ticks = &TICKS[..=TICKS.partition_point(|&tick| tick < furthest).clamp(2, TICKS.len() - 1)];
    let axes = Axes::new(SIZE, Scale::Fitted, all().map(|point| point.1));
    let x = |percent: f64| axes.x((percent / ticks[ticks.len() - 1]).sqrt());
    let path = |points: &[(f64, f64)]| -> String {
        points.iter().map(|point| format!("{},{} ", x(point.0), axes.y(point.1))).collect()
    };
    let title =
        "Cores over the least possible, against the share of time outside the SLO. Dashed: the promise";
    let labels = ticks.iter().map(|&tick| (x(tick), format!("{tick}%")));
    let top = LEGEND_ROW * columns.len().div_ceil(3) as f64 + 10.0;

    // Past the last colour, hollow marks tell the strategies apart.
    let mark = |index: usize, (x, y): (f64, f64)| {
        let colour = COLOURS[index % COLOURS.len()];
        let radius = if columns[index].frontier.is_some() { 3 } else { 5 };
        let fill = if index < COLOURS.len() { colour } else { "none" };
        html! { circle cx=(x) cy=(y) r=(radius + 2 * usize::from(fill == "none")) fill=(fill) stroke=(colour) stroke-width="2" {} }
    };
    let content = html! {
        @for (index, column) in columns.iter().enumerate() {
            @let (x, y) = (LEFT + (index % 3) as f64 * 300.0, LEGEND_ROW * (index / 3 + 1) as f64);
            (mark(index, (x + 8.0, y - 4.0)))
            text x=(x + 22.0) y=(y) font-size="13" {
                @if column.frontier.is_some() { (column.strategy.trim_end_matches(":tuned")) ", frontier" } @else { (column.strategy) }
            }
        }
        g transform={ "translate(0 " (top) ")" } {
            (axes.draw(title, labels))
            @let promised = x(100.0 * promise.outside());
            line x1=(promised) x2=(promised) y1=(TOP) y2=(axes.bottom) stroke=(GREY) stroke-dasharray="5 3" {}
            @for (index, points) in series.iter().enumerate().rev() {
                polyline points=(path(points)) fill="none" stroke=(COLOURS[index % COLOURS.len()]) stroke-width="1.5" {}
                @for point in points { (mark(index, (x(point.0), axes.y(point.1)))) }
            }
        }
    };
    svg((SIZE.0, top + SIZE.1), title, content).into_string()
}
