//! What real meshes have, and the benchmark's plain ones do not.

use meshscale_core::Finding;

use crate::story::{CAPACITY, POD, Story, assert_near, one_service};

/// After its first five minutes, within the SLO for 95% of the time, on at most this many times the least cores.
#[track_caller]
fn assert_cheap_and_within_slo(yaml: &str, most_cores: f64) -> Story {
    let story = Story::of(&format!("warmup: 5m\n{yaml}"));
    let score = &story.outcome.score;
    assert!(score.violation_seconds * 20 <= score.scored_seconds, "{score:?}{}", story.history());
    assert!(score.core_hours <= most_cores * score.least_core_hours, "{score:?}{}", story.history());
    story
}

#[test]
fn two_entries_that_share_a_service_each_keep_their_own_slo() {
    let yaml = format!(
        "duration: 20m
slo: {{service: shop, percentile: 95, latency: 160ms}}
load: {{rps: 300}}
entries:
  - slo: {{service: reports, percentile: 90, latency: 1s}}
    load: {{points: [[500, 100], [800, 500]]}}
services:
  shop: {{{POD}, calls: [{{to: store}}]}}
  reports: {{{POD}, calls: [{{to: store, count: 2}}]}}
  store: {{{POD}}}"
    );
    assert_cheap_and_within_slo(&yaml, 1.5);
}

#[test]
fn a_shift_in_the_mix_of_requests_moves_replicas_between_callees() {
    let yaml = format!(
        "duration: 20m
slo: {{service: front, percentile: 90, latency: 200ms}}
load: {{rps: 800}}
services:
  front: {{{POD}, replicas: {{initial: 9}}, calls: [{{to: read, count: 0.9}}, {{to: write, count: 0.1}}]}}
  read: {{{POD}, replicas: {{initial: 8}}}}
  write: {{{POD}, replicas: {{initial: 2}}}}
events: [{{at: 10m, service: front, calls: {{read: 0.2, write: 0.8}}}}]"
    );
    let story = assert_cheap_and_within_slo(&yaml, 1.5);
    assert!(story.at("write", 610) >= 6 && story.at("read", 900) <= 3, "{}", story.history());
}

#[test]
fn a_storm_of_retries_ends_and_its_replicas_are_given_back() {
    let story = Story::of(&format!(
        "duration: 20m
slo: {{service: front, percentile: 90, latency: 200ms}}
load: {{points: [[600, 300], [600, 700]]}}
services:
  front: {{work: 2ms, workers: 4, calls: [{{to: api, retries: 2, timeout: 300ms}}]}}
  api: {{{POD}, replicas: {{initial: 4}}}}"
    ));
    assert!(story.violation_seconds(700..1200) <= 20, "{}", story.history());
    assert!(story.most("api", 1000..1200) <= 10, "{}", story.history());
}

#[test]
fn services_that_call_each_other_are_sized_for_every_round() {
    let yaml = format!(
        "duration: 15m
slo: {{service: front, percentile: 90, latency: 450ms}}
load: {{points: [[400, 200], [700, 500]]}}
services:
  front: {{{POD}, calls: [{{to: orders}}]}}
  orders: {{{POD}, calls: [{{to: stock}}]}}
  stock: {{{POD}, calls: [{{to: orders, count: 0.3, cycle: true}}]}}"
    );
    assert_cheap_and_within_slo(&yaml, 1.7);
}

#[test]
fn callers_that_hold_a_worker_while_they_wait_are_sized_for_the_wait() {
    let yaml = format!(
        "duration: 15m
slo: {{service: front, percentile: 90, latency: 150ms}}
load: {{points: [[400, 300], [700, 800]]}}
services:
  front: {{work: 4ms, workers: 8, blocking: true, replicas: {{initial: 4}}, calls: [{{to: api}}]}}
  api: {{{POD}, replicas: {{initial: 4}}}}"
    );
    // The least cores count only the front's own 4 ms, though each of its workers is held for ten times that.
    let story = assert_cheap_and_within_slo(&yaml, 2.3);
    assert!(story.evidence("front", 899).holds_workers);
}

