//! A scenario with a server's measured costs, against the latency and errors that the server really had.

use std::path::Path;

use anyhow::Result;
use meshscale_sim::{EntryScore, Scenario};
use serde_json::{Value, json};

use crate::measurement::{Measurement, REPLICAS, Rollout, Seen, Steady, result_file};
use crate::slo;
use crate::traffic::{SIZE_CV, Usage};

const TOLERANCE: f64 = 0.2;
/// In percentage points. A ratio says nothing about a handful of failures.
const FAILURES_BY_CHANCE: f64 = 0.25;
/// A rollout is one short event, and chance moves it far more than it moves a steady load.
const ROLLOUT_FACTOR: f64 = 1.5;
/// A rollout is slow if it multiplies the P90 by this.
const SLOW: f64 = 2.0;
const SEEDS: u64 = 101;
const WARM_UP_SECONDS: u64 = 30;

/// Prints the comparison, and says whether the simulator meets its goal.
pub fn compare(measurement: &Measurement) -> Result<bool> {
    let Measurement { server, loads, rollout, .. } = measurement;
    println!("{server:24}     real  simulated   error           by chance");
    let mut is_met = true;
    for (load, name) in loads.iter().zip(["light", "heavy"]) {
        is_met &= compare_steady(measurement, load, name)?;
    }
    if let Some(rollout) = rollout {
        is_met &= compare_rollout(measurement, rollout)?;
    }
    println!("{}\n", if is_met { "The goal is met." } else { "The goal is MISSED." });
    Ok(is_met)
}

fn compare_steady(measurement: &Measurement, load: &Steady, name: &str) -> Result<bool> {
    let (server, Steady { seen, usage }) = (measurement.server, load);
    let (rate, cost) = (seen.rate(), usage.cost_ms());
    let share = 100.0 * rate * cost / f64::from(server.millicores() * REPLICAS);
    println!("  {rate:.1} a second of {cost:.1} ms each, {share:.0}% of the quota");
    let scenario = scenario(measurement, load, rate, seen.seconds);
    save(&format!("{server}-{name}"), &scenario)?;
    let runs = Runs::of(scenario)?;
    let is_close = |real: f64, simulated: f64| (simulated - real).abs() <= TOLERANCE * real;
    Ok(runs.row("P50, ms", seen.p50_ms, |it| it.p50_ms, is_close)
        & runs.row("P90, ms", seen.p90_ms, |it| it.p90_ms, is_close)
        & runs.row_of_failures(seen, is_close))
}

/// One scenario with many seeds. Each run is as long as the real one, so their spread shows how far chance moves that.
struct Runs(Vec<EntryScore>);

impl Runs {
    fn of(mut scenario: Value) -> Result<Self> {
        let runs = (0..SEEDS).map(|seed| {
            scenario["seed"] = seed.into();
            let scenario = Scenario::parse("server", &scenario.to_string(), Path::new("."))?;
            Ok(meshscale_sim::run(&scenario, &"fixed".parse()?).score.entries.remove(0))
        });
        runs.collect::<Result<_>>().map(Self)
    }

    /// Prints the median run and the middle 90% of runs, and says whether the median agrees.
    fn row(
        &self,
        what: &str,
        real: f64,
        value: fn(&EntryScore) -> f64,
        agree: impl Fn(f64, f64) -> bool,
    ) -> bool {
        let mut values: Vec<_> = self.0.iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        let [low, median, high] = [5, 50, 95].map(|percent| values[values.len() * percent / 100]);
        let error =
            if real > 0.0 { format!("{:+.0}%", (median / real - 1.0) * 100.0) } else { String::new() };
        let (chance, is_met) = (format!("{low:.1} to {high:.1}"), agree(real, median));
        let verdict = if is_met { "" } else { "  MISSED" };
        println!("    {what:20}{real:9.1}  {median:9.1}  {error:>6}{chance:>20}{verdict}");
        is_met
    }

    fn row_of_failures(&self, seen: &Seen, is_close: impl Fn(f64, f64) -> bool) -> bool {
        let real = 100.0 * seen.failed as f64 / seen.requests as f64;
        let agree = |real: f64, simulated: f64| {
            is_close(real, simulated) || (simulated - real).abs() <= FAILURES_BY_CHANCE
        };
        self.row("failed, %", real, |it| 100.0 * it.failed as f64 / it.requests as f64, agree)
    }
}

