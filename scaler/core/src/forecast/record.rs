//! What one way of sizing would have cost: its cores, and its time out of the SLO by a fluid model of the queue.

use serde::{Deserialize, Serialize};

use super::Size;

/// Seconds over which old losses fade.
const MEMORY: f32 = 3_600.0;
/// Callers give up on a queue this many seconds long.
pub(crate) const LONGEST_QUEUE: f64 = 10.0;
/// The spare capacity that the planner buys to work a queue off.
const DRAIN_RATE: f64 = 0.55;
/// A queue breaks the SLO at this share of the seconds that it has to spare, or at least at this length.
const QUEUE_ROOM: (f64, f64) = (0.5, 0.7);
/// Near full load, queues take this multiple of the spare seconds to reach their steady length.
const SETTLING: f64 = 5.0;
/// Load further past full than this factor is the queue's to count.
const MOST_STRAIN: f64 = 1.15;
/// The SLO is judged by windows, so an overload spoils this many seconds more than it lasts.
const SPOILED_SECONDS: f64 = 10.0;
/// The chance each second of a surge that nothing has foretold. It falls with the cube of the headroom.
const SURPRISE: f64 = 0.003;
/// Starting a pod is charged as this many seconds of it, so that a restless plan must earn its changes.
const CHURN_SECONDS: f64 = 15.0;
/// One surge may never come again, so this share of the longest spell out of the SLO is forgiven.
const ONE_OFF: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Seconds of the usual cores that it paid for, and seconds out of the SLO.
    paid: f32,
    late: f32,
    /// The part of `late` that came in its longest spell, and the spell now open.
    worst_spell: f32,
    #[serde(skip)]
    spell: f32,
    #[serde(skip)]
    queue: f32,
    /// The recent load, over that at which it would be late.
    #[serde(skip)]
    strain: f32,
    /// Fades, so that one overload with a short lull is not charged as two.
    #[serde(skip)]
    recent_risk: f32,
    /// The rate that it sizes for.
    #[serde(skip)]
    pub plan: f32,
}

impl Record {
    pub fn paid(&self) -> f64 {
        self.paid.into()
    }

    pub fn late(&self) -> f64 {
        f64::from(self.late) - ONE_OFF * f64::from(self.worst_spell)
    }

    pub fn forgive(&mut self, share: f32) {
        (self.late, self.worst_spell) = ((1.0 - share) * self.late, (1.0 - share) * self.worst_spell);
    }

    /// One second's cores, and how many of them are new, as multiples of the usual.
    pub fn pay(&mut self, cores: f64, new_cores: f64) {
        self.paid += (cores + CHURN_SECONDS * new_cores) as f32 - self.paid / MEMORY;
    }

    /// One second of this load, on the pods that are Ready.
    pub fn serve(&mut self, load: f64, ready: Size, spare_seconds: f64) {
        let shortfall = 1.0 - ready.full_at / load.max(0.1);
        let drained = if shortfall < 0.0 { DRAIN_RATE } else { 0.0 };
        let queue = (f64::from(self.queue) + shortfall - drained).clamp(0.0, LONGEST_QUEUE);
        self.queue = queue as f32;
        let strain = load.min(MOST_STRAIN * ready.full_at) / ready.late_at;
        self.strain += ((strain - f64::from(self.strain)) / (1.0 + SETTLING * spare_seconds)) as f32;

        let log_odds = (f64::from(self.strain) - 1.0) * ready.steepness;
        let (risk, spoiled) = if queue > (QUEUE_ROOM.0 * spare_seconds).max(QUEUE_ROOM.1) {
            (1.0, SPOILED_SECONDS * (1.0 - f64::from(self.recent_risk)))
        } else {
            (if log_odds < -10.0 { 0.0 } else { 1.0 / (1.0 + (-log_odds).exp()) }, 0.0)
        };
        self.recent_risk = (risk as f32).max(0.9 * self.recent_risk);
        let surprise = SURPRISE * (load / ready.full_at).min(1.0).powi(3);
        self.late += (risk + spoiled + surprise) as f32 - self.late / MEMORY;
        self.spell = if risk > 0.5 { self.spell + risk as f32 } else { 0.0 };
        self.worst_spell = self.spell.max(self.worst_spell - self.worst_spell / MEMORY).min(self.late);
    }
}
