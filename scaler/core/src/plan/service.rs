//! One service as the search sees it: the delay that it adds to a request at each count.

use crate::learn::Estimate;

/// The coefficients of variation of a request's work, and of its wait.
const WORK_SPREAD: f64 = 0.7;
const WAIT_SPREAD: f64 = 1.2;
/// Counts are judged this many deviations above the belief's mean.
const CONFIDENCE: f64 = 1.0;
/// A share of requests well below this hardly moves a percentile, however slow they are.
const FEW_REQUESTS: f64 = 0.1;

/// Of the seconds that a request spends in one service.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Delay {
    pub mean: f64,
    pub variance: f64,
}

/// Every pod past the warm ones will be cold.
#[derive(Clone, Copy, Debug)]
pub(super) struct ColdPods {
    pub warm: u32,
    pub cost: f64,
    /// Proxies that balance calls to it, each by its own open requests.
    pub balancers: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Service {
    pub estimate: Option<Estimate>,
    pub rate: f64,
    pub cores_per_pod: f64,
    /// It has at least this many pods, whatever is planned.
    pub min_replicas: u32,
    pub cold: Option<ColdPods>,
}

impl Service {
    /// At the upper confidence bound.
    pub fn planned_delay(&self, pods: u32) -> Delay {
        self.delay(pods.max(self.min_replicas), CONFIDENCE)
    }

    pub fn unloaded_delay(&self) -> Delay {
        Self { rate: 0.0, cold: None, ..*self }.delay(1, 0.0)
    }

    pub fn delay(&self, pods: u32, deviations: f64) -> Delay {
        let Some(estimate) = &self.estimate else { return Delay::default() };
        let rate = self.rate / f64::from(pods.max(1));
        let of_pods = |rate: f64, cost: f64| {
            let (mean, work) = (estimate.time_at(pods, rate, cost, deviations), cost * estimate.own_time);
            Delay {
                mean,
                variance: (WORK_SPREAD * work).powi(2) + (WAIT_SPREAD * (mean - work).max(0.0)).powi(2),
            }
        };
        let Some(cold) = self.cold.filter(|cold| cold.warm < pods) else { return of_pods(rate, 1.0) };
        if cold.warm == 0 {
            return of_pods(rate, cold.cost);
        }
        // A caller takes the less busy of two pods, so a cold pod's load settles below the mean.
        let cold_pods = 1.0 - f64::from(cold.warm) / f64::from(pods);
        let at = |load: f64| {
            let warm_load = (1.0 - cold_pods * load) / (1.0 - cold_pods);
            (
                (load * rate, of_pods(load * rate, cold.cost)),
                (warm_load * rate, of_pods(warm_load * rate, 1.0)),
            )
        };
        let load = crate::bisect(cold_pods..1.0, |load| {
            let ((cold_rate, in_cold), (warm_rate, in_warm)) = at(load);
            let open = [cold_rate * in_cold.mean, warm_rate * in_warm.mean].map(|all| all / cold.balancers);
            load > cold_pods + 2.0 * (1.0 - cold_pods) * chance_of_fewer(open[0], open[1])
        });
        let (((_, in_cold), (_, in_warm)), share) = (at(load), cold_pods * load);
        let in_tail = share * share / share.hypot(FEW_REQUESTS);
        Delay {
            mean: share * in_cold.mean + (1.0 - share) * in_warm.mean,
            variance: in_tail * (in_cold.variance + (1.0 - share) * (in_cold.mean - in_warm.mean).powi(2))
                + (1.0 - share) * in_warm.variance,
        }
    }
}

/// About the chance that a Poisson count with the first mean is below one with the second, ties split evenly.
fn chance_of_fewer(first: f64, second: f64) -> f64 {
    1.0 / (1.0 + (2.0 * (first - second) / (1.0 + first + second).sqrt()).exp())
}
