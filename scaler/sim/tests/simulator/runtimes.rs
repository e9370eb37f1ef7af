//! What sets real servers, clients and clusters apart from ideal ones does what the manual says.

use meshscale_sim::{Outcome, generate};

use crate::{assert_near, failed_share, fixed, mesh, parse, run};

/// Requests take exactly 10 ms, and never queue.
const ROOMY: &str = "work: 10ms, cv: 0, workers: 99";

fn timeline(seconds: u32, rps: u32, rest: &str) -> Outcome {
    run("fixed", &mesh(seconds, &format!("rps: {rps}"), rest))
}

fn p90_at(outcome: &Outcome, second: usize) -> f64 {
    outcome.timeline[second].latency_ms[0].unwrap()
}

#[test]
fn a_full_queue_refuses_the_share_that_erlangs_formula_gives() {
    assert_near(failed_share(&fixed(500, 200, "a: {work: 10ms, workers: 2, queue: 0}")), 0.4, 0.02);
    let one_waiting = fixed(500, 100, "a: {work: 10ms, distribution: exponential, queue: 1}");
    assert_near(failed_share(&one_waiting), 1.0 / 3.0, 0.03);
}

#[test]
fn a_server_that_does_not_abandon_works_on_after_the_time_out() {
    let entry = fixed(20, 150, "a: {work: 10ms, abandons: false}\ntimeout: 2s");
    assert_eq!(entry.failed, 0);
    assert!(entry.p90_ms > 8_000.0, "{entry:?}");
}

#[test]
fn a_release_makes_only_new_pods_dearer_and_raises_the_least_cores_at_once() {
    let rest =
        format!("a: {{{ROOMY}, startup: 10s, replicas: 4}}\nevents: [{{at: 5s, service: a, release: 3}}]");
    let outcome = timeline(60, 9_000, &rest);
    assert_eq!([p90_at(&outcome, 14), p90_at(&outcome, 59)], [10.0, 30.0]);
    assert_eq!([4, 6, 59].map(|second| outcome.timeline[second].cores[0]), [4.0, 5.0, 4.0]);
    assert_eq!([4, 5].map(|second| outcome.timeline[second].least_replicas[0]), [1, 3]);
}

#[test]
fn a_compiler_uses_up_a_new_pods_quota_until_its_work_is_done() {
    let pod = "work: 1ms, cv: 0, cpu: 200m, workerCpu: 1, startup: 1s, cold: {for: 1s, workFactor: 1, compiling: 3s}";
    let outcome = timeline(40, 50, &format!("a: {{{pod}}}\nevents: [{{at: 4s, service: a, rollout: 1}}]"));
    // Requests leave it 150m, so it needs 20 s. Meanwhile the pod is stopped for most of each period.
    assert_eq!([3, 27].map(|second| p90_at(&outcome, second) < 5.0), [true; 2]);
    assert_eq!([6, 23].map(|second| p90_at(&outcome, second) > 50.0), [true; 2]);
}

#[test]
fn a_pod_with_a_compiler_is_cold_until_the_compiler_has_had_its_cpu_time() {
    let last_slow_second = |cold: &str| {
        let pod = format!("{ROOMY}, cpu: 99, startup: 1s, cold: {{workFactor: 2, {cold}}}");
        let events = "[{at: 4s, service: a, rollout: 1}, {at: 8s, for: 5s, service: a, paused: 1}]";
        let outcome = timeline(40, 50, &format!("a: {{{pod}}}\nevents: {events}"));
        (14..40).rfind(|&second| p90_at(&outcome, second) > 15.0)
    };
    // Its two threads need 10 s, and stand still in the pause.
    assert_eq!(["for: 10s", "for: 20s, compiling: 30s"].map(last_slow_second), [Some(14), Some(19)]);
}

#[test]
fn an_eviction_rounds_up_fails_nothing_and_is_replaced() {
    let rest =
        format!("a: {{{ROOMY}, startup: 10s, replicas: 11}}\nevents: [{{at: 5s, service: a, evict: 0.1}}]");
    let outcome = timeline(20, 2_000, &rest);
    assert_eq!([4, 5, 14, 15].map(|second| outcome.timeline[second].ready[0]), [11, 9, 9, 11]);
    assert_eq!(outcome.score.entries[0].failed, 0);
}

