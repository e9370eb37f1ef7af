//! Headroom is bought where it is cheap and needed, and not elsewhere.

use crate::story::Story;

/// Fourfold bursts at uneven times, for a fifteenth of the time.
fn bursts(priority: &str) -> Story {
    let burst = |at: u32| format!("[{at}, 40], [{at}, 160], [{0}, 160], [{0}, 40]", at + 40);
    let points = [200, 830, 1250, 2350, 2900].map(burst).join(", ");
    Story::of(&format!(
        "duration: 3200s\npriority: {priority}\nslo: {{service: api, percentile: 90, latency: 300ms}}
load: {{points: [{points}]}}\nservices: {{api: {{work: 15ms, workers: 1, cpu: 1, startup: 10s}}}}"
    ))
}

#[test]
fn bursts_that_have_spent_the_budget_are_met_in_advance_unless_cost_comes_first() {
    let balanced = bursts("balanced");
    assert!(balanced.changes("api", 250..800).len() <= 20, "it swings{}", balanced.history());
    let late = balanced.violation_seconds(1000..2000) + balanced.violation_seconds(2600..3200);
    assert_eq!(late, 0, "{}", balanced.history());
    let cost = bursts("cost");
    assert!(cost.fewest("api", 2600..2890) <= 2, "{}", cost.history());
}

#[test]
fn a_recommendation_holds_the_headroom_that_acting_would() {
    let story = Story::of(
        "duration: 20m\nslo: {service: api, percentile: 90, latency: 100ms}
load: {rps: 500, noise: {cv: 0.3, every: 10s}}
services: {api: {work: 10ms, workers: 1, startup: 45s, mode: recommend, replicas: {initial: 30}}}",
    );
    let fewest = (900..1200).map(|second| story.decision("api", second).wanted).min();
    assert!((Some(8)..=Some(13)).contains(&fewest), "{fewest:?}");
}

#[test]
fn an_slo_with_seconds_to_spare_runs_its_pods_nearly_full() {
    let story = Story::of(
        "duration: 30m\nwarmup: 10m\nslo: {service: api, percentile: 90, latency: 9s}\nload: {rps: 80}
services: {api: {work: 250ms, workers: 1, startup: 20s, replicas: {initial: 30}}}",
    );
    let score = &story.outcome.score;
    assert_eq!(score.violation_seconds, 0, "{}", story.history());
    assert!(score.core_hours < 1.16 * score.least_core_hours, "{score:?}{}", story.history());
}

#[test]
fn a_short_lull_does_not_cancel_pods_that_are_nearly_ready() {
    let story = Story::of(
        "duration: 500s\nslo: {service: api, percentile: 90, latency: 20s}\ntimeout: 2m
load: {points: [[300, 300], [300, 420], [370, 420], [370, 200], [385, 200], [385, 420]]}
services: {api: {work: 10ms, workers: 1, startup: 100s, replicas: {initial: 4, min: 4}}}",
    );
    assert!(story.fewest("api", 320..420) >= 5, "{}", story.history());
}

/// Five rushes from 25 to 75 requests a second, on pods of 16 workers that serve 62.
fn rushes(seed: u32) -> Story {
    let rush = |at: u32| format!("[{at}, 25], [{}, 75], [{}, 75], [{}, 25]", at + 18, at + 140, at + 158);
    let points = [180, 780, 1380, 1980, 2580].map(rush).join(", ");
    Story::of(&format!(
        "seed: {seed}\nduration: 2800s\nslo: {{service: api, percentile: 90, latency: 2500ms}}\nload: {{points: [{points}]}}
services: {{api: {{work: 259ms, cv: 1, workers: 16, cpu: 4, startup: 100s, replicas: {{initial: 2}}}}}}"
    ))
}

#[test]
fn cpu_use_from_before_a_rush_is_not_taken_for_spare_workers() {
    for story in (1..=3).map(rushes) {
        let most = (1900..2800).filter_map(|second| story.evidence("api", second).workers).max();
        assert!(most <= Some(20), "{most:?} workers{}", story.history());
    }
}

#[test]
fn a_rush_that_was_foretold_is_not_followed_past_its_usual_height() {
    let story = rushes(1);
    let planned = (2500..2700).filter_map(|second| story.evidence("api", second).planned_rate);
    let most = planned.fold(0.0, f64::max);
    assert!((70.0..100.0).contains(&most), "{most}");
}
