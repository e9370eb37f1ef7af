//! Capacity plans, against the paper's tables, the simulator and brute force.

use std::path::Path;
use std::time::Duration;

use meshscale_sim::learned::scenario_yaml;
use meshscale_sim::plan::{self, Model, Plan, Shape, pack};
use meshscale_sim::{Scenario, Setup, Simulation};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::assert_near;
use crate::{mesh, parse};

const PATIENCE: Duration = Duration::from_secs(60);

fn file(name: &str, text: &str) -> std::path::PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, text).unwrap();
    path
}

/// By service: the base, and then each increment.
fn increments(name: &str, table: &str, rates: &[f64]) -> Vec<Vec<u32>> {
    let services = plan::read_table(&file(name, table), false).unwrap();
    let plan = plan::plan(&Model::Mcl(services), rates, &[], PATIENCE).unwrap();
    (0..plan.rungs[0].services.len())
        .map(|it| plan.rungs.iter().map(|rung| rung.services[it].added).collect())
        .collect()
}

#[test]
fn the_mcl_model_gives_the_papers_tables() {
    let email =
        "service,MCL,MF\nreceiver,116,1\nparser,110,1\nheader link and text,unlimited,1\nsentiment,100,2.5
virus,120,2\nattachments and image,231,1.5\nnsfw and recognizer,90,1.5\nanalyser,300,5\nTotal,1067,15.5";
    let (light, heavy) = ([1, 1, 0, 1, 1], [1, 1, 2, 1, 2]);
    let printed = [light, light, [1, 0, 0, 0, 0], [2, 1, 3, 2, 2], heavy, [1, 0, 1, 0, 1], heavy, heavy];
    assert_eq!(increments("email.csv", email, &[60.0, 120.0, 210.0, 300.0, 390.0]), printed);

    let teastore =
        "# TeaStore\n| MF | Service | mcl |\n|---|---|---|\n| 1 | webui | 150 |\n| 4 | persistence | 905 |
| 1 | auth | 190 |\n| 3 | recommender | 2580 |\n| 6 | image | 600 |";
    let printed = [[1, 2, 1], [1, 1, 1], [1, 1, 1], [1, 0, 0], [2, 2, 2]];
    assert_eq!(increments("teastore.md", teastore, &[550.0, 150.0, 350.0]), printed);
}

#[test]
fn a_bad_table_is_refused_with_its_line() {
    for (table, cause) in [
        ("service,MCL\na,1", "no row has the headings"),
        ("service,MCL,MF\na,0,1", "line 2: `mcl` is 0"),
        ("service,MCL,MF\na,1,1\nb,fast,1", "line 3: `fast`"),
        ("service,MCL,MF\na,1,1\na,2,1", "line 3: each row needs"),
        ("service,MCL,MF,memory\na,1,1,512", "line 2: `512` is not an amount of memory"),
    ] {
        let message = plan::read_table(&file("bad.csv", table), true).unwrap_err();
        assert!(message.contains(cause), "{table}: {message}");
    }
}

fn plan_for(scenario: &Scenario, rate: f64) -> Plan {
    plan::plan(&Model::Queueing(scenario), &[rate], &[], PATIENCE).unwrap()
}

/// In the SLO for 95% of five minutes, on another seed than the plan's.
fn holds(scenario: &Scenario, rate: f64, replicas: &[u32]) -> bool {
    let mut trial = scenario.clone();
    trial.seed = 99;
    trial.entries[0].rates.fill(rate);
    trial.services.iter_mut().zip(replicas).for_each(|(service, &pods)| service.initial_replicas = pods);
    Simulation::new(&trial, &Setup::Fixed).finish().score.violation_seconds <= 15
}

#[test]
fn a_plan_holds_and_nothing_with_15_percent_fewer_cores_does() {
    for (rate, services) in [
        (300.0, "a: {work: 10ms, calls: [{to: b, count: 2}]}\n  b: {work: 14ms, cv: 1, workers: 2, cpu: 2}"),
        (
            200.0,
            "a: {work: 9ms, calls: [{parallel: [{to: b}, {to: c}]}]}\n  b: {work: 25ms, cv: 1}\n  c: {work: 30ms, workers: 4, cpu: 2}",
        ),
        (
            250.0,
            "a: {work: 2ms, workers: 4, blocking: true, calls: [{to: b}]}\n  b: {work: 30ms, workers: 2}",
        ),
    ] {
        let scenario = parse(&mesh(300, "rps: 1", services)).unwrap();
        let rung = plan_for(&scenario, rate).rungs.remove(0);
        let replicas: Vec<_> = rung.services.iter().map(|service| service.replicas).collect();
        assert!(holds(&scenario, rate, &replicas), "{rung:?}");
        assert!(rung.latencies[0].is_attainable && rung.latencies[0].predicted_ms <= 100.0);

        let budget = 0.85 * rung.cores;
        let cores = |pods: &[u32]| {
            pods.iter().zip(&scenario.services).map(|(&pods, it)| f64::from(pods) * it.cpu).sum::<f64>()
        };
        let mut allocations = vec![Vec::new()];
        for service in &rung.services {
            let stable = (service.utilisation * f64::from(service.replicas)).ceil() as u32;
            let longer = |start: &Vec<u32>| {
                (stable..40).map(|pods| [&start[..], &[pods]].concat()).collect::<Vec<_>>()
            };
            allocations = allocations.iter().flat_map(longer).filter(|pods| cores(pods) <= budget).collect();
        }
        assert_eq!(allocations.iter().find(|pods| holds(&scenario, rate, pods)), None, "{rung:?}");
    }
}