#[test]
fn pods_differ_in_speed_and_in_start_up_time_around_the_written_means() {
    let entry = fixed(20, 2_000, &format!("a: {{{ROOMY}, speedCv: 0.2, replicas: 400}}"));
    assert_near(entry.mean_ms, 10.0, 0.04);
    assert_near(entry.p90_ms / entry.p50_ms, 1.29, 0.05);

    let rest = "a: {work: 1ms, startup: 20s, startupCv: 0.3, replicas: 400}\nevents: [{at: 0s, service: a, evict: 1}]";
    let starting: Vec<u32> = timeline(80, 1, rest).timeline.iter().map(|it| 400 - it.ready[0]).collect();
    assert_near(f64::from(starting.iter().sum::<u32>()) / 400.0, 20.5, 0.05);
    assert!(starting[14] < 380 && starting[28] > 20, "{starting:?}");
}

#[test]
fn many_callers_that_each_see_only_their_own_calls_balance_worse_than_one() {
    let mean_ms = |callers: u32, balancing: &str| {
        let callee = format!("b: {{work: 10ms, replicas: 10, balancing: {balancing}}}");
        fixed(100, 800, &format!("a: {{work: 1us, replicas: {callers}, calls: [{{to: b}}]}}\n  {callee}"))
            .mean_ms
    };
    assert_eq!(mean_ms(1, "local"), mean_ms(1, "global"));
    // Close to random choice, for which Pollaczek and Khinchine's formula gives 35 ms.
    assert!((28.0..35.0).contains(&mean_ms(100, "local")) && mean_ms(100, "global") < 20.0);
}

#[test]
fn a_cold_pod_that_fades_is_halfway_in_ratio_at_half_time() {
    let cold = "startup: 1s, cold: {for: 100s, workFactor: 4, fades: true}";
    let outcome =
        timeline(110, 50, &format!("a: {{{ROOMY}, {cold}}}\nevents: [{{at: 0s, service: a, evict: 1}}]"));
    for (second, expected) in [(2, 40.0), (51, 20.0), (105, 10.0)] {
        assert_near(p90_at(&outcome, second), expected, 0.03);
    }
}

#[test]
fn slow_start_keeps_most_calls_from_a_new_pod() {
    let late_share = |slow_start: &str| {
        let keys =
            format!("startup: 1s, cold: {{for: 1h, workFactor: 20}}, slowStart: {slow_start}, replicas: 2");
        let rest = format!(
            "a: {{work: 6ms, cv: 0, workers: 99, {keys}}}\nevents: [{{at: 0s, service: a, evict: 0.5}}]"
        );
        let entry = fixed(3_000, 1, &rest);
        entry.late as f64 / entry.requests as f64
    };
    assert_near(late_share("0s"), 0.47, 0.1);
    // Its weight rises from 0.1 to 0.83, beside the old pod's 1.
    assert_near(late_share("1h"), 0.27, 0.15);
}

#[test]
fn a_pause_stops_one_pod_each_time_that_it_repeats() {
    let pause = "{at: 10s, every: 20s, for: 2s, service: a, paused: 1}";
    let outcome = timeline(60, 20, &format!("a: {{{ROOMY}, replicas: 2}}\nevents: [{pause}]"));
    let slow: Vec<usize> = (0..60).filter(|&second| p90_at(&outcome, second) > 100.0).collect();
    assert_eq!(slow, [12, 32, 52]);
    assert!(outcome.score.entries[0].p50_ms < 10.1);
}

#[test]
fn more_pods_get_no_more_from_a_node_that_is_short_of_cpu() {
    for pods in [4, 40] {
        let rest = format!(
            "a: {{work: 10ms, replicas: {pods}}}\ntimeout: 1s\nevents: [{{at: 0s, service: a, nodeCores: 2}}]"
        );
        assert_near(failed_share(&fixed(200, 400, &rest)), 0.5, 0.04);
    }
}

#[test]
fn a_dear_route_takes_its_share_of_requests_and_the_mix_can_shift() {
    let service = format!("a: {{{ROOMY}, routes: [{{name: export, share: 0.01, workFactor: 50}}]}}");
    assert_near(fixed(300, 500, &service).mean_ms, 14.9, 0.03);
    let shifted = format!("{service}\nevents: [{{at: 0s, service: a, routes: {{export: 0.2}}}}]");
    let outcome = timeline(60, 1_000, &shifted.replace("workers: 99", "workers: 99, replicas: 3"));
    assert_near(outcome.score.entries[0].mean_ms, 108.0, 0.03);
    assert_eq!(outcome.timeline[0].least_replicas, [2]);
}

