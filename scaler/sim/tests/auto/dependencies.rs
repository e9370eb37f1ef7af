//! A database on plain TCP that slows down, queues, and recovers.

use meshscale_core::Finding;

use crate::story::{Story, assert_near};

/// `api` calls `cache` and then the database, which can serve only 83 of its 250 rps from 600 s to 720 s.
fn queueing_database(seed: u32, load: &str) -> Story {
    Story::of(&format!(
        "seed: {seed}
duration: 1000s
slo: {{service: api, percentile: 95, latency: 400ms}}
load: {{{load}}}
services:
  api: {{work: 40ms, workers: 4, startup: 20s, replicas: {{initial: 4}}, calls: [{{to: cache}}, {{to: database}}]}}
  cache: {{work: 20ms, workers: 2, startup: 20s, replicas: {{initial: 4}}}}
  database: {{work: 5ms, workers: 5, sidecar: false}}
events: [{{at: 600s, for: 120s, service: database, workFactor: 12}}]"
    ))
}

#[test]
fn it_buys_one_trial_step_and_nothing_for_the_other_callees() {
    for seed in 1..=3 {
        let story = queueing_database(seed, "rps: 250");
        let history = story.history();
        story.assert_says("api", 680..715, |finding| *finding == Finding::UnseenDownstream);
        assert!(story.most("api", 600..720) <= 30, "{history}");
        assert!(story.at("api", 715) <= story.most("api", 300..600), "the trial was not undone{history}");
        assert!(story.most("cache", 600..720) <= 2 * story.most("cache", 300..600), "{history}");
    }
}

#[test]
fn once_it_recovers_the_capacity_is_what_it_was() {
    for seed in 1..=3 {
        let story = queueing_database(seed, "rps: 250");
        assert_near(story.capacity("api", 850), story.capacity("api", 599), 0.2);
    }
}

#[test]
fn load_that_rose_meanwhile_is_met_once_it_recovers() {
    for seed in 1..=3 {
        let story = queueing_database(seed, "points: [[660, 250], [680, 600]]");
        assert_eq!(story.violation_seconds(800..1000), 0, "{}", story.history());
    }
}

#[test]
fn trials_do_not_build_on_each_other_in_a_long_incident_or_after_a_restart() {
    // None; then with trial pods starting, Ready, and given up, and in the second trial.
    for (seed, restart) in (1..).zip([None, Some(255), Some(272), Some(330), Some(440)]) {
        let restart = restart.map(|at| format!("{{at: {at}s, restartScaler: true}}")).unwrap_or_default();
        let story = Story::of(&format!(
            "seed: {seed}
duration: 20m
slo: {{service: api, percentile: 95, latency: 300ms}}
load: {{rps: 150}}
services:
  api: {{work: 30ms, workers: 4, blocking: true, startup: 20s, replicas: {{initial: 3}}, calls: [{{to: database}}]}}
  database: {{work: 10ms, workers: 8, sidecar: false}}
events: [{{at: 4m, service: database, workFactor: 8}}, {restart}]"
        ));
        assert!(story.most("api", 240..1200) <= 7, "{}", story.history());
        assert!(story.fewest("api", 900..1200) <= 3, "{}", story.history());
    }
}

const API: &str = "work: 40ms, workers: 2, cpu: 2, startup: 45s, replicas: 4";
const HEAD: &str = "duration: 60m\nwarmup: 8m\nslo: {service: api, percentile: 95, latency: 400ms}";

#[test]
fn pods_that_get_no_database_connection_are_given_up_though_requests_fail() {
    let story = Story::of(&format!(
        "{HEAD}\nload: {{points: [[900, 100], [900, 220], [1200, 220], [1200, 100]]}}\nservices:
  api: {{{API}, calls: [{{to: db}}]}}
  db: {{work: 5ms, workers: 4, sidecar: false, connections: {{limit: 60, perPod: 10}}}}"
    ));
    assert!(story.most("api", 900..1200) > 6, "{}", story.history());
    assert_eq!(story.violation_seconds(1500..3600), 0, "{}", story.history());
}

#[test]
fn pods_that_only_share_a_starved_node_are_given_up() {
    for cores in [5, 8] {
        let story = Story::of(&format!(
            "{HEAD}\nload: {{rps: 100}}\nservices: {{api: {{{API}}}}}\nevents: [{{at: 15m, service: api, nodeCores: {cores}}}]"
        ));
        assert!(story.most("api", 900..3600) <= 10, "{}", story.history());
        assert_eq!(story.outcome.score.violation_seconds, 0, "{}", story.history());
    }
}
