//! Checks the events: what happens during a run, and when. Strategies are never told.

use std::ops::Range;
use std::time::Duration;

use super::check::{Checked, limits, refuse, seconds, too_many, wait_or, within};
use super::file::{EventFile, Number};
use super::runtime::{MOST_CORES, check_shares};
use super::services::{LARGEST_COUNT, Names};
use super::sizes::memory;
use super::{Change, Service};

/// A Deployment's default `maxSurge`.
const RELEASE_SURGE: f64 = 0.25;

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub second: u32,
    pub service: usize,
    pub change: Change,
}

/// What happens to the scaler itself, by second.
#[derive(Clone, Debug, Default)]
pub(crate) struct ScalerEvents {
    pub restarts: Vec<u32>,
    pub unreachable: Vec<Range<u32>>,
    pub stalled_watches: Vec<Range<u32>>,
}

/// The services' events are returned in order of time.
pub(super) fn resolve(
    files: &[EventFile],
    names: &Names,
    services: &[Service],
    run_seconds: u32,
) -> Checked<(Vec<Event>, ScalerEvents)> {
    if let Some(extra) = files.get(limits::EVENTS) {
        return Err(refuse(&extra.at, too_many(files.len(), "events", limits::EVENTS)));
    }
    let (mut endings, mut beginnings, mut scaler) = (Vec::new(), Vec::new(), ScalerEvents::default());
    let mut repeats = 0;
    for file in files {
        let spans = spans(file, run_seconds, limits::REPEATED_EVENTS - repeats)?;
        repeats += spans.len();
        scaler.restarts.extend(spans.iter().filter(|_| file.restart_scaler).map(|span| span.start));
        scaler.unreachable.extend(spans.iter().filter(|_| file.scaler_unreachable).cloned());
        scaler.stalled_watches.extend(spans.iter().filter(|_| file.watch_stalled).cloned());
        let Some((service, changes)) = service_changes(file, names, services)? else { continue };
        for change in changes {
            beginnings.extend(spans.iter().map(|span| Event { second: span.start, service, change }));
            let Some(lasting) = &file.lasting else { continue };
            let change = change.undone(&services[service]).ok_or_else(|| {
                refuse(
                    lasting,
                    "`rollout`, `release`, `evict`, `restart` and `scaleTo` happen once, and take no `for`",
                )
            })?;
            endings.extend(spans.iter().map(|span| Event { second: span.end, service, change }));
        }
    }
    // Endings go first, so that one event can begin in the second in which another ends.
    endings.append(&mut beginnings);
    endings.sort_by_key(|event| event.second);
    Ok((endings, scaler))
}

/// The seconds for which an event holds, each time that it happens.
fn spans(file: &EventFile, run_seconds: u32, most: usize) -> Checked<Vec<Range<u32>>> {
    let first = seconds("at", &file.at, 0)?;
    if first >= run_seconds {
        let cause = format!(
            "this event is at {first}s, and the run ends at {run_seconds}s: move it, or lengthen `duration`"
        );
        return Err(refuse(&file.at, cause));
    }
    let lasting = file.lasting.as_ref().map(|lasting| seconds("for", lasting, 1)).transpose()?;
    let every = |every| seconds("every", every, lasting.unwrap_or(1).into());
    let starts = (first..run_seconds).step_by(file.every.as_ref().map_or(Ok(u32::MAX), every)? as usize);
    if starts.len() > most {
        let cause = format!("with their repeats there are over {} events", limits::REPEATED_EVENTS);
        return Err(refuse(&file.at, cause));
    }
    Ok(starts.map(|start| start..start.saturating_add(lasting.unwrap_or(u32::MAX))).collect())
}

/// `None` for an event that concerns only the scaler.
fn service_changes(
    file: &EventFile,
    names: &Names,
    services: &[Service],
) -> Checked<Option<(usize, Vec<Change>)>> {
    let service = file.service.as_ref().map(|name| names.find(name)).transpose()?;
    let mut changes = plain_changes(file)?;
    let is_the_scalers = file.restart_scaler || file.scaler_unreachable || file.watch_stalled;
    if is_the_scalers && changes.is_empty() && file.calls.is_empty() && file.routes.is_empty() {
        return Ok(None);
    }
    let service = service.ok_or_else(|| refuse(&file.at, "this event needs a `service`"))?;
    changes.extend(call_changes(file, &services[service], names)?);
    changes.extend(route_changes(file, &services[service])?);
    if changes.is_empty() {
        return Err(refuse(&file.at, "this event changes nothing: give it a `workFactor`, for example"));
    }
    if file.share.is_some() && !services.iter().any(|first| first.other_version == Some(service)) {
        return Err(refuse(&file.at, "`share` is for a service that has `versionOf`"));
    }
    if (file.spike.is_some() || file.leak.is_some() || file.restart) && !services[service].sizes.is_modelled {
        return Err(refuse(&file.at, "`spike`, `leak` and `restart` are for a service that has `memoryUse`"));
    }
    Ok(Some((service, changes)))
}

