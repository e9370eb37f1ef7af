//! Autothrottle's Captain: keeps the share of periods in which a container is throttled at a target.
//!
//! The paper's sees each period and writes the cgroup itself. This one sees seconds and writes through the API
//! server, so it takes recent use from the request rate, which a quota does not hide, and writes less often.

use serde::{Deserialize, Serialize};

use super::SizeReason;
use super::cpu_round::CpuRound;
use super::throttling::{Appetite, PERIOD};
use crate::Time;

/// Rounds over which the CPU of a request, and the unevenness of use, are averaged.
const COST_MEMORY: f64 = 20.0;
const BURST_MEMORY: f64 = 120.0;
/// Each pod counts as serving this many requests a second more, which stand for its background work.
const BACKGROUND_RATE: f64 = 1.0;
/// The cores that a pod's workers can use are known to within this factor. So near the original size, they are it.
const REACH_ERROR: f64 = 1.15;
const REACH_MEMORY: f64 = 30.0;
const MARGIN_GAIN: f64 = 0.02;
const MOST_LOG_MARGIN: f64 = 1.5;
/// The paper's α, the multiple of the target at which it grows, and its β min, the deepest shrink.
const ALPHA: f64 = 3.0;
const DEEPEST_SHRINK: f64 = 0.5;
/// One throttled second may be chance, so it adds at most this share. A second one doubles the quota.
const FIRST_GROWTH: f64 = 0.2;
/// A size is kept while its headroom is within this share of the right one.
const DEADBAND: f64 = 0.3;
/// Rounds for which a size must be too large, and those in which a shrink may be rolled back.
const CALM_ROUNDS: u32 = 8;
const ROLLBACK_ROUNDS: u32 = 3;
/// A request below its limit only shares out a busy node, so it follows use loosely.
const REQUEST_HEADROOM: f64 = 1.25;
const REQUEST_CALM_ROUNDS: u32 = 60;
/// Throttled in more periods than this, it is short of CPU whatever its target.
const STARVED: f64 = 0.7;
/// Rounds after throttling for which more headroom is believed to help.
const THROTTLING_LINGERS: u32 = 30;

/// A size in cores, which rises at once and falls only after a calm spell.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held {
    pub cores: f64,
    pub reason: SizeReason,
    calm_rounds: u32,
    calm_peak: f64,
}

impl Held {
    fn new(cores: f64, reason: SizeReason) -> Self {
        Self { cores, reason, calm_rounds: 0, calm_peak: 0.0 }
    }

    fn follow(&mut self, need: f64, slack: f64, calm_rounds: Option<u32>) {
        if need - slack > self.cores {
            *self = Self::new(need, SizeReason::CpuUse);
        } else if need + slack > self.cores {
            *self = Self::new(self.cores, self.reason);
        } else {
            (self.calm_rounds, self.calm_peak) =
                (self.calm_rounds.saturating_add(1), self.calm_peak.max(need));
            if calm_rounds.is_some_and(|rounds| self.calm_rounds >= rounds) {
                *self = Self::new(self.calm_peak.max(DEEPEST_SHRINK * self.cores), SizeReason::CpuUse);
            }
        }
    }
}

/// What a round's sizes must respect.
#[derive(Clone, Copy)]
pub(super) struct Orders {
    pub least: f64,
    pub most: f64,
    pub may_shrink: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Captain {
    /// The variance of a period's use over its mean, and the samples that this rests on.
    burst: (f64, f64),
    /// The log of the factor on the deviation that makes the model's throttling match the counters'.
    log_margin: f64,
    /// The throttle ratio to aim at.
    #[serde(skip)]
    pub target: Option<f64>,
    /// The most cores that a pod's workers can use, where that is known.
    #[serde(skip)]
    pub useful: Option<f64>,
    /// The quota past which some pod could not grow, and when.
    #[serde(skip)]
    pub cramped: Option<(f64, Time)>,
    #[serde(skip)]
    pub quota: Option<Held>,
    #[serde(skip)]
    pub request: Option<Held>,
    #[serde(skip)]
    pub appetite: Option<Appetite>,
    #[serde(skip)]
    round: Option<CpuRound>,
    /// Fading sums of a pod's cores and of its requests.
    #[serde(skip)]
    work: (f64, f64),
    #[serde(skip)]
    ratio: f64,
    #[serde(skip)]
    earlier_quota: Option<f64>,
    /// What `useful` is smoothed from.
    #[serde(skip)]
    reach: Option<f64>,
    #[serde(skip)]
    unthrottled_rounds: u32,
    #[serde(skip)]
    throttled_rounds: u32,
    /// The quota before the last shrink, and the rounds since.
    #[serde(skip)]
    shrunk: Option<(f64, u32)>,
}

impl Captain {
    /// For a container whose limit costs nothing, or that no SLO speaks for.
    pub const CAUTIOUS_TARGET: f64 = 0.002;

