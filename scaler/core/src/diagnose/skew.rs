//! One pod that gets nearly all the traffic, which more pods would not relieve.

use super::Normal;
use crate::observe::Round;
use crate::smoothing::Mean;

/// Rounds over which rates are averaged. Traffic takes twice this to reach pods that have just turned Ready.
const MEMORY: f64 = 5.0;
/// The hottest pod gets this multiple of what the others do, and is at least this busy.
const LOPSIDED: f64 = 3.0;
const BUSY: f64 = 0.7;

#[derive(Clone, Debug, Default)]
pub(super) struct Skew {
    hottest: Mean,
    total: Mean,
    rounds: u32,
}

impl Skew {
    pub fn is_seen(&self) -> bool {
        self.rounds > 0
    }

    pub fn lasting_share(&self) -> Option<f64> {
        (f64::from(self.rounds) > 2.0 * MEMORY).then(|| self.hottest.value() / self.total.value())
    }

    pub fn update(&mut self, round: &Round, normal: Normal) {
        let ready = round.samples.iter().filter(|sample| sample.is_ready());
        let mut rates: Vec<f64> = ready.map(|it| it.work.arrivals / it.work.pod_seconds).collect();
        rates.sort_by(|a, b| b.total_cmp(a));
        self.hottest.add(rates.first().copied().unwrap_or(0.0), MEMORY);
        self.total.add(rates.iter().sum(), MEMORY);
        let is_lopsided = rates.get(1).is_some_and(|next| rates[0] > LOPSIDED * (next + rates[0].sqrt()));
        let hottest = self.hottest.value();
        let others = (self.total.value() - hottest) / f64::from(round.ready.saturating_sub(1).max(1));
        // A balancer rightly keeps traffic from cold pods.
        let is_skewed = hottest > (LOPSIDED * others).max(BUSY * normal.capacity_per_pod)
            && (is_lopsided || self.is_seen())
            && round.ready > 1
            && !normal.has_cold_pods;
        self.rounds = if is_skewed { self.rounds.saturating_add(1) } else { 0 };
    }
}
