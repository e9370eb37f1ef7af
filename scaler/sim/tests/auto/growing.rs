//! Growing for the wrong reason, and failing to grow.

use meshscale_core::Finding;

use crate::story::{CAPACITY, POD, Story, assert_near, one_service};

/// front → api → database at 300 rps. The database takes 500 ms from 600 s to 1200 s.
fn slow_database(database: &str) -> Story {
    let story = Story::of(&format!(
        "duration: 1400s
slo: {{service: front, percentile: 90, latency: 200ms}}
load: {{rps: 300}}
services:
  front: {{{POD}, replicas: {{initial: 4}}, calls: [{{to: api}}]}}
  api: {{{POD}, replicas: {{initial: 4}}, calls: [{{to: database}}]}}
  database: {{work: 5ms, workers: 8, {database}}}
events: [{{at: 600s, for: 600s, service: database, delay: 495ms}}]"
    ));
    let history = story.history();
    assert!(story.most("front", 600..1200) <= story.most("front", 300..600), "the front grew{history}");
    for service in ["api", "database"] {
        let usual = story.most(service, 300..600);
        let trials =
            story.changes(service, 600..1200).iter().filter(|&&(_, from, to)| to > from.max(usual)).count();
        assert!(trials <= 1, "{service} had {trials} trial steps{history}");
        assert!(story.most(service, 900..1200) <= usual, "{service}'s trial was not undone{history}");
    }
    story.assert_says(
        "front",
        660..1200,
        |it| matches!(it, Finding::SlowCallee { callee } if callee == "api.sim"),
    );
    for service in ["front", "api"] {
        assert_near(story.capacity(service, 1230), CAPACITY, 0.2);
    }
    assert!(story.violation_seconds(1210..1400) <= 10, "{history}");
    story
}

#[test]
fn a_slow_database_buys_no_replicas_and_the_reason_points_at_it() {
    let story = slow_database("replicas: {initial: 1}");
    story.assert_says(
        "api",
        660..1200,
        |it| matches!(it, Finding::SlowCallee { callee } if callee == "database.sim"),
    );
}

#[test]
fn a_slow_database_on_plain_tcp_buys_no_replicas_and_the_reason_points_downstream() {
    let story = slow_database("sidecar: false");
    story.assert_says("api", 720..1200, |finding| *finding == Finding::UnseenDownstream);
}

#[test]
fn pods_that_are_slow_while_cold_cause_no_runaway_and_teach_no_capacity() {
    let service = "replicas: {initial: 4}, cold: {for: 120s, workFactor: 5}";
    let story = Story::of(&one_service(1500, "points: [[600, 370], [605, 560]]", service, ""));
    assert!(story.most("api", 600..1500) <= 8, "{}", story.history());
    assert!(
        story.fewest("api", 1200..1500) >= 5 && story.most("api", 1200..1500) <= 7,
        "{}",
        story.history()
    );
    (590..1500).for_each(|second| assert_near(story.capacity("api", second), CAPACITY, 0.2));
}

#[test]
fn a_rollout_at_flat_load_adds_at_most_two_replicas_to_twenty_and_takes_none() {
    let rollout = "{at: 600s, service: api, rollout: 0.25}";
    let story = Story::of(&one_service(1000, "rps: 2050", "startup: 75s, replicas: {initial: 20}", rollout));
    let before = story.at("api", 599);
    assert!((19..=22).contains(&before), "{}", story.history());
    assert!(story.fewest("api", 600..900) >= before, "{}", story.history());
    assert!(story.most("api", 600..1000) <= 22, "{}", story.history());
}

#[test]
fn with_room_for_six_it_asks_for_the_ten_needed_says_so_and_later_falls_to_three() {
    let load = "points: [[400, 400], [405, 1000], [1000, 1000], [1005, 280]]";
    let story = Story::of(&one_service(1500, load, "room: 6, replicas: {initial: 5}", ""));
    assert!(story.fewest("api", 500..1000) >= 9 && story.most("api", 500..1000) <= 12, "{}", story.history());
    story.assert_says("api", 500..1000, |finding| matches!(finding, Finding::Unschedulable { .. }));
    assert!(
        story.fewest("api", 1300..1500) >= 3 && story.most("api", 1300..1500) <= 4,
        "{}",
        story.history()
    );
}

#[test]
fn when_one_pod_gets_nearly_all_the_traffic_it_stops_adding_and_reports_the_skew() {
    let skew = "{at: 400s, service: api, skew: 0.9}";
    let story = Story::of(&one_service(1200, "rps: 350", "replicas: {initial: 4, min: 4}", skew));
    assert!(story.most("api", 400..1200) <= 8, "{}", story.history());
    assert!(story.most("api", 520..1200) <= story.at("api", 520), "{}", story.history());
    story.assert_says(
        "api",
        460..1200,
        |it| matches!(it, Finding::Skew { share } if (0.8..=1.0).contains(share)),
    );
}

fn with_streams(load: &str, replicas: u32) -> Story {
    Story::of(&format!(
        "duration: 1200s
slo: {{service: api, percentile: 90, latency: 100ms}}
load: {{{load}}}
services:
  api: {{work: 20ms, cv: 0.2, workers: 4, replicas: {{initial: {replicas}, min: 2}}}}
events: [{{at: 300s, for: 600s, service: api, streams: 500}}]"
    ))
}

