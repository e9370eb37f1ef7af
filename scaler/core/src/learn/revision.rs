//! The belief about the warm pods of the newest revision. A new revision inherits the shape of its curve.

use serde::{Deserialize, Serialize};

use super::capacity::Limits;
use super::curve::Curve;
use super::estimate::Estimate;
use super::surprise::{Change, Surprise};
use super::window::Window;
use crate::Time;
use crate::diagnose::{Diagnosis, Health};
use crate::observe::{Sample, Work};
use crate::smoothing::Mean;

/// Pods that are overloaded at this multiple of their usual rate have met a limit. At less, requests have got dearer.
const MORE_LOAD: f64 = 1.04;
/// Rounds over which the usual rate is averaged.
const USUAL_MEMORY: f64 = 60.0;
/// Of the requests that are in a pod together, about this share also meet in its callees.
const STILL_TOGETHER: f64 = 0.4;
/// A pod that is full has a request in hand for at least this share of the time.
const FULL_POD: f64 = 0.9;
/// Pods that shed load are planned for this share of what they served.
const SHED_BACK_OFF: f64 = 0.9;

/// What else is known of a round.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub now: Time,
    pub pods: u32,
    pub diagnosis: &'a Diagnosis,
    pub startup: f64,
    /// Seconds that a request loses in its callees' queues for each request just ahead of it.
    pub delay_behind: f64,
    pub uses_gaussian_process: bool,
}

/// The evidence that an estimate is made from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Evidence {
    pub curve: Curve,
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Revision {
    pub evidence: Evidence,
    /// As it stood before the present overload, in case more pods turn out not to help.
    before_overload: Option<Box<Evidence>>,
    pub usual_rate: Mean,
    #[serde(skip)]
    pub estimate: Option<Estimate>,
    #[serde(skip)]
    window: Window,
    #[serde(skip)]
    surprise: Surprise,
    #[serde(skip)]
    has_had_a_window: bool,
}

impl Revision {
    pub fn refit(&mut self, context: Context) {
        let Evidence { curve, limits } = &self.evidence;
        let capacity = limits.capacity(context.now, curve.highest_rate());
        let usable = capacity.filter(|it| it.rate_per_pod.is_normal());
        self.estimate = usable.map(|capacity| curve.estimate(capacity, context.uses_gaussian_process));
    }

    /// The estimate, once it knows a request's time. Pods that have only been seen full show just their capacity.
    pub fn timed_estimate(&self) -> Option<Estimate> {
        self.estimate.filter(|_| !self.evidence.curve.is_empty())
    }

    /// This round says nothing of the pods themselves.
    pub fn skip(&mut self, context: Context) {
        self.window = Window::default();
        self.surprise.reset();
        self.evidence.limits.cpu.skip();
        if let Some(before) =
            self.before_overload.take_if(|_| context.diagnosis.now.health == Health::Waiting)
        {
            self.evidence = *before;
            self.refit(context);
        }
    }

    /// Takes the new reports of its pods. Returns whether the cost of a request has changed.
    pub fn add(&mut self, context: Context, samples: &[&Sample]) -> bool {
        let work = Work::sum(samples.iter().map(|sample| &sample.work));
        let symptoms = &context.diagnosis.now;
        let is_overloaded = symptoms.health != Health::Calm || self.estimate.is_none() && symptoms.is_behind;
        if is_overloaded && self.estimate.is_some() {
            self.before_overload.get_or_insert_with(|| Box::new(self.evidence.clone()));
        }
        let change = self.timed_estimate().and_then(|estimate| match symptoms.health {
            Health::Shedding => None,
            _ => self.surprise.add(&estimate, context.pods, &work, context.startup, is_overloaded),
        });
        if let Some(change) =
            change.filter(|it| it.cost < 1.0 || !self.evidence.curve.is_just_lighter(&it.work))
        {
            return self.take_change(context, change, is_overloaded);
        }
        if !is_overloaded && !self.surprise.is_pending() && self.estimate.is_some() {
            self.usual_rate.add(work.rate_per_pod(), USUAL_MEMORY);
        }
        self.evidence.limits.pool.add_reports(samples);
        self.window.add(samples, is_overloaded);
        let is_urgent = self.estimate.is_none() || symptoms.health == Health::Shedding;
        if self.window.is_full(is_urgent) && (is_urgent || !self.surprise.is_pending()) {
            let window = std::mem::take(&mut self.window);
            self.take_window(context, &window);
        }
        false
    }

    fn take_change(&mut self, context: Context, Change { work, cost }: Change, is_overloaded: bool) -> bool {
        let has_met_a_limit = is_overloaded && work.rate_per_pod() > MORE_LOAD * self.usual_rate.value();
        if has_met_a_limit {
            self.evidence.limits.saturated_at(context.now, work.rate_per_pod());
        } else {
            self.evidence.curve.rescale(cost);
            self.evidence.limits.rescale(cost);
        }
        self.window = Window::default();
        self.refit(context);
        !has_met_a_limit
    }

    fn take_window(&mut self, context: Context, window: &Window) {
        let (Evidence { curve, limits }, rate) = (&mut self.evidence, window.work.rate_per_pod());
        if !window.was_overloaded() {
            // Too much of a slope would hide a queue, and only a small count of workers is much wrong without it.
            let most = |it: Estimate| (2.0 / f64::from(it.pod.workers)).min(1.0) / it.pod.capacity();
            let slope = STILL_TOGETHER * self.estimate.map_or(0.0, |it| context.delay_behind.min(most(it)));
            curve.add(context.pods, &window.work);
            limits.workers.add(window, slope);
            limits.pool.add_window(window);
            limits.carried(context.now, rate);
            self.before_overload.take_if(|_| !context.diagnosis.is_overloaded());
        } else if curve.is_empty() {
            // Load that has just begun outruns the answers for a request's time, so the first window proves nothing.
            let is_behind = std::mem::replace(&mut self.has_had_a_window, true) && window.is_behind();
            if is_behind && window.work.own_seconds >= FULL_POD * window.work.pod_seconds {
                limits.saturated_at(context.now, rate);
            }
        } else if context.diagnosis.now.health == Health::Shedding
            && context.diagnosis.pods_before_trial() == Some(context.pods)
        {
            let known = self.estimate.map_or(f64::MAX, |it| it.pod.capacity());
            limits.saturated_at(context.now, known.min(SHED_BACK_OFF * rate));
        }
        self.refit(context);
    }
}
