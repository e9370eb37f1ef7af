//! Servers that are slow until they are warm, through releases and lost pods.

use meshscale_core::Reason;

use crate::story::{Story, assert_near};

/// Six pods' worth of load, from many callers that each balance by their own open requests.
fn jvm(keys: &str, events: &str) -> Story {
    Story::of(&format!(
        "duration: 25m\nwarmup: 10m\nslo: {{service: front, percentile: 95, latency: 700ms}}\nload: {{rps: 200}}
services:
  front: {{work: 2ms, workers: 4, replicas: {{initial: 6, min: 6}}, calls: [{{to: api}}]}}
  api: {{work: 60ms, workers: 200, workerCpu: 1, cpu: 2, startup: 40s, cold: {{for: 60s, workFactor: 2.5}},
    balancing: local, replicas: {{initial: 9}}, {keys}}}
events: [{events}]"
    ))
}

#[test]
fn how_slow_a_new_pod_is_is_learned_before_the_first_release() {
    let cold = jvm("", "").evidence("api", 600).cold_start.unwrap();
    assert_near(cold.cost, 2.5, 0.2);
    assert_eq!(cold.seconds, 60);
}

#[test]
fn a_release_gets_pods_before_latency_shows_it_and_gives_them_back() {
    let story = jvm("", "{at: 12m, service: api, release: 1}");
    let before = story.at("api", 719);
    assert!(story.at("api", 722) > before, "{}", story.history());
    assert_eq!(story.outcome.score.violation_seconds, 0, "{}", story.history());
    assert!(story.at("api", 1499) <= before + 1, "{}", story.history());
}

#[test]
fn a_lost_node_misses_no_window() {
    let story = jvm("", "{at: 12m, service: api, evict: 0.1}");
    assert_eq!(story.outcome.score.violation_seconds, 0, "{}", story.history());
}

#[test]
fn slow_start_saves_the_pods_that_are_kept_for_cold_ones() {
    let (without, with) = (jvm("", ""), jvm("slowStart: 120s", ""));
    assert_eq!(without.decision("api", 1400).reason, Reason::RoomForColdPods);
    assert_ne!(with.decision("api", 1400).reason, Reason::RoomForColdPods);
    assert!(with.at("api", 1400) + 2 <= without.at("api", 1400), "{}{}", with.history(), without.history());
}
