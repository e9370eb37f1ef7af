//! The score, the timeline, and repeatability.

use crate::{assert_near, mesh, run};

#[test]
fn the_bill_is_cores_over_the_least_plus_ten_times_the_time_out_of_slo() {
    let rest = "a: {work: 10ms, cv: 0, workers: 2, cpu: 3, replicas: {initial: 6}}
warmup: 100s
events: [{at: 50s, for: 80s, service: a, delay: 200ms}, {at: 400s, service: a, workFactor: 2}]";
    let score = run("fixed", &mesh(700, "rps: 400", rest)).score;
    assert_eq!((score.violation_seconds, score.scale_actions), (30, 0));
    assert_near(score.core_hours, 18.0 / 6.0, 1e-9);
    assert_near(score.least_core_hours, (6.0 + 12.0) / 12.0, 1e-9);
    assert_near(score.inside_slo, 0.95, 1e-9);
    assert_near(score.cores_over_least, 2.0, 1e-9);
    assert_near(score.bill, 2.0 + 10.0 * 30.0 / 600.0, 1e-9);
}

#[test]
fn over_one_percent_of_failures_violate_an_slo_that_allows_ten_percent_late() {
    let violations = |share| {
        let rest = format!(
            "a: {{work: 1ms, workers: 9, calls: [{{to: b, count: {share}}}]}}\n  b: {{work: 1ms}}
events: [{{at: 0s, service: b, failing: true}}]"
        );
        run("fixed", &mesh(100, "rps: 1000", &rest)).score.violation_seconds
    };
    assert_eq!([0.005, 0.02].map(violations), [0, 100]);
}

#[test]
fn failed_requests_are_counted_over_all_entries() {
    let rest = "a: {work: 1ms}\n  b: {work: 1ms}
entries: [{slo: {service: b, percentile: 50, latency: 20ms}, load: {rps: 50}}]
events: [{at: 60s, service: a, failing: true}, {at: 80s, service: b, failing: true}]";
    assert_near(run("fixed", &mesh(100, "rps: 100", rest)).score.failed_requests as f64, 5_000.0, 0.05);
}

#[test]
fn each_entry_is_held_to_its_own_slo() {
    let rest = "a: {work: 1ms}\n  b: {work: 30ms, cv: 0, workers: 9}
entries: [{slo: {service: b, percentile: 50, latency: 20ms}, load: {rps: 50}}]";
    let score = run("fixed", &mesh(200, "rps: 150", rest)).score;
    assert_eq!(
        [score.entries[0].violation_seconds, score.entries[1].violation_seconds, score.violation_seconds],
        [0, 200, 200]
    );
    assert_near(score.entries[0].requests as f64, 30_000.0, 0.03);
    assert_near(score.entries[1].requests as f64, 10_000.0, 0.03);
}

#[test]
fn a_seed_repeats_a_run_and_gives_every_strategy_the_same_arrivals() {
    let yaml = mesh(
        200,
        "points: [[0, 50], [200, 400]]",
        "a: {work: 10ms, calls: [{to: b, count: 1.5}]}\n  b: {work: 5ms}",
    );
    let arrivals =
        |strategy, yaml| run(strategy, yaml).timeline.into_iter().map(|point| point.load).collect::<Vec<_>>();
    for strategy in ["auto", "microscaler", "hpa", "keda:latency=100ms", "kpa", "foresight"] {
        assert_eq!(run(strategy, &yaml), run(strategy, &yaml), "{strategy}");
        assert_eq!(arrivals(strategy, &yaml), arrivals("fixed", &yaml), "{strategy}");
    }
    assert_ne!(arrivals("fixed", &format!("seed: 1\n{yaml}")), arrivals("fixed", &yaml));
}

#[test]
fn load_is_read_from_an_offset_at_a_speed_and_scaled_to_its_peak() {
    let rates = |load| crate::parse(&mesh(5, load, "a: {work: 1ms}")).unwrap().entries.remove(0).rates;
    assert_eq!(rates("points: [[1, 10], [3, 30]]"), [10.0, 10.0, 20.0, 30.0, 30.0]);
    assert_eq!(
        rates("points: [[0, 0], [100, 100]], from: 20s, speed: 5, peak: 80"),
        [40.0, 50.0, 60.0, 70.0, 80.0]
    );
    assert_eq!(rates("points: [[0, 0], [4, 4]], repeat: 3s"), [0.0, 1.0, 2.0, 0.0, 1.0]);
}

#[test]
fn a_burst_within_each_second_has_its_requests_and_their_queue() {
    let run = |load| run("fixed", &mesh(200, load, "a: {work: 10ms, cv: 0.2, replicas: 3}")).score;
    let bursts = run("points: [[0, 2080], [0.02, 2080], [0.02, 80], [1, 80]], repeat: 1s");
    assert_near(bursts.entries[0].requests as f64, 200.0 * 120.0, 0.02);
    assert_near(bursts.least_core_hours * 3_600.0, 200.0 * 2.0, 1e-9);
    // 42 requests at once are 140 ms of work for three pods.
    assert!(bursts.entries[0].p99_ms > 120.0 && run("rps: 120").entries[0].p99_ms < 60.0, "{bursts:?}");
    let slow = "points: [[0, 400], [0.25, 400], [0.25, 0]], repeat: 1500ms, speed: 0.5, from: 100ms";
    assert_near(run(slow).entries[0].requests as f64, 67.0 * 400.0 * 0.3, 0.04);
}

#[test]
fn a_pod_costs_from_the_asking_and_serves_once_it_has_started() {
    let outcome = run(
        "foresight:budget=9",
        &mesh(100, "points: [[50, 50], [50, 250]]", "a: {work: 10ms, startup: 20s}"),
    );
    let at = |second: usize| (outcome.timeline[second].replicas[0], outcome.timeline[second].ready[0]);
    assert_eq!([29, 30, 49, 50].map(at), [(1, 1), (3, 1), (3, 1), (3, 3)]);
    assert_near(outcome.score.core_hours * 3_600.0, 30.0 + 3.0 * 70.0, 1e-9);
    assert_eq!(outcome.score.scale_actions, 1);
}

#[test]
fn a_long_run_has_a_timeline_of_bounded_length() {
    let outcome = run("hpa", &mesh(3 * 86_400, "rps: 0.1", "a: {work: 10ms}"));
    assert_eq!(outcome.timeline.len(), 7_200);
}
