//! A checked scenario: the mesh, its load and what happens to it.

mod changes;
mod check;
mod clients;
mod curve;
mod demand;
mod events;
mod file;
mod load;
mod mishaps;
mod reading;
mod runtime;
mod services;
mod sizes;
mod trace;
mod written;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use meshscale_core::policy::Schedule;
use meshscale_core::{Mode, Priority, Slo, Time};
use serde::Deserialize;

use crate::Stream;
use crate::sheet::read_text;
pub(crate) use changes::{Change, Conditions};
use check::{Checked, positive_wait, refuse, seconds, wait_or};
pub use check::{InvalidScenario, limits};
pub use clients::Clients;
pub(crate) use demand::Demand;
pub(crate) use events::Event;
use file::{Name, ScenarioFile};
pub use mishaps::{ReportFaults, WriteFaults};
pub use reading::Reading;
pub(crate) use runtime::Cold;
pub use runtime::{Balancing, Runtime};
pub(crate) use services::mean_latencies;
pub use sizes::Sizes;
pub(crate) use sizes::millicores;
pub use trace::read_trace;
pub(crate) use written::parse_duration;

/// Midnight UTC on Monday 1 January 2024.
pub(crate) const USUAL_START: Time = Time::from_secs(1_704_067_200);

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: String,
    pub seed: u64,
    /// The wall clock at second 0.
    pub start: Time,
    pub seconds: u32,
    pub warmup_seconds: u32,
    pub timeout: Duration,
    pub entries: Vec<Entry>,
    pub services: Vec<Service>,
    pub priority: Priority,
    pub has_metrics_api: bool,
    pub report_faults: ReportFaults,
    pub write_faults: WriteFaults,
    pub resize_delay: Duration,
    /// In order of time.
    pub(crate) events: Vec<Event>,
    pub(crate) scaler_events: events::ScalerEvents,
    pub(crate) demand: Demand,
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// An index into [`Scenario::services`], as is every `usize` that names a service.
    pub service: usize,
    pub slo: Slo,
    /// Requests a second, for each second of the run.
    pub rates: Vec<f64>,
    pub reading: Reading,
    pub(crate) within_seconds: Option<Arc<curve::WithinSeconds>>,
    pub clients: Clients,
}

#[derive(Clone, Debug)]
pub struct Service {
    pub name: String,
    pub work: Duration,
    pub cv: f64,
    pub distribution: Distribution,
    /// Time after the work that needs no worker.
    pub delay: Duration,
    pub workers: u32,
    pub cpu: f64,
    /// Bytes that a pod reserves.
    pub memory: u64,
    pub sizes: Sizes,
    pub startup: Duration,
    pub initial_replicas: u32,
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub calls: Vec<Call>,
    pub steps: Vec<Step>,
    /// A request keeps its worker while it waits for callees.
    pub is_blocking: bool,
    /// For how long, in seconds, when nothing queues. Zero unless it is blocking.
    pub blocked_seconds: f64,
    pub mode: Mode,
    pub has_sidecar: bool,
    pub runtime: Runtime,
    pub schedule: Option<Schedule>,
    /// The most pods that the nodes can hold.
    pub room: u32,
    pub endpoint_lag: Duration,
    /// Another workload behind this one's Service, which takes its `share` of the calls.
    pub other_version: Option<usize>,
    pub share: f64,
    pub probes_per_second: u32,
    pub probe_work: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    #[default]
    LogNormal,
    Exponential,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub to: usize,
    pub count: f64,
    pub retries: u8,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Step {
    /// Indexes into [`Service::calls`]: just one, unless the step is parallel.
    pub calls: Range<usize>,
    pub is_parallel: bool,
}

impl Entry {
    /// At a time in seconds. It differs from that second's rate only if the load changes within seconds.
    pub(crate) fn rate_at(&self, time: f64) -> f64 {
        self.rates[time as usize] * self.within_seconds.as_ref().map_or(1.0, |within| within.factor(time))
    }

    /// No rate within that second is higher.
    pub(crate) fn rate_ceiling(&self, second: usize) -> f64 {
        self.rates[second] * self.within_seconds.as_ref().map_or(1.0, |within| within.highest_factor(second))
    }

    pub fn peak(&self) -> f64 {
        self.rates.iter().copied().fold(0.0, f64::max)
    }
}

impl Service {
    /// Requests a second that keep a pod's workers, or its quota, fully occupied: the paper's MCL.
    pub fn capacity(&self) -> f64 {
        self.worker_capacity().min(self.quota_workers() / self.mean_work())
    }

