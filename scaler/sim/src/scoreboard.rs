//! Scores a run, and keeps its timeline.

use std::collections::VecDeque;

use hdrhistogram::Histogram;

use crate::clock::{Instant, SECOND, micros};
use crate::least::least;
use crate::scenario::Scenario;
use crate::score::{Cost, EntryScore, Point, Score, ServiceScore};

const WINDOW_SECONDS: u32 = 10;
/// More failures than this share violate any SLO.
const ALLOWED_FAILURES: f64 = 0.01;
/// A run of over two hours has several seconds in each point, so that memory stays bounded.
const MOST_POINTS: u32 = 7_200;
const MEBIBYTE: f64 = (1 << 20) as f64;

/// One service in one second.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub replicas: u32,
    pub billed_pods: u32,
    pub ready: u32,
    /// Cores and bytes, where the size of its pods can change.
    pub reserved: Option<(f64, u64)>,
}

/// One entry's requests that arrived in one window.
#[derive(Clone, Copy, Default)]
struct Tally {
    began: u64,
    late: u64,
    failed: u64,
    in_time: u64,
}

impl Tally {
    fn open(self) -> u64 {
        self.began - self.late - self.failed - self.in_time
    }
}

struct EntryRecord {
    score: EntryScore,
    latencies: Histogram<u64>,
    point_arrivals: u32,
    point_latencies: Vec<u32>,
}

pub(crate) struct Scoreboard<'a> {
    scenario: &'a Scenario,
    /// By window from `first_window` on, and then by entry.
    windows: VecDeque<Vec<Tally>>,
    first_window: u32,
    violation_seconds: u32,
    entries: Vec<EntryRecord>,
    services: Vec<ServiceScore>,
    timeline: Vec<Point>,
    point_seconds: u32,
}

