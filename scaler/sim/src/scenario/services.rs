//! Checks the services and their call graph.

use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use meshscale_core::policy::Schedule;
use meshscale_core::{Mode, Policy};
use serde_saphyr::Spanned;

use super::check::{Checked, limits, positive_wait, refuse, too_many, wait_or, within, within_or};
use super::file::{Name, ReplicasFile, ServiceFile, StepFile};
use super::written::CountOr;
use super::{Call, Distribution, Runtime, Service, Step, sizes};

pub(super) const LARGEST_COUNT: f64 = 1_000.0;

pub(super) struct Names<'a>(IndexSet<&'a str>);

impl<'a> Names<'a> {
    pub(super) fn of(services: &'a IndexMap<Name, ServiceFile>) -> Checked<Self> {
        if let Some((extra, _)) = services.get_index(limits::SERVICES) {
            return Err(refuse(extra, too_many(services.len(), "services", limits::SERVICES)));
        }
        let is_valid = |name: &str| (1..=63).contains(&name.len()) && !name.contains(char::is_control);
        match services.keys().find(|name| !is_valid(&name.value)) {
            Some(name) => Err(refuse(name, "a service's name must be 1 to 63 bytes of printable text")),
            None => Ok(Self(services.keys().map(|name| name.value.as_str()).collect())),
        }
    }

    pub(super) fn find(&self, name: &Name) -> Checked<usize> {
        self.0.get_index_of(name.value.as_str()).ok_or_else(|| {
            let known = self.0.iter().take(20).copied().collect::<Vec<_>>().join(", ");
            let more = if self.0.len() > 20 { ", …" } else { "" };
            refuse(name, format!("there is no service `{}`; `services` has: {known}{more}", name.value))
        })
    }
}

/// A way from one service to another that is not declared to be part of a cycle.
type Edge<'a> = (usize, &'a Name);

pub(super) fn resolve(files: &IndexMap<Name, ServiceFile>, names: &Names) -> Checked<Vec<Service>> {
    let mut edges = vec![Vec::new(); files.len()];
    let mut services = Vec::new();
    for (file, edges) in files.iter().zip(&mut edges) {
        let mut service = resolve_service(file.0, file.1)?;
        for step in &file.1.calls {
            add_step(&mut service, step, names, edges)?;
        }
        services.push(service);
    }
    for (index, file) in files.values().enumerate() {
        let Some(name) = &file.version_of else { continue };
        let first = names.find(name)?;
        if files[first].version_of.is_some() || services[first].other_version.replace(index).is_some() {
            return Err(refuse(name, format!("`{}` can have just two versions", name.value)));
        }
        edges[first].push((index, name));
    }
    let mut is_clear = vec![false; services.len()];
    for start in 0..services.len() {
        refuse_cycles(&mut vec![start], &edges, &mut is_clear, &services)?;
    }
    let latencies = mean_latencies(&services);
    for (service, latency) in services.iter_mut().zip(latencies).filter(|(service, _)| service.is_blocking) {
        service.blocked_seconds = latency - service.mean_work();
    }
    Ok(services)
}

fn resolve_service(name: &Name, file: &ServiceFile) -> Checked<Service> {
    let replicas = replicas_of(file);
    let min_replicas = within_or("min", &replicas.min, 1..=limits::REPLICAS, 1)?;
    let roomy = within_or("initial", &replicas.initial, 1..=limits::REPLICAS, 1)?
        .max(min_replicas)
        .max(Policy::DEFAULT_MAX_REPLICAS);
    let max_replicas = within_or("max", &replicas.max, min_replicas..=limits::REPLICAS, roomy)?;
    let initial_replicas =
        within_or("initial", &replicas.initial, min_replicas..=max_replicas, min_replicas)?;
    let cv = match file.distribution {
        Distribution::LogNormal => within_or("cv", &file.cv, 0.0..=10.0, 0.5)?,
        Distribution::Exponential => match &file.cv {
            Some(cv) if cv.value != 1.0 => return Err(refuse(cv, "exponential work has a `cv` of 1")),
            _ => 1.0,
        },
    };
    if let (Some(share), None) = (&file.share, &file.version_of) {
        return Err(refuse(share, "`share` needs `versionOf`"));
    }
    let has_sidecar = file.sidecar.unwrap_or(true);
    let probes = file.probes.as_ref();
    let schedule = |it: &Name| Schedule::parse(&it.value).map_err(|fault| refuse(it, fault.to_string()));
    let workers = within_or("workers", &file.workers, 1..=10_000, 1)?;
    let cpu = file.cpu.as_ref().map_or(1.0, |cpu| cpu.value.0);
    let sizes = sizes::resolve(file, cpu, workers)?;
    Ok(Service {
        name: name.value.clone(),
        work: positive_wait("work", &file.work)?,
        cv,
        distribution: file.distribution,
        delay: wait_or("delay", &file.delay, Duration::ZERO)?,
        workers,
        cpu,
        memory: sizes.original.memory.request.unwrap_or(0),
        sizes,
        startup: wait_or("startup", &file.startup, Duration::from_secs(15))?,
        initial_replicas,
        min_replicas,
        max_replicas,
        calls: Vec::new(),
        steps: Vec::new(),
        is_blocking: file.blocking,
        blocked_seconds: 0.0,
        mode: if has_sidecar { file.mode.unwrap_or(Mode::Auto) } else { Mode::Off },
        has_sidecar,
        runtime: Runtime::of(file)?,
        schedule: file.schedule.as_ref().map(schedule).transpose()?,
        room: within_or("room", &file.room, initial_replicas..=limits::REPLICAS, u32::MAX)?,
        endpoint_lag: wait_or("endpointLag", &file.endpoint_lag, Duration::ZERO)?,
        other_version: None,
        share: within_or("share", &file.share, 0.0..=1.0, 0.0)?,
        probes_per_second: probes.map_or(Ok(0), |probes| within("rps", &probes.rps, 0..=1_000))?,
        probe_work: probes.map_or(Ok(Duration::ZERO), |probes| positive_wait("work", &probes.work))?,
    })
}

