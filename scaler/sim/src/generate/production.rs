//! Random meshes of servers built as real ones are, on an ordinary day: four releases and one lost node.

use rand::RngExt;

use super::dice::Dice;
use super::graph::Graph;
use super::load::{self, Load};
use crate::{Scenario, Stream};

const MINUTES: u32 = 135;
const WARMUP_MINUTES: u32 = 15;
const RELEASES: u32 = 4;
const MOST_SERVICES: usize = 8;
/// Requests a second to all services together, at the peak.
const MOST_REQUESTS: f64 = 2_500.0;

/// A kind of server.
#[derive(Clone, Copy, Default)]
struct Runtime {
    name: &'static str,
    cores: f64,
    startup_seconds: (f64, f64),
    keys: &'static str,
}

const RUNTIMES: [Runtime; 5] = [
    Runtime { name: "go", cores: 1.0, startup_seconds: (5.0, 15.0), keys: "workers: 2000\nworkerCpu: 1" },
    Runtime { name: "node", cores: 1.0, startup_seconds: (8.0, 20.0), keys: "workers: 1\nabandons: false" },
    Runtime {
        name: "prefork",
        cores: 2.0,
        startup_seconds: (10.0, 25.0),
        keys: "workers: 8\nworkerCpu: 1\nblocking: true\nabandons: false",
    },
    Runtime {
        name: "jvm",
        cores: 2.0,
        startup_seconds: (30.0, 90.0),
        keys: "workers: 200\nworkerCpu: 1\nblocking: true\nabandons: false\nidleCpu: 0.1",
    },
    Runtime {
        name: "shedding",
        cores: 1.0,
        startup_seconds: (5.0, 15.0),
        keys: "workers: 32\nworkerCpu: 1\nblocking: true\nqueue: 0",
    },
];

pub fn scenario(seed: u64) -> Scenario {
    Scenario { name: format!("production-{seed}"), ..super::parse(seed, &yaml(seed)) }
}

/// The scenario as a file.
pub fn yaml(seed: u64) -> String {
    let mut dice = Dice(crate::random(seed, Stream::ProductionGenerator));
    let graph = Graph::draw(&mut dice, MOST_SERVICES);
    let peak = dice.spread(150.0, 500.0).min(MOST_REQUESTS / graph.visits.iter().sum::<f64>()).round();
    let load = Load::draw(&mut dice, (1.5, 3.0));
    let draw = |(index, visits): (usize, &f64)| {
        let keys = draw_service(&mut dice, peak * visits, load.first_share);
        format!("  s{index}: {keys}\n{}", graph.calls[index])
    };
    let services: String = graph.visits.iter().enumerate().map(draw).collect();
    let events = draw_routine(&mut dice, graph.visits.len());
    let percentile = dice.pick(&[90.0, 90.0, 95.0, 95.0, 99.0]);
    let latency = (super::unloaded_ms(seed, &services, percentile) * dice.spread(1.8, 3.0)).ceil();
    let speed = f64::from(load::SECONDS) / f64::from(60 * MINUTES);
    format!(
        "# Generated from seed {seed}: {} load on real runtimes.\nseed: {seed}\nduration: {MINUTES}m\n\
         warmup: {WARMUP_MINUTES}m\nslo: {{service: s0, percentile: {percentile}, latency: {latency}ms}}\n\
         load: {{{}, speed: {speed:.3}, peak: {peak}}}\nreports: {{lost: 0.002}}\nservices:\n{services}events:\n{events}",
        load.shape, load.keys,
    )
}

fn draw_service(dice: &mut Dice, peak_rate: f64, first_share: f64) -> String {
    let Runtime { name, cores, startup_seconds, keys } = dice.pick(&RUNTIMES);
    let busy_pods = dice.spread(3.0, 14.0);
    let work = (busy_pods * cores / peak_rate).clamp(0.005, 0.12);
    let initial = (2.0 * first_share * peak_rate * work / cores).ceil().max(2.0);
    let cold = match name {
        "node" => Some((dice.between(10.0, 30.0), dice.between(1.2, 1.8))),
        "jvm" => Some((dice.between(45.0, 120.0), dice.between(1.8, 3.0))),
        _ => None,
    };
    let cold = cold.map_or_else(String::new, |(seconds, factor)| {
        format!("\ncold: {{for: {seconds:.0}s, workFactor: {factor:.1}, fades: {}}}", dice.chance(0.5))
    });
    format!(
        "# {name}\nwork: {:.1}ms\ncv: {}\ndelay: {}ms\ncpu: {cores}\n{keys}{cold}\nstartup: {:.0}s\nstartupCv: 0.3\n\
         speedCv: 0.1\nbalancing: local\nreplicas: {{initial: {initial}, min: 2, max: 100}}",
        work * 1e3,
        dice.pick(&[0.5, 0.8, 0.8, 1.0]),
        dice.pick(&[0, 0, 5, 10, 20]),
        dice.between(startup_seconds.0, startup_seconds.1),
    )
    .replace('\n', "\n    ")
}

/// One release in each quarter of the scored time, and a node that takes a tenth of every service with it.
fn draw_routine(dice: &mut Dice, services: usize) -> String {
    let quarter = (MINUTES - WARMUP_MINUTES) / RELEASES;
    let mut events = String::new();
    for release in 0..RELEASES {
        let at = WARMUP_MINUTES + release * quarter + dice.0.random_range(5..quarter - 10);
        let (service, cost) = (dice.0.random_range(0..services), dice.pick(&[0.85, 1.0, 1.0, 1.3]));
        events += &format!("  - {{at: {at}m, service: s{service}, release: {cost}}}\n");
    }
    let at = dice.0.random_range(WARMUP_MINUTES + 5..MINUTES - 5);
    events
        .extend((0..services).map(|service| format!("  - {{at: {at}m, service: s{service}, evict: 0.1}}\n")));
    events
}
