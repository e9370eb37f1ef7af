//! Results for people: tables, SVG plots, and one self-contained page.

mod chart;
mod frontier;
mod tables;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{Outcome, Point, Scenario};
use chart::{Chart, Line, Scale};
pub use frontier::frontier_plot;
use tables::percent_inside;
pub use tables::{SCORE_EXPLAINED, Table, bench_remarks, bench_tables, score_table};

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const GREY: &str = "#667085";
const WIDE: (f64, f64) = (960.0, 190.0);
const SMALL: (f64, f64) = (470.0, 150.0);
const LEGEND_ROW: f64 = 20.0;

/// Such as `6 services, 50m scored, frontend p90 < 250ms`.
pub fn summary(scenario: &Scenario) -> String {
    let scored = humantime::format_duration(std::time::Duration::from_secs(scenario.scored_seconds().into()));
    let slos = scenario
        .entries
        .iter()
        .map(|entry| format!("{} {}", scenario.services[entry.service].name, entry.slo));
    let count = scenario.services.len();
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} service{plural}, {scored} scored, {}", slos.collect::<Vec<_>>().join(", "))
}

/// Load, latency against each SLO, and cores, as one SVG document.
pub fn plot(scenario: &Scenario, outcomes: &[Outcome]) -> String {
    overview(scenario, outcomes).into_string()
}

pub fn page(scenario: &Scenario, outcomes: &[Outcome]) -> String {
    let table = score_table(outcomes);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (scenario.name) " · meshscale simulate" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (scenario.name) }
                p { (summary(scenario)) }
                div.scores { table {
                    thead { tr { @for heading in &table.header { th { (heading) } } } }
                    tbody { @for row in &table.rows { tr { @for cell in row { td { (cell) } } } } }
                } }
                p { (SCORE_EXPLAINED) " The shaded warm-up is not scored." }
                (overview(scenario, outcomes))
                h2 { "Replicas by service" }
                (svg((WIDE.0, legend_height(outcomes)), "Legend", legend(outcomes)))
                div.services {
                    @for (index, service) in scenario.services.iter().enumerate() {
                        (svg(SMALL, &service.name, replicas(scenario, outcomes, index).draw(SMALL)))
                    }
                }
            }
        }
    };
    page.into_string()
}

fn svg((width, height): (f64, f64), label: &str, content: Markup) -> Markup {
    html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (width) " " (height) } width=(width) role="img"
            aria-label=(label) font-family="system-ui, sans-serif" font-size="12" fill="#344054" {
            rect width=(width) height=(height) fill="white" {}
            (content)
        }
    }
}

fn overview(scenario: &Scenario, outcomes: &[Outcome]) -> Markup {
    let mut charts = Vec::new();
    for (index, entry) in scenario.entries.iter().enumerate() {
        let name = &scenario.services[entry.service].name;
        let load = first_line(outcomes, |point| Some(point.load[index]));
        charts.push(Chart::new(scenario, format!("Requests a second to {name}"), load));
        let mut lines = line_for_each(outcomes, |point| point.latency_ms[index]);
        lines.extend(
            first_line(outcomes, |_| Some(entry.slo.latency.as_secs_f64() * 1e3))
                .into_iter()
                .map(Line::dashed),
        );
        let title = format!(
            "p{} latency of {name} in ms. Dashed: the SLO. Bars: time outside it",
            entry.slo.percentile
        );
        let bars = line_for_each(outcomes, |point| point.violations[index].then_some(1.0));
        charts.push(Chart { scale: Scale::Logarithmic, bars, ..Chart::new(scenario, title, lines) });
    }
    let cores = |by_service: &[f64]| Some(by_service.iter().sum());
    let mut lines = line_for_each(outcomes, |point| cores(&point.cores));
    lines.extend(first_line(outcomes, |point| cores(&point.least_cores)).into_iter().map(Line::dashed));
    charts.push(Chart::new(scenario, "Cores reserved. Dashed: the least possible".into(), lines));

    let top = |index: usize| legend_height(outcomes) + index as f64 * WIDE.1;
    let content = html! {
        (legend(outcomes))
        @for (index, chart) in charts.iter().enumerate() {
            g transform={ "translate(0 " (top(index)) ")" } { (chart.draw(WIDE)) }
        }
    };
    svg((WIDE.0, top(charts.len())), &summary(scenario), content)
}

fn replicas(scenario: &Scenario, outcomes: &[Outcome], service: usize) -> Chart {
    let mut lines = line_for_each(outcomes, |point| Some(point.replicas[service].into()));
    lines.extend(
        first_line(outcomes, |point| Some(point.least_replicas[service].into()))
            .into_iter()
            .map(Line::dashed),
    );
    Chart::new(scenario, scenario.services[service].name.clone(), lines)
}

fn legend_height(outcomes: &[Outcome]) -> f64 {
    LEGEND_ROW * outcomes.len() as f64 + 10.0
}

fn legend(outcomes: &[Outcome]) -> Markup {
    html! {
        @for (index, (Outcome { score, .. }, colour)) in outcomes.iter().zip(COLOURS.iter().cycle()).enumerate() {
            @let (x, y) = (chart::LEFT, LEGEND_ROW * (index + 1) as f64);
            rect x=(x) y=(y - 6.0) width="18" height="4" fill=(colour) {}
            text x=(x + 24.0) y=(y) font-size="13" {
                (percent_inside(score.inside_slo)) " inside the SLO, " (score.failed_requests) " failed, "
                (format!("{:.2}", score.cores_over_least)) " times the least cores: " (score.strategy)
            }
        }
    }
}

fn line_for_each(outcomes: &[Outcome], value: impl Fn(&Point) -> Option<f64>) -> Vec<Line> {
    let line =
        |(outcome, &colour): (&Outcome, _)| Line::new(colour, outcome.timeline.iter().map(&value).collect());
    outcomes.iter().zip(COLOURS.iter().cycle()).map(line).collect()
}

/// For what is the same under every strategy.
fn first_line(outcomes: &[Outcome], value: impl Fn(&Point) -> Option<f64>) -> Vec<Line> {
    outcomes
        .iter()
        .take(1)
        .map(|outcome| Line::new(GREY, outcome.timeline.iter().map(&value).collect()))
        .collect()
}
