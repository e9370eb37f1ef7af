//! Random meshes under random load. A seed always gives the same scenario.
//!
//! They vary in depth, parallel calls, workers, tails, rates, start-up times and the SLO's slack. Some
//! start out overloaded, and in some a release changes what a request costs.

use std::f64::consts::TAU;
use std::path::Path;

use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::{Random, Scenario, Setup, Simulation, Stream};

const SECONDS: u32 = 3_000;
/// Bounds on requests a second to all services together, and on one service's fully busy pods, at the peak.
const MOST_REQUESTS: f64 = 4_000.0;
const MOST_PODS: f64 = 24.0;

pub fn scenario(seed: u64) -> Scenario {
    parse(seed, &yaml(seed))
}

/// The scenario as a file.
pub fn yaml(seed: u64) -> String {
    let mut dice = Dice(crate::random(seed, Stream::Generator));
    let graph = Graph::draw(&mut dice);
    let peak = dice.spread(20.0, 1_500.0).min(MOST_REQUESTS / graph.visits.iter().sum::<f64>()).round();
    let load = Load::draw(&mut dice);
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

struct Dice(Random);

impl Dice {
    fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    fn between(&mut self, lowest: f64, highest: f64) -> f64 {
        self.0.random_range(lowest..highest)
    }

    /// As likely to fall in one doubling as in another.
    fn spread(&mut self, lowest: f64, highest: f64) -> f64 {
        self.between(lowest.ln(), highest.ln()).exp()
    }

    fn pick<T: Copy + Default>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).copied().unwrap_or_default()
    }
}

struct Graph {
    /// By service: its `calls` as YAML, and its requests for each entry request.
    calls: Vec<String>,
    visits: Vec<f64>,
}

impl Graph {
    fn draw(dice: &mut Dice) -> Self {
        let size = dice.0.random_range(2..=12);
        let (chain_chance, parallel_chance) = (dice.between(0.0, 0.9), dice.pick(&[0.0, 0.3, 0.7]));
        let mut callees = vec![Vec::new(); size];
        let mut visits = vec![1.0];
        for callee in 1..size {
            let first = if dice.chance(chain_chance) { callee - 1 } else { dice.0.random_range(0..callee) };
            let second =
                Some(dice.0.random_range(0..callee)).filter(|&other| other != first && dice.chance(0.25));
            let mut total = 0.0;
            for caller in [first].into_iter().chain(second) {
                let counts: &[f64] = match visits[caller] {
                    ..0.3 => &[1.0, 1.0, 2.0],
                    3.0.. => &[0.2, 0.5, 1.0],
                    _ => &[0.1, 0.3, 0.6, 1.0, 1.0, 1.0, 1.0, 1.5, 2.0, 3.0],
                };
                let count = dice.pick(counts);
                callees[caller].push(format!("{{to: s{callee}, count: {count}}}"));
                total += visits[caller] * count;
            }
            visits.push(total);
        }
        let steps = |callees: &Vec<String>| match &callees[..] {
            [] => String::new(),
            all if dice.chance(parallel_chance) => {
                format!("    calls:\n      - parallel: [{}]\n", all.join(", "))
            }
            all => format!("    calls:\n      - {}\n", all.join("\n      - ")),
        };
        Self { calls: callees.iter().map(steps).collect(), visits }
    }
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

struct Load {
    shape: &'static str,
    /// All but `peak`.
    keys: String,
    /// The first rate over the highest.
    first_share: f64,
}

impl Load {
    fn draw(dice: &mut Dice) -> Self {
        let shape =
            dice.pick(&["constant", "growing", "periodic", "rush-hour", "noisy", "bursty", "wandering"]);
        let (end, swing, period) =
            (f64::from(SECONDS), dice.between(2.0, 5.0), dice.between(240.0, 1_200.0).round());
        let sampled = |level: &mut dyn FnMut(f64) -> f64| -> Vec<(f64, f64)> {
            (0..=SECONDS / 30)
                .map(|step| f64::from(step * 30))
                .map(|second| (second, level(second)))
                .collect()
        };
        let points = match shape {
            "growing" => vec![(dice.between(0.0, 900.0), 1.0), (dice.between(1_500.0, end), swing)],
            "periodic" => {
                sampled(&mut |second| 1.0 + (swing - 1.0) * (1.0 - (TAU * second / period).cos()) / 2.0)
            }
            "rush-hour" => {
                let (ramp, lasts) = (dice.between(5.0, 40.0), period * dice.between(0.15, 0.35));
                let starts =
                    (0..).map(|rush| (f64::from(rush) + 0.3) * period).take_while(|&start| start < end);
                starts.flat_map(|start| surge(start, ramp, lasts, swing)).collect()
            }
            "bursty" => {
                let (mut points, mut start) = (Vec::new(), dice.between(100.0, 800.0));
                while start < end {
                    let (ramp, lasts) = (dice.spread(3.0, 90.0), dice.between(30.0, 240.0));
                    points.extend(surge(start, ramp, lasts, dice.between(1.4, swing)));
                    start += 2.0 * ramp + lasts + dice.between(120.0, 600.0);
                }
                points
            }
            "wandering" => {
                let mut level = 1.0_f64;
                sampled(&mut |_| {
                    level = level.powf(0.98) * dice.spread(0.83, 1.2);
                    level
                })
            }
            _ => vec![(0.0, 1.0)],
        };
        let cv = if shape == "noisy" { dice.pick(&[0.15, 0.2, 0.3]) } else { dice.pick(&[0.0, 0.03, 0.06]) };
        let written: Vec<_> =
            points.iter().map(|(second, level)| format!("[{second:.0}, {level:.2}]")).collect();
        let every = dice.pick(&[5, 20, 60]);
        let highest = points.iter().map(|point| point.1).fold(0.0, f64::max) * (1.0 + 2.0 * cv);
        let keys = format!("points: [{}], noise: {{cv: {cv}, every: {every}s}}", written.join(", "));
        Self { shape, keys, first_share: points[0].1 / highest }
    }
}

fn surge(start: f64, ramp: f64, lasts: f64, height: f64) -> [(f64, f64); 4] {
    [(start, 1.0), (start + ramp, height), (start + ramp + lasts, height), (start + 2.0 * ramp + lasts, 1.0)]
}
