//! The scenarios in `scenarios/resizing`, and the rivals that change the size of pods.

use std::path::Path;

use meshscale_core::Policy;
use meshscale_sim::learned::{Recollection, scenario_yaml};
use meshscale_sim::{Scenario, Score, Simulation, run};

fn shipped(name: &str) -> Scenario {
    Scenario::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scenarios/resizing").join(name))
        .unwrap()
}

fn score(scenario: &Scenario, strategy: &str) -> Score {
    run(scenario, &strategy.parse().unwrap()).score
}

/// One pod that uses two of its eight cores.
fn steady() -> Scenario {
    let yaml = "duration: 15m\nwarmup: 10m\nslo: {service: api, percentile: 99, latency: 200ms}\nload: {rps: 200}\n\
                services: {api: {work: 10ms, workers: 16, workerCpu: 1, cpu: 8, replicas: {max: 1}}}";
    Scenario::parse("steady", yaml, Path::new("")).unwrap()
}

fn mean_cores(score: &Score) -> f64 {
    score.core_hours * 3_600.0 / f64::from(score.scored_seconds)
}

#[test]
fn auto_needs_35_percent_fewer_cores_than_k8s_cpu_on_a_day_of_load() {
    let scenario = shipped("cpu/diurnal.yaml");
    let [auto, rival] = ["auto", "k8s-cpu"].map(|strategy| score(&scenario, strategy));
    assert!(auto.core_hours < 0.65 * rival.core_hours && auto.violation_seconds <= 20, "{auto:?}");
}

#[test]
fn resizing_halves_the_violations_of_sudden_surges() {
    let scenario = shipped("surges.yaml");
    let [with, without] = ["auto", "auto:resize=off"].map(|strategy| score(&scenario, strategy));
    assert!(2 * with.violation_seconds <= without.violation_seconds, "{with:?}\n{without:?}");
}

#[test]
fn requested_memory_falls_by_60_percent_with_no_oom_kill() {
    let scenario = shipped("memory.yaml");
    let [auto, fixed] = ["auto", "fixed"].map(|strategy| score(&scenario, strategy));
    assert_eq!((auto.oom_kills, fixed.oom_kills), (0, 0));
    assert!(auto.memory_mib < 0.4 * fixed.memory_mib, "{auto:?}");
}

#[test]
fn a_quota_that_is_never_reached_changes_nothing() {
    let plain = meshscale_sim::generate::scenario(2);
    let mut with_quotas = plain.clone();
    with_quotas.services.iter_mut().for_each(|service| service.sizes.is_modelled = true);
    let [plain, with_quotas] = [plain, with_quotas].map(|scenario| score(&scenario, "hpa"));
    assert!((with_quotas.entries[0].p90_ms / plain.entries[0].p90_ms - 1.0).abs() < 0.05);
    assert!((with_quotas.core_hours / plain.core_hours - 1.0).abs() < 0.02);
}

#[test]
fn each_rival_settles_where_its_rule_says() {
    let scenario = steady();
    // The highest of several noisy means is a little above two cores.
    for (strategy, cores) in [
        ("k8s-cpu:target=0.5", 4.0..4.4),
        ("k8s-cpu-fast:target=0.5", 4.4..4.9),
        ("pre-hvpa:target=0.5", 3.4..4.6),
        ("hpa-vpa", 2.3..2.55),
        ("autothrottle:light=0,heavy=0.02", 3.0..4.5),
        ("autothrottle:light=0,heavy=0.2", 2.2..3.0),
        ("autothrottle:training=2h", 2.2..3.0),
    ] {
        let score = score(&scenario, strategy);
        assert!(cores.contains(&mean_cores(&score)), "{strategy}: {}", mean_cores(&score));
    }
}

#[test]
fn a_leak_past_the_limit_kills_the_container_each_time() {
    let yaml = "duration: 10m\nslo: {service: api, percentile: 90, latency: 1s}\nload: {rps: 1}\n\
                services: {api: {work: 1ms, memory: 200Mi, memoryUse: {steady: 100Mi}}}\n\
                events: [{at: 0s, service: api, leak: 40Mi}]";
    let scenario = Scenario::parse("leak", yaml, Path::new("")).unwrap();
    assert_eq!(
        (score(&scenario, "fixed").oom_kills, score(&scenario, "auto:resize=memory").oom_kills),
        (3, 0)
    );
}

#[test]
fn an_export_made_while_pods_are_small_gives_their_cost_under_a_higher_load() {
    let service =
        "a: {work: 10ms, workers: 16, workerCpu: 1, cpu: 4, resize: cpu, replicas: {min: 2, max: 2}}";
    let quiet = crate::parse(&crate::mesh(600, "rps: 100", service)).unwrap();
    let setup = "auto".parse().unwrap();
    let mut simulation = Simulation::new(&quiet, &setup);
    while simulation.step().is_some() {}
    assert!(simulation.decisions()[0].evidence.cores_per_pod < 1.5);
    let (resize, count) = (quiet.services[0].sizes.resize, Some(2));
    let policy = Policy { resize, min_replicas: count, max_replicas: count, ..Policy::default() };
    let load = vec![(0, 500.0), (600, 500.0)];
    let recall = |_: &_| Recollection { policy: policy.clone(), load: load.clone(), replicas: Vec::new() };
    let exported = scenario_yaml(simulation.decisions(), None, recall).unwrap();
    let cost = |yaml: &str| crate::run("auto", yaml).score.core_hours;
    crate::assert_near(cost(&exported), cost(&crate::mesh(600, "rps: 500", service)), 0.2);
}