    pub fn used(&self) -> Option<f64> {
        self.round.map(|round| round.cores)
    }

    pub fn throttle_ratio(&self) -> Option<f64> {
        self.round?.quota.map(|_| self.ratio)
    }

    /// Reports and usage cover different seconds, so the last two rounds count.
    pub fn is_throttled(&self) -> bool {
        self.round.is_some() && self.unthrottled_rounds < 2 && self.ratio > 0.01
    }

    pub fn is_starved(&self) -> bool {
        self.throttle_ratio() > Some(STARVED)
    }

    /// Seconds of CPU for each request, background work included.
    pub fn cost(&self) -> Option<f64> {
        self.round.map(|_| self.work.0 / self.work.1).filter(|&cost| cost > 0.0)
    }

    pub fn observe(&mut self, round: Option<CpuRound>) {
        self.round = round;
        let Some(round) = round else { return };
        let keep = 1.0 - 1.0 / COST_MEMORY;
        if round.traffic.shows_cost || self.work.1 == 0.0 {
            self.work = (
                self.work.0 * keep + round.cores,
                self.work.1 * keep + round.traffic.served + BACKGROUND_RATE,
            );
        }
        if round.steps > 0.0 {
            // A step has twice a second's variance, and a second is the mean of its periods.
            let seen = round.squared_steps / round.steps / 2.0 / PERIOD / round.cores.max(1e-3);
            let (burst, samples) = &mut self.burst;
            *samples = (*samples + 1.0).min(BURST_MEMORY);
            // Clipped, so that a jump in load hardly counts.
            *burst += (if *samples > 5.0 { seen.min(8.0 * *burst + 1e-3) } else { seen } - *burst) / *samples;
        }
        if round.periods > 0.0 {
            self.ratio += (round.throttled / round.periods - self.ratio) / 10.0;
        }
        self.unthrottled_rounds =
            if round.throttled > 0.0 { 0 } else { self.unthrottled_rounds.saturating_add(1) };
    }

    /// Records that a pod could not grow past this limit. Of several in one round, the smallest counts.
    pub fn cramp(&mut self, now: Time, millicores: u64) {
        let others = self.cramped.filter(|(_, at)| *at == now).map_or(f64::MAX, |(cores, _)| cores);
        self.cramped = Some((others.min(millicores as f64 / 1e3), now));
    }

    /// Takes the requests a second that a pod's workers can serve, if they are known to be a limit.
    pub fn learn_reach(&mut self, by_workers: Option<f64>, original: f64) {
        // Slowly, since requests that wait for callees make the cost seem higher as a surge begins.
        let seen = by_workers.zip(self.cost()).map(|(capacity, cost)| capacity * cost);
        self.reach = seen.map(|seen| self.reach.map_or(seen, |known| known + (seen - known) / REACH_MEMORY));
        let is_near = |cores: f64| (original / REACH_ERROR..original * REACH_ERROR).contains(&cores);
        self.useful = self.reach.map(|cores| if is_near(cores) { original } else { cores * REACH_ERROR });
    }

    /// Works out what a pod will ask for, if it gets this many requests a second.
    pub fn expect(&mut self, rate_per_pod: f64) {
        self.appetite = self.round.map(|round| {
            let cost = self.cost().unwrap_or(0.0);
            let by_rate = cost * (rate_per_pod + BACKGROUND_RATE);
            // Evenly spaced requests make every second alike, but not every period.
            let burst = self.burst.0.max((cost / PERIOD).min(1.0) / 2.0).max(by_rate / 400.0);
            // What chance does not explain of a second's use, or of the busiest pod's, is real.
            let chance = Appetite::new(by_rate, burst).deviation * PERIOD.sqrt();
            let mean = by_rate.max(round.cores - 3.0 * chance) + (round.excess - 0.7 * chance).max(0.0);
            Appetite::new(mean, burst * (2.0 * self.log_margin).exp())
        });
    }

