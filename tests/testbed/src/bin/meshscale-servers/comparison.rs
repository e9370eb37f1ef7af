//! A scenario with a server's measured costs, against the latency and errors that the server really had.

use std::path::Path;

use anyhow::Result;
use meshscale_sim::{EntryScore, Scenario};
use serde_json::{Value, json};

use crate::measurement::{Measurement, REPLICAS, Rollout, Seen, Steady, result_file};
use crate::slo;
use crate::traffic::{SIZE_CV, Usage, WARM_UP_STEP};

const TOLERANCE: f64 = 0.2;
/// In percentage points. A ratio says nothing about a handful of failures.
const FAILURES_BY_CHANCE: f64 = 0.25;
/// A rollout is one short event, and chance moves it far more than it moves a steady load.
const ROLLOUT_FACTOR: f64 = 1.5;
const ROLLOUT_SEEDS: u64 = 21;
/// A rollout is slow if it multiplies the P90 by this.
const SLOW: f64 = 2.0;
const WARM_UP_SECONDS: u64 = 30;

/// Prints the comparison, and says whether the simulator meets its goal.
pub fn compare(measurement: &Measurement) -> Result<bool> {
    let Measurement { server, loads, rollout, .. } = measurement;
    println!("{server:38}     real  simulated");
    let mut is_met = true;
    for (load, name) in loads.iter().zip(["light", "heavy"]) {
        let (seen, cost) = (&load.seen, load.usage.cost_ms());
        let share = seen.rate() * cost / f64::from(server.millicores() * REPLICAS);
        println!("  {:.1} a second of {cost:.1} ms each, {:.0}% of the quota", seen.rate(), share * 100.0);
        let scenario = scenario(measurement, load, seen.rate(), 3_600);
        save(&format!("{server}-{name}"), &scenario)?;
        let simulated = simulate(&scenario)?;
        let is_close = |real: f64, simulated: f64| (simulated - real).abs() <= TOLERANCE * real;
        is_met &= row("P50, ms", seen.p50_ms, simulated.p50_ms, is_close);
        is_met &= row("P90, ms", seen.p90_ms, simulated.p90_ms, is_close);
        let failed = 100.0 * simulated.failed as f64 / simulated.requests as f64;
        is_met &=
            row("failed, %", 100.0 * seen.failed as f64 / seen.requests as f64, failed, |real, simulated| {
                is_close(real, simulated) || (simulated - real).abs() <= FAILURES_BY_CHANCE
            });
    }
    if let Some(rollout) = rollout {
        is_met &= compare_rollout(measurement, rollout)?;
    }
    println!("{}\n", if is_met { "The goal is met." } else { "The goal is MISSED." });
    Ok(is_met)
}

fn row(what: &str, real: f64, simulated: f64, agree: impl Fn(f64, f64) -> bool) -> bool {
    let error = if real > 0.0 { format!("{:+.0}%", (simulated / real - 1.0) * 100.0) } else { String::new() };
    let is_met = agree(real, simulated);
    let line = format!(
        "    {what:34}{real:9.1}  {simulated:9.1}  {error:>6}  {}",
        if is_met { "" } else { "MISSED" }
    );
    println!("{}", line.trim_end());
    is_met
}

