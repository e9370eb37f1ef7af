//! A scenario from what a running scaler has learned and remembers.

mod graph;

use std::fmt::Write;

use indexmap::IndexSet;
use meshscale_core::size::ContainerEvidence;
use meshscale_core::{CallEvidence, CpuLimit, Decision, Evidence, Policy, WorkloadId};

use self::graph::Graph;
use crate::limits;

/// A caller's latency includes its callees', so the spread of its own work is not seen.
const USUAL_CV: f64 = 0.7;
/// The 90th percentile of a normal distribution, in standard deviations.
const P90_DEVIATIONS: f64 = 1.2816;

/// A CPU limit that is used up below this multiple of the capacity is what sets it.
const QUOTA_BINDS: f64 = 1.02;

/// The length of a scenario with no history.
const STEADY_SECONDS: u64 = 600;

/// What a decision does not say of its workload. Times are in seconds before now, newest first.
#[derive(Default)]
pub struct Recollection {
    pub policy: Policy,
    /// From outside its application. Without any, the scenario has the present load.
    pub load: Vec<(u64, f64)>,
    pub replicas: Vec<(u64, u32)>,
}

/// The one workload of a namespace that takes outside load under an SLO, as `NAMESPACE/NAME`.
pub fn only_entry_in(namespace: &str, decisions: &[Decision]) -> Result<String, String> {
    let graph = Graph(decisions.iter().map(|decision| (&decision.workload, decision)).collect());
    let is_candidate = |it: &&Decision| *it.workload.namespace == *namespace && !it.evidence.slos.is_empty();
    let entry = graph.entry(&decisions.iter().filter(is_candidate).collect::<Vec<_>>(), None);
    entry.map(|it| it.workload.to_string()).map_err(|advice| format!("in namespace {namespace}, {advice}"))
}

/// The application under `entry`, which may be left out where only one workload takes outside load under an SLO.
pub fn scenario_yaml(
    decisions: &[Decision],
    entry: Option<&str>,
    recall: impl Fn(&WorkloadId) -> Recollection,
) -> Result<String, String> {
    let graph = Graph(decisions.iter().map(|decision| (&decision.workload, decision)).collect());
    let under_slo: Vec<&Decision> = decisions.iter().filter(|it| !it.evidence.slos.is_empty()).collect();
    let first = graph.entry(&under_slo, entry)?;

    // Other entries count if they share a service with it.
    let own = graph.reach(&first.workload);
    let shares = |other: &&Decision| {
        other.workload != first.workload && !graph.reach(&other.workload).is_disjoint(&own)
    };
    let entries: Vec<_> = [first].into_iter().chain(under_slo.iter().copied().filter(shares)).collect();
    let members: IndexSet<_> = entries.iter().flat_map(|entry| graph.reach(&entry.workload)).collect();
    let is_one_namespace = members.iter().all(|id| id.namespace == first.workload.namespace);
    let name = |id: &WorkloadId| {
        format!("{:?}", if is_one_namespace { id.name.to_string() } else { id.to_string() })
    };

    let Recollection { policy, load, .. } = recall(&first.workload);
    let span = load.last().map_or(0, |(ago, _)| *ago);
    let first_load_share = load.last().zip(load.first()).map_or(1.0, |(then, now)| then.1 / now.1.max(1.0));
    let mut targets = Vec::new();
    for entry in entries {
        let from_member = |id: &&WorkloadId| {
            let caller = &graph.0[id].evidence;
            let calls = caller.calls.iter().filter(|call| call.to == entry.workload);
            caller.rate.unwrap_or(0.0) * calls.map(|call| call.per_request).sum::<f64>()
        };
        let outside =
            (entry.evidence.rate.unwrap_or(0.0) - members.iter().map(from_member).sum::<f64>()).max(0.0);
        // An entry of a scenario has one target, so this takes the one furthest out in the tail.
        let slos = entry.evidence.slos.iter().map(|status| status.slo);
        targets.extend(slos.max_by(|a, b| a.percentile.total_cmp(&b.percentile)).map(|slo| {
            let (service, percentile, latency) =
                (name(&entry.workload), slo.percentile, time(slo.latency.as_secs_f64()));
            let load = load_over(span, &recall(&entry.workload).load, outside);
            [
                format!("slo: {{service: {service}, percentile: {percentile}, latency: {latency}}}"),
                format!("load: {load}"),
            ]
        }));
    }
    let further: Vec<_> = targets[1..].iter().map(|keys| format!("{{{}}}", keys.join(", "))).collect();
    let mut yaml = format!(
        "duration: {}s\npriority: {}\n{}\nentries: [{}]\nservices:\n",
        if span > 0 { span } else { STEADY_SECONDS },
        format!("{:?}", policy.priority).to_lowercase(),
        targets[0].join("\n"),
        further.join(", "),
    );
    let closing = graph.closing_calls(&members);
    for id in members {
        let (decision, past) = (graph.0[id], recall(id));
        let pod = pod(&decision.evidence, &past.policy)
            .ok_or_else(|| format!("the scaler has not yet learned the capacity of {id}"))?;
        let calls: Vec<_> = graph.calls(id).collect();
        let replicas = replicas(decision, &past, span, first_load_share);
        let steps = steps(&calls, |call| {
            let cycle = if closing.contains(&[id, &call.to]) { ", cycle: true" } else { "" };
            format!("{{to: {}, count: {:.3}{cycle}}}", name(&call.to), call.per_request)
        });
        write!(yaml, "  {}:\n{pod}    replicas: {replicas}\n    calls: [{steps}]\n", name(id)).ok();
    }
    Ok(yaml)
}