fn compare_rollout(measurement: &Measurement, Rollout { startup_seconds, seen }: &Rollout) -> Result<bool> {
    let (heavy, warm_up) = (&measurement.loads[1], &measurement.calibration.warm_up);
    let compiling: f64 = warm_up.iter().map(compiler_seconds_of_a_pod).sum();
    let (seconds, factor) = fit_cold(warm_up, compiling, heavy.usage.cost_ms());
    println!("  a rollout: a pod starts in {startup_seconds:.1} s, and compiles for {compiling:.1} s;");
    println!(
        "  its work is {factor:.1} times as much at first, which fades over the first {seconds:.1} s of that"
    );
    let mut scenario = scenario(measurement, heavy, seen.rate(), seen.seconds);
    let service = &mut scenario["services"]["server"];
    service["startup"] = format!("{startup_seconds:.2}s").into();
    service["cold"] = json!({"for": format!("{seconds:.3}s"), "workFactor": factor, "fades": true});
    service["cold"]["compiling"] = format!("{compiling:.3}s").into();
    scenario["events"] = json!([{"at": format!("{WARM_UP_SECONDS}s"), "service": "server", "rollout": 0.25}]);
    save(&format!("{}-rollout", measurement.server), &scenario)?;
    let runs = Runs::of(scenario)?;
    let is_close = |real: f64, simulated: f64| real.max(simulated) <= ROLLOUT_FACTOR * real.min(simulated);
    let are_slow = |real: f64, simulated: f64| real.min(simulated) >= SLOW * heavy.seen.p90_ms;
    let Seen { late, failed, requests, p50_ms, p90_ms, .. } = *seen;
    let missed = |it: &EntryScore| 100.0 * (it.late + it.failed) as f64 / it.requests as f64;
    Ok(runs.row("P50, ms", p50_ms, |it| it.p50_ms, is_close)
        & runs.row("P90, ms", p90_ms, |it| it.p90_ms, |a, b| is_close(a, b) && are_slow(a, b))
        & runs.row("late or failed, %", 100.0 * (late + failed) as f64 / requests as f64, missed, is_close)
        & runs.row_of_failures(seen, is_close))
}

fn compiler_seconds_of_a_pod(step: &Usage) -> f64 {
    step.compiler_ms / 1e3 / f64::from(REPLICAS)
}

/// The `for` and `workFactor` of the fading `cold` that best explains how many requests the first pods had
/// served by each step of their warm-up, given the CPU time that their workers and their compilers had used.
fn fit_cold(warm_up: &[Usage], compiling: f64, warm_cost_ms: f64) -> (f64, f64) {
    let squared_error = |&(seconds, factor): &(f64, f64)| {
        let (mut compiled, mut surplus) = (0.0, 0.0);
        let errors = warm_up.iter().map(|step| {
            let midway = compiled + compiler_seconds_of_a_pod(step) / 2.0;
            compiled += compiler_seconds_of_a_pod(step);
            let slowness = factor.powf((1.0 - midway / seconds).max(0.0));
            surplus += (step.cpu_ms - step.compiler_ms) / (warm_cost_ms * slowness) - step.served as f64;
            surplus * surplus
        });
        errors.sum::<f64>()
    };
    let lengths = (1..=100).map(|percent| compiling * f64::from(percent) / 100.0);
    let candidates = lengths.flat_map(|seconds| (0..100).map(move |step| (seconds, 1.05f64.powi(step))));
    candidates.min_by(|a, b| squared_error(a).total_cmp(&squared_error(b))).expect("there are candidates")
}

/// No latency under load goes into it: only CPU time, the server's settings, and the delay of an empty request.
fn scenario(measurement: &Measurement, load: &Steady, rate: f64, seconds: u64) -> Value {
    let Measurement { server, delay_ms, kernel_tick_ms, calibration, .. } = measurement;
    let mut service = json!({
        "work": format!("{:.3}ms", load.usage.cost_ms()),
        "cv": SIZE_CV,
        "delay": format!("{delay_ms:.3}ms"),
        "workers": server.workers(),
        "workerCpu": 1,
        "cpu": format!("{}m", server.millicores()),
        "replicas": {"min": REPLICAS, "max": REPLICAS},
        "kernelTick": format!("{kernel_tick_ms}ms"),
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
    let timeout = format!("{}s", meshscale_testbed::http::TIMEOUT.as_secs());
    json!({
        "duration": format!("{}s", WARM_UP_SECONDS + seconds),
        "warmup": format!("{WARM_UP_SECONDS}s"),
        "timeout": timeout,
        "clients": {"timeout": timeout},
        "slo": {"service": "server", "percentile": slo::PERCENTILE, "latency": format!("{}ms", slo::LATENCY.as_millis())},
        "load": {"rps": rate},
        "services": {"server": service},
    })
}

fn save(name: &str, scenario: &Value) -> Result<()> {
    Ok(std::fs::write(result_file(&format!("{name}.yaml"))?, format!("{scenario:#}\n"))?)
}
