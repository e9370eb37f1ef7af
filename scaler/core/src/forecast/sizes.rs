//! What the planner would buy for each load. Pods are whole, so headroom is sometimes free and sometimes dear.

/// Each load in the table is this factor above the one before.
const STEP: f64 = 1.03;
const STEPS_BELOW: i32 = 45;
const STEPS_ABOVE: i32 = 55;

/// What some services are given for one load.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub cores: f64,
    /// The load at which half of the windows would miss the SLO.
    pub late_at: f64,
    /// The rise in the log of the odds of that, over the relative rise in load.
    pub steepness: f64,
    /// The load at which the busiest of them could no longer keep up.
    pub full_at: f64,
}

/// Sizes for loads from a quarter of the present one to five times it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sizes {
    lowest: f64,
    sizes: Vec<Size>,
}

impl Sizes {
    pub fn around(load: f64) -> Self {
        Self { lowest: load.max(1.0) / STEP.powi(STEPS_BELOW), sizes: Vec::new() }
    }

    /// The load whose size comes next, until the table is complete.
    pub fn next_load(&self) -> Option<f64> {
        let step = self.sizes.len() as i32;
        (step <= STEPS_BELOW + STEPS_ABOVE).then(|| self.lowest * STEP.powi(step))
    }

    pub fn push(&mut self, size: Size) {
        self.sizes.push(size);
    }

    /// Past either end of the table, sizes are taken to be in proportion to the load.
    pub(super) fn at(&self, load: f64) -> Option<Size> {
        let exact = (load / self.lowest).ln() / STEP.ln();
        let step = exact.round().min(self.sizes.len().checked_sub(1)? as f64).max(0.0);
        let Size { cores, late_at, steepness, full_at } = self.sizes[step as usize];
        let factor = if (exact - step).abs() > 0.5 { STEP.powf(exact - step) } else { 1.0 };
        Some(Size { cores: cores * factor, late_at: late_at * factor, steepness, full_at: full_at * factor })
    }
}
