//! The HTML page and the plot.

use meshscale_sim::report;

use crate::{mesh, parse, run};

fn page(yaml: &str) -> String {
    report::page(&parse(yaml).unwrap(), &[run("fixed", yaml), run("hpa", yaml)])
}

#[test]
fn the_page_has_every_chart_loads_nothing_and_keeps_names_as_text() {
    let page = page(&mesh(120, "rps: 150", "a: {work: 10ms}\n  '<script>b': {work: 1ms}"));
    for part in
        ["Requests a second to a", "p90 latency of a", "Cores reserved", "&lt;script&gt;b", "<td>fixed</td>"]
    {
        assert!(page.contains(part), "{part}");
    }
    assert!(["<script", "src=", "href=", "url("].iter().all(|loader| !page.contains(loader)));
}

#[test]
fn a_run_of_one_second_or_with_no_load_still_draws() {
    for (seconds, load) in [(1, "rps: 100"), (60, "rps: 0")] {
        let page = page(&mesh(seconds, load, "a: {work: 1us}"));
        assert!(page.contains("<polyline") && !page.contains("NaN") && !page.contains("inf"), "{page}");
    }
}

#[test]
fn a_table_leads_with_the_slo_and_never_rounds_up_to_a_promise() {
    let mut outcome = run("fixed", &mesh(10, "rps: 1", "a: {work: 1ms}"));
    (outcome.score.scored_seconds, outcome.score.violation_seconds) = (100_000, 501);
    let table = report::score_table(&[outcome]);
    assert_eq!(table.header[1..5], ["Inside SLO", "Failed requests", "Cores", "Changes"]);
    assert_eq!(table.rows[0][1..5], ["99.49%", "0", "1.00", "0"]);
}