    /// In seconds, over all its routes.
    pub fn mean_work(&self) -> f64 {
        let shares = self.runtime.routes.iter().map(|route| route.share);
        self.work.as_secs_f64() * self.runtime.mean_work_factor(shares)
    }

    /// The workers that a pod's original quota can keep at work.
    pub(crate) fn quota_workers(&self) -> f64 {
        let quota = self.sizes.original.cpu.limit.filter(|_| self.sizes.is_modelled);
        quota.map_or(f64::INFINITY, |limit| limit as f64 / 1e3 / self.sizes.worker_cores)
    }

    pub(crate) fn worker_capacity(&self) -> f64 {
        f64::from(self.workers) / (self.mean_work() + self.blocked_seconds)
    }
}

impl Scenario {
    pub fn load(path: &Path) -> Checked<Self> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let text = read_text(path, limits::SCENARIO_BYTES)?;
        Self::parse(&name, &text, path.parent().unwrap_or(path))
    }

    /// Traces are found relative to `folder`.
    pub fn parse(name: &str, yaml: &str, folder: &Path) -> Checked<Self> {
        if yaml.trim().is_empty() {
            let cause =
                "the file is empty; `meshscale simulate --print-scenario` prints one to start from".into();
            return Err(InvalidScenario::Value { line: 1, cause });
        }
        written::refuse_empty_keys(yaml)?;
        let file: ScenarioFile =
            serde_saphyr::from_str(yaml).map_err(|error| InvalidScenario::Syntax(error.into()))?;
        let run_seconds = seconds("duration", &file.duration, 1)?;
        let warmup_seconds = file.warmup.as_ref().map_or(Ok(0), |warmup| seconds("warmup", warmup, 0))?;
        if warmup_seconds >= run_seconds {
            return Err(refuse(&file.duration, "`duration` includes `warmup`, and must be longer than it"));
        }
        let names = services::Names::of(&file.services)?;
        let mut services = services::resolve(&file.services, &names)?;
        let entries = resolve_entries(&file, &names, run_seconds, folder)?;
        let (events, scaler_events) = events::resolve(&file.events, &names, &services, run_seconds)?;
        // Only a pod whose CPU is simulated can be kept from it.
        for event in events.iter().filter(|it| matches!(it.change, Change::Paused(_) | Change::NodeCores(_)))
        {
            services[event.service].sizes.is_modelled = true;
        }
        let demand =
            Demand::new(&services, &entries, &events).map_err(|cause| refuse(&file.slo.service, cause))?;
        let timeout = file.timeout.as_ref().map(|timeout| positive_wait("timeout", timeout)).transpose()?;
        let scenario = Self {
            name: name.to_owned(),
            seed: file.seed,
            start: file.start.as_ref().map_or(Ok(USUAL_START), start_time)?,
            seconds: run_seconds,
            warmup_seconds,
            timeout: timeout.unwrap_or(Duration::from_secs(10)),
            entries,
            services,
            priority: file.priority,
            has_metrics_api: file.metrics_api.unwrap_or(true),
            report_faults: ReportFaults::of(&file.reports)?,
            write_faults: WriteFaults::of(&file.writes)?,
            resize_delay: wait_or("resizeDelay", &file.resize_delay, Duration::from_secs(1))?,
            events,
            scaler_events,
            demand,
        };
        scenario.check_size().map_err(|cause| refuse(&file.duration, cause))?;
        Ok(scenario)
    }

    pub fn service_named(&self, name: &str) -> Option<usize> {
        self.services.iter().position(|service| service.name == name)
    }

    /// The time that a `schedule` is read at.
    pub fn wall_clock_at(&self, second: u32) -> Time {
        self.start + Duration::from_secs(second.into())
    }

    pub fn scored_seconds(&self) -> u32 {
        self.seconds - self.warmup_seconds
    }

    /// Requests to all services in the whole run: what the time to simulate it depends on.
    pub fn expected_requests(&self) -> f64 {
        let probes = self.services.iter().map(|service| {
            f64::from(service.probes_per_second)
                * f64::from(service.initial_replicas)
                * f64::from(self.seconds)
        });
        self.demand.requests(&self.entries) + probes.sum::<f64>()
    }

