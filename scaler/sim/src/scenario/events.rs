//! What happens to a service during a run. Strategies are never told.

use std::ops::Range;
use std::time::Duration;

use super::Service;
use super::check::{Checked, limits, refuse, seconds, too_many, wait_or, within};
use super::file::{EventFile, Number};
use super::services::{LARGEST_COUNT, Names};
use super::sizes::memory;

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub second: u32,
    pub service: usize,
    pub change: Change,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    WorkFactor(f64),
    Delay(Duration),
    CallCount { call: usize, count: f64 },
    Share(f64),
    Failing(bool),
    Unready(bool),
    Crashing(bool),
    Skew(f64),
    Streams(u32),
    Rollout { surge: f64 },
    ScaleTo(u32),
    Silent(f64),
    DeadWorker(bool),
    EmptyReports(bool),
    Spike(u64),
    Leak(u64),
    Restart,
}

/// What events have made of a service so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Conditions {
    pub work_factor: f64,
    pub delay: Duration,
    /// For each of [`Service::calls`].
    pub counts: Vec<f64>,
    pub share: f64,
    pub is_failing: bool,
    pub new_pods_crash: bool,
    pub skew: f64,
    pub surge: f64,
    pub silent_share: f64,
    pub has_dead_worker: bool,
    pub reports_are_empty: bool,
    /// Bytes in each pod, and bytes a minute.
    pub spike: u64,
    pub leak: u64,
}

impl Conditions {
    pub fn at_start(service: &Service) -> Self {
        Self {
            work_factor: 1.0,
            delay: service.delay,
            counts: service.calls.iter().map(|call| call.count).collect(),
            share: service.share,
            ..Self::default()
        }
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::WorkFactor(factor) => self.work_factor = factor,
            Change::Delay(delay) => self.delay = delay,
            Change::CallCount { call, count } => self.counts[call] = count,
            Change::Share(share) => self.share = share,
            Change::Failing(is_on) => self.is_failing = is_on,
            Change::Crashing(is_on) => self.new_pods_crash = is_on,
            Change::Skew(skew) => self.skew = skew,
            Change::Rollout { surge } => self.surge = surge,
            Change::Silent(share) => self.silent_share = share,
            Change::DeadWorker(is_on) => self.has_dead_worker = is_on,
            Change::EmptyReports(is_on) => self.reports_are_empty = is_on,
            Change::Spike(bytes) => self.spike = bytes,
            Change::Leak(bytes) => self.leak = bytes,
            // These are the state of single pods, or of their Deployment.
            Change::Unready(_) | Change::Streams(_) | Change::Restart | Change::ScaleTo(_) => {}
        }
    }
}

impl Change {
    /// The change back to the service as it is written.
    fn undone(self, service: &Service) -> Option<Self> {
        Some(match self {
            Self::WorkFactor(_) => Self::WorkFactor(1.0),
            Self::Delay(_) => Self::Delay(service.delay),
            Self::CallCount { call, .. } => Self::CallCount { call, count: service.calls[call].count },
            Self::Share(_) => Self::Share(service.share),
            Self::Failing(_) => Self::Failing(false),
            Self::Unready(_) => Self::Unready(false),
            Self::Crashing(_) => Self::Crashing(false),
            Self::Skew(_) => Self::Skew(0.0),
            Self::Streams(_) => Self::Streams(0),
            Self::Silent(_) => Self::Silent(0.0),
            Self::DeadWorker(_) => Self::DeadWorker(false),
            Self::EmptyReports(_) => Self::EmptyReports(false),
            Self::Spike(_) => Self::Spike(0),
            Self::Leak(_) => Self::Leak(0),
            Self::Rollout { .. } | Self::Restart | Self::ScaleTo(_) => return None,
        })
    }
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
    for file in files {
        let second = seconds("at", &file.at, 0)?;
        if second >= run_seconds {
            let cause = format!(
                "this event is at {second}s, and the run ends at {run_seconds}s: move it, or lengthen `duration`"
            );
            return Err(refuse(&file.at, cause));
        }
        let service = file.service.as_ref().map(|name| names.find(name)).transpose()?;
        let mut changes = plain_changes(file)?;
        let end = file
            .lasting
            .as_ref()
            .map_or(Ok(u32::MAX), |lasting| seconds("for", lasting, 1))?
            .saturating_add(second);
        scaler.restarts.extend(file.restart_scaler.then_some(second));
        scaler.unreachable.extend(file.scaler_unreachable.then_some(second..end));
        scaler.stalled_watches.extend(file.watch_stalled.then_some(second..end));
        let is_the_scalers = file.restart_scaler || file.scaler_unreachable || file.watch_stalled;
        if is_the_scalers && changes.is_empty() && file.calls.is_empty() {
            continue;
        }
        let service = service.ok_or_else(|| refuse(&file.at, "this event needs a `service`"))?;
        changes.extend(call_changes(file, &services[service], names)?);
        if changes.is_empty() {
            return Err(refuse(&file.at, "this event changes nothing: give it a `workFactor`, for example"));
        }
        if file.share.is_some() && !services.iter().any(|first| first.other_version == Some(service)) {
            return Err(refuse(&file.at, "`share` is for a service that has `versionOf`"));
        }
        if (file.spike.is_some() || file.leak.is_some() || file.restart)
            && !services[service].sizes.is_modelled
        {
            return Err(refuse(
                &file.at,
                "`spike`, `leak` and `restart` are for a service that has `memoryUse`",
            ));
        }
        for change in changes {
            beginnings.push(Event { second, service, change });
            let Some(lasting) = &file.lasting else { continue };
            let change = change.undone(&services[service]).ok_or_else(|| {
                refuse(lasting, "`rollout`, `restart` and `scaleTo` happen once, and take no `for`")
            })?;
            endings.push(Event { second: end, service, change });
        }
    }
    // Endings go first, so that one event can begin in the second in which another ends.
    endings.append(&mut beginnings);
    endings.sort_by_key(|event| event.second);
    Ok((endings, scaler))
}

fn plain_changes(file: &EventFile) -> Checked<Vec<Change>> {
    let share = |key, written: &Option<Number>| written.as_ref().map(|share| within(key, share, 0.0..=1.0));
    let factor = file.work_factor.as_ref().map(|factor| within("workFactor", factor, 0.001..=1_000.0));
    let delay = file.delay.is_some().then(|| wait_or("delay", &file.delay, Duration::ZERO));
    let streams = file.streams.as_ref().map(|streams| within("streams", streams, 0..=100_000));
    let count = file.scale_to.as_ref().map(|count| within("scaleTo", count, 1..=limits::REPLICAS));
    let changes = [
        count.transpose()?.map(Change::ScaleTo),
        factor.transpose()?.map(Change::WorkFactor),
        delay.transpose()?.map(Change::Delay),
        streams.transpose()?.map(Change::Streams),
        share("share", &file.share).transpose()?.map(Change::Share),
        share("skew", &file.skew).transpose()?.map(Change::Skew),
        share("silent", &file.silent).transpose()?.map(Change::Silent),
        share("rollout", &file.rollout).transpose()?.map(|surge| Change::Rollout { surge }),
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