fn plain_changes(file: &EventFile) -> Checked<Vec<Change>> {
    let share = |key, written: &Option<Number>| written.as_ref().map(|share| within(key, share, 0.0..=1.0));
    let factor = file.work_factor.as_ref().map(|factor| within("workFactor", factor, 0.001..=1_000.0));
    let delay = file.delay.is_some().then(|| wait_or("delay", &file.delay, Duration::ZERO));
    let streams = file.streams.as_ref().map(|streams| within("streams", streams, 0..=100_000));
    let count = file.scale_to.as_ref().map(|count| within("scaleTo", count, 1..=limits::REPLICAS));
    let release =
        file.release.as_ref().map(|factor| within("release", factor, 0.001..=1_000.0)).transpose()?;
    let surge = share("rollout", &file.rollout).transpose()?.or(release.map(|_| RELEASE_SURGE));
    let paused = file.paused.as_ref().map(|pods| within("paused", pods, 0..=limits::REPLICAS));
    let node_cores = file.node_cores.as_ref().map(|cores| within("nodeCores", cores, 0.001..=100_000.0));
    let idle_cores = file.idle_cpu.as_ref().map(|cores| within("idleCpu", cores, 0.0..=MOST_CORES));
    let changes = [
        count.transpose()?.map(Change::ScaleTo),
        factor.transpose()?.map(Change::WorkFactor),
        delay.transpose()?.map(Change::Delay),
        streams.transpose()?.map(Change::Streams),
        share("share", &file.share).transpose()?.map(Change::Share),
        share("skew", &file.skew).transpose()?.map(Change::Skew),
        share("silent", &file.silent).transpose()?.map(Change::Silent),
        release.map(Change::Release),
        surge.map(|surge| Change::Rollout { surge }),
        share("evict", &file.evict).transpose()?.map(Change::Evict),
        paused.transpose()?.map(Change::Paused),
        node_cores.transpose()?.map(Change::NodeCores),
        idle_cores.transpose()?.map(Change::IdleCores),
        memory(&file.spike)?.map(Change::Spike),
        memory(&file.leak)?.map(Change::Leak),
        file.restart.then_some(Change::Restart),
        file.failing.map(Change::Failing),
        file.unready.map(Change::Unready),
        file.crashing.map(Change::Crashing),
        file.dead_worker.map(Change::DeadWorker),
        file.empty_reports.map(Change::EmptyReports),
    ];
    Ok(changes.into_iter().flatten().collect())
}

fn call_changes(file: &EventFile, service: &Service, names: &Names) -> Checked<Vec<Change>> {
    let mut changes = Vec::new();
    for (name, count) in &file.calls {
        let (callee, count) = (names.find(name)?, within("calls", count, 0.0..=LARGEST_COUNT)?);
        let mut calls = (0..service.calls.len()).filter(|&call| service.calls[call].to == callee);
        let (Some(call), None) = (calls.next(), calls.next()) else {
            let cause =
                format!("`{}` must have exactly one call to `{}` to change", service.name, name.value);
            return Err(refuse(name, cause));
        };
        changes.push(Change::CallCount { call, count });
    }
    Ok(changes)
}

fn route_changes(file: &EventFile, service: &Service) -> Checked<Vec<Change>> {
    let routes = &service.runtime.routes;
    let mut shares: Vec<f64> = routes.iter().map(|route| route.share).collect();
    let mut changes = Vec::new();
    for (name, share) in &file.routes {
        let route = routes.iter().position(|route| route.name.as_ref() == Some(&name.value));
        let route = route
            .ok_or_else(|| refuse(name, format!("`{}` has no route named `{}`", service.name, name.value)))?;
        shares[route] = within("routes", share, 0.0..=1.0)?;
        changes.push(Change::RouteShare { route, share: shares[route] });
    }
    check_shares(shares.into_iter()).map_err(|cause| refuse(&file.at, cause))?;
    Ok(changes)
}