#[test]
fn todays_size_carries_its_highest_rate_and_not_much_more() {
    let scenario = parse(&mesh(300, "rps: 1", "a: {work: 10ms, replicas: {initial: 8}, calls: [{to: b, count: 2}]}\n  b: {work: 8ms, replicas: {initial: 6}}")).unwrap();
    let today = plan_for(&scenario, 100.0).today.unwrap();
    assert_eq!(today.bottleneck, "b");
    assert!(
        holds(&scenario, today.highest_rate, &[8, 6])
            && !holds(&scenario, 1.15 * today.highest_rate, &[8, 6]),
        "{today:?}"
    );
}

#[test]
fn a_plan_from_what_the_scaler_has_learned_is_near_the_plan_from_the_truth() {
    let services = "a: {work: 8ms, workers: 2, calls: [{parallel: [{to: b}, {to: c}]}, {to: d, count: 0.5}]}
  b: {work: 15ms}\n  c: {work: 20ms, workers: 4, cpu: 2}\n  d: {work: 10ms, cv: 1}";
    let truth = parse(&mesh(300, "rps: 300", services)).unwrap();
    let setup = "auto".parse().unwrap();
    let mut simulation = Simulation::new(&truth, &setup);
    while simulation.step().is_some() {}
    let yaml = scenario_yaml(simulation.decisions(), None, |_| Default::default()).unwrap();
    let cores = |scenario| plan_for(scenario, 1_500.0).rungs[0].cores;
    assert!(yaml.contains("parallel"), "{yaml}");
    crate::assert_near(cores(&parse(&yaml).unwrap()), cores(&truth), 0.2);
    assert!(!yaml.contains("cycle") && yaml.contains("ms}\nload:"), "{yaml}");
    for (entry, refusal) in [
        ("b", "b has no SLO of its own, so it is not an entry; name the entry that leads to it: sim/a"),
        ("z", "the scaler sees no workload z; name the entry, one of the workloads with an SLO: sim/a"),
    ] {
        assert_eq!(
            scenario_yaml(simulation.decisions(), Some(entry), |_| Default::default()).unwrap_err(),
            refusal
        );
    }
}

#[test]
fn only_the_call_that_closes_a_cycle_is_exported_as_one() {
    let services = "a: {work: 5ms, calls: [{to: b}, {to: c}]}
  b: {work: 5ms, calls: [{to: a, count: 0.2, cycle: true}]}\n  c: {work: 5ms, calls: [{to: b}]}";
    let (truth, setup) = (parse(&mesh(120, "rps: 30", services)).unwrap(), "auto".parse().unwrap());
    let mut simulation = Simulation::new(&truth, &setup);
    while simulation.step().is_some() {}
    let yaml = scenario_yaml(simulation.decisions(), Some("a"), |_| Default::default()).unwrap();
    let marked: Vec<_> = yaml.split("{to: ").filter(|call| call.contains("cycle: true")).collect();
    assert!(matches!(marked[..], [call] if call.starts_with("\"a\"")), "{yaml}");
    assert_eq!(parse(&yaml).unwrap().services.len(), 3);
}

#[test]
fn a_target_that_no_size_meets_is_said_so_and_buys_little() {
    let plan = plan_for(&parse(&mesh(60, "rps: 1", "a: {work: 200ms, workers: 4}")).unwrap(), 200.0);
    assert!(
        !plan.rungs[0].latencies[0].is_attainable && plan.rungs[0].services[0].replicas <= 15,
        "{plan:?}"
    );
}

