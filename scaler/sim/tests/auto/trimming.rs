//! Steps down that the model allows, and that hurt.

use crate::story::Story;

const HIDDEN_QUOTA: &str = include_str!("../../../../scenarios/stages/hidden-quota.yaml");

fn over_seeds(strategy: &str, yaml: &str) -> Vec<Story> {
    (1..=6).map(|seed| Story::under(strategy, &yaml.replace("seed: 1", &format!("seed: {seed}")))).collect()
}

#[test]
fn a_step_into_a_mild_overload_is_remembered_and_not_taken_again_and_again() {
    // Three pods seem enough, but their quotas just fall short.
    let yaml = HIDDEN_QUOTA
        .replace("cpu: 0.5", "cpu: 1")
        .replace("work: 30ms", "work: 8ms")
        .replace("300ms", "220ms");
    let late = |strategy| -> u32 {
        over_seeds(strategy, &yaml).iter().map(|story| story.outcome.score.violation_seconds).sum()
    };
    let (with, without) = (late("auto"), late("auto:without=step-down"));
    assert!(with <= 6 * 60 && 3 * with <= without, "{with} violation seconds against {without}");
}

#[test]
fn what_hurt_under_a_dear_release_is_forgotten_when_it_is_rolled_back() {
    let story = Story::of(
        "seed: 1
duration: 15m
metricsApi: false
slo: {service: web, percentile: 95, latency: 300ms}
load: {rps: 150}
services:
  web: {work: 10ms, workers: 2, cpu: 2, replicas: {initial: 3}, calls: [{to: api}]}
  api: {work: 10ms, workers: 32, cpu: 0.5, workerCpu: 1, startup: 20s, replicas: {initial: 4}}
events: [{at: 8m, for: 2m, service: api, workFactor: 4}]",
    );
    assert!((12..=24).contains(&story.most("api", 480..600)), "{}", story.history());
    assert!(story.most("api", 740..900) <= 6, "{}", story.history());
}
