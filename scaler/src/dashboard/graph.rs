//! One application's call graph, drawn left to right from its entries.

use maud::{Markup, html};

use super::{Tone, address, element_id, layout};
use crate::insight::{Row, latency, rate};

/// With more workloads than this on a page, each is only a name and a mark.
pub const ROOMY_UP_TO: usize = 24;
/// A large graph is folded to this many columns, and no tier is split below this many lines.
const COLUMNS: usize = 9;
const LINES: usize = 12;
/// A wider graph scrolls, since shrinking it to the page would make its text too small.
const WIDEST_FITTED: f64 = 1_700.0;
const MARGIN: f64 = 8.0;

/// In pixels.
struct Size {
    node: (f64, f64),
    cell: (f64, f64),
    name_chars: usize,
}

const ROOMY: Size = Size { node: (184.0, 62.0), cell: (232.0, 80.0), name_chars: 19 };
const CROWDED: Size = Size { node: (126.0, 20.0), cell: (152.0, 25.0), name_chars: 14 };

pub fn draw(members: &[&Row], is_crowded: bool) -> Markup {
    let size = if is_crowded { CROWDED } else { ROOMY };
    let callees = layout::callees(members);
    let columns = fold(layout::tiers(&callees, members.len() > ROOMY_UP_TO));
    let lines = columns.iter().map(Vec::len).max().unwrap_or(0);
    let mut corners = vec![(0.0, 0.0); members.len()];
    for (column, indices) in columns.iter().enumerate() {
        for (line, &index) in indices.iter().enumerate() {
            let line = line as f64 + (lines - indices.len()) as f64 / 2.0;
            corners[index] = (MARGIN + column as f64 * size.cell.0, MARGIN + line * size.cell.1);
        }
    }
    let width = 2.0 * MARGIN + (columns.len() as f64 - 1.0) * size.cell.0 + size.node.0;
    let height = MARGIN + lines as f64 * size.cell.1;
    let entry = &members[columns[0][0]].workload;
    let is_dense = callees.iter().map(Vec::len).sum::<usize>() > 2 * ROOMY_UP_TO;
    html! { figure.graph.dense[is_dense].crowded[is_crowded] {
        figcaption { b { (entry) } span.faint { (members.len()) " workloads" } }
        div.scroll id=(element_id("graph", entry)) {
            svg.fitted[width <= WIDEST_FITTED] width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } role="group" aria-label={ "The calls from " (entry) } {
                @for (from, callees) in callees.iter().enumerate() { @for &to in callees {
                    path.call data-from=(from) data-to=(to) d=(curve(corners[from], corners[to], &size)) {}
                } }
                @for &index in columns.iter().flatten() { (node(members[index], index, corners[index], &size)) }
            }
        }
    } }
}

/// A tier that is too tall takes several columns, and thin ones of a graph that is too wide share one.
fn fold(tiers: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
    let count: usize = tiers.iter().map(Vec::len).sum();
    if count > ROOMY_UP_TO && tiers.len() >= COLUMNS {
        return tiers.concat().chunks(count.div_ceil(COLUMNS)).map(<[_]>::to_vec).collect();
    }
    let fits = |lines: &usize| tiers.iter().map(|tier| tier.len().div_ceil(*lines)).sum::<usize>() <= COLUMNS;
    let lines = (LINES..count).find(fits).unwrap_or(count);
    let columns = tiers.iter().flat_map(|tier| tier.chunks(tier.len().div_ceil(tier.len().div_ceil(lines))));
    columns.map(<[_]>::to_vec).collect()
}

/// A call that skips a column, or leads back, bows so as not to hide behind the workloads in between.
fn curve(from: (f64, f64), to: (f64, f64), Size { node, cell, .. }: &Size) -> String {
    let (x, y, to_x, to_y) = (from.0 + node.0, from.1 + node.1 / 2.0, to.0 - 2.0, to.1 + node.1 / 2.0);
    let reach = ((to_x - x) / 2.0).clamp(cell.0 - node.0, cell.0) * if to_x > x { 0.6 } else { 1.0 };
    let is_next = (0.0..cell.0).contains(&(to_x - x));
    let bow = if is_next || (to_y - y).abs() > cell.1 { 0.0 } else { 0.7 * cell.1 };
    format!(
        "M{x:.0} {y:.0}C{:.0} {:.0} {:.0} {:.0} {to_x:.0} {to_y:.0}",
        x + reach,
        y + bow,
        to_x - reach,
        to_y + bow
    )
}

fn node(row: &Row, index: usize, (x, y): (f64, f64), size: &Size) -> Markup {
    let (tone, name) = (Tone::of(row), &row.workload.name);
    let is_cut = name.chars().count() > size.name_chars;
    // Names that are cut often differ only in their ends.
    let shown = if is_cut {
        let chars: Vec<_> = name.chars().collect();
        [&chars[..size.name_chars - 5], &['…'], &chars[chars.len() - 4..]].concat().into_iter().collect()
    } else {
        name.to_string()
    };
    let counts = if row.target == row.replicas {
        row.replicas.to_string()
    } else {
        format!("{} → {}", row.replicas, row.target)
    };
    let state = format!("{} · {counts} {}", row.state, if counts == "1" { "pod" } else { "pods" });
    let traffic: Vec<_> =
        row.rate.map(rate).into_iter().chain(row.p90.map(|p90| format!("P90 {}", latency(p90)))).collect();
    html! {
        a id=(element_id("node", &row.workload)) href=(address(&row.workload)) class=(tone.class) data-node=(index) data-words=(words(row)) {
            title { (row.workload) ": " (state) @if let Some(trouble) = &row.trouble { "; " (trouble) } }
            rect x=(x) y=(y) width=(size.node.0) height=(size.node.1) rx="5" {}
            @if size.node == ROOMY.node {
                text.name x=(x + 10.0) y=(y + 19.0) { (shown) }
                text.state x=(x + 10.0) y=(y + 37.0) { (tone.mark) " " (state) }
                text x=(x + 10.0) y=(y + 53.0) { (traffic.join(" · ")) }
            } @else {
                text.state.small x=(x + 5.0) y=(y + 14.0) { (tone.mark) " " tspan { (shown) } }
            }
        }
    }
}

/// What the filter looks through.
pub fn words(row: &Row) -> String {
    format!("{} {} {}", row.workload, row.states(), Tone::of(row).meaning).to_lowercase()
}

/// Drawn once on a page, for all of its graphs.
pub fn arrowhead() -> Markup {
    html! { svg width="0" height="0" aria-hidden="true" {
        marker #arrow viewBox="0 0 6 6" refX="5" refY="3" markerWidth="7" markerHeight="7" markerUnits="userSpaceOnUse" orient="auto" {
            path d="M0 0L6 3L0 6z" {}
        }
    } }
}