/// To the microsecond, in the largest unit that leaves a whole part.
fn time(seconds: f64) -> String {
    match (seconds * 1e6).round() {
        0.0 => "0s".into(),
        micros @ ..1e3 => format!("{micros}us"),
        micros @ ..1e6 => format!("{}ms", micros / 1e3),
        micros => format!("{}s", micros / 1e6),
    }
}

fn load_over(span: u64, history: &[(u64, f64)], present: f64) -> String {
    let within = history.iter().rev().filter_map(|(ago, rate)| Some((span.checked_sub(*ago)?, rate)));
    let points: Vec<_> = within.map(|(second, rate)| format!("[{second}, {rate:.2}]")).collect();
    if points.is_empty() {
        return format!("{{rps: {present:.2}}}");
    }
    let lines: Vec<_> = points.chunks(6).map(|line| line.join(", ")).collect();
    format!("{{points: [\n    {}]}}", lines.join(",\n    "))
}

/// Counts are remembered for less long than load. Before that, they are taken to have followed it.
fn replicas(decision: &Decision, past: &Recollection, span: u64, first_load_share: f64) -> String {
    let seen = past.replicas.iter().find(|(ago, _)| *ago >= span).filter(|_| span > 0);
    let guess = (f64::from(decision.replicas) * first_load_share).ceil() as u32;
    let initial = seen.map_or(guess, |(_, replicas)| *replicas).clamp(1, limits::REPLICAS);
    let max = past.policy.max_replicas.unwrap_or(decision.evidence.default_max_replicas.max(initial));
    let min = past.policy.min_replicas.unwrap_or(Policy::DEFAULT_MIN_REPLICAS.min(initial).min(max));
    let [min, max] = [min, max.max(min)].map(|bound| bound.min(limits::REPLICAS));
    format!("{{initial: {}, min: {min}, max: {max}}}", initial.clamp(min, max))
}

fn pod(evidence: &Evidence, policy: &Policy) -> Option<String> {
    let (mut workers, own_time, capacity) =
        (evidence.workers?, evidence.own_time?, evidence.capacity_per_pod?);
    let mut work = if evidence.holds_workers { own_time } else { f64::from(workers) / capacity };
    // Where the quota is its limit, the workers that were learned only stand in for that quota.
    if let Some(limit) =
        evidence.cpu_limit.filter(|it| it.rate < QUOTA_BINDS * capacity && !evidence.holds_workers)
    {
        work = work.min(own_time);
        workers = workers.max((limit.rate * work).ceil() as u32);
    }
    let delay = (own_time - work).max(0.0) + evidence.outside_delay;
    let power = evidence.unloaded_service_power.filter(|_| evidence.callees.is_empty());
    let cv = power.map_or(USUAL_CV, |power| (power.ln() / P90_DEVIATIONS).powi(2).exp_m1().sqrt().min(3.0));
    let cpu = resized_cpu(evidence, policy, work).unwrap_or_else(|| fixed_cpu(evidence, work));
    let cold = evidence
        .cold_start
        .map(|it| format!("    cold: {{for: {}s, workFactor: {:.2}}}\n", it.seconds, it.cost));
    let cold = cold.unwrap_or_default();
    let (work, delay) = (time(work.max(1e-6)), time(delay));
    let (startup, blocking) = (evidence.startup.unwrap_or(15.0), evidence.holds_workers);
    Some(format!(
        "    work: {work}\n    cv: {cv:.2}\n    delay: {delay}\n    workers: {workers}\n    \
         blocking: {blocking}\n{cpu}    startup: {startup:.0}s\n{cold}"
    ))
}

