//! Random meshes under random load. A seed always gives the same scenario.
//!
//! They vary in depth, parallel calls, workers, tails, rates, start-up times and the SLO's slack. Some
//! start out overloaded, and in some a release changes what a request costs.

mod dice;
mod graph;
mod load;
pub mod production;

use std::path::Path;

use rand::RngExt;

use self::dice::Dice;
use self::graph::Graph;
use self::load::{Load, SECONDS};
use crate::{Scenario, Setup, Simulation, Stream};

/// Bounds on requests a second to all services together, and on one service's fully busy pods, at the peak.
const MOST_REQUESTS: f64 = 4_000.0;
const MOST_PODS: f64 = 24.0;

pub fn scenario(seed: u64) -> Scenario {
    parse(seed, &yaml(seed))
}

/// The scenario as a file.
pub fn yaml(seed: u64) -> String {
    let mut dice = Dice(crate::random(seed, Stream::Generator));
    let graph = Graph::draw(&mut dice, 12);
    let peak = dice.spread(20.0, 1_500.0).min(MOST_REQUESTS / graph.visits.iter().sum::<f64>()).round();
    let load = Load::draw(&mut dice, (2.0, 5.0));
    let starts_overloaded = dice.chance(0.25);
    let initial_share = load.first_share * if starts_overloaded { 0.4 } else { dice.between(1.3, 2.5) };
    let startup = dice.pick(&[10.0, 15.0, 20.0, 30.0, 45.0, 90.0]);
    let draw_service = |(index, visits): (usize, &f64)| {
        let service = draw_service(&mut dice, peak * visits, initial_share, startup);
        format!("  s{index}:\n{service}{}", graph.calls[index])
    };
    let services: String = graph.visits.iter().enumerate().map(draw_service).collect();
    let events = draw_releases(&mut dice, graph.visits.len());
    let percentile = dice.pick(&[90.0, 90.0, 95.0, 99.0]);
    // Measured further out in the tail, so that chance alone seldom breaks the SLO in a window.
    let unloaded = unloaded_ms(seed, &services, 100.0 - (100.0 - percentile) / 5.0);
    let latency = (unloaded * dice.spread(1.2, 4.0) * if events.is_empty() { 1.0 } else { 1.3 }).ceil();
    format!(
        "# Generated from seed {seed}: {} load{}.\nseed: {seed}\nduration: {SECONDS}s\nwarmup: 10m\ntimeout: {}s\n\
         slo: {{service: s0, percentile: {percentile}, latency: {latency}ms}}\n\
         load: {{{}, peak: {peak}}}\nservices:\n{services}{events}",
        load.shape,
        if starts_overloaded { ", and overloaded at the start" } else { "" },
        (latency / 200.0).ceil().max(10.0),
        load.keys,
    )
}

fn parse(seed: u64, yaml: &str) -> Scenario {
    Scenario::parse(&format!("generated-{seed}"), yaml, Path::new("")).expect("a generated scenario is valid")
}

/// A percentile of the entry's latency when nothing queues.
fn unloaded_ms(seed: u64, services: &str, percentile: f64) -> f64 {
    let slo = format!("slo: {{service: s0, percentile: {percentile}, latency: 1s}}");
    let idle = parse(
        seed,
        &format!("duration: 100s\ntimeout: 1h\n{slo}\nload: {{rps: 100}}\nservices:\n{services}"),
    );
    Simulation::new(&idle.without_queues(), &Setup::Fixed).finish().score.entries[0].slo_percentile_ms
}

fn draw_service(dice: &mut Dice, peak_rate: f64, initial_share: f64, usual_startup: f64) -> String {
    let workers: f64 = dice.pick(&[1.0, 1.0, 1.0, 2.0, 2.0, 4.0, 4.0, 8.0, 16.0, 32.0]);
    let work = (dice.spread(0.004, 0.06) * workers.powf(0.6)).min(MOST_PODS * workers / peak_rate);
    let cv = dice.pick(&[0.1, 0.3, 0.5, 0.5, 0.8, 1.0, 1.5, 2.0]);
    let cpu = (workers * dice.pick(&[0.25, 0.5, 1.0, 1.0])).clamp(0.5, 8.0);
    let startup = (usual_startup * dice.spread(0.5, 1.5)).round();
    let initial = (peak_rate * work / workers * initial_share).ceil().clamp(1.0, 100.0);
    format!(
        "    work: {:.0}us\n    cv: {cv}\n    workers: {workers}\n    cpu: {cpu}\n    startup: {startup}s\n    \
         replicas: {{initial: {initial}, min: 1, max: 100}}\n",
        work * 1e6
    )
}

fn draw_releases(dice: &mut Dice, services: usize) -> String {
    let count = dice.pick(&[0, 0, 0, 0, 1, 3]);
    let release = |_| {
        let (at, service) = (dice.0.random_range(700..SECONDS - 300), dice.0.random_range(0..services));
        format!(
            "  - {{at: {at}s, service: s{service}, workFactor: {}}}\n",
            dice.pick(&[0.6, 0.8, 1.3, 1.5, 1.8])
        )
    };
    let releases: String = (0..count).map(release).collect();
    if releases.is_empty() { releases } else { format!("events:\n{releases}") }
}
