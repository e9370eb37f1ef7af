//! The dashboard: plain HTML and SVG, with no script and nothing to fetch.

mod chart;
mod graph;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use meshscale_core::WorkloadId;
use meshscale_core::parts::PodModel;

use self::chart::Line;
use crate::insight::{COLUMNS, Detail, Row, Sample, State, clock, estimate, latency, rate};

pub const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
/// The query that stops a page from refreshing, which would move a keyboard's focus.
pub const STILL: &str = "still";
const REFRESH_SECONDS: u32 = 5;

pub fn overview(rows: &[Row], is_still: bool) -> Markup {
    let in_trouble = rows.iter().filter(|row| tone(row.state) == "bad").count();
    let body = html! {
        p { (rows.len()) " workloads, " (in_trouble) " in trouble. " (estimate(rows).unwrap_or_default()) }
        h2 { "Calls" }
        (graph::draw(rows))
        h2 { "Workloads" }
        table {
            thead { tr { th { "NAME" } @for column in COLUMNS { th { (column) } } } }
            tbody { @for row in rows {
                @let [cells @ .., state] = row.cells();
                tr {
                    th scope="row" { a href=(link(&row.workload)) { (row.workload) } }
                    @for cell in cells { td { (cell) } }
                    td class=(tone(row.state)) { (state) }
                }
            } }
        }
    };
    page("All workloads", is_still, &body)
}

/// Several kinds may share a name.
pub fn workload(details: &[Detail], is_still: bool) -> Markup {
    let body = html! { @for detail in details {
        h2 { (detail.row.workload.kind) " is " span class=(tone(detail.row.state)) { (format!("{:?}", detail.row.state)) } }
        p { (detail.decision) "." }
        div.charts { (charts(detail)) (capacity_curve(detail).unwrap_or_default()) }
        h2 { "Numbers" }
        table { @for (name, fact) in detail.facts() { tr { th scope="row" { (name) } td { (fact) } } } }
        h2 { "Latest changes" }
        @if detail.changes.is_empty() { p.note { "This leader has decided on none." } }
        table { @for change in &detail.changes { tr { td { time { (clock(change.at)) } } td { (change.text) } } } }
    } };
    page(
        &details.first().map_or("No such workload".into(), |detail| detail.row.workload.to_string()),
        is_still,
        &body,
    )
}

fn charts(Detail { samples, row, .. }: &Detail) -> Markup {
    let line = |name: &str, style, value: &dyn Fn(&Sample) -> Option<f32>| Line {
        name: name.into(),
        style,
        values: samples.iter().map(|sample| value(sample).map(f64::from)).collect(),
    };
    let ends =
        || [samples.first(), samples.last()].map(|sample| sample.map(|it| clock(it.at)).unwrap_or_default());
    let slo = row.slos.first();
    let mut latencies =
        vec![line(&format!("P{}", slo.map_or(90.0, |slo| slo.percentile)), "blue", &|it| it.latency)];
    latencies.extend(slo.map(|slo| line("SLO", "bad dashed", &|_| Some(slo.latency.as_secs_f32()))));
    let loads = [
        line("measured", "blue", &|it| it.rate),
        line("forecast, with margin", "busy dashed", &|it| it.planned_rate),
    ];
    let counts = [
        line("set", "blue", &|it| Some(it.replicas as f32)),
        line("wanted", "busy dashed", &|it| Some(it.target as f32)),
    ];
    html! {
        (chart::draw("Latency", ends(), latency, &latencies))
        (chart::draw("Load", ends(), rate, &loads))
        (chart::draw("Replicas", ends(), |count| format!("{}", (count * 10.0).round() / 10.0), &counts))
    }
}

/// The learned model of one pod, up to 95% of its capacity.
fn capacity_curve(detail: &Detail) -> Option<Markup> {
    let evidence = &detail.decision.evidence;
    let (workers, capacity, own_time) = (evidence.workers?, evidence.capacity_per_pod?, evidence.own_time?);
    let pod = PodModel { workers, hold_time: f64::from(workers) / capacity, wait_factor: 1.0 };
    let values = (0..=95).map(|percent| Some(own_time + pod.wait(1, capacity * f64::from(percent) / 100.0)));
    let line =
        Line { name: "mean own time, by the queueing model".into(), style: "blue", values: values.collect() };
    Some(chart::draw("One pod's capacity", [0.0, 0.95 * capacity].map(rate), latency, &[line]))
}

fn page(title: &str, is_still: bool, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if !is_still { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
                link rel="icon" href="data:,";
                title { (title) " · meshscale" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 { a href="/" { "meshscale" } " / " (title) }
                    @if is_still { a href="?" { "Refresh every " (REFRESH_SECONDS) " s" } } @else { a href={ "?" (STILL) } { "Stop refreshing" } }
                }
                main { (body) }
            }
        }
    }
}

fn link(id: &WorkloadId) -> String {
    format!("/workloads/{id}")
}

fn tone(state: State) -> &'static str {
    match state {
        State::BadAnnotation | State::MissingSlo => "bad",
        State::Paused | State::Scaling | State::Held | State::Learning => "busy",
        State::NoData | State::NoSlo => "faint",
        State::Advising => "blue",
        State::Steady => "good",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_of_three_hundred_services_is_drawn_whole_with_their_names_as_text() {
        let id = |index: usize| WorkloadId::deployment("shop", &format!("\"><script>{}", index % 300));
        let row = |index| {
            let row = serde_json::json!({
                "workload": id(index), "mode": "auto", "slos": [], "replicas": 1, "target": 1, "state": "Steady",
                "callees": [id(index + 1), id(index * 7)],
            });
            serde_json::from_value(row).unwrap()
        };
        let page = overview(&(0..300).map(row).collect::<Vec<_>>(), false).into_string();
        assert_eq!((page.matches("<rect").count(), page.matches("class=\"call\"").count()), (300, 600));
        assert!(!page.contains("<script") && page.contains("&quot;&gt;&lt;script&gt;299"));
    }
}