    pub fn steer(&mut self, orders: Orders) {
        let (Some(round), Some(appetite)) = (self.round, self.appetite) else {
            (self.quota, self.request) = (None, None);
            return;
        };
        let request = self.request.get_or_insert(Held::new(round.request, SizeReason::Bounds));
        let need = (REQUEST_HEADROOM * appetite.mean).min(orders.most).max(orders.least);
        request.follow(need, 0.15 * need, orders.may_shrink.then_some(REQUEST_CALM_ROUNDS));

        self.quota = round.quota.map(|applied| {
            let mut held = self.quota.unwrap_or(Held::new(applied, SizeReason::Bounds));
            self.steer_quota(&mut held, round, applied, appetite, orders);
            held.cores = held.cores.min(orders.most).max(orders.least);
            held
        });
    }

    fn steer_quota(
        &mut self,
        held: &mut Held,
        round: CpuRound,
        applied: f64,
        appetite: Appetite,
        orders: Orders,
    ) {
        let target = self.target.unwrap_or(Self::CAUTIOUS_TARGET);
        self.shrunk =
            self.shrunk.map(|(from, age)| (from, age + 1)).filter(|(_, age)| *age <= ROLLBACK_ROUNDS);
        if applied > appetite.mean && round.periods > 0.0 && self.useful.is_none_or(|useful| applied < useful)
        {
            let (seen, expected) = (round.throttled / round.periods, appetite.ratio_at(applied));
            let surprise = ((seen - expected) / expected.max(0.05).sqrt()).min(2.0);
            let weight = round.periods / round.elapsed_periods;
            self.log_margin += MARGIN_GAIN * weight * surprise;
            self.log_margin = self.log_margin.clamp(-MOST_LOG_MARGIN, MOST_LOG_MARGIN);
        }

        // A sample and the pod's status may be either side of a resize, but use never exceeds the true quota.
        let quota = applied.min(self.earlier_quota.replace(applied).unwrap_or(applied)).max(round.cores);
        let useful = self.useful.filter(|&useful| quota < 0.98 * useful || round.throttled == 0.0);
        let mut need = appetite.quota_for(target);
        let slack = (DEADBAND * (need - appetite.mean)).max(0.02 * need);
        need = need.min(useful.unwrap_or(need));
        // Headroom is no use to a container that its workers keep below its quota.
        if self.unthrottled_rounds > THROTTLING_LINGERS && appetite.mean < held.cores {
            need = need.min(held.cores);
        }
        let before = held.cores;
        held.follow(need.min(orders.most).max(orders.least), slack, orders.may_shrink.then_some(CALM_ROUNDS));
        if held.cores < before {
            self.shrunk = Some((before, 0));
        }

        // Ten periods say little, so the bar is higher than the paper's for low targets.
        let bar = (ALPHA * target + 0.2).min(0.6 + target / 2.0);
        let ratio = round.throttled / round.elapsed_periods.max(1.0);
        self.throttled_rounds = if ratio > bar { self.throttled_rounds.saturating_add(1) } else { 0 };
        if ratio > bar {
            let gain = if self.throttled_rounds > 1 { 1.0 } else { FIRST_GROWTH };
            let draining = need + round.traffic.in_hand * self.cost().unwrap_or(0.0);
            let grown = draining.max(quota * (1.0 + gain * (ratio - bar) / (1.0 - bar)));
            let grown = grown.min(useful.unwrap_or(grown));
            let (cores, reason) = match self.shrunk.take() {
                Some((from, _)) if 2.0 * from - before > grown => {
                    (2.0 * from - before, SizeReason::RolledBack)
                }
                _ => (grown, SizeReason::Throttled { ratio, target }),
            };
            *held = if cores > held.cores {
                Held::new(cores, reason)
            } else {
                Held::new(held.cores, held.reason)
            };
        }
    }
}