#[test]
fn five_hundred_streams_closing_together_are_neither_latency_nor_a_queue() {
    let story = with_streams("rps: 100", 2);
    assert_eq!(story.most("api", 600..1200), 2, "{}", story.history());
    (600..1200).for_each(|second| assert_near(story.evidence("api", second).p50.unwrap(), 0.020, 0.2));
}

#[test]
fn pods_that_hold_only_streams_are_not_taken_for_idle() {
    let story = with_streams("points: [[310, 900], [310, 0]]", 6);
    assert!(story.at("api", 309) > 2);
    assert_eq!(story.shrinks("api", 312..900), []);
}

#[test]
fn when_every_pod_turns_unready_it_grows_from_what_callers_ask_for() {
    let outage = "{at: 600s, for: 120s, service: api, unready: true}";
    let story =
        Story::of(&one_service(900, "points: [[600, 270], [600, 1350]]", "replicas: {initial: 3}", outage));
    assert!(story.at("api", 612) >= 12, "{}", story.history());
    assert!(story.violation_seconds(660..900) <= 10, "{}", story.history());
}

#[test]
fn new_pods_that_crash_stop_the_growth_and_are_reported() {
    let crash = "{at: 390s, service: api, crashing: true}";
    let story =
        Story::of(&one_service(900, "points: [[400, 300], [405, 600]]", "replicas: {initial: 4}", crash));
    // More pods are tried once in five minutes.
    assert!(story.most("api", 460..700) <= story.at("api", 460), "{}", story.history());
    assert!(story.changes("api", 700..900).len() <= 1, "{}", story.history());
    story.assert_says("api", 460..900, |finding| matches!(finding, Finding::Crashing { .. }));
}

/// The filter's own tests show that it leaves probes out. This shows that the little that is left is read right.
#[test]
fn one_slow_request_every_two_seconds_is_seen_among_twenty_probes_a_second() {
    let story = Story::of(
        "duration: 1200s
slo: {service: api, percentile: 90, latency: 1s}
load: {rps: 0.5}
services:
  api: {work: 400ms, cv: 0.05, workers: 8, replicas: {initial: 2, min: 2}, probes: {rps: 10, work: 1ms}}",
    );
    let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
    let seen = || (120..1200).map(|second| story.evidence("api", second));
    assert_near(mean(seen().map(|evidence| evidence.rate.unwrap()).collect()), 0.5, 0.15);
    assert_near(mean(seen().filter_map(|evidence| evidence.p50).collect()), 0.4, 0.05);
    assert_eq!(story.changes("api", 0..1200), []);
}

#[test]
fn a_threefold_step_reaches_all_five_tiers_in_three_seconds_and_is_sized_in_ten() {
    let tier = |tier| {
        let calls = if tier < 5 { format!("{{to: t{}}}", tier + 1) } else { String::new() };
        format!("  t{tier}: {{{POD}, startup: 15s, replicas: {{initial: 4}}, calls: [{calls}]}}\n")
    };
    let story = Story::of(&format!(
        "duration: 1000s\nslo: {{service: t1, percentile: 90, latency: 350ms}}\n\
         load: {{points: [[600, 300], [600, 900]]}}\nservices:\n{}",
        (1..=5).map(tier).collect::<String>()
    ));
    for tier in ["t1", "t2", "t3", "t4", "t5"] {
        assert!(story.at(tier, 603) > story.at(tier, 600), "{tier} was slow{}", story.history());
        let (asked, settled) = (f64::from(story.at(tier, 610)), f64::from(story.at(tier, 999)));
        let slack = (0.15 * settled).max(1.0);
        // What queues before a request times out, worked off in as long again.
        let for_backlog = (900.0 / CAPACITY - f64::from(story.at(tier, 600))).ceil();
        assert!(
            ((settled - slack).floor()..=settled + slack + for_backlog).contains(&asked),
            "{tier}{}",
            story.history()
        );
    }
}

#[test]
fn a_step_at_a_low_rate_is_not_taken_for_a_ramp() {
    for seed in 1..=24 {
        let story = Story::of(&format!(
            "seed: {seed}\nduration: 135s\nslo: {{service: api, percentile: 90, latency: 600ms}}
load: {{points: [[120, 20], [120, 60]]}}
services: {{api: {{work: 130ms, workers: 2, startup: 5s, replicas: {{initial: 2}}}}}}"
        ));
        // Five in the end, one to spare, and two for the backlog.
        assert!((5..=8).contains(&story.most("api", 120..132)), "seed {seed}{}", story.history());
    }
}

#[test]
fn new_pods_that_join_one_swamped_pod_are_not_reported_as_skew() {
    let story = Story::of(&one_service(
        300,
        "points: [[120, 60], [120, 400]]",
        "startup: 5s, replicas: {initial: 1}",
        "",
    ));
    assert!(story.at("api", 299) >= 4, "{}", story.history());
    let mut findings = story.decisions.iter().flatten().flat_map(|decision| &decision.findings);
    assert_eq!(findings.find(|finding| matches!(finding, Finding::Skew { .. })), None);
}

#[test]
fn a_release_ten_times_as_dear_is_met_in_bounded_steps() {
    let release = "{at: 300s, service: api, workFactor: 10}";
    let story = Story::of(&one_service(600, "rps: 300", "replicas: {initial: 4}", release));
    let before = story.most("api", 200..300);
    let first_step = story.most("api", 300..312);
    assert!(first_step > 2 * before && first_step <= 5 * before, "{}", story.history());
    assert!(story.fewest("api", 400..600) >= 26, "{}", story.history());
}
