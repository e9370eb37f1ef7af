//! Checks the keys for a pod's CPU quota and memory.

use std::time::Duration;

use meshscale_core::policy::{Bound, parse_resize};
use meshscale_core::size::{Allotment, PerResource, Resource, Resources};

use super::check::{Checked, refuse, wait_or, within, within_or};
use super::file::{Name, ServiceFile};
use super::runtime::MOST_CORES;
use crate::sheet::cells::bytes;

/// Linux ticks at least a hundred times a second.
const LONGEST_TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Sizes {
    /// Some key needs its quota or its memory to be simulated, under any strategy.
    pub is_modelled: bool,
    pub original: Resources,
    /// Cores that a worker uses while it works.
    pub worker_cores: f64,
    /// The kernel sees that a quota is used up only this often.
    pub kernel_tick: Duration,
    /// Millicores that a pod's node has free beside its original request.
    pub node_room: u64,
    /// The working set in bytes: while it starts, afterwards, and for each request in hand.
    pub boot_memory: u64,
    pub steady_memory: u64,
    pub request_memory: u64,
    /// As its annotations say.
    pub resize: PerResource<bool>,
    pub min: PerResource<Bound>,
    pub max: PerResource<Bound>,
}

pub(crate) fn millicores(cores: f64) -> u64 {
    (cores * 1e3).round() as u64
}

pub(super) fn memory(written: &Option<Name>) -> Checked<Option<u64>> {
    written.as_ref().map(|it| bytes(&it.value).map_err(|cause| refuse(it, cause))).transpose()
}

pub(super) fn resolve(file: &ServiceFile, cpu: f64, workers: u32) -> Checked<Sizes> {
    let request = memory(&file.memory)?.filter(|&bytes| bytes > 0);
    let cores = |text: &str| meshscale_core::policy::cpu_quantity(text).map(millicores);
    let original = PerResource {
        cpu: allotment("cpuLimit", &file.cpu_limit, Some(millicores(cpu)), cores)?,
        memory: allotment("memoryLimit", &file.memory_limit, request, |text| bytes(text).ok())?,
    };
    let bound = |resource, written: &Option<Name>| {
        let parse =
            |it: &Name| Bound::parse(resource, &it.value).map_err(|fault| refuse(it, fault.to_string()));
        written.as_ref().map_or(Ok(Bound::default()), parse)
    };
    let resize = |it: &Name| parse_resize(&it.value).map_err(|fault| refuse(it, fault.to_string()));
    let uses = file.memory_use.as_ref();
    let steady_memory = uses.map_or(Ok(None), |it| memory(&it.steady))?.unwrap_or(0);
    let node_room = file.node_room.as_ref().map(|room| within("nodeRoom", room, 0.0..=MOST_CORES));
    let kernel_tick = wait_or("kernelTick", &file.kernel_tick, Duration::ZERO)?;
    if let Some(tick) = file.kernel_tick.as_ref().filter(|_| kernel_tick > LONGEST_TICK) {
        return Err(refuse(tick, format!("`kernelTick` can be at most {LONGEST_TICK:?}")));
    }
    let compiles = file.cold.as_ref().is_some_and(|cold| cold.compiling.is_some());
    let sizes = Sizes {
        is_modelled: file.worker_cpu.is_some() || file.resize.is_some() || uses.is_some() || compiles,
        original,
        worker_cores: within_or("workerCpu", &file.worker_cpu, 0.001..=MOST_CORES, cpu / f64::from(workers))?,
        kernel_tick,
        node_room: millicores(node_room.transpose()?.unwrap_or(MOST_CORES)),
        boot_memory: uses.map_or(Ok(None), |it| memory(&it.boot))?.unwrap_or(steady_memory),
        steady_memory,
        request_memory: uses.map_or(Ok(None), |it| memory(&it.per_request))?.unwrap_or(0),
        resize: file.resize.as_ref().map(resize).transpose()?.unwrap_or_default(),
        min: PerResource {
            cpu: bound(Resource::Cpu, &file.min_cpu)?,
            memory: bound(Resource::Memory, &file.min_memory)?,
        },
        max: PerResource {
            cpu: bound(Resource::Cpu, &file.max_cpu)?,
            memory: bound(Resource::Memory, &file.max_memory)?,
        },
    };
    for (resource, floor) in [(Resource::Cpu, &file.min_cpu), (Resource::Memory, &file.min_memory)] {
        if let Some((floor, (_, ceiling))) =
            floor.as_ref().zip(sizes.min[resource].crossing(&sizes.max[resource]))
        {
            return Err(refuse(
                floor,
                format!("`{}` is above the maximum, {}", floor.value, resource.quantity(ceiling)),
            ));
        }
    }
    match &file.resize {
        Some(resize) if sizes.resize.memory && request.is_none() => {
            Err(refuse(resize, "resizing memory needs `memory`"))
        }
        _ => Ok(sizes),
    }
}

/// The limit is the request unless it is written.
fn allotment(
    key: &str,
    limit: &Option<Name>,
    request: Option<u64>,
    amount: impl Fn(&str) -> Option<u64>,
) -> Checked<Allotment> {
    let limit = match limit {
        None => request,
        Some(written) if written.value.eq_ignore_ascii_case("none") => None,
        Some(written) => {
            let limit =
                amount(&written.value).filter(|&limit| request.is_some_and(|request| request <= limit));
            let cause =
                format!("`{key}` is `{}`, and must be `none`, or no less than a request", written.value);
            Some(limit.ok_or_else(|| refuse(written, cause))?)
        }
    };
    Ok(Allotment { request, limit })
}
