//! Two workers that see only when calls begin and end find how long requests spend in the pod itself.
#![allow(clippy::arithmetic_side_effects, clippy::indexing_slicing, clippy::unwrap_used)]

use meshscale_report::{Gauge, Gauges, LocalGauges, Outcome, Recorder, recount_groups};
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Exp, LogNormal};

const REQUESTS: usize = 10_000;
const START: f64 = 1e15;

/// A request in, or a call to a callee, from one time to another.
type Span = (Option<&'static str>, f64, f64);

/// Requests that work for 10 ms and then take their steps. Calls of one step begin about `stagger` apart,
/// and whatever falls due while the process waits `pause` for a core begins at once. Also gives the total
/// of their own time.
fn traffic(rate: f64, steps: &[&[&'static str]], stagger: f64, pause: f64) -> (Vec<Span>, f64) {
    let mut random = rand_pcg::Pcg64::seed_from_u64(1);
    let mut about = |mean: f64, cv| mean * LogNormal::from_mean_cv(1.0, cv).unwrap().sample(&mut random);
    let arrivals = Exp::new(rate / 1e6).unwrap().sample_iter(rand_pcg::Pcg64::seed_from_u64(2));
    let (mut spans, mut own, mut arrival) = (Vec::new(), 0.0, START);
    for gap in arrivals.take(REQUESTS) {
        arrival += gap;
        let (mut now, mut waited) = (arrival + about(10_000.0, 0.5), 0.0);
        for step in steps {
            let first = (now / pause).ceil() * pause + about(stagger, 0.9);
            let mut began = first;
            for &callee in *step {
                let ended = began + about(25_000.0, 0.5);
                spans.push((Some(callee), began, ended));
                (now, began) = (now.max(ended), began + about(stagger, 0.9));
            }
            waited += now - first;
        }
        spans.push((None, arrival, now + 1.0));
        own += now - arrival - waited;
    }
    (spans, own)
}

fn measured_own_time(spans: &[Span]) -> f64 {
    let edges =
        spans.iter().enumerate().flat_map(|(index, &(_, began, ended))| [(began, index), (ended, index)]);
    let mut edges: Vec<_> = edges.collect();
    edges.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut random = rand_pcg::Pcg64::seed_from_u64(3);
    let worker_of: Vec<usize> = spans.iter().map(|_| random.random_range(0..2)).collect();
    let (mut workers, gauges) = ([Recorder::default(), Recorder::default()], &mut LocalGauges::default());
    let (mut requests, mut calls) = (vec![None; spans.len()], vec![None; spans.len()]);
    for (time, index) in edges {
        let (worker, now) = (&mut workers[worker_of[index]], time as u64);
        match (spans[index].0, requests[index], calls[index]) {
            (_, Some(request), _) => worker.request_ended(gauges, now, request, Outcome::Success),
            (_, _, Some(call)) => worker.call_ended(gauges, now, call, Outcome::Success),
            (None, ..) => requests[index] = Some(worker.request_began(gauges, now)),
            (Some(callee), ..) => calls[index] = Some(worker.call_began(gauges, now, callee)),
        }
    }
    let in_pod = |worker: &mut Recorder| -> u64 {
        worker.flush().by_own_depth.rows().map(|row| u64::from(row.depth) * row.dwell_micros).sum()
    };
    workers.iter_mut().map(in_pod).sum::<u64>() as f64
}

#[test]
fn own_time_is_right_within_a_tenth_for_serial_and_parallel_calls() {
    let (serial, mixed, fivefold): (&[&[_]], &[&[_]], &[&[_]]) =
        (&[&["a"], &["b"]], &[&["a", "b"], &["a"]], &[&["a"; 5]]);
    for (steps, rate, stagger, pause) in [
        (serial, 50.0, 100.0, 1_000.0),
        (serial, 300.0, 20.0, 1.0),
        (serial, 2_000.0, 20.0, 1.0),
        (mixed, 50.0, 150.0, 1.0),
        (mixed, 50.0, 100.0, 1_000.0),
        (mixed, 300.0, 20.0, 1.0),
        (mixed, 1_000.0, 10.0, 1.0),
        (fivefold, 50.0, 20.0, 1.0),
        (fivefold, 1_000.0, 1.0, 1.0),
    ] {
        let (spans, truth) = traffic(rate, steps, stagger, pause);
        let error = measured_own_time(&spans) / truth - 1.0;
        println!("{steps:?} at {rate}/s, {stagger} µs apart, pauses of {pause} µs: {error:+.2}");
        assert!(error.abs() < 0.1);
    }
}

/// Reads the gauges as they were a moment ago, as a worker does while another is changing them.
struct Racing<'a> {
    before: LocalGauges,
    now: &'a mut LocalGauges,
}

impl Gauges for Racing<'_> {
    fn get(&self, gauge: Gauge) -> u64 {
        self.before.get(gauge)
    }

    fn set(&mut self, gauge: Gauge, value: u64) {
        self.now.set(gauge, value);
    }

    fn add(&mut self, gauge: Gauge, change: i64) {
        self.before.add(gauge, change);
        self.now.add(gauge, change);
    }
}

#[test]
fn a_recount_undoes_a_race_between_workers() {
    let (mut worker, mut gauges) = (Recorder::default(), LocalGauges::default());
    let _in_hand = [0, 1].map(|_| worker.request_began(&mut gauges, 1));
    let depth_found = |worker: &mut Recorder, gauges: &mut LocalGauges, now| {
        let request = worker.request_began(gauges, now);
        worker.request_ended(gauges, now, request, Outcome::Success);
        worker.flush().by_own_depth.rows().find(|row| row.requests > 0).unwrap().depth
    };
    for now in (1..=10).map(|second| second * 1_000_000) {
        let [one, other] = ["a", "b"].map(|callee| worker.call_began(&mut gauges, now, callee));
        let before = gauges.clone();
        worker.call_ended(&mut gauges, now + 10, one, Outcome::Success);
        worker.call_ended(&mut Racing { before, now: &mut gauges }, now + 10, other, Outcome::Success);
    }
    assert_eq!(depth_found(&mut worker, &mut gauges, 20_000_000), 0, "each race left a wait open");
    recount_groups(&mut gauges);
    assert_eq!(depth_found(&mut worker, &mut gauges, 20_000_000), 2);
}
