//! From every pair's past to the rate to size for, with one standard of lateness for a whole application.

use super::backtest::Account;

/// Bills that differ by less than this many seconds of cores are as good as equal.
const SOFTNESS: f64 = 42.0;
/// Hindsight flatters the pair that met the last surge best, so past lateness is priced at this share.
const HINDSIGHT: f64 = 0.8;
/// Lateness that is tolerated still costs this share, since services are not always late together.
const TOLERATED_PRICE: f64 = 0.85;
/// Halfway between holding a peak and following the load pays for much and meets neither. So no rate
/// counts as further than this factor from the median.
const FURTHEST_FROM_MEDIAN: f64 = 1.1;
/// Tolerances tried, from none to a quarter of an hour.
const STEPS: usize = 64;

/// Of the services that share a lead.
#[derive(Clone, Copy)]
pub(super) struct Group {
    /// Their part of the application's usual cores. Their present part would feed back, and make the plan swing.
    pub core_share: f64,
    pub price: f64,
}

/// Every service meets the same surges, and the SLO is missed until the last has caught up. So headroom in one
/// is wasted unless all match it. Gives the seconds out of the SLO that it is cheapest for all to keep within.
pub(super) fn tolerated_lateness(
    horizons: impl Iterator<Item = (impl Iterator<Item = Account>, Group)>,
) -> f64 {
    let mut options: [(f64, f64); STEPS] = std::array::from_fn(|step| ((step * step) as f64 / 4.0, 0.0));
    for (accounts, group) in horizons {
        let mut cheapest = [f64::INFINITY; STEPS];
        for Account { paid, late } in accounts {
            let step = ((4.0 * late).sqrt().ceil() as usize).min(STEPS - 1);
            cheapest[step] = cheapest[step].min(paid);
        }
        let mut least = f64::INFINITY;
        for ((seconds, bill), paid) in options.iter_mut().zip(cheapest) {
            least = least.min(paid);
            *bill += group.core_share * (least + HINDSIGHT * group.price * *seconds);
        }
    }
    weighted(&options).iter().map(|(seconds, weight)| seconds * weight).sum()
}

/// The pairs' rates, weighted by how low their bills have been. Past what is tolerated, these services would
/// make the application late by themselves, so their own cores are set against the whole price.
pub(super) fn rate(pairs: impl Iterator<Item = (f64, Account)>, group: Group, tolerated: f64) -> Option<f64> {
    let bill = |Account { paid, late }| {
        let seconds = TOLERATED_PRICE * late.min(tolerated) + (late - tolerated).max(0.0) / group.core_share;
        paid + HINDSIGHT * group.price * seconds
    };
    let mut rates = weighted(&pairs.map(|(rate, account)| (rate, bill(account))).collect::<Vec<_>>());
    rates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut below = 0.0;
    let &(median, _) = rates.iter().find(|(_, weight)| {
        below += weight;
        below >= 0.5
    })?;
    let near = |rate: f64| rate.max(median / FURTHEST_FROM_MEDIAN).min(median * FURTHEST_FROM_MEDIAN);
    Some(rates.iter().map(|&(rate, weight)| near(rate) * weight).sum())
}

/// Turns values with bills into those that are near the lowest bill, with weights that sum to one.
fn weighted(options: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let lowest = options.iter().map(|&(_, bill)| bill).fold(f64::MAX, f64::min);
    let near = options.iter().filter(|(_, bill)| bill - lowest < 8.0 * SOFTNESS);
    let mut weighted: Vec<_> =
        near.map(|&(value, bill)| (value, ((lowest - bill) / SOFTNESS).exp())).collect();
    let total: f64 = weighted.iter().map(|(_, weight)| weight).sum();
    weighted.iter_mut().for_each(|(_, weight)| *weight /= total);
    weighted
}
