//! The call graph, drawn left to right from each entry.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use maud::{Markup, html};
use meshscale_core::WorkloadId;

use super::{link, tone};
use crate::insight::Row;

const BOX: (usize, usize) = (190, 48);
const CELL: (usize, usize) = (240, 62);
const NAME_CHARS: usize = 21;

/// Only workloads that call or are called; the table has the rest.
pub fn draw(rows: &[Row]) -> Markup {
    let places = lay_out(rows);
    let corner = |id| places.get(id).map(|(column, line)| (2 + column * CELL.0, 2 + line * CELL.1));
    let (columns, lines) =
        places.values().fold((0, 0), |most, place| (most.0.max(place.0 + 1), most.1.max(place.1 + 1)));
    let calls = rows
        .iter()
        .flat_map(|row| row.callees.iter().filter_map(|callee| corner(&row.workload).zip(corner(callee))));
    html! {
        @if places.is_empty() {
            p.note { "No call between services has been seen yet." }
        } @else {
            div.scroll { svg width=(columns * CELL.0 - (CELL.0 - BOX.0) + 4) height=(lines * CELL.1) role="group" aria-label="The call graph" {
                @for ((x, y), (to_x, to_y)) in calls {
                    @let (x, y, to_y) = (x + BOX.0, y + BOX.1 / 2, to_y + BOX.1 / 2);
                    path.call d={ "M" (x) " " (y) "C" (x + 25) " " (y) " " (to_x.saturating_sub(25)) " " (to_y) " " (to_x) " " (to_y) } {}
                }
                @for (row, (x, y)) in rows.iter().filter_map(|row| Some((row, corner(&row.workload)?))) {
                    @let name = &row.workload.name;
                    a href=(link(&row.workload)) class=(tone(row.state)) {
                        title { (row.workload) }
                        rect x=(x) y=(y) width=(BOX.0) height=(BOX.1) rx="6" {}
                        text.name x=(x + 10) y=(y + 20) { (name.chars().take(NAME_CHARS).collect::<String>()) @if name.len() > NAME_CHARS { "…" } }
                        text.state x=(x + 10) y=(y + 38) { (format!("{:?}", row.state)) " · " (row.replicas) @if row.target != row.replicas { " → " (row.target) } }
                    }
                }
            } }
        }
    }
}

/// Each workload's column and line. An entry and what it reaches first make one band, breadth first.
fn lay_out(rows: &[Row]) -> BTreeMap<&WorkloadId, (usize, usize)> {
    let by_id: BTreeMap<_, _> = rows.iter().map(|row| (&row.workload, row)).collect();
    let called: BTreeSet<_> = rows.iter().flat_map(|row| &row.callees).collect();
    let mut callers: Vec<_> = rows.iter().filter(|row| !row.callees.is_empty()).collect();
    // A loop of calls has no entry, so those that are called get their turn too.
    callers.sort_by_key(|row| called.contains(&row.workload));
    let (mut places, mut top) = (BTreeMap::new(), 0);
    for entry in callers {
        let (mut heights, mut waiting) = (BTreeMap::new(), VecDeque::from([(entry, 0)]));
        while let Some((row, column)) = waiting.pop_front() {
            places.entry(&row.workload).or_insert_with(|| {
                waiting
                    .extend(row.callees.iter().filter_map(|callee| Some((*by_id.get(callee)?, column + 1))));
                let height = heights.entry(column).and_modify(|height| *height += 1).or_insert(1);
                (column, top + *height - 1)
            });
        }
        top += heights.into_values().max().unwrap_or(0);
    }
    places
}
