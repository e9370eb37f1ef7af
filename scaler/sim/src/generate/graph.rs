//! A random call graph.

use rand::RngExt;

use super::dice::Dice;

pub(super) struct Graph {
    /// By service: its `calls` as YAML, and its requests for each entry request.
    pub calls: Vec<String>,
    pub visits: Vec<f64>,
}

impl Graph {
    pub fn draw(dice: &mut Dice, most_services: usize) -> Self {
        let size = dice.0.random_range(2..=most_services);
        let (chain_chance, parallel_chance) = (dice.between(0.0, 0.9), dice.pick(&[0.0, 0.3, 0.7]));
        let mut callees = vec![Vec::new(); size];
        let mut visits = vec![1.0];
        for callee in 1..size {
            let first = if dice.chance(chain_chance) { callee - 1 } else { dice.0.random_range(0..callee) };
            let second =
                Some(dice.0.random_range(0..callee)).filter(|&other| other != first && dice.chance(0.25));
            let mut total = 0.0;
            for caller in [first].into_iter().chain(second) {
                let counts: &[f64] = match visits[caller] {
                    ..0.3 => &[1.0, 1.0, 2.0],
                    3.0.. => &[0.2, 0.5, 1.0],
                    _ => &[0.1, 0.3, 0.6, 1.0, 1.0, 1.0, 1.0, 1.5, 2.0, 3.0],
                };
                let count = dice.pick(counts);
                callees[caller].push(format!("{{to: s{callee}, count: {count}}}"));
                total += visits[caller] * count;
            }
            visits.push(total);
        }
        let steps = |callees: &Vec<String>| match &callees[..] {
            [] => String::new(),
            all if dice.chance(parallel_chance) => {
                format!("    calls:\n      - parallel: [{}]\n", all.join(", "))
            }
            all => format!("    calls:\n      - {}\n", all.join("\n      - ")),
        };
        Self { calls: callees.iter().map(steps).collect(), visits }
    }
}
