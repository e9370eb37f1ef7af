//! The first page: what needs attention, each application's calls, and the table of `status`.

use maud::{Markup, html};
use meshscale_core::Time;

use super::{Tone, badge, graph, layout, link, page};
use crate::insight::{COLUMNS, Row, estimate, pauses};

const SHOWN_TROUBLES: usize = 8;

pub fn overview(now: Time, rows: &[Row]) -> Markup {
    let tools = html! {
        input #filter type="search" placeholder="Filter by name or state  ( / )" aria-label="Filter by name or state";
        a href="#workloads" { "Skip to the table" }
    };
    let body = html! {
        ul.tiles { @for tone in Tone::ALL {
            @let count = rows.iter().filter(|row| Tone::of(row) == tone).count();
            li class=(if count > 0 { tone.class } else { "faint" }) { b { (count) } " " (tone.mark) " " (tone.meaning) }
        } }
        @if let Some(estimate) = estimate(rows) { p.estimate { (estimate) } }
        @for sentence in pauses(rows) { p.busy { (sentence) } }
        (troubles(rows))
        h2 { "Calls" }
        (applications(rows))
        h2 #workloads tabindex="-1" { "Workloads" }
        (table(rows))
    };
    page(now, "All workloads", &tools, &body)
}

fn troubles(rows: &[Row]) -> Markup {
    let mut troubled: Vec<_> = rows.iter().filter_map(|row| Some((row, row.trouble.as_ref()?))).collect();
    troubled.sort_by_key(|(row, _)| row.state as u8);
    html! { @if !troubled.is_empty() {
        h2 { "Needs attention" }
        table #troubles { @for (row, trouble) in troubled.iter().take(SHOWN_TROUBLES) {
            tr { th scope="row" { (link("trouble", &row.workload)) } td { (badge(row)) } td.wide { (trouble) } }
        } }
        @if troubled.len() > SHOWN_TROUBLES {
            p.faint { (troubled.len() - SHOWN_TROUBLES) " more: filter by “trouble” to list them all." }
        }
    } }
}

/// Those in trouble come first. A workload that neither calls nor is called is only in the table.
fn applications(rows: &[Row]) -> Markup {
    let mut applications = layout::applications(rows);
    applications.sort_by_key(|members| members.iter().all(|row| row.trouble.is_none()));
    let is_crowded = applications.iter().map(Vec::len).sum::<usize>() > graph::ROOMY_UP_TO;
    html! {
        @if applications.is_empty() { p.faint { "No call between services has been seen yet." } }
        div.applications { @for members in &applications { (graph::draw(members, is_crowded)) } }
    }
}

fn table(rows: &[Row]) -> Markup {
    html! { div #table.scroll { table.numbers {
        thead { tr { th { "NAME" } @for column in COLUMNS { th { (column) } } } }
        tbody { @for row in rows {
            @let [cells @ .., _] = row.cells();
            tr data-words=(graph::words(row)) {
                th scope="row" { (link("row", &row.workload)) }
                @for cell in cells { td { (cell) } }
                td { (badge(row)) }
            }
        } }
    } } }
}