    /// The mix of entries at their peaks, as each one's rate for one request a second to the first.
    pub(crate) fn entry_shares(&self) -> Vec<f64> {
        let first = self.entries[0].peak();
        let further =
            self.entries[1..].iter().map(|entry| if first > 0.0 { entry.peak() / first } else { 0.0 });
        [1.0].into_iter().chain(further).collect()
    }

    /// By service, requests for one request to the first entry: the global-scaling paper's MF.
    pub(crate) fn calls_per_request(&self) -> Vec<f64> {
        let (shares, visits) = (self.entry_shares(), &self.demand.as_written().visits);
        let of_service = |service: usize| {
            shares.iter().zip(visits.iter()).map(|(share, visits)| share * visits[service]).sum()
        };
        (0..self.services.len()).map(of_service).collect()
    }

    /// The mesh as written, with no events, under a flat load of `rate` at the first entry.
    pub(crate) fn at_flat_rate(&self, rate: f64, warmup_seconds: u32, seconds: u32) -> Self {
        let flat = |(entry, share): (&Entry, f64)| Entry {
            rates: vec![rate * share; seconds as usize],
            within_seconds: None,
            ..*entry
        };
        Self {
            name: self.name.clone(),
            seconds,
            warmup_seconds,
            entries: self.entries.iter().zip(self.entry_shares()).map(flat).collect(),
            services: self.services.clone(),
            events: Vec::new(),
            scaler_events: events::ScalerEvents::default(),
            demand: self.demand.without_events(),
            ..*self
        }
    }

    /// The same mesh with so many workers that nothing queues.
    pub(crate) fn without_queues(mut self) -> Self {
        for service in &mut self.services {
            (service.workers, service.sizes.is_modelled) = (u32::MAX, false);
        }
        self
    }

    fn check_size(&self) -> Result<(), String> {
        let peak = self.entries[0].peak();
        let at_peak = |(service, calls): (&Service, f64)| {
            (peak * calls / service.capacity())
                .clamp(service.initial_replicas.into(), service.max_replicas.into())
        };
        let pods: f64 = self.services.iter().zip(self.calls_per_request()).map(at_peak).sum();
        let sizes = [
            ("requests", self.expected_requests(), limits::REQUESTS),
            ("pod-seconds", pods * f64::from(self.seconds), limits::POD_SECONDS),
        ];
        let Some((unit, size, limit)) = sizes.into_iter().find(|(_, size, limit)| size > limit) else {
            return Ok(());
        };
        // Rounded up, or a run just past the limit would read as the limit.
        let last_digit = 10f64.powf(size.log10().floor() - 2.0);
        Err(format!(
            "the run is too large to finish: about {:.2e} {unit} over all services, and the limit is \
             {limit:.0e}. Shorten `duration`, or scale the load and the replicas down together",
            (size / last_digit).ceil() * last_digit
        ))
    }
}

fn start_time(written: &Name) -> Checked<Time> {
    let time = written.value.parse::<jiff::Timestamp>().ok();
    let seconds = time.and_then(|time| u64::try_from(time.as_second()).ok());
    let cause = || {
        format!("`start` is `{}`: write a time with its offset, such as 2024-03-14T08:00:00Z", written.value)
    };
    seconds.map(Time::from_secs).ok_or_else(|| refuse(written, cause()))
}

fn resolve_entries(
    file: &ScenarioFile,
    names: &services::Names,
    run_seconds: u32,
    folder: &Path,
) -> Checked<Vec<Entry>> {
    if let Some(extra) = file.entries.get(limits::ENTRIES - 1) {
        return Err(refuse(
            &extra.slo.service,
            check::too_many(1 + file.entries.len(), "entries", limits::ENTRIES),
        ));
    }
    let resolve = |(index, (slo, load, clients)): (usize, (&file::SloFile, _, _))| {
        let service = names.find(&slo.service)?;
        let load::Load { rates, reading, within_seconds } =
            load::resolve(load, run_seconds, folder, crate::random(file.seed, Stream::Noise(index)))?;
        Ok(Entry {
            service,
            slo: Slo { percentile: slo.percentile.0, latency: positive_wait("latency", &slo.latency)? },
            rates,
            reading,
            within_seconds: within_seconds.map(Arc::new),
            clients: Clients::of(clients)?,
        })
    };
    let further = file.entries.iter().map(|entry| (&entry.slo, &entry.load, &entry.clients));
    [(&file.slo, &file.load, &file.clients)].into_iter().chain(further).enumerate().map(resolve).collect()
}