#[test]
fn cpu_that_is_not_requests_misleads_the_hpa_and_slows_nothing() {
    let rest = format!("a: {{{ROOMY}, replicas: 2}}\nevents: [{{at: 100s, service: a, idleCpu: 0.9}}]");
    let outcome = run("hpa", &mesh(300, "rps: 10", &rest));
    assert!(outcome.timeline[99].replicas == [2] && outcome.timeline[299].replicas[0] > 4);
    assert_near(outcome.score.entries[0].p99_ms, 10.0, 0.01);
}

#[test]
fn a_client_that_retries_counts_once_and_waits_for_all_its_tries() {
    let rest =
        "a: {work: 10ms, distribution: exponential, workers: 99}\nclients: {timeout: 10ms, retries: 2}";
    let entry = fixed(500, 200, rest);
    assert_near(entry.requests as f64, 100_000.0, 0.01);
    assert_near(failed_share(&entry), (-3.0_f64).exp(), 0.05);
    assert!(entry.p99_ms > 20.0);
}

#[test]
fn a_fixed_crowd_waits_as_the_response_time_law_says() {
    // Fifty users who think for 0.25 s, at a server that answers 100 a second: 50 / 100 - 0.25.
    let entry = fixed(300, 200, "a: {work: 10ms}\nclients: {users: 50}");
    assert_near(entry.requests as f64, 30_000.0, 0.02);
    assert_near(entry.mean_ms, 250.0, 0.05);
}

#[test]
fn pods_past_a_databases_connections_fail_their_calls() {
    let share = |pods: u32| {
        let database = "db: {work: 1us, sidecar: false, connections: {limit: 100, perPod: 30}}";
        failed_share(&fixed(
            200,
            100,
            &format!("a: {{work: 1us, replicas: {pods}, calls: [{{to: db}}]}}\n  {database}"),
        ))
    };
    assert_eq!(share(3), 0.0);
    assert_near(share(4), 0.25, 0.05);
}

#[test]
fn a_schedule_is_read_on_the_runs_wall_clock() {
    let rest =
        "a: {work: 1ms, schedule: 'Thu 09:00-18:00 = 7; tz = Europe/Berlin'}\nstart: 2024-03-14T07:59:00Z";
    let outcome = run("auto", &mesh(70, "rps: 10", rest));
    assert_eq!([59, 60].map(|second| outcome.timeline[second].replicas[0]), [1, 7]);
}

#[test]
fn bad_values_are_refused_with_their_cause() {
    for (rest, cause) in [
        (
            "a: {work: 1ms, routes: [{share: 0.6, workFactor: 2}, {share: 0.6, workFactor: 2}]}",
            "add up to 1.2",
        ),
        ("a: {work: 1ms}\nevents: [{at: 1s, service: a, routes: {pay: 0.1}}]", "no route named `pay`"),
        ("a: {work: 1ms}\nevents: [{at: 1s, service: a, release: 1, for: 5s}]", "happen once"),
        ("a: {work: 1ms}\nevents: [{at: 1s, service: a, paused: 1, for: 5s, every: 2s}]", "`every` is 2s"),
        ("a: {work: 1ms}\nevents: [{at: 1s, service: a, evict: 0.1, every: 1s}]", "over 20000 events"),
        ("a: {work: 1ms, connections: {limit: 5, perPod: 10}}", "`perPod` is 10"),
        ("a: {work: 1ms, cold: {for: 9s, workFactor: 2, compiling: 3s}}", "counts the compiler's work"),
        ("a: {work: 1ms, kernelTick: 1s}", "at most 10ms"),
        ("a: {work: 1ms, schedule: always}", "is not days, times and a count"),
        ("a: {work: 1ms}\nstart: 2024-03-14 08:00", "with its offset"),
    ] {
        let error = parse(&mesh(30_000, "rps: 1", rest)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn generated_production_meshes_have_every_runtime_four_releases_and_a_lost_node() {
    let meshes: Vec<String> = (1..=8).map(generate::production::yaml).collect();
    for yaml in &meshes {
        assert_eq!(yaml.matches("release:").count(), 4);
        assert_eq!(yaml.matches("evict:").count(), parse(yaml).unwrap().services.len());
    }
    for runtime in ["# go", "# node", "# prefork", "# jvm", "# shedding"] {
        assert!(meshes.iter().any(|yaml| yaml.contains(runtime)), "{runtime}");
    }
}
