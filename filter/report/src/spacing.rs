//! Learns how soon after another call one must begin for the two to be one request's.

/// "Together" is within this many microseconds, times a power of two.
const NARROWEST_MICROS: u64 = 8;
const WINDOWS: usize = 8;

#[derive(Default)]
pub(crate) struct Spacing {
    /// Gaps between one start and the next, by doublings of the narrowest window. The last holds all the rest.
    gaps: [u32; WINDOWS + 2],
    starts: u32,
    /// Absent while calls are no closer than chance would put them.
    together_micros: Option<u64>,
}

impl Spacing {
    pub(crate) fn fans_out(&self) -> bool {
        self.together_micros.is_some()
    }

    /// Learns from a gap, and judges it. `is_certain` says that only one request can have made both calls.
    /// `mean_gap` is between any two of the pod's calls.
    pub(crate) fn is_together(&mut self, gap: u64, mean_gap: u64, is_certain: bool) -> bool {
        let doublings = (gap.saturating_sub(1) / NARROWEST_MICROS)
            .checked_ilog2()
            .map_or(0, |log| log.saturating_add(1)) as usize;
        let bin = if is_certain && doublings >= WINDOWS { 0 } else { doublings.min(WINDOWS + 1) };
        if let Some(count) = self.gaps.get_mut(bin) {
            *count = count.saturating_add(1);
        }
        self.starts = self.starts.saturating_add(1);
        if self.starts < 64 || self.starts.is_multiple_of(64) {
            self.together_micros = self.best_window(mean_gap);
        }
        if self.starts >= 4_096 {
            self.starts /= 2;
            self.gaps.iter_mut().for_each(|count| *count /= 2);
        }
        self.together_micros.is_some_and(|window| gap <= window || is_certain)
    }

    /// Unrelated calls also begin together by chance, but then about as many begin one to two windows apart
    /// as within one. The best window joins the most calls rightly, less those that it joins by chance.
    fn best_window(&self, mean_gap: u64) -> Option<u64> {
        let total = self.gaps.iter().fold(0u32, |total, &count| total.saturating_add(count));
        // One close pair can be luck.
        let (mut within, mut best_score, mut best) = (0u32, 1, None);
        for (doublings, (&count, &by_chance)) in
            self.gaps.iter().zip(self.gaps.iter().skip(1)).take(WINDOWS).enumerate()
        {
            let window = NARROWEST_MICROS << doublings;
            within = within.saturating_add(count);
            let score = within.saturating_sub(by_chance.saturating_mul(4));
            // Where most gaps are this short, chance alone crowds the shortest.
            let is_sparse =
                window <= mean_gap / 2 && total.saturating_sub(within) >= by_chance.saturating_mul(3);
            // A busy machine runs unrelated calls in batches: up to a tenth of them within 256 µs, as measured.
            let is_common = u64::from(within) << 10 > u64::from(total).saturating_mul(window.min(200));
            // A wider window must gain more than noise could.
            if is_sparse && is_common && score > best_score {
                (best_score, best) = (score.saturating_add(score / 32), Some(window));
            }
        }
        best
    }
}