fn compare_rollout(measurement: &Measurement, Rollout { startup_seconds, seen }: &Rollout) -> Result<bool> {
    let (heavy, warm_up) = (&measurement.loads[1], &measurement.calibration.warm_up);
    let (seconds, factor) = fit_cold(warm_up, heavy.usage.cost_ms());
    println!(
        "  a rollout; new pods start in {startup_seconds:.1} s, {factor:.1} times slower, and warm in {seconds} s"
    );
    let mut scenario = scenario(measurement, heavy, seen.rate(), seen.seconds);
    let service = &mut scenario["services"]["server"];
    service["startup"] = format!("{startup_seconds:.2}s").into();
    service["cold"] = json!({"for": format!("{seconds}s"), "workFactor": factor, "fades": true});
    scenario["events"] = json!([{"at": format!("{WARM_UP_SECONDS}s"), "service": "server", "rollout": 0.25}]);
    save(&format!("{}-rollout", measurement.server), &scenario)?;
    let runs = (0..ROLLOUT_SEEDS).map(|seed| {
        scenario["seed"] = seed.into();
        simulate(&scenario)
    });
    let runs = runs.collect::<Result<Vec<_>>>()?;
    let median = |value: fn(&EntryScore) -> f64| {
        let mut values: Vec<_> = runs.iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let is_close = |real: f64, simulated: f64| real.max(simulated) <= ROLLOUT_FACTOR * real.min(simulated);
    let are_slow = |real: f64, simulated: f64| real.min(simulated) >= SLOW * heavy.seen.p90_ms;
    let Seen { late, failed, requests, p90_ms, .. } = *seen;
    let missed = median(|it| 100.0 * (it.late + it.failed) as f64 / it.requests as f64);
    Ok(row("P90, ms", p90_ms, median(|it| it.p90_ms), |a, b| is_close(a, b) && are_slow(a, b))
        & row("late or failed, %", 100.0 * (late + failed) as f64 / requests as f64, missed, is_close))
}

/// The seconds and work factor of the fading `cold` that best explains how many requests the first pods had
/// served by each step of their warm-up, given the CPU time that they had used.
fn fit_cold(warm_up: &[Usage], warm_cost_ms: f64) -> (u32, f64) {
    let squared_error = |&(seconds, factor): &(u32, f64)| {
        let mut surplus = 0.0;
        let errors = warm_up.iter().zip(0..).map(|(step, index)| {
            let age = WARM_UP_STEP.as_secs_f64() * (f64::from(index) + 0.5);
            let slowness = factor.powf((1.0 - age / f64::from(seconds)).max(0.0));
            surplus += (step.cpu_ms - step.compiler_ms) / (warm_cost_ms * slowness) - step.served as f64;
            surplus * surplus
        });
        errors.sum::<f64>()
    };
    let candidates = (1..=60).flat_map(|seconds| (0..100).map(move |step| (seconds, 1.05f64.powi(step))));
    candidates.min_by(|a, b| squared_error(a).total_cmp(&squared_error(b))).expect("there are candidates")
}

/// No latency under load goes into it: only CPU time, the server's settings, and the delay of an empty request.
fn scenario(measurement: &Measurement, load: &Steady, rate: f64, seconds: u64) -> Value {
    let Measurement { server, delay_ms, calibration, .. } = measurement;
    let mut service = json!({
        "work": format!("{:.3}ms", load.usage.cost_ms()),
        "cv": SIZE_CV,
        "delay": format!("{delay_ms:.3}ms"),
        "workers": server.workers(),
        "workerCpu": 1,
        "cpu": format!("{}m", server.millicores()),
        "replicas": {"min": REPLICAS, "max": REPLICAS},
        "balancing": "local",
        "abandons": false,
    });
    if let Some(queue) = server.queue() {
        service["queue"] = queue.into();
    }
    if server.routes().len() > 1 {
        let routes = server.routes().iter().zip(&calibration.route_costs_ms);
        let mean = calibration.mean_cost_ms(*server);
        service["routes"] =
            routes.map(|(route, cost)| json!({"share": route.share, "workFactor": cost / mean})).collect();
    }
    json!({
        "duration": format!("{}s", WARM_UP_SECONDS + seconds),
        "warmup": format!("{WARM_UP_SECONDS}s"),
        "timeout": format!("{}s", meshscale_testbed::http::TIMEOUT.as_secs()),
        "slo": {"service": "server", "percentile": slo::PERCENTILE, "latency": format!("{}ms", slo::LATENCY.as_millis())},
        "load": {"rps": rate},
        "services": {"server": service},
    })
}

fn save(name: &str, scenario: &Value) -> Result<()> {
    Ok(std::fs::write(result_file(&format!("{name}.yaml"))?, format!("{scenario:#}\n"))?)
}

fn simulate(scenario: &Value) -> Result<EntryScore> {
    let scenario = Scenario::parse("server", &scenario.to_string(), Path::new("."))?;
    Ok(meshscale_sim::run(&scenario, &"fixed".parse()?).score.entries.remove(0))
}