fn fixed_cpu(evidence: &Evidence, work: f64) -> String {
    let request = evidence.cores_per_pod.max(0.001);
    let limit = evidence.cpu_limit.map(|CpuLimit { cores, rate }| {
        let cores = cores.max(request);
        let worker_cpu = (cores / rate / work).clamp(0.001, 1_000.0);
        format!("    cpuLimit: {}m\n    workerCpu: {worker_cpu:.3}\n", (1e3 * cores).ceil())
    });
    format!("    cpu: {request}\n{}", limit.unwrap_or_default())
}

/// A resized pod's cores suit only the present load, so this gives its original size and what a request costs.
/// A scenario's pod has one container, which stands for the sum of them.
fn resized_cpu(evidence: &Evidence, policy: &Policy, work: f64) -> Option<String> {
    let containers = || evidence.containers.iter();
    let cost = containers().filter_map(|it| it.cpu_per_request).reduce(|sum, cost| sum + cost);
    let worker_cpu = (cost.filter(|_| policy.resize.cpu)? / work).clamp(0.001, 1_000.0);
    let request = containers().filter_map(|it| it.original_cpu.request).reduce(u64::saturating_add)?;
    let total = |of: &dyn Fn(&ContainerEvidence) -> Option<u64>| {
        containers().map(of).sum::<Option<u64>>().map(|millicores| format!("{millicores}m"))
    };
    let keys = [
        ("cpu", Some(format!("{request}m"))),
        ("cpuLimit", total(&|it| it.original_cpu.limit).or(Some("none".into()))),
        ("workerCpu", Some(format!("{worker_cpu:.3}"))),
        ("resize", Some("cpu".into())),
        ("minCpu", total(&|it| policy.min_size.cpu.of(&it.name))),
        ("maxCpu", total(&|it| policy.max_size.cpu.of(&it.name))),
    ];
    Some(keys.into_iter().filter_map(|(key, value)| Some(format!("    {key}: {}\n", value?))).collect())
}

/// Calls that a request often does not wait for overlap with others, and so make one parallel step.
fn steps(calls: &[&CallEvidence], spelled: impl Fn(&CallEvidence) -> String) -> String {
    let waits: f64 = calls.iter().map(|call| call.awaited).sum();
    let overlaps = |call: &CallEvidence| call.awaited < 0.9 * call.per_request;
    // With one wait in all, the call that always ends last belongs to the group as well.
    let is_one_group = waits < 1.1 && calls.iter().any(|call| overlaps(call));
    let written = |is_parallel: bool| -> Vec<String> {
        let chosen = calls.iter().filter(|call| (is_one_group || overlaps(call)) == is_parallel);
        chosen.map(|call| spelled(call)).collect()
    };
    let group = Some(written(true))
        .filter(|group| !group.is_empty())
        .map(|group| format!("{{parallel: [{}]}}", group.join(", ")));
    group.into_iter().chain(written(false)).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_time_is_written_in_its_natural_unit_and_read_back_exactly() {
    for (micros, text) in
        [(0, "0s"), (999, "999us"), (20_137, "20.137ms"), (250_000, "250ms"), (1_000_001, "1.000001s")]
    {
        let exact = std::time::Duration::from_micros(micros);
        assert_eq!((&*time(exact.as_secs_f64()), humantime::parse_duration(text)), (text, Ok(exact)));
    }
}