#[test]
fn no_replicas_are_bought_around_a_bottleneck_that_may_not_be_scaled() {
    let story = Story::of(&format!(
        "duration: 20m
slo: {{service: front, percentile: 90, latency: 200ms}}
load: {{rps: 400}}
services:
  front: {{{POD}, replicas: {{initial: 5}}, calls: [{{to: legacy}}]}}
  legacy: {{{POD}, mode: recommend, replicas: {{initial: 5}}}}
events: [{{at: 10m, service: legacy, workFactor: 1.6}}]"
    ));
    assert_eq!(story.changes("legacy", 0..1200), []);
    assert!(story.most("front", 720..1200) <= story.most("front", 300..600) + 1, "{}", story.history());
    assert!(story.decision("legacy", 1199).target >= 6, "{}", story.decision("legacy", 1199));
}

#[test]
fn a_percentile_that_no_size_can_meet_is_reported_and_not_paid_for() {
    let yaml = one_service(900, "rps: 500", "replicas: {initial: 6}", "").replace("100ms", "40ms");
    let story = Story::of(&yaml);
    story.assert_says("api", 120..900, |finding| matches!(finding, Finding::UnattainableSlo { .. }));
    assert!(story.fewest("api", 300..900) >= 5 && story.most("api", 300..900) <= 8, "{}", story.history());
}

#[test]
fn a_release_that_doubles_the_cost_of_a_request_is_noticed_within_seconds() {
    let release = "{at: 600s, service: api, workFactor: 2}";
    let story = Story::of(&one_service(800, "rps: 500", "replicas: {initial: 6}", release));
    assert_near(story.capacity("api", 599), CAPACITY, 0.2);
    assert!(story.at("api", 610) >= 9, "{}", story.history());
    assert_near(story.capacity("api", 660), CAPACITY / 2.0, 0.2);
}

#[test]
fn a_higher_priority_on_latency_buys_more_cores() {
    let load = "rps: 800, noise: {cv: 0.2, every: 30s}";
    let yaml = one_service(1500, load, "replicas: {initial: 10}", "");
    let [cost, latency] =
        ["cost", "latency"].map(|it| Story::of(&format!("priority: {it}\n{yaml}")).outcome.score);
    assert!(latency.core_hours > cost.core_hours, "{latency:?}\n{cost:?}");
    assert!(latency.violation_seconds <= cost.violation_seconds, "{latency:?}\n{cost:?}");
}

/// Eight threads share half a core, so each request is quick until the quota runs out.
fn under_a_cpu_limit(keys: &str, events: &str) -> Story {
    Story::of(&format!(
        "duration: 25m
{keys}
slo: {{service: api, percentile: 90, latency: 400ms}}
load: {{rps: 300}}
services:
  api: {{work: 10ms, cv: 0.6, workers: 8, workerCpu: 1, cpu: 0.5, startup: 30s, replicas: {{initial: 30}}}}
events: [{events}]"
    ))
}

#[test]
fn a_cpu_limit_is_read_from_the_metrics_api_before_it_is_met() {
    let story = under_a_cpu_limit("", "{at: 15m, service: api, workFactor: 0.5}");
    assert_near(story.capacity("api", 890), 50.0, 0.1);
    assert_near(story.capacity("api", 1200), 100.0, 0.1);
    assert!((7..=9).contains(&story.fewest("api", 0..900)), "{}", story.history());
    assert_eq!(story.violation_seconds(0..1500), 0, "{}", story.history());
}

#[test]
fn a_limit_that_nothing_shows_is_met_gently_and_remembered() {
    let story = under_a_cpu_limit("metricsApi: false", "");
    assert!(story.fewest("api", 0..1500) >= 5, "{}", story.history());
    assert!(story.violation_seconds(0..1500) <= 120, "{}", story.history());
    assert!((7..=8).contains(&story.at("api", 400)), "{}", story.history());
}

#[test]
fn queues_in_its_callees_are_not_taken_for_a_callers_own() {
    for (seed, workers) in (1..=3).flat_map(|seed| [(seed, 1), (seed, 2)]) {
        let story = Story::of(&format!(
            "seed: {seed}\nduration: 91s\nslo: {{service: front, percentile: 90, latency: 1s}}\nload: {{rps: 50}}
services:
  front: {{work: {}ms, cv: 0.5, workers: {workers}, mode: recommend, calls: [{{to: cart}}, {{to: stock}}]}}
  cart: {{work: 24ms, cv: 0.5, workers: 2, mode: recommend}}
  stock: {{work: 20ms, cv: 0.5, workers: 1, mode: recommend, replicas: {{initial: 2}}}}",
            10 * workers
        ));
        assert_near(story.capacity("front", 90), 100.0, 0.1);
    }
}
