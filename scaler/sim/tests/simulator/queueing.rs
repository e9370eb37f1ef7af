//! Latency against closed-form results.

use meshscale_sim::EntryScore;

use crate::{assert_near, mesh, run};

fn latencies(seconds: u32, rps: f64, services: &str) -> EntryScore {
    run("fixed", &mesh(seconds, &format!("rps: {rps}"), services)).score.entries.remove(0)
}

/// The chance that a request queues.
fn erlang_c(workers: u32, offered: f64) -> f64 {
    let blocked =
        (1..=workers).fold(1.0, |blocked, count| offered * blocked / (f64::from(count) + offered * blocked));
    blocked / (1.0 - offered / f64::from(workers) * (1.0 - blocked))
}

#[test]
fn one_pod_with_exponential_work_matches_mm1_and_mmc() {
    const WORK_MS: f64 = 10.0;
    for (workers, utilisation) in [(1, 0.3), (1, 0.7), (1, 0.85), (2, 0.6), (4, 0.8), (16, 0.9)] {
        let offered = f64::from(workers) * utilisation;
        let (queues, drain) = (erlang_c(workers, offered), f64::from(workers) - offered);
        // Of the latency in units of the work: the work itself, plus an exponential wait if it queues.
        let tail = |time: f64| {
            (1.0 - queues) * (-time).exp()
                + queues * (drain * (-time).exp() - (-drain * time).exp()) / (drain - 1.0)
        };
        let percentile = |share: f64| {
            (0..).map(|step| f64::from(step) * 1e-3).find(|&time| tail(time) <= 1.0 - share).unwrap()
                * WORK_MS
        };

        let rps = offered / WORK_MS * 1e3;
        let service = format!("a: {{work: {WORK_MS}ms, distribution: exponential, workers: {workers}}}");
        let seen = latencies((4e6 / rps) as u32, rps, &service);
        let expected = [(1.0 + queues / drain) * WORK_MS, percentile(0.5), percentile(0.9), percentile(0.99)];
        for (seen, expected) in
            [seen.mean_ms, seen.p50_ms, seen.p90_ms, seen.p99_ms].into_iter().zip(expected)
        {
            assert_near(seen, expected, 0.03);
        }
    }
}

#[test]
fn log_normal_work_matches_pollaczek_khinchine() {
    for cv in [0.0_f64, 0.5, 1.5] {
        let seen = latencies(20_000, 60.0, &format!("a: {{work: 10ms, cv: {cv}}}"));
        assert_near(seen.mean_ms, 10.0 * (1.0 + 0.6 / 0.4 * (1.0 + cv * cv) / 2.0), 0.03);
    }
}

/// Mitzenmacher's limit for many queues, with each request joining the shorter of two.
#[test]
fn many_pods_match_the_supermarket_model() {
    let seen =
        latencies(100, 16_000.0, "a: {work: 10ms, distribution: exponential, replicas: {initial: 200}}");
    assert_near(seen.mean_ms, 10.0 * (1..8).map(|depth| 0.8_f64.powi((1 << depth) - 2)).sum::<f64>(), 0.03);
}

#[test]
fn calls_in_series_add_up_and_parallel_ones_overlap() {
    let leaves = "\n  b: {work: 10ms, cv: 0, workers: 99}\n  c: {work: 20ms, cv: 0, delay: 5ms, workers: 99}";
    let mean = |calls| {
        latencies(300, 100.0, &format!("a: {{work: 1ms, cv: 0, workers: 99, calls: [{calls}]}}{leaves}"))
            .mean_ms
    };
    assert_near(mean("{to: b, count: 2.3}, {to: c}"), 1.0 + 23.0 + 25.0, 0.005);
    assert_near(mean("{parallel: [{to: b, count: 3}, {to: c}]}, {to: b}"), 1.0 + 25.0 + 10.0, 0.005);
    assert_near(mean("{to: b}, {to: a, count: 0.5, cycle: true}"), 2.0 * 11.0, 0.02);
}

#[test]
fn a_blocking_caller_queues_as_if_its_callees_time_were_its_own() {
    let mean = |blocking| {
        let caller = format!("a: {{work: 1ms, cv: 0, blocking: {blocking}, calls: [{{to: b}}]}}");
        latencies(5_000, 50.0, &format!("{caller}\n  b: {{work: 9ms, cv: 0, workers: 99}}")).mean_ms
    };
    assert_near(mean(false), 10.0, 0.01);
    assert_near(mean(true), 15.0, 0.02);
}
