//! Observe: merges the reports of a workload's pods into one view a round.

mod pod;
mod window;
mod work;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use meshscale_report::{Report, Traffic};

pub use self::pod::RepeatedReport;
use self::pod::{FORGOTTEN_AFTER, PodFeed};
pub(crate) use self::window::{SLO_WINDOW, Summary, Window};
pub(crate) use self::work::{FAILING_SHARE, Work, seconds_at_work};
use crate::smoothing::Level;
use crate::{Pod, PodState, Time, Workload, WorkloadId};

/// A pod that has been Ready for less than this may not have reported yet.
const FIRST_REPORT_WITHIN: Duration = Duration::from_secs(10);

const SHORTEST_MICROS: u64 = 950_000;

/// One pod's latest report.
pub(crate) struct Sample {
    pub report: Arc<Report>,
    /// Turns its counts into rates, and stands in for silent pods and dead workers.
    weight: f64,
    pub is_new: bool,
    pub work: Work,
    /// Since its pod turned Ready. Absent if the pod is not Ready.
    pub age: Option<Duration>,
    pub revision: Option<Arc<str>>,
    /// Its pod is Ready, and all its proxy's workers are alive.
    pub is_whole: bool,
}

impl Sample {
    /// Too many of its parallel calls were lost track of for its own depth to mean anything.
    pub fn is_blurred(&self) -> bool {
        self.report.untracked_calls > 2
    }

    pub fn is_ready(&self) -> bool {
        self.age.is_some()
    }
}

/// What a workload's pods say now.
#[derive(Default)]
pub(crate) struct Round {
    pub samples: Vec<Sample>,
    pub ready: u32,
    /// Ready pods that should have reported and have not, or not for all their workers.
    pub silent: u32,
    /// The window slid in this round.
    pub slid: bool,
    /// Pods have just come or gone, or a worker is late, so the reports may miss some traffic.
    pub is_shifting: bool,
}

impl Round {
    /// Silence is unknown, never zero.
    pub fn has_data(&self) -> bool {
        !self.samples.is_empty()
    }

    pub fn is_complete(&self) -> bool {
        self.silent == 0 && self.samples.iter().any(Sample::is_ready)
    }

    /// The workload's total of a count, each second.
    pub fn per_second(&self, count: impl Fn(&Sample) -> f64) -> f64 {
        self.samples.iter().map(|sample| sample.weight * count(sample)).sum()
    }

    pub fn inbound(&self, count: impl Fn(&Traffic) -> u64) -> Option<f64> {
        self.has_data().then(|| self.per_second(|sample| count(&sample.report.inbound) as f64))
    }

    /// What its Ready pods do in one second.
    pub fn ready_work(&self) -> Work {
        let mut total = Work::default();
        self.samples
            .iter()
            .filter(|it| it.is_ready())
            .for_each(|sample| total.add(&sample.work, sample.weight));
        total
    }

    /// Calls and failed calls each second, by callee.
    pub fn calls(&self) -> BTreeMap<&str, CallRates> {
        let mut calls = BTreeMap::<&str, CallRates>::new();
        for sample in &self.samples {
            for callee in &sample.report.callees {
                let rates = calls.entry(&callee.name).or_default();
                rates.calls += sample.weight * callee.traffic.demand() as f64;
                rates.errors += sample.weight * callee.traffic.errors as f64;
            }
        }
        calls
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallRates {
    pub calls: f64,
    pub errors: f64,
}

#[derive(Default)]
pub(crate) struct Observer {
    pods: BTreeMap<String, PodFeed>,
    /// Ready pods in the last rounds.
    earlier_ready: [u32; 2],
    pub window: Window,
    /// Of the last [`SLO_WINDOW`].
    pub recent: Summary,
    pub arrivals: Level,
}

impl Observer {
    pub fn of(workload: &WorkloadId) -> Self {
        Self {
            window: Window::staggered(&format!("{}/{}", workload.namespace, workload.name)),
            ..Self::default()
        }
    }

    pub fn ingest(&mut self, now: Time, report: Report) -> Result<(), RepeatedReport> {
        if let Some(feed) = self.pods.get_mut(&report.pod) {
            return feed.ingest(now, report);
        }
        self.pods.insert(report.pod.clone(), PodFeed::new(now, report));
        Ok(())
    }

    pub fn close_round(&mut self, now: Time, workload: &Workload, window_length: Duration) -> Round {
        let ready = workload.pods.iter().filter(|pod| pod.state == PodState::Ready);
        let ready: BTreeMap<&str, &Pod> = ready.map(|pod| (&*pod.name, pod)).collect();
        let age_of = |pod: &&Pod| now.since(pod.ready_since.unwrap_or(pod.created));
        let mut round = Round { ready: ready.len() as u32, ..Round::default() };

        round.is_shifting = self.earlier_ready != [round.ready; 2];
        self.earlier_ready = [round.ready, self.earlier_ready[0]];

        let mut absent = ready.values().map(age_of).filter(|&age| age > FIRST_REPORT_WITHIN).count() as u32;
        for (name, feed) in &mut self.pods {
            let is_new = std::mem::take(&mut feed.is_new);
            let pod = ready.get(name.as_str());
            let age = pod.map(age_of);
            if !(is_new || age.is_some() && feed.is_fresh(now)) {
                continue;
            }
            if is_new {
                self.window.add(&feed.latest.inbound);
            }
            let live_share = feed.live_share();
            round.is_shifting |= live_share == 1.0 && feed.has_laggard();
            absent -= u32::from(age > Some(FIRST_REPORT_WITHIN));
            round.silent += u32::from(age.is_some() && live_share < 1.0);
            round.samples.push(Sample {
                // A new pod's short first report holds traffic that the others' reports still count as theirs.
                weight: 1e6 / feed.latest.interval_micros.max(SHORTEST_MICROS) as f64 / live_share,
                report: Arc::clone(&feed.latest),
                is_new,
                work: Work::of(&feed.latest),
                age,
                revision: pod.map(|pod| Arc::clone(&pod.revision)),
                is_whole: age.is_some() && live_share == 1.0,
            });
        }
        round.silent += absent;
        let present = round.samples.iter().filter(|sample| sample.is_ready()).count() as f64;
        for sample in round.samples.iter_mut().filter(|sample| sample.is_ready()) {
            sample.weight *= (present + f64::from(absent)) / present;
        }

        if let Some(rate) = round.inbound(Traffic::demand) {
            self.arrivals.add(if round.is_shifting { rate.max(self.arrivals.rate()) } else { rate });
        }
        round.slid = self.window.advance(window_length);
        if round.slid {
            self.recent = self.window.summary(SLO_WINDOW, &workload.policy.slos);
            self.pods.retain(|name, feed| {
                now.is_within(FORGOTTEN_AFTER, feed.heard)
                    || workload.pods.iter().any(|pod| *pod.name == **name)
            });
        }
        round
    }
}
