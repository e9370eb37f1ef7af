//! One workload's page: why it has the replicas that it has.

use maud::{Markup, html};
use meshscale_core::Time;
use meshscale_core::parts::PodModel;

use super::chart::{Chart, Line};
use super::{badge, graph, page};
use crate::insight::{Detail, Origin, Row, Sample, clock, estimate, latency, rate, timestamp};

/// The capacity curve ends here, since it rises without bound.
const FULLEST_PERCENT: u32 = 95;

/// Several kinds may share a name.
pub fn workload(now: Time, details: &[Detail], rows: &[Row]) -> Markup {
    let body = html! {
        @if details.is_empty() { p { "The scaler sees no such workload. It may be gone, or its mode may be off." } }
        @for detail in details {
            p.verdict { (badge(&detail.row)) " " @if details.len() > 1 { (detail.row.workload.kind) ": " } (detail.decision) "." }
            @if let Some(trouble) = detail.further_trouble() { p.bad { (trouble) } }
            @for problem in &detail.problems { p.bad { (problem) } }
            @if let Some(estimate) = estimate([&detail.row]) { p.estimate { (estimate) } }
            div.halves { (charts(detail)) (capacity_curve(detail)) }
            div.halves {
                section {
                    h2 { "Numbers" }
                    table { @for (name, fact) in detail.facts() { tr { th scope="row" { (name) } td.wide { (fact) } } } }
                }
                section { h2 { "Decisions" } (timeline(detail)) }
            }
            (neighbours(&detail.row, rows))
        }
    };
    let title = details.first().map_or("No such workload".into(), |detail| detail.row.workload.to_string());
    page(now, &title, &html! {}, &body)
}

fn charts(Detail { samples, row, .. }: &Detail) -> Markup {
    let xs: Vec<f64> = samples.iter().map(|sample| sample.at.as_secs() as f64).collect();
    let line = |name: &str, style, value: &dyn Fn(&Sample) -> Option<f32>| Line {
        name: name.into(),
        style,
        is_stepped: false,
        ys: samples.iter().map(|sample| value(sample).map(f64::from)).collect(),
    };
    let x_label = |seconds| timestamp(Time::from_secs(seconds as u64)).strftime("%T").to_string();
    let chart = |title, y_label, lines| Chart { title, xs: &xs, x_label, y_label, lines, spot: None }.draw();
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
    let counts = counts.map(|line| Line { is_stepped: true, ..line });
    html! {
        (chart("Latency", latency, latencies))
        (chart("Load", rate, loads.into()))
        (chart("Replicas", |count| format!("{}", (count * 10.0).round() / 10.0), counts.into()))
    }
}

/// The learned model of one pod, and where on it the pods are now.
fn capacity_curve(Detail { decision, row, .. }: &Detail) -> Markup {
    let (evidence, title) = (&decision.evidence, "One pod's capacity");
    let (Some(workers), Some(capacity), Some(own_time)) =
        (evidence.workers, evidence.capacity_per_pod, evidence.own_time)
    else {
        return html! { figure.chart { figcaption { b { (title) } } p.faint { "Not learned yet: it needs traffic." } } };
    };
    let pod = PodModel { workers, hold_time: f64::from(workers) / capacity, wait_factor: 1.0 };
    let xs: Vec<f64> = (0..=FULLEST_PERCENT).map(|percent| capacity * f64::from(percent) / 100.0).collect();
    let time_at = |rate: f64| own_time + pod.wait(1, rate);
    let ys = xs.iter().map(|&rate| Some(time_at(rate))).collect();
    let bound = if evidence.capacity_is_lower_bound { "at least " } else { "" };
    let name = format!("mean own time; serves {bound}{}", rate(capacity));
    let spot = row.rate.filter(|_| row.ready > 0).map(|total| {
        let each = total / f64::from(row.ready);
        let shown = each.min(xs[FULLEST_PERCENT as usize]);
        (format!("now {}", rate(each)), shown, time_at(shown))
    });
    let lines = vec![Line { name, style: "blue", is_stepped: false, ys }];
    Chart { title, xs: &xs, x_label: rate, y_label: latency, lines, spot }.draw()
}

fn timeline(detail: &Detail) -> Markup {
    html! {
        @if detail.changes.is_empty() { p.faint { "None since this leader began." } }
        ol.timeline { @for change in &detail.changes {
            @let (class, origin) = match change.origin {
                Origin::Decided => ("good", "scaled"),
                Origin::Advised => ("blue", "advised"),
                Origin::Outside => ("busy", "set from outside"),
            };
            li class=(class) { b { (change.from) " → " (change.to) " " (origin) } " " time { (clock(change.at)) } p { (change.text) } }
        } }
    }
}

/// Its callers and callees, which stay readable however large the whole graph is.
fn neighbours(own: &Row, rows: &[Row]) -> Markup {
    let is_near = |row: &&Row| {
        row.workload == own.workload
            || row.callees.contains(&own.workload)
            || own.callees.contains(&row.workload)
    };
    let members: Vec<_> = rows.iter().filter(is_near).collect();
    html! { @if members.len() > 1 {
        h2 { "Callers and callees" }
        div.applications { (graph::draw(&members, members.len() > graph::ROOMY_UP_TO)) }
    } }
}