#[test]
fn nodes_are_read_priced_and_timed() {
    let types = "Type;vCPU;Memory (GiB);Price;Start-up\nsmall;2;8;0,10;1m\nwide;8;8;0,25;2m\n";
    let types = plan::read_node_types(&file("nodes.csv", types)).unwrap();
    let scenario = parse(&mesh(60, "rps: 1", "a: {work: 10ms, cpu: 1, memory: 1Gi, startup: 20s}")).unwrap();
    let model = Model::Mcl(plan::table_of(&scenario));
    let nodes = plan::plan(&model, &[1000.0], &types, PATIENCE).unwrap().rungs.remove(0).nodes.unwrap();
    assert_eq!(
        (nodes.counts["small"], nodes.counts["wide"], nodes.gap, nodes.ready_seconds),
        (1, 1, 0.0, 140.0)
    );

    let model =
        Model::Mcl(plan::table_of(&parse(&mesh(60, "rps: 1", "a: {work: 10ms, memory: 9Gi}")).unwrap()));
    assert!(
        plan::plan(&model, &[1.0], &types, PATIENCE)
            .unwrap_err()
            .contains("no node type can hold a pod of `a`")
    );
}

#[test]
fn out_of_time_it_gives_a_packing_that_holds_everything_and_its_distance_from_the_best() {
    let pods: Vec<_> = (0..100)
        .map(|it| {
            (Shape { millicores: 100 + it * 37 % 3_000, bytes: 200 + it * 911 % 7_000 }, 1 + it as u32 % 9)
        })
        .collect();
    let nodes = [
        (Shape { millicores: 4_000, bytes: 16_000 }, 1.0),
        (Shape { millicores: 16_000, bytes: 32_000 }, 3.3),
    ];
    let packing = pack(&pods, &nodes, Duration::ZERO);
    let needed: u64 = pods.iter().map(|&(pod, count)| pod.millicores * u64::from(count)).sum();
    assert!(u64::from(4_000 * packing.counts[0] + 16_000 * packing.counts[1]) >= needed);
    assert!(packing.gap > 0.0 && packing.gap < 0.15, "{packing:?}");
}

/// Tries each pod in every open node, and in a new one of every type.
fn brute_force(pods: &[Shape], open: &mut Vec<Shape>, nodes: &[(Shape, f64)]) -> f64 {
    let Some((pod, rest)) = pods.split_first() else { return 0.0 };
    let less = |room: Shape| {
        Some(Shape {
            millicores: room.millicores.checked_sub(pod.millicores)?,
            bytes: room.bytes.checked_sub(pod.bytes)?,
        })
    };
    let mut best = f64::INFINITY;
    for index in 0..open.len() {
        let before = open[index];
        if let Some(room) = less(before) {
            open[index] = room;
            best = best.min(brute_force(rest, open, nodes));
            open[index] = before;
        }
    }
    for (room, price) in nodes.iter().filter_map(|&(node, price)| Some((less(node)?, price))) {
        open.push(room);
        best = best.min(price + brute_force(rest, open, nodes));
        open.pop();
    }
    best
}

fn shapes(sizes: std::ops::Range<u64>) -> impl Strategy<Value = Shape> {
    (sizes.clone(), sizes).prop_map(|(cores, bytes)| Shape { millicores: 500 * cores, bytes: bytes << 28 })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn small_node_plans_match_brute_force(pods in vec((shapes(1..7), 1..3u32), 1..5), nodes in vec((shapes(6..16), 1.0..5.0), 1..4)) {
        let each: Vec<_> = pods.iter().flat_map(|&(pod, count)| vec![pod; count as usize]).collect();
        let packing = pack(&pods, &nodes, PATIENCE);
        prop_assert!((packing.price - brute_force(&each, &mut Vec::new(), &nodes)).abs() < 1e-6 && packing.gap == 0.0, "{packing:?}");
    }
}

#[test]
fn an_export_keeps_the_cpu_limit_and_the_warm_up() {
    let yaml = "duration: 8m\nslo: {service: api, percentile: 95, latency: 900ms}\nload: {rps: 100}\nservices:
  api: {work: 30ms, workers: 64, workerCpu: 1, cpu: 0.5, cpuLimit: 1, startup: 30s, cold: {for: 60s, workFactor: 2},
    replicas: {initial: 6}}";
    let (scenario, setup) = (Scenario::parse("real", yaml, "".as_ref()).unwrap(), "auto".parse().unwrap());
    let mut simulation = Simulation::new(&scenario, &setup);
    while simulation.step().is_some() {}
    let exported = scenario_yaml(simulation.decisions(), None, |_| Default::default()).unwrap();
    let number = |key: &str| -> f64 {
        let text = exported.split_once(key).unwrap_or_else(|| panic!("no {key} in {exported}")).1;
        text.split(|it: char| !it.is_ascii_digit() && it != '.').next().unwrap().parse().unwrap()
    };
    assert_near(number("cpuLimit: "), 1_000.0, 0.01);
    assert_near(number("work: ") * number("workerCpu: "), 30.0, 0.1);
    assert_near(number("workFactor: "), 2.0, 0.25);
    assert_eq!(number("{for: "), 60.0);
    Scenario::parse("exported", &exported, "".as_ref()).unwrap();
}
