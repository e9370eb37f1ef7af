//! The two rivals that keep the promise, chosen from the runs that the sweeps made.

use crate::Score;
use crate::tuning::Sweep;

/// The cheapest single setting of any rival that is outside for at most `allowance` seconds in all.
pub(super) fn one_setting(sweeps: &[Sweep], allowance: u64) -> Option<Vec<Score>> {
    let keepers = sweeps.iter().flat_map(Sweep::frontier).filter(|it| it.0.violation_seconds <= allowance);
    let cheapest =
        keepers.min_by(|first, second| first.0.cores_over_least.total_cmp(&second.0.cores_over_least));
    cheapest.map(|(_, scores)| scores.clone())
}

/// A rival and setting for each scenario, with the allowance spent where it saves the most cores.
pub(super) fn hindsight(sweeps: &[Sweep], allowance: u64) -> Option<Vec<Score>> {
    let runs =
        |scenario: usize| sweeps.iter().flat_map(move |sweep| &sweep.trials[scenario]).map(|it| &it.score);
    let runs: Vec<Vec<_>> =
        (0..sweeps.first()?.trials.len()).map(|scenario| runs(scenario).collect()).collect();
    let cost = |score: &&Score| (score.violation_seconds.into(), score.cores_over_least);
    let costs: Vec<Vec<_>> = runs.iter().map(|runs| runs.iter().map(cost).collect()).collect();
    Some(
        cheapest_choice(&costs, allowance)?
            .into_iter()
            .zip(runs)
            .map(|(index, runs)| runs[index].clone())
            .collect(),
    )
}

/// The best choice so far for some total of seconds.
#[derive(Clone, Copy, Default)]
struct Partial {
    seconds: u64,
    cores: f64,
    option: usize,
    /// Its place among the partial choices of the scenario before.
    earlier: usize,
}

/// One option of each list, as (seconds, cores), with the fewest cores in all: a multiple-choice knapsack.
fn cheapest_choice(options: &[Vec<(u64, f64)>], allowance: u64) -> Option<Vec<usize>> {
    let mut stages = vec![vec![Partial::default()]];
    for options in options {
        let mut next = Vec::new();
        for (earlier, so_far) in stages.last()?.iter().enumerate() {
            for (option, (seconds, cores)) in options.iter().enumerate() {
                next.push(Partial {
                    seconds: so_far.seconds + seconds,
                    cores: so_far.cores + cores,
                    option,
                    earlier,
                });
            }
        }
        next.retain(|partial| partial.seconds <= allowance);
        next.sort_by_key(|partial| (partial.seconds, partial.cores.to_bits()));
        next.dedup_by(|later, kept| later.cores >= kept.cores);
        stages.push(next);
    }
    let mut place = stages.last()?.len().checked_sub(1)?;
    let mut choice = vec![0; options.len()];
    for (chosen, stage) in choice.iter_mut().zip(&stages[1..]).rev() {
        (*chosen, place) = (stage[place].option, stage[place].earlier);
    }
    Some(choice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_is_spent_where_it_saves_most() {
        let options =
            [vec![(0, 3.0), (10, 2.5), (30, 2.0)], vec![(10, 4.0), (30, 2.2)], vec![(0, 2.0), (10, 1.9)]];
        let choices = [0, 10, 20, 30, 40, 70].map(|allowance| cheapest_choice(&options, allowance));
        assert_eq!(choices[0], None);
        assert_eq!(
            choices[1..],
            [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0], [2, 1, 1]].map(|it| Some(it.to_vec()))
        );
    }
}