fn replicas_of(file: &ServiceFile) -> ReplicasFile {
    let Some(Spanned { value, referenced, defined, .. }) = &file.replicas else {
        return ReplicasFile::default();
    };
    match value {
        CountOr::Keys(keys) => keys.clone(),
        CountOr::Count(count) => {
            let initial = Spanned::new(u32::try_from(*count).unwrap_or(u32::MAX), *referenced, *defined);
            ReplicasFile { initial: Some(initial), ..ReplicasFile::default() }
        }
    }
}

fn add_step<'a>(
    service: &mut Service,
    step: &'a Spanned<StepFile>,
    names: &Names,
    edges: &mut Vec<Edge<'a>>,
) -> Checked<()> {
    let StepFile { to, count, retries, timeout, cycle, parallel } = &step.value;
    let has_own_call = to.is_some() || count.is_some() || retries.is_some() || timeout.is_some() || *cycle;
    if parallel.is_some() && has_own_call {
        return Err(refuse(step, "`parallel` stands alone in its step: put the other keys on its calls"));
    }
    let first = service.calls.len();
    for written in parallel.as_deref().unwrap_or(std::slice::from_ref(step)) {
        let call = &written.value;
        let (Some(name), None) = (&call.to, &call.parallel) else {
            return Err(refuse(written, "a call needs `to`, and one `parallel` cannot hold another"));
        };
        if service.calls.len() == limits::CALLS_PER_SERVICE {
            return Err(refuse(name, format!("a service has over {} calls", limits::CALLS_PER_SERVICE)));
        }
        let to = names.find(name)?;
        if !call.cycle {
            edges.push((to, name));
        }
        service.calls.push(Call {
            to,
            count: within_or("count", &call.count, 0.0..=LARGEST_COUNT, 1.0)?,
            retries: within_or("retries", &call.retries, 0..=5, 0)? as u8,
            timeout: call.timeout.as_ref().map(|timeout| positive_wait("timeout", timeout)).transpose()?,
        });
    }
    service.steps.push(Step { calls: first..service.calls.len(), is_parallel: parallel.is_some() });
    Ok(())
}

fn refuse_cycles(
    path: &mut Vec<usize>,
    edges: &[Vec<Edge>],
    is_clear: &mut [bool],
    services: &[Service],
) -> Checked<()> {
    let here = path[path.len() - 1];
    for &(next, name) in &edges[here] {
        if let Some(start) = path.iter().position(|&passed| passed == next) {
            let cycle: Vec<_> = path[start..].iter().chain([&next]).map(|&at| &*services[at].name).collect();
            let advice = "If it is meant, give this call `cycle: true` and a `count` below 1";
            return Err(refuse(name, format!("the calls form a cycle: {}. {advice}", cycle.join(" → "))));
        }
        if !is_clear[next] {
            path.push(next);
            refuse_cycles(path, edges, is_clear, services)?;
            path.pop();
        }
    }
    is_clear[here] = true;
    Ok(())
}

/// By service, with no queueing. Each round takes in one more tier of callees.
pub(crate) fn mean_latencies(services: &[Service]) -> Vec<f64> {
    let mut latencies = vec![0.0; services.len()];
    for _ in 0..latencies.len().max(50) {
        let latency = |service: &Service| {
            let step = |step: &Step| {
                let count = |count: f64| if step.is_parallel { count.min(1.0) } else { count };
                service.calls[step.calls.clone()]
                    .iter()
                    .map(|call| count(call.count) * latencies[call.to])
                    .fold(0.0, f64::max)
            };
            // A cycle that never dies out has no finite latency.
            (service.mean_work() + service.delay.as_secs_f64() + service.steps.iter().map(step).sum::<f64>())
                .min(1e6)
        };
        latencies = services.iter().map(latency).collect();
    }
    latencies
}
