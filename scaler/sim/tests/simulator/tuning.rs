//! Tuning skips and stops runs, and must still find what running everything finds.

use meshscale_sim::bench::{Column, Comparison};
use meshscale_sim::{Family, Promise, Scenario, Score, Simulation, Totals};
use rayon::prelude::*;

use crate::{mesh, parse};

const RIVALS: [(Family, &str); 3] =
    [(Family::Hpa, "hpa:tuned"), (Family::Keda, "keda:tuned"), (Family::Kpa, "kpa:tuned")];

fn column<'a>(columns: &'a [Column], name: &str) -> &'a Column {
    columns.iter().find(|column| column.strategy == name).unwrap()
}

fn lowest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::INFINITY, f64::min)
}

/// By setting, and then by scenario.
fn run_everything(family: Family, scenarios: &[Scenario]) -> Vec<Vec<Score>> {
    let run =
        |setup| scenarios.iter().map(|scenario| Simulation::new(scenario, &setup).finish().score).collect();
    family.candidates().into_par_iter().map(run).collect()
}

#[test]
fn a_sweep_finds_what_running_every_candidate_to_its_end_finds() {
    let loads =
        ["points: [[200, 40], [260, 120], [400, 120], [420, 40]]", "rps: 80, noise: {cv: 0.25, every: 30s}"];
    let scenarios =
        loads.map(|load| parse(&mesh(600, load, "a: {work: 35ms, replicas: 6}\nwarmup: 100s")).unwrap());
    let (promise, allowance) = ("97%".parse().unwrap(), 30);
    let columns =
        Comparison::new(vec!["foresight".parse().unwrap()], promise).with_rivals().run(&scenarios, &|_| {});

    let mut everything = Vec::new();
    for (family, name) in RIVALS.into_iter().chain([(Family::Foresight, "foresight")]) {
        let (runs, found) = (run_everything(family, &scenarios), column(&columns, name));
        for (index, score) in found.scores.iter().enumerate() {
            assert_eq!(score.bill, lowest(runs.iter().map(|scores| scores[index].bill)), "{name}");
        }
        let Some(frontier) = &found.frontier else { continue };
        for seconds in [10, 20, 30, 40, 50] {
            let cheapest = |all: Vec<Totals>| {
                lowest(all.iter().filter(|it| it.violation_seconds <= seconds).map(|it| it.cores_over_least))
            };
            assert_eq!(
                cheapest(frontier.iter().map(|setting| setting.totals).collect()),
                cheapest(runs.iter().map(|scores| Totals::of(scores)).collect()),
                "{name} within {seconds} s"
            );
        }
        everything.extend(runs);
    }
    let cheapest = |pairs: Vec<[&Score; 2]>| {
        let kept = pairs.into_iter().filter(|[a, b]| a.violation_seconds + b.violation_seconds <= allowance);
        lowest(kept.map(|[a, b]| (a.cores_over_least + b.cores_over_least) / 2.0))
    };
    let alike = everything.iter().map(|scores| [&scores[0], &scores[1]]).collect();
    let mixed = everything.iter().flat_map(|a| everything.iter().map(move |b| [&a[0], &b[1]])).collect();
    assert_eq!(column(&columns, "one setting").totals.cores_over_least, cheapest(alike));
    assert_eq!(column(&columns, "hindsight").totals.cores_over_least, cheapest(mixed));
}

#[test]
fn a_target_for_each_service_saves_cores_where_only_one_is_delicate() {
    let rest = "a: {work: 40ms, cv: 0.8, replicas: 20, calls: [{to: b}]}
  b: {work: 10ms, cv: 0, cpu: 10, replicas: 4}\nwarmup: 2m";
    let scenarios = [parse(&mesh(600, "rps: 200", rest)).unwrap()];
    let columns = Comparison::new(Vec::new(), Promise::default()).with_rivals().run(&scenarios, &|_| {});
    let (found, uniform) =
        (&column(&columns, "hpa:per-service").scores[0], &column(&columns, "hpa:tuned").frontier);
    let uniform = uniform.as_ref().unwrap()[0].totals;
    assert_eq!((found.violation_seconds, uniform.violation_seconds), (0, 0));
    assert!(found.cores_over_least < 0.9 * uniform.cores_over_least, "{found:?} {uniform:?}");
    assert!(column(&columns, "hindsight").totals.cores_over_least <= found.cores_over_least);
    for strategy in [found.strategy.as_str(), "hpa:per-service"] {
        assert_eq!(meshscale_sim::run(&scenarios[0], &strategy.parse().unwrap()).score, *found);
    }
}
