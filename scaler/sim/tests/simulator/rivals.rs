//! The rivals in whole runs, their tuning, and the scenarios that they are compared on.

use std::path::Path;

use meshscale_sim::{Scenario, generate};

use crate::{assert_near, mesh, run};

#[test]
fn each_rival_settles_at_its_target_within_its_bounds_and_leaves_a_pinned_service_alone() {
    let rest = "a: {work: 10ms, calls: [{to: b}, {to: c}]}
  b: {work: 10ms, replicas: {max: 7}}
  c: {work: 1ms, mode: recommend, replicas: {initial: 3}}";
    for rival in ["hpa", "keda", "kpa"] {
        let score = run(&format!("{rival}:target=0.5"), &mesh(900, "rps: 480", rest)).score;
        let [a, b, c] = ["a", "b", "c"].map(|name| score.services[name].final_replicas);
        assert!((9..=11).contains(&a) && (b, c) == (7, 3), "{rival}: {a}, {b}, {c}");
    }
}

#[test]
fn the_capacity_that_rivals_are_told_counts_the_time_that_a_worker_is_blocked() {
    let rest = "a: {work: 2ms, workers: 4, blocking: true, calls: [{to: b}]}\n  b: {work: 38ms, workers: 99}\nwarmup: 3m";
    for strategy in ["keda", "kpa", "foresight"] {
        let score = run(strategy, &mesh(400, "rps: 500", rest)).score;
        assert!(score.violation_seconds == 0 && score.services["a"].final_replicas > 5, "{score:?}");
    }
}

#[test]
fn kedas_latency_trigger_buys_replicas_for_a_slow_dependency() {
    let yaml = mesh(300, "rps: 50", "a: {work: 10ms}\nevents: [{at: 60s, service: a, delay: 400ms}]");
    let peak = |strategy| run(strategy, &yaml).score.services["a"].peak_replicas;
    assert_eq!([peak("keda"), peak("keda:latency=100ms")], [1, 100]);
}

#[test]
fn knative_on_concurrency_counts_time_spent_waiting_for_a_dependency() {
    // 480 rps of 40 ms are 19.2 in hand, against 2 for a pod that is half busy. Then they take 80 ms.
    let rest = "a: {work: 10ms, cv: 0, workers: 8, delay: 30ms, replicas: 4}
events: [{at: 200s, service: a, delay: 70ms}]";
    let replicas = |strategy| {
        let timeline = run(strategy, &mesh(400, "rps: 480", rest)).timeline;
        [190, 390].map(|second| timeline[second].replicas[0])
    };
    assert_eq!(replicas("kpa:target=0.0625,metric=concurrency"), [10, 20]);
    assert_eq!(replicas("kpa:target=0.0625"), [10, 10]);
}

#[test]
fn a_service_may_have_an_hpa_target_of_its_own() {
    let rest =
        "a: {work: 10ms, replicas: 20, calls: [{to: Big Cart}]}\n  Big Cart: {work: 10ms, replicas: 20}";
    let score = run("hpa:target=0.4,hold=60s,target.Big Cart=0.8", &mesh(300, "rps: 360", rest)).score;
    let [a, cart] = ["a", "Big Cart"].map(|name| score.services[name].final_replicas);
    assert!((9..=10).contains(&a) && cart == 5, "{a}, {cart}");
}

#[test]
fn generated_meshes_repeat_and_cover_the_range() {
    assert_eq!(generate::yaml(5), generate::yaml(5));
    let meshes: Vec<_> = (0..100).map(generate::scenario).collect();
    let services = || meshes.iter().flat_map(|mesh| &mesh.services);
    let peaks = || meshes.iter().map(|mesh| mesh.entries[0].rates.iter().copied().fold(0.0, f64::max));
    assert!([1, 32].iter().all(|&workers| services().any(|service| service.workers == workers)));
    assert!(services().any(|service| service.cv >= 2.0) && services().any(|service| service.cv <= 0.1));
    assert!(services().any(|service| service.startup.as_secs() >= 90));
    assert!(
        services().flat_map(|service| &service.steps).any(|step| step.is_parallel && step.calls.len() > 1)
    );
    assert!(peaks().any(|peak| peak < 30.0) && peaks().any(|peak| peak > 800.0));
}

fn scenarios_in(folder: &Path) -> Vec<Scenario> {
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    files.map(|path| Scenario::load(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))).collect()
}

#[test]
fn the_projects_own_scenarios_load() {
    assert!(scenarios_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scenarios")).len() >= 7);
}

/// At the target where releases and a lost node begin to matter.
#[test]
fn the_hpa_agrees_with_the_production_reference() {
    let Some(folder) = crate::reference::reference("production") else { return };
    let reference = std::fs::read_to_string(folder.join("reference.csv")).unwrap();
    for scenario in scenarios_in(&folder) {
        let prefix = format!("{},hpa:target=0.5;hold=300s,", scenario.name);
        let row = reference.lines().find_map(|row| row.strip_prefix(&prefix)).unwrap();
        let expected: Vec<f64> = row.split(',').map(|cell| cell.trim().parse().unwrap()).collect();
        let score = meshscale_sim::run(&scenario, &"hpa:target=0.5".parse().unwrap()).score;
        assert_near(score.cores_over_least, expected[0], 0.05);
        let difference = (f64::from(score.violation_seconds) - expected[1]).abs();
        assert!(difference <= (expected[1] / 3.0).max(60.0), "{score:?}");
    }
}

/// Knative's law is the one that the independent simulator simplifies least.
#[test]
fn knative_agrees_with_an_independent_simulator() {
    let Some(folder) = crate::reference::reference("scenarios") else { return };
    let reference = std::fs::read_to_string(folder.join("reference.csv")).unwrap();
    for scenario in scenarios_in(&folder) {
        let row = reference
            .lines()
            .find_map(|row| row.strip_prefix(&format!("{},kpa:0.6:2,", scenario.name)))
            .unwrap();
        let expected: Vec<f64> = row.split(',').map(|cell| cell.trim().parse().unwrap()).collect();
        let score = meshscale_sim::run(&scenario, &"kpa:target=0.6".parse().unwrap()).score;
        assert!(
            (f64::from(score.violation_seconds) - expected[0]).abs() <= (0.25 * expected[0]).max(60.0),
            "{score:?}"
        );
        assert_near(score.core_hours, expected[1], 0.05);
        assert_near(score.least_core_hours, expected[2], 0.001);
    }
}
