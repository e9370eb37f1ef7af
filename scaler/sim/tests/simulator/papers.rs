//! The papers' methods do what their papers describe.

use crate::{mesh, run};

const DOMINO: &str = include_str!("../../../../scenarios/papers/domino.yaml");
const RUSHES: &str = include_str!("../../../../scenarios/papers/rushes.yaml");
const OUTLIERS: &str = include_str!("../../../../scenarios/papers/outliers.yaml");

#[test]
fn global_scaling_sizes_every_tier_at_once_and_local_scaling_one_after_another() {
    let sized_at = |strategy| {
        let timeline = run(strategy, DOMINO).timeline;
        timeline
            .iter()
            .position(|point| point.second > 301 && point.replicas[4] >= point.least_replicas[4])
            .unwrap()
    };
    assert_eq!(sized_at("global"), 310);
    assert!(sized_at("local") >= 350);
}

#[test]
fn the_calendar_helps_when_rushes_repeat_and_the_mix_rescues_it_when_they_do_not() {
    let violations =
        |yaml, signal| run(&format!("global:signal={signal},season=10m"), yaml).score.violation_seconds;
    assert!(violations(RUSHES, "proactive") < violations(RUSHES, "reactive"));
    assert!(violations(OUTLIERS, "mixed") < violations(OUTLIERS, "proactive"));
}

#[test]
fn the_stepwise_search_and_microscaler_as_printed_end_on_the_fewest_replicas() {
    let yaml = mesh(1800, "rps: 88", "a: {work: 100ms, workers: 2, replicas: {max: 15}}")
        .replace("latency: 100ms", "latency: 2s");
    let search = |search| run(&format!("printed:search={search},floor=0"), &yaml).score;
    let (stepwise, both) = (search("stepwise"), search("both"));
    assert_eq!((stepwise.services["a"].final_replicas, both.services["a"].final_replicas), (5, 5));
    // Up to 15, down to 4, and back to 5.
    assert_eq!(stepwise.scale_actions, 13);
}

#[test]
fn the_threshold_baseline_moves_one_pod_at_a_time_into_its_band() {
    let outcome = run("threshold", &mesh(300, "rps: 1000", "a: {work: 10ms}"));
    assert!(outcome.timeline.windows(2).all(|pair| pair[0].replicas[0].abs_diff(pair[1].replicas[0]) <= 1));
    assert!((13..=16).contains(&outcome.score.services["a"].final_replicas));
}
