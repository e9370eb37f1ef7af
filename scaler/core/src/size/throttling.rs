//! How often a quota is used up, and how long requests then stall.

/// The kubelet's default CFS period, in seconds.
pub(super) const PERIOD: f64 = 0.1;
/// A quota `z` deviations above the mean is used up in exp(-LINEAR z - SQUARE z²) of the periods. The first term is
/// the chance that a random walk carries a backlog, and the second bends it to the normal tail.
const LINEAR: f64 = 1.17;
const SQUARE: f64 = 0.35;

/// The CPU that a container asks for in one period, in cores.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Appetite {
    pub mean: f64,
    pub deviation: f64,
}

impl Appetite {
    /// `burst` is the variance over the mean. With under one request a period, the size of one is what counts.
    pub fn new(mean: f64, burst: f64) -> Self {
        Self { mean, deviation: (burst * (mean + burst / 2.0)).sqrt().max(1e-6) }
    }

    pub fn ratio_at(self, quota: f64) -> f64 {
        let z = ((quota - self.mean) / self.deviation).max(0.0);
        (-LINEAR * z - SQUARE * z * z).exp()
    }

    pub fn quota_for(self, ratio: f64) -> f64 {
        let z = ((LINEAR * LINEAR - 4.0 * SQUARE * ratio.ln()).sqrt() - LINEAR) / (2.0 * SQUARE);
        self.mean + z * self.deviation
    }

    /// The mean and variance of a request's stall, in seconds. A stall is about exponential.
    pub fn stall_at(self, quota: f64) -> (f64, f64) {
        let z = ((quota - self.mean) / self.deviation).max(0.1);
        let (ratio, length) = (self.ratio_at(quota), PERIOD * self.deviation / quota * (0.25 + 0.5 / z));
        (ratio * length, ratio * (2.0 - ratio) * length * length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quota_for_a_ratio_gives_that_ratio() {
        let appetite = Appetite::new(2.0, 0.1);
        for ratio in [0.001, 0.05, 0.5] {
            assert!((appetite.ratio_at(appetite.quota_for(ratio)) / ratio - 1.0).abs() < 1e-9);
        }
    }
}
