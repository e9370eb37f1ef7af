//! Shrinking for the wrong reason.

use meshscale_core::Finding;

use crate::story::{POD, Story, one_service};

/// Ten busy pods whose reports fail from 400 s to 1300 s. At 900 s the load rises by half.
fn assert_safe_without_reports(fault: &str) {
    let event = format!("{{at: 400s, for: 15m, {fault}}}");
    let story = Story::of(&one_service(
        1300,
        "points: [[900, 1000], [905, 1500]]",
        "replicas: {initial: 10}",
        &event,
    ));
    assert!(story.at("api", 400) >= 10, "{}", story.history());
    assert_eq!(story.shrinks("api", 402..1300), []);
    story.assert_says("api", 420..1300, |finding| matches!(finding, Finding::StaleData { .. }));
    assert!(story.at("api", 1100) >= 14, "it did not grow{}", story.history());
}

#[test]
fn when_all_reports_stop_it_holds_says_so_and_can_still_grow() {
    assert_safe_without_reports("scalerUnreachable: true");
}

#[test]
fn when_one_services_reports_stop_it_holds_says_so_and_can_still_grow() {
    assert_safe_without_reports("service: api, silent: 1");
}

#[test]
fn when_half_the_reports_stop_it_holds_says_so_and_can_still_grow() {
    assert_safe_without_reports("service: api, silent: 0.5");
}

#[test]
fn when_one_worker_of_each_proxy_dies_it_holds_says_so_and_can_still_grow() {
    assert_safe_without_reports("service: api, deadWorker: true");
}

#[test]
fn a_callee_holds_while_its_caller_fails_and_is_ready_when_it_returns() {
    let story = Story::of(&format!(
        "duration: 1200s
slo: {{service: a, percentile: 90, latency: 170ms}}
load: {{rps: 1200}}
services:
  a: {{{POD}, replicas: {{initial: 12}}, calls: [{{to: b}}]}}
  b: {{{POD}, replicas: {{initial: 12}}}}
events: [{{at: 400s, for: 10m, service: a, failing: true}}]"
    ));
    assert!(story.at("b", 400) >= 11, "{}", story.history());
    assert_eq!(story.shrinks("b", 402..1000), []);
    assert_eq!(story.violation_seconds(1000..1060), 0, "{}", story.history());
}

#[test]
fn a_restarted_scaler_whose_first_reports_are_empty_does_not_shrink() {
    let restart = "{at: 400s, restartScaler: true}, {at: 400s, for: 10s, service: api, emptyReports: true}";
    let story = Story::of(&one_service(700, "rps: 1000", "replicas: {initial: 10}", restart));
    assert_eq!(story.shrinks("api", 400..440), []);
    assert!(story.fewest("api", 400..700) >= 9, "{}", story.history());
    assert!(story.violation_seconds(400..700) <= 10, "{}", story.history());
}

#[test]
fn with_lagging_endpoints_it_shrinks_in_bounded_steps_and_does_not_rebound() {
    let service = "endpointLag: 30s, replicas: {initial: 100, max: 200}";
    let story = Story::of(&one_service(900, "points: [[240, 10000], [245, 5000]]", service, ""));
    let mut lowest = story.at("api", 245);
    for (second, from, to) in story.changes("api", 246..900) {
        assert!(4 * from.saturating_sub(to) <= from, "over a quarter went at {second}s{}", story.history());
        assert!(to <= lowest + 3, "it rebounded at {second}s{}", story.history());
        lowest = lowest.min(to);
    }
    assert!((44..=58).contains(&story.at("api", 899)), "{}", story.history());
}

#[test]
fn each_version_is_sized_for_its_own_load_and_a_drained_one_is_held_for_a_rollback() {
    let story = Story::of(&format!(
        "duration: 1200s
slo: {{service: front, percentile: 90, latency: 120ms}}
load: {{rps: 800}}
services:
  front: {{work: 2ms, workers: 4, replicas: {{initial: 2, min: 2}}, calls: [{{to: v1}}]}}
  v1: {{{POD}, replicas: {{initial: 8, min: 2}}}}
  v2: {{{POD}, replicas: {{initial: 2, min: 2}}, versionOf: v1}}
events: [{{at: 400s, for: 10m, service: v2, share: 1}}]"
    ));
    let history = story.history();
    assert_eq!(story.most("v2", 0..400), 2, "v2 grew on v1's load{history}");
    assert!(story.fewest("v2", 430..1000) >= 7 && story.most("v2", 700..1000) <= 10, "{history}");
    assert_eq!(story.changes("v1", 403..1000), []);
    assert_eq!(story.violation_seconds(1000..1060), 0, "{history}");
}
