//! Notices within seconds that pods no longer behave as the estimate says, and lets a stall pass.

use std::collections::VecDeque;

use super::estimate::Estimate;
use crate::observe::Work;
use crate::smoothing::Mean;

/// A block is at least a round, and has at least this many requests.
const BLOCK_REQUESTS: f64 = 10.0;
/// A block is off if the cost that explains it is this far from the usual, in logs.
const OFF: f64 = 0.05;
/// Blocks in a row that make a rise: this many, and one more for each so many seconds that a pod takes to start.
/// Nothing that ends before a pod could start is worth acting on.
const RISE_BLOCKS: f64 = 4.5;
const STARTUP_SECONDS_PER_BLOCK: f64 = 15.0;
/// A fall takes this many, as does a rise that overloads nothing. No run needs more.
pub(super) const MOST_BLOCKS: usize = 12;
/// A change is at least this large in logs, and this many standard errors.
const LEAST_CHANGE: f64 = 0.15;
const SIGNIFICANT: f64 = 4.0;
/// And the time is this many of the belief's deviations off, so that a load not seen before is no change.
const BEYOND_DOUBT: f64 = 2.5;
/// Blocks over which their scatter is averaged, and the most that one counts for.
const LARGEST_STEP: f64 = 0.6;
const SCATTER_MEMORY: f64 = 100.0;

/// What the pods did in the latest blocks, and the factor on a request's cost that explains it.
#[derive(Clone, Copy)]
pub(super) struct Change {
    pub work: Work,
    pub cost: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Surprise {
    open: Work,
    open_rounds: f64,
    /// Blocks that are off to one side, with the logs of their costs, newest first.
    run: VecDeque<(Work, f64)>,
    /// The logs of the latest blocks' costs, newest first.
    latest: [f64; 4],
    /// How far a block is from the last, and from the oldest of those. Long requests make neighbours alike.
    scatter: (Mean, Mean),
}

impl Surprise {
    /// A change may be under way.
    pub fn is_pending(&self) -> bool {
        (3..MOST_BLOCKS).contains(&self.run.len())
    }

    pub fn reset(&mut self) {
        *self = Self { scatter: self.scatter, ..Self::default() };
    }

    pub fn add(
        &mut self,
        estimate: &Estimate,
        pods: u32,
        work: &Work,
        startup: f64,
        is_overloaded: bool,
    ) -> Option<Change> {
        self.open.add(work, 1.0);
        self.open_rounds += 1.0;
        if self.open.served < BLOCK_REQUESTS || self.open_rounds < estimate.own_time {
            return None;
        }
        let block = std::mem::take(&mut self.open);
        let log_cost = estimate.cost_of(pods, &block).ln();
        // From differences, which a change hardly disturbs.
        let [last, .., oldest] = self.latest;
        self.scatter.0.add((log_cost - last).abs().min(LARGEST_STEP), SCATTER_MEMORY);
        self.scatter.1.add((log_cost - oldest).abs().min(LARGEST_STEP), SCATTER_MEMORY);
        self.latest.rotate_right(1);
        self.latest[0] = log_cost;
        self.open_rounds = 0.0;
        if self.run.front().is_some_and(|(_, earlier)| earlier * log_cost < 0.0) || log_cost.abs() < OFF {
            self.run.clear();
        }
        self.run.extend((log_cost.abs() >= OFF).then_some((block, log_cost)));
        self.run.rotate_right(self.run.len().min(1));
        self.run.truncate(MOST_BLOCKS);

        let urgent = (RISE_BLOCKS + startup / STARTUP_SECONDS_PER_BLOCK) as usize;
        let needed = if is_overloaded && log_cost > 0.0 { urgent.min(MOST_BLOCKS) } else { MOST_BLOCKS };
        if self.run.len() < needed {
            return None;
        }
        let work = Work::sum(self.run.iter().take(needed / 2 + 1).map(|(work, _)| work));
        let cost = estimate.cost_of(pods, &work);
        let expected = estimate.time_at(pods, work.rate_per_pod(), 1.0, 0.0);
        let doubt = BEYOND_DOUBT * estimate.error_at(work.rate_per_pod()).deviation;
        let (near, far) = (self.scatter.0.value(), self.scatter.1.value());
        let least = LEAST_CHANGE
            .max(SIGNIFICANT * far * (far / near).clamp(1.0, 2.0) / (self.run.len() as f64).sqrt());
        let is_change = cost.ln().abs().min(2.0 * log_cost.abs()) > least
            && (work.own_time() / expected).ln().abs() > doubt;
        is_change.then(|| {
            self.reset();
            Change { work, cost }
        })
    }
}
