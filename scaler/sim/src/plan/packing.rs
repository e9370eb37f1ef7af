//! The cheapest nodes that hold a set of pods: a cutting-stock problem, solved as an integer program.
//!
//! A filling is one way to fill one type of node, and the program chooses how often to use each. Where
//! all fillings can be listed the answer is exact. Otherwise they are generated from the program's own prices.

use std::time::{Duration, Instant};

use microlp::{
    ComparisonOp, Constraint, OptimizationDirection, Problem, Solution, SolutionStatus, SolveOptions,
    Variable,
};

/// Partial fillings that are looked at before listing them all is given up.
const LISTING_EFFORT: usize = 20_000;
const MOST_FILLINGS: usize = 3_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub millicores: u64,
    pub bytes: u64,
}

impl Shape {
    pub fn new(cores: f64, bytes: u64) -> Self {
        Self { millicores: (cores * 1e3).round() as u64, bytes }
    }

    /// How many such pods fit.
    pub(super) fn holds(self, pod: Self) -> u32 {
        let fit = |room: u64, size| room.checked_div(size).unwrap_or(u64::MAX);
        fit(self.millicores, pod.millicores).min(fit(self.bytes, pod.bytes)).min(u32::MAX.into()) as u32
    }

    fn less(self, pod: Self, count: u32) -> Self {
        let count = u64::from(count);
        Self { millicores: self.millicores - count * pod.millicores, bytes: self.bytes - count * pod.bytes }
    }

    /// Its shares of a node's cores and of its memory, added.
    fn share_of(self, node: Self) -> f64 {
        self.millicores as f64 / node.millicores.max(1) as f64 + self.bytes as f64 / node.bytes.max(1) as f64
    }
}

#[derive(Debug)]
pub struct Packing {
    /// By node type.
    pub counts: Vec<u32>,
    pub price: f64,
    /// At most this share of the price could be saved.
    pub gap: f64,
}

#[derive(Clone, PartialEq)]
struct Filling {
    node: usize,
    /// By pod shape.
    pods: Vec<u32>,
}

struct Packer<'a> {
    pods: &'a [(Shape, u32)],
    nodes: &'a [(Shape, f64)],
    deadline: Instant,
}

/// `pods` are shapes with counts, and `nodes` shapes with prices. Each pod must fit some node.
pub fn pack(pods: &[(Shape, u32)], nodes: &[(Shape, f64)], time_limit: Duration) -> Packing {
    let packer = Packer { pods, nodes, deadline: Instant::now() + time_limit };
    let (mut fillings, mut uses) = packer.greedy_packing();
    let all = packer.all_fillings();
    let mut bound = packer.bound_from_totals();
    match &all {
        Some(all) => fillings.extend_from_slice(all),
        None => packer.generate_fillings(&mut fillings, packer.deadline - time_limit / 2),
    }
    uses.resize(fillings.len(), 0);

    let price_of = |uses: &[u32]| {
        fillings.iter().zip(uses).map(|(it, &uses)| nodes[it.node].1 * f64::from(uses)).sum::<f64>()
    };
    let (problem, variables, _) = packer.program(&fillings, true);
    let start = variables.iter().zip(&uses).map(|(&variable, &uses)| (variable, uses.into())).collect();
    if let Some(solution) = solve(&problem, packer.deadline, Some(start)) {
        let found: Vec<_> =
            variables.iter().map(|&variable| solution.var_value(variable).round() as u32).collect();
        uses = std::cmp::min_by(uses, found, |first, second| price_of(first).total_cmp(&price_of(second)));
        // The solver's bound holds for its fillings only.
        bound = if all.is_some() { bound.max(lower_bound(&solution)) } else { bound };
    }
    let mut counts = vec![0_u32; nodes.len()];
    fillings
        .iter()
        .zip(&uses)
        .for_each(|(filling, &uses)| counts[filling.node] = counts[filling.node].saturating_add(uses));
    let price = price_of(&uses);
    Packing { counts, price, gap: Some(1.0 - bound / price).filter(|&gap| gap > 1e-6).unwrap_or(0.0) }
}

/// `None` if time ran out before any answer, or the solver could not verify one.
fn solve(problem: &Problem, deadline: Instant, warm_start: Option<Vec<(Variable, f64)>>) -> Option<Solution> {
    let mut options = SolveOptions::default();
    options.time_limit = Some(deadline.saturating_duration_since(Instant::now()));
    options.warm_start = warm_start;
    problem.solve_with(options).ok()?.into_solution().ok()
}

fn lower_bound(solution: &Solution) -> f64 {
    match solution.status() {
        SolutionStatus::Optimal => solution.objective(),
        SolutionStatus::Feasible => solution.stats().best_bound.unwrap_or(0.0),
    }
}

