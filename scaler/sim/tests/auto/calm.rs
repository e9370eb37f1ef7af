//! What must change nothing.

use crate::story::{CAPACITY, Story, assert_near, one_service};

#[test]
fn flat_load_means_a_flat_count() {
    for (seed, rate) in [(1, 90), (2, 450), (3, 1_500)] {
        let yaml = one_service(
            1_500,
            &format!("rps: {rate}"),
            &format!("replicas: {{initial: {}}}", rate / 70 + 1),
            "",
        );
        let story = Story::of(&format!("seed: {seed}\n{yaml}"));
        assert!(story.changes("api", 600..1_500).len() <= 2, "{}", story.history());
    }
}

#[test]
fn cpu_that_is_not_requests_buys_no_pods() {
    let story = Story::of(
        "duration: 15m\nslo: {service: api, percentile: 90, latency: 100ms}\nload: {rps: 30}
services: {api: {work: 5ms, workers: 16, workerCpu: 1, cpu: 1, idleCpu: 0.85, replicas: {initial: 3}}}",
    );
    assert_eq!(story.most("api", 0..900), 3, "{}", story.history());
}

#[test]
fn a_first_sight_of_full_pods_does_not_set_their_capacity_for_good() {
    for seed in 1..=3 {
        let story = Story::of(&format!(
            "seed: {seed}\n{}",
            one_service(500, "rps: 500", "replicas: {initial: 1}", "")
        ));
        assert_near(story.capacity("api", 499), CAPACITY, 0.2);
    }
}

#[test]
fn load_that_begins_with_the_reports_is_not_taken_for_an_overload() {
    for (seed, work, workers) in [(1, "600ms", 12), (2, "3s", 64), (3, "3s", 64)] {
        let story = Story::of(&format!(
            "seed: {seed}\nduration: 3m\nslo: {{service: api, percentile: 90, latency: 9s}}\nload: {{rps: 30}}
services: {{api: {{work: {work}, cv: 0.2, workers: {workers}, replicas: {{initial: 3}}}}}}"
        ));
        assert!(story.most("api", 0..180) <= 5, "{}", story.history());
        assert_eq!(story.evidence("api", 179).cold_start, None);
    }
}
