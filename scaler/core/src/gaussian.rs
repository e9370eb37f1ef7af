//! A Gaussian process over one variable. This is the only use of friedrich, which panics on bad input.

use friedrich::gaussian_process::GaussianProcess;
use friedrich::kernel::SquaredExp;
use friedrich::prior::ConstantPrior;

const MOST_POINTS: usize = 200;
/// With less, equal inputs make the covariance singular.
const LEAST_NOISE: f64 = 0.01;

#[derive(Clone, Copy, Debug)]
pub struct Prior {
    pub mean: f64,
    /// How far the function may stray from the mean, and a point from the function.
    pub deviation: f64,
    pub noise: f64,
    pub length_scale: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Belief {
    pub mean: f64,
    pub deviation: f64,
}

/// The belief at each query. Inputs lie between 0 and 1; of too many points, the last count.
pub fn regress(prior: Prior, points: &[(f64, f64)], queries: &[f64]) -> Vec<Belief> {
    let unaided = Belief { mean: prior.mean, deviation: prior.deviation };
    let (inputs, outputs): (Vec<Vec<f64>>, Vec<f64>) = points
        .iter()
        .rev()
        .map(|&(input, output)| (input, (output - prior.mean) / prior.deviation))
        .filter(|(input, output)| input.is_finite() && output.is_finite())
        .take(MOST_POINTS)
        .map(|(input, output)| (vec![input.clamp(0.0, 1.0)], output))
        .unzip();
    if inputs.is_empty() || queries.is_empty() {
        return vec![unaided; queries.len()];
    }
    let noise = (prior.noise / prior.deviation).clamp(LEAST_NOISE, 1e3);
    let kernel = SquaredExp::new(prior.length_scale, 1.0);
    let process = GaussianProcess::new(ConstantPrior::new(0.0), kernel, noise, None, inputs, outputs);
    let queries: Vec<Vec<f64>> = queries.iter().map(|query| vec![query.clamp(0.0, 1.0)]).collect();
    let (means, variances) = process.predict_mean_variance(&queries);
    let beliefs = means.into_iter().zip(variances).map(|(mean, variance): (f64, f64)| Belief {
        mean: prior.mean + mean * prior.deviation,
        deviation: variance.clamp(0.0, 1.0).sqrt() * prior.deviation,
    });
    beliefs
        .map(|belief| if (belief.mean + belief.deviation).is_finite() { belief } else { unaided })
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, num, prelude::*, test_runner::RngSeed};

    use super::*;

    const PRIOR: Prior = Prior { mean: 1.0, deviation: 2.0, noise: 0.0, length_scale: 0.1 };

    #[test]
    fn it_is_sure_at_a_point_and_falls_back_on_the_prior_far_away() {
        let beliefs = regress(PRIOR, &[(0.1, 5.0)], &[0.1, 0.9]);
        assert!((beliefs[0].mean - 5.0).abs() < 0.01 && beliefs[0].deviation < 0.05, "{beliefs:?}");
        assert!((beliefs[1].mean - 1.0).abs() < 0.01 && beliefs[1].deviation > 1.99, "{beliefs:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn any_points_give_finite_beliefs(
            points in vec((prop_oneof![Just(0.5), 0.0..1.0, num::f64::ANY], prop_oneof![Just(1.0), num::f64::ANY]), 0..250),
        ) {
            for belief in regress(PRIOR, &points, &[0.0, 0.5, 1.0]) {
                prop_assert!(belief.mean.is_finite() && (0.0..=PRIOR.deviation).contains(&belief.deviation));
            }
        }
    }
}