impl Packer<'_> {
    /// The cheapest nodes with enough cores and memory in all, as if pods could be split.
    fn bound_from_totals(&self) -> f64 {
        let mut problem = Problem::new(OptimizationDirection::Minimize);
        let counts: Vec<_> =
            self.nodes.iter().map(|node| problem.add_integer_var(node.1, (0.0, f64::INFINITY))).collect();
        let resources: [fn(Shape) -> f64; 2] = [|it| it.millicores as f64 / 1e3, |it| it.bytes as f64 / 1e9];
        for amount in resources {
            let needed: f64 = self.pods.iter().map(|&(pod, count)| amount(pod) * f64::from(count)).sum();
            problem.add_constraint(
                counts.iter().zip(self.nodes).map(|(&it, node)| (it, amount(node.0))),
                ComparisonOp::Ge,
                needed,
            );
        }
        // It is tiny, and without it there is no distance to report, so it has time of its own.
        solve(&problem, Instant::now() + Duration::from_millis(200), None).as_ref().map_or(0.0, lower_bound)
    }

    fn program(&self, fillings: &[Filling], is_whole: bool) -> (Problem, Vec<Variable>, Vec<Constraint>) {
        let mut problem = Problem::new(OptimizationDirection::Minimize);
        let add = if is_whole { Problem::add_integer_var } else { Problem::add_var };
        let uses: Vec<_> = fillings
            .iter()
            .map(|it| add(&mut problem, self.nodes[it.node].1, (0.0, f64::INFINITY)))
            .collect();
        let demand = |(shape, &(_, count)): (usize, &(Shape, u32))| {
            let places = uses.iter().zip(fillings).map(|(&uses, it)| (uses, f64::from(it.pods[shape])));
            problem.add_constraint(places.filter(|place| place.1 > 0.0), ComparisonOp::Ge, count.into())
        };
        let demands = self.pods.iter().enumerate().map(demand).collect();
        (problem, uses, demands)
    }

    /// Every filling to which no pod can be added, or `None` if there are too many.
    fn all_fillings(&self) -> Option<Vec<Filling>> {
        let empty = |(node, &(room, _)): (usize, &(Shape, f64))| (Filling { node, pods: Vec::new() }, room);
        let mut partial: Vec<_> = self.nodes.iter().enumerate().map(empty).collect();
        let (mut full, mut effort) = (Vec::new(), 0);
        while let Some((filling, room)) = partial.pop() {
            let Some(&(pod, count)) = self.pods.get(filling.pods.len()) else {
                let is_full = self
                    .pods
                    .iter()
                    .zip(&filling.pods)
                    .all(|(it, &taken)| taken == it.1 || room.holds(it.0) == 0);
                full.extend(is_full.then_some(filling));
                continue;
            };
            let most = count.min(room.holds(pod));
            effort += most as usize + 1;
            if effort > LISTING_EFFORT || full.len() > MOST_FILLINGS {
                return None;
            }
            partial.extend((0..=most).map(|taken| {
                (Filling { pods: [&filling.pods[..], &[taken]].concat(), ..filling }, room.less(pod, taken))
            }));
        }
        Some(full)
    }

    /// Fills a node with the pods that are worth the most for their size, and returns their worth.
    fn fill(&self, node: usize, worth: &[f64], available: &[u32]) -> (Filling, f64) {
        let mut room = self.nodes[node].0;
        let mut pods = vec![0; self.pods.len()];
        // Size is judged against the room that is left, which keeps cores and memory in balance.
        let density = |shape: usize, room: Shape| worth[shape] / self.pods[shape].0.share_of(room).sqrt();
        loop {
            let fitting =
                (0..pods.len()).filter(|&it| pods[it] < available[it] && room.holds(self.pods[it].0) > 0);
            let Some(best) =
                fitting.max_by(|&first, &second| density(first, room).total_cmp(&density(second, room)))
            else {
                let total = pods.iter().zip(worth).map(|(&count, worth)| f64::from(count) * worth).sum();
                return (Filling { node, pods }, total);
            };
            let count = (available[best] - pods[best]).min(room.holds(self.pods[best].0)).div_ceil(2);
            pods[best] += count;
            room = room.less(self.pods[best].0, count);
        }
    }

    /// A first answer, however short the time: fillings, and how often each is used.
    fn greedy_packing(&self) -> (Vec<Filling>, Vec<u32>) {
        let cost = |pod: Shape| {
            let fitting = self.nodes.iter().filter(|node| node.0.holds(pod) > 0);
            fitting.map(|&(node, price)| price * pod.share_of(node)).fold(f64::INFINITY, f64::min)
        };
        let worth: Vec<f64> = self.pods.iter().map(|&(pod, _)| cost(pod)).collect();
        let mut left: Vec<u32> = self.pods.iter().map(|&(_, count)| count).collect();
        let mut packing = (Vec::new(), Vec::new());
        loop {
            let value = |(filling, worth): &(Filling, f64)| worth / self.nodes[filling.node].1;
            let fillings = (0..self.nodes.len()).map(|node| self.fill(node, &worth, &left));
            let Some((best, _)) = fillings.max_by(|first, second| value(first).total_cmp(&value(second)))
            else {
                return packing;
            };
            let Some(uses) =
                left.iter().zip(&best.pods).filter_map(|(left, &taken)| left.checked_div(taken)).min()
            else {
                return packing;
            };
            left.iter_mut().zip(&best.pods).for_each(|(left, taken)| *left -= uses * taken);
            packing.extend([(best, uses)]);
        }
    }

    /// Adds fillings that are worth more than they cost, at the prices that the relaxed program puts on pods.
    fn generate_fillings(&self, fillings: &mut Vec<Filling>, until: Instant) {
        let available: Vec<u32> = self.pods.iter().map(|&(_, count)| count).collect();
        while fillings.len() < MOST_FILLINGS {
            let (problem, _, demands) = self.program(fillings, false);
            let Some(solution) = solve(&problem, until, None) else { return };
            let worth: Vec<f64> =
                demands.iter().map(|&demand| solution.dual(demand).unwrap_or(0.0)).collect();
            let candidates = (0..self.nodes.len()).map(|node| self.fill(node, &worth, &available));
            let known = fillings.len();
            fillings.extend(
                candidates.filter(|(it, worth)| *worth > 1.0001 * self.nodes[it.node].1).map(|it| it.0),
            );
            if fillings.len() == known {
                return;
            }
        }
    }
}
