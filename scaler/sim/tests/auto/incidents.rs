//! Outages that users of other autoscalers reported, each over several seeds.

use meshscale_sim::Score;

use crate::story::Story;

/// Of the one service that the incident is about.
struct Allowed {
    peak: u32,
    changes: u32,
    seconds_outside: u32,
}

const ANY: u32 = u32::MAX;

#[track_caller]
fn assert_within(yaml: &str, service: &str, allowed: Allowed) {
    for seed in 0..3 {
        let story = Story::of(&format!("seed: {seed}\n{yaml}"));
        let Score { services, violation_seconds, .. } = &story.outcome.score;
        assert!(
            services[service].peak_replicas <= allowed.peak
                && services[service].scale_actions <= allowed.changes
                && *violation_seconds <= allowed.seconds_outside,
            "seed {seed}: {violation_seconds} s outside{}",
            story.history()
        );
    }
}

macro_rules! incident {
    ($name:literal) => {
        include_str!(concat!("../../../../scenarios/incidents/", $name, ".yaml"))
    };
}

#[test]
fn a_gap_in_traffic_leaves_the_pods_for_its_return() {
    assert_within(incident!("traffic-gap"), "gateway", Allowed { peak: 11, changes: 4, seconds_outside: 0 });
}

#[test]
fn requests_that_turn_cheap_for_minutes_leave_the_pods_for_their_return() {
    let yaml = incident!("traffic-gap").replace("[900, 0], [1020, 0], ", "")
        + "events: [{at: 15m, for: 3m, service: gateway, workFactor: 0.02}]";
    assert_within(&yaml, "gateway", Allowed { peak: 11, changes: 4, seconds_outside: 0 });
}

#[test]
fn retries_are_not_demand() {
    assert_within(incident!("retry-storm"), "back", Allowed { peak: 24, changes: ANY, seconds_outside: 60 });
}

#[test]
fn a_queue_that_will_be_gone_before_a_pod_can_start_buys_nothing() {
    assert_within(incident!("stalls"), "jvm", Allowed { peak: 11, changes: 10, seconds_outside: ANY });
}

#[test]
fn few_slow_requests_are_not_a_changing_load() {
    // A rate of one request a second is known only to within a fifth, and so is the peak.
    assert_within(incident!("long-requests"), "job", Allowed { peak: 54, changes: 30, seconds_outside: ANY });
    let story = Story::of(incident!("long-requests"));
    assert!(story.outcome.score.services["job"].peak_replicas <= 48, "{}", story.history());
}

#[test]
fn a_rare_request_that_holds_a_thread_is_sized_for_calmly() {
    assert_within(incident!("dear-endpoint"), "web", Allowed { peak: 16, changes: 25, seconds_outside: 100 });
}

#[test]
fn pods_that_take_minutes_to_start_are_ordered_once() {
    assert_within(incident!("slow-start"), "model", Allowed { peak: 20, changes: 12, seconds_outside: 450 });
}