impl<'a> Scoreboard<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let record = |entry: &crate::Entry| EntryRecord {
            score: EntryScore {
                service: scenario.services[entry.service].name.clone(),
                ..Default::default()
            },
            latencies: Histogram::new(3).expect("three significant figures are allowed"),
            point_arrivals: 0,
            point_latencies: Vec::new(),
        };
        let initial = |service: &crate::Service| ServiceScore {
            final_replicas: service.initial_replicas,
            ..ServiceScore::default()
        };
        Self {
            scenario,
            windows: VecDeque::new(),
            first_window: 0,
            violation_seconds: 0,
            entries: scenario.entries.iter().map(record).collect(),
            services: scenario.services.iter().map(initial).collect(),
            timeline: Vec::new(),
            point_seconds: scenario.seconds.div_ceil(MOST_POINTS),
        }
    }

    pub fn request_began(&mut self, entry: usize, now: Instant) {
        self.entries[entry].point_arrivals += 1;
        if let Some(tally) = self.tally(entry, now) {
            tally.began += 1;
        }
    }

    pub fn request_ended(&mut self, entry: usize, began: Instant, now: Instant, succeeded: bool) {
        let latency = now - began;
        let is_late = latency > micros(self.scenario.entries[entry].slo.latency);
        self.entries[entry].point_latencies.push(latency.try_into().unwrap_or(u32::MAX));
        let Some(tally) = self.tally(entry, began) else { return };
        match (succeeded, is_late) {
            (false, _) => tally.failed += 1,
            (true, true) => tally.late += 1,
            (true, false) => tally.in_time += 1,
        }
        if succeeded {
            self.entries[entry].latencies += latency;
        }
    }

    pub fn resized(&mut self, service: usize, now: Instant) {
        self.services[service].resizes += u32::from(now / SECOND >= self.scenario.warmup_seconds.into());
    }

    pub fn killed(&mut self, service: usize, now: Instant) {
        self.services[service].oom_kills += u32::from(now / SECOND >= self.scenario.warmup_seconds.into());
    }

    pub fn has_open_requests(&self) -> bool {
        self.windows.iter().flatten().any(|tally| tally.open() > 0)
    }

    pub fn begin_second(&mut self, second: u32, usage: &[Usage]) {
        let scenario = self.scenario;
        let (least_replicas, least_cores): (Vec<u32>, Vec<f64>) = least(scenario, second).unzip();
        let reserved = usage.iter().zip(&scenario.services).map(|(usage, service)| {
            let pods = f64::from(usage.billed_pods);
            let as_written = (pods * service.cpu, pods * service.memory as f64);
            let (cores, bytes) = usage.reserved.map_or(as_written, |(cores, bytes)| (cores, bytes as f64));
            (cores, bytes / MEBIBYTE)
        });
        let (cores, memory_mib): (Vec<f64>, Vec<f64>) = reserved.unzip();
        let is_scored = second >= scenario.warmup_seconds;
        for (index, (score, usage)) in self.services.iter_mut().zip(usage).enumerate() {
            if is_scored {
                score.core_hours += cores[index] / 3_600.0;
                score.least_core_hours += least_cores[index] / 3_600.0;
                score.pod_hours += f64::from(usage.billed_pods) / 3_600.0;
                score.memory_mib += memory_mib[index] / f64::from(scenario.scored_seconds());
                score.scale_actions += u32::from(usage.replicas != score.final_replicas);
                score.peak_replicas = score.peak_replicas.max(usage.replicas);
            }
            score.final_replicas = usage.replicas;
        }
        if is_scored && (second - scenario.warmup_seconds).is_multiple_of(WINDOW_SECONDS) {
            while self.windows.front().is_some_and(|window| window.iter().all(|tally| tally.open() == 0)) {
                self.close_window();
            }
            self.windows.push_back(vec![Tally::default(); self.entries.len()]);
        }
        if second.is_multiple_of(self.point_seconds) {
            self.close_point(second);
            self.timeline.push(Point {
                second,
                replicas: usage.iter().map(|usage| usage.replicas).collect(),
                ready: usage.iter().map(|usage| usage.ready).collect(),
                least_replicas,
                cores,
                memory_mib,
                least_cores,
                violations: vec![false; self.entries.len()],
                ..Point::default()
            });
        }
    }

    /// What the run has cost so far, given the whole run's least core-hours.
    pub fn cost_so_far(&self, least_core_hours: f64) -> Cost {
        let core_hours: f64 = self.services.iter().map(|service| service.core_hours).sum();
        Cost { violation_seconds: self.violation_seconds, cores_over_least: core_hours / least_core_hours }
    }

    /// Requests that are still open count as failed.
    pub fn finish(mut self, strategy: String) -> (Score, Vec<Point>) {
        self.close_point(self.scenario.seconds);
        while !self.windows.is_empty() {
            self.close_window();
        }
        let least_core_hours = self.services.iter().map(|service| service.least_core_hours).sum();
        let entry_score = |(EntryRecord { score, latencies, .. }, entry): (&EntryRecord, &crate::Entry)| {
            let [p50_ms, p90_ms, p99_ms, slo_percentile_ms] =
                [0.5, 0.9, 0.99, entry.slo.quantile()].map(|at| latencies.value_at_quantile(at) as f64 / 1e3);
            EntryScore {
                mean_ms: latencies.mean() / 1e3,
                p50_ms,
                p90_ms,
                p99_ms,
                slo_percentile_ms,
                ..score.clone()
            }
        };
        let (cost, scored_seconds) = (self.cost_so_far(least_core_hours), self.scenario.scored_seconds());
        let score = Score {
            scenario: self.scenario.name.clone(),
            strategy,
            inside_slo: 1.0 - f64::from(self.violation_seconds) / f64::from(scored_seconds),
            failed_requests: self.entries.iter().map(|entry| entry.score.failed).sum(),
            cores_over_least: cost.cores_over_least,
            bill: cost.bill(scored_seconds),
            violation_seconds: self.violation_seconds,
            core_hours: self.services.iter().map(|service| service.core_hours).sum(),
            least_core_hours,
            scale_actions: self.services.iter().map(|service| service.scale_actions).sum(),
            pod_hours: self.services.iter().map(|service| service.pod_hours).sum(),
            memory_mib: self.services.iter().map(|service| service.memory_mib).sum(),
            resizes: self.services.iter().map(|service| service.resizes).sum(),
            oom_kills: self.services.iter().map(|service| service.oom_kills).sum(),
            scored_seconds,
            entries: self.entries.iter().zip(&self.scenario.entries).map(entry_score).collect(),
            services: self.scenario.services.iter().map(|it| it.name.clone()).zip(self.services).collect(),
        };
        (score, self.timeline)
    }

    fn tally(&mut self, entry: usize, began: Instant) -> Option<&mut Tally> {
        let window = ((began / SECOND) as u32).checked_sub(self.scenario.warmup_seconds)? / WINDOW_SECONDS;
        Some(&mut self.windows[(window - self.first_window) as usize][entry])
    }

    fn close_window(&mut self) {
        let Some(window) = self.windows.pop_front() else { return };
        let start = self.scenario.warmup_seconds + self.first_window * WINDOW_SECONDS;
        let seconds = WINDOW_SECONDS.min(self.scenario.seconds - start);
        self.first_window += 1;
        let mut is_violation = false;
        let points =
            (start / self.point_seconds) as usize..=((start + seconds - 1) / self.point_seconds) as usize;
        for (index, (tally, entry)) in window.iter().zip(&self.scenario.entries).enumerate() {
            let record = &mut self.entries[index];
            let failed = tally.failed + tally.open();
            // The slack keeps exactly 10 late in 100 within a 90th percentile, whatever the rounding.
            let exceeds = |count: u64, share: f64| count as f64 > share * tally.began as f64 + 1e-6;
            if exceeds(tally.late + failed, 1.0 - entry.slo.quantile()) || exceeds(failed, ALLOWED_FAILURES) {
                record.score.violation_seconds += seconds;
                is_violation = true;
                for point in &mut self.timeline[points.clone()] {
                    (point.is_violation, point.violations[index]) = (true, true);
                }
            }
            record.score.requests += tally.began;
            record.score.late += tally.late;
            record.score.failed += failed;
        }
        self.violation_seconds += if is_violation { seconds } else { 0 };
    }

    fn close_point(&mut self, end: u32) {
        let Some(point) = self.timeline.last_mut() else { return };
        for (record, entry) in self.entries.iter_mut().zip(&self.scenario.entries) {
            point
                .load
                .push(f64::from(std::mem::take(&mut record.point_arrivals)) / f64::from(end - point.second));
            let latencies = &mut record.point_latencies;
            let rank = ((latencies.len() as f64 * entry.slo.quantile()).ceil() as usize).checked_sub(1);
            point.latency_ms.push(rank.map(|rank| f64::from(*latencies.select_nth_unstable(rank).1) / 1e3));
            latencies.clear();
        }
    }
}
