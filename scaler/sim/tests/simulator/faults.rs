//! Each fault does to the mesh what the manual says.

use meshscale_sim::Simulation;

use crate::{assert_near, failed_share, fixed, mesh, parse, run};

#[test]
fn under_overload_requests_that_timed_out_take_no_work() {
    let entry = fixed(300, 400, "a: {work: 10ms}\ntimeout: 2s");
    assert_near(failed_share(&entry), 0.75, 0.02);
    assert_near(entry.p50_ms, 2_010.0, 0.01);
}

#[test]
fn a_deadlock_ends_in_failures_and_not_in_a_hang() {
    let entry = fixed(200, 50, "a: {work: 1ms, blocking: true, calls: [{to: a, count: 0.5, cycle: true}]}");
    assert!(failed_share(&entry) > 0.99);
}

#[test]
fn a_failure_skips_later_steps_but_waits_for_parallel_calls() {
    let rest = "a: {work: 1ms, cv: 0, calls: [{parallel: [{to: b}, {to: c}]}, {to: c}]}
  b: {work: 1ms}
  c: {work: 20ms, cv: 0, workers: 99}
events: [{at: 0s, service: b, failing: true}]";
    let outcome = run("fixed", &mesh(10, "rps: 50", rest));
    assert_eq!(failed_share(&outcome.score.entries[0]), 1.0);
    assert_near(outcome.timeline[5].latency_ms[0].unwrap(), 21.0, 0.03);
}

#[test]
fn a_call_that_times_out_is_tried_again() {
    let share = |retries| {
        let caller = format!("a: {{work: 1ms, calls: [{{to: b, timeout: 10ms, retries: {retries}}}]}}");
        failed_share(&fixed(
            500,
            200,
            &format!("{caller}\n  b: {{work: 10ms, distribution: exponential, workers: 99}}"),
        ))
    };
    assert_near(share(0), (-1.0_f64).exp(), 0.03);
    assert_near(share(2), (-3.0_f64).exp(), 0.05);
}

#[test]
fn with_no_ready_pod_callers_fail_at_once() {
    let entry = fixed(100, 200, "a: {work: 1ms}\nevents: [{at: 20s, for: 25s, service: a, unready: true}]");
    assert_near(failed_share(&entry), 0.25, 0.05);
}

#[test]
fn skew_overloads_one_pod_of_four() {
    let entry = fixed(
        300,
        200,
        "a: {work: 10ms, replicas: {initial: 4}}\ntimeout: 1s\nevents: [{at: 0s, service: a, skew: 0.9}]",
    );
    assert_near(failed_share(&entry), 80.0 / 200.0, 0.05);
}

#[test]
fn a_version_takes_its_share_and_a_mix_can_shift() {
    let versions =
        "a: {work: 1ms, cv: 0, workers: 9}\n  b: {work: 11ms, cv: 0, workers: 9, versionOf: a, share: 0.3}";
    assert_near(fixed(200, 100, versions).mean_ms, 4.0, 0.03);
    let mix = "a: {work: 1ms, cv: 0, workers: 9, calls: [{to: b}]}\n  b: {work: 10ms, cv: 0, workers: 99}
events: [{at: 100s, service: a, calls: {b: 3}}]";
    assert_near(fixed(200, 100, mix).mean_ms, 21.0, 0.02);
}

#[test]
fn a_rollout_surges_and_its_new_pods_are_slow_while_cold() {
    let rest = "a: {work: 10ms, cv: 0, workers: 9, startup: 10s, replicas: {initial: 8}, cold: {for: 50s, workFactor: 3}}
events: [{at: 10s, service: a, rollout: 0.25}]";
    let outcome = run("fixed", &mesh(120, "rps: 200", rest));
    assert!(outcome.timeline.iter().all(|point| point.ready[0] == 8));
    assert_near(outcome.score.core_hours * 3_600.0, 8.0 * 120.0 + 2.0 * 40.0, 1e-9);
    assert_eq!(
        [5, 55, 110].map(|second| outcome.timeline[second].latency_ms[0].unwrap()),
        [10.0, 30.0, 10.0]
    );
}

#[test]
fn pods_without_room_or_that_crash_never_turn_ready() {
    let last = |rest| {
        run("kpa", &mesh(200, "rps: 660", rest)).timeline.pop().map(|it| (it.replicas[0], it.ready[0]))
    };
    assert_eq!(last("a: {work: 10ms, room: 6}"), Some((10, 6)));
    assert_eq!(last("a: {work: 10ms}\nevents: [{at: 0s, service: a, crashing: true}]"), Some((10, 1)));
}

#[test]
fn a_removed_pod_finishes_its_requests_unless_endpoints_lag() {
    let failed = |lag| {
        let rest = format!("a: {{work: 10ms, endpointLag: {lag}, replicas: {{initial: 8}}}}");
        run("hpa:hold=30s", &mesh(100, "rps: 200", &rest)).score.entries[0].failed
    };
    assert_eq!(failed("0s"), 0);
    assert!(failed("10s") > 500);
}

#[test]
fn the_core_learns_of_load_only_through_reports() {
    let rate_seen = |faults: &str| {
        let scenario =
            parse(&mesh(40, "rps: 300", &format!("a: {{work: 1ms, replicas: {{initial: 3}}}}\n{faults}")))
                .unwrap();
        let setup = "auto".parse().unwrap();
        let mut simulation = Simulation::new(&scenario, &setup);
        while simulation.step().is_some() {}
        simulation.decisions()[0].evidence.rate
    };
    assert_near(rate_seen("").unwrap(), 300.0, 0.2);
    assert_near(rate_seen("reports: {doubled: 1}").unwrap(), 300.0, 0.2);
    assert_eq!(rate_seen("reports: {lost: 1}"), None);
    assert_eq!(rate_seen("events: [{at: 0s, scalerUnreachable: true}]"), None);
}
