//! The recorder, from requests and calls to the bytes of a report.

#![allow(
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "tests may panic"
)]

use meshscale_report::{
    InvalidReport, LocalGauges, OTHER_CALLEES, OpenCall, OpenRequest, Outcome, Recorder, Report, limits,
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

const START: u64 = 1_700_000_000_000_000;
const CALLEES: [&str; 3] = ["cart.shop", "catalogue.shop", "recommendations.shop"];

/// How each request is served, in microseconds.
#[derive(Clone, Copy)]
struct Service {
    mean_gap: u64,
    own_time: u64,
    /// From one call's start to the next one's. Absent for calls in series.
    fan_out_gap: Option<u64>,
    call_times: [u64; 3],
}

enum Step {
    Begin,
    Call(usize),
    CallEnds(usize),
    End,
}

/// Serves requests through two workers, with room for all at once, and merges their reports.
fn serve(service: Service, requests: usize) -> Report {
    let (mut events, mut arrival, mut dice) = (Vec::new(), START, 1u64);
    let mut roll = || {
        dice = dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((dice >> 11) + 1) as f64 / (1u64 << 53) as f64
    };
    for request in 0..requests {
        arrival += (-roll().ln() * service.mean_gap as f64) as u64;
        events.push((arrival, request, Step::Begin));
        let (mut next, mut last_end) = (arrival + service.own_time, 0);
        for (call, time) in service.call_times.into_iter().enumerate() {
            let end = next + (time as f64 * (0.5 + roll())) as u64;
            events.extend([(next, request, Step::Call(call)), (end, request, Step::CallEnds(call))]);
            last_end = last_end.max(end);
            next = service.fan_out_gap.map_or(end, |gap| next + gap);
        }
        events.push((last_end, request, Step::End));
    }
    events.sort_by_key(|event| event.0);

    let (mut workers, mut gauges) = ([Recorder::default(), Recorder::default()], LocalGauges::default());
    let mut open: Vec<(Option<OpenRequest>, [Option<OpenCall>; 3])> = vec![Default::default(); requests];
    for (now, request, step) in events {
        let (inbound, calls) = &mut open[request];
        match step {
            Step::Begin => *inbound = Some(workers[request % 2].request_began(&mut gauges, now)),
            Step::End => {
                workers[request % 2].request_ended(&mut gauges, now, inbound.unwrap(), Outcome::Success)
            }
            Step::Call(call) => {
                calls[call] = Some(workers[(request + call) % 2].call_began(&mut gauges, now, CALLEES[call]))
            }
            Step::CallEnds(call) => {
                workers[(request + call) % 2].call_ended(
                    &mut gauges,
                    now,
                    calls[call].unwrap(),
                    Outcome::Success,
                );
            }
        }
    }
    let mut report = workers[0].flush();
    report.add_worker(workers[1].flush());
    report
}

#[track_caller]
fn assert_own_time_is_read(service: Service, tolerance: f64) {
    let report = serve(service, 20_000);
    let micros: u64 = report.by_own_depth.rows().map(|row| u64::from(row.depth) * row.dwell_micros).sum();
    let ratio = micros as f64 / 20_000.0 / service.own_time as f64;
    assert!(
        (ratio - 1.0).abs() < tolerance,
        "own time reads {ratio} times the truth, with {}us between requests",
        service.mean_gap
    );
}

const SERIAL: Service =
    Service { mean_gap: 5_000, own_time: 20_000, fan_out_gap: None, call_times: [10_000, 30_000, 5_000] };

#[test]
fn own_time_is_within_a_percent_for_calls_in_series_at_any_rate() {
    for mean_gap in [100_000, 5_000, 300] {
        assert_own_time_is_read(Service { mean_gap, ..SERIAL }, 0.01);
    }
}

#[test]
fn own_time_is_read_through_a_fan_out_however_quickly_its_calls_begin() {
    for (mean_gap, fan_out_gap) in [(100_000, 3_000), (20_000, 400), (5_000, 100), (500, 5)] {
        assert_own_time_is_read(Service { mean_gap, fan_out_gap: Some(fan_out_gap), ..SERIAL }, 0.2);
    }
}

#[test]
fn a_report_says_when_more_fan_outs_are_open_than_it_can_follow() {
    let fan_out = Service { fan_out_gap: Some(5), ..SERIAL };
    assert!(serve(Service { call_times: [300_000; 3], ..fan_out }, 5_000).untracked_calls <= 2);
    assert!(serve(Service { call_times: [3_000_000; 3], ..fan_out }, 5_000).untracked_calls > 100);
}

#[test]
fn refusals_and_streams_are_neither_demand_nor_latency() {
    let (mut recorder, mut gauges) = (Recorder::default(), LocalGauges::default());
    for outcome in [Outcome::Success, Outcome::Error, Outcome::Refused, Outcome::Stream] {
        let request = recorder.request_began(&mut gauges, START);
        recorder.request_ended(&mut gauges, START + 1_000, request, outcome);
    }
    let inbound = recorder.flush().inbound;
    assert_eq!((inbound.arrivals, inbound.demand(), inbound.successes(), inbound.errors), (4, 2, 1, 1));
    assert_eq!(recorder.flush().inbound.streams, 1);
}

#[test]
fn callees_past_the_limit_are_counted_together_until_a_place_is_free() {
    let (mut recorder, mut gauges) = (Recorder::default(), LocalGauges::default());
    let mut call = |recorder: &mut Recorder, name: &str| {
        let call = recorder.call_began(&mut gauges, START, name);
        recorder.call_ended(&mut gauges, START, call, Outcome::Success);
    };
    (0..1_000).for_each(|number| call(&mut recorder, &format!("host-{number}")));
    let callees = recorder.flush().callees;
    assert_eq!(callees.len(), limits::CALLEES_PER_WORKER + 1);
    let others = callees.iter().find(|callee| callee.name == OTHER_CALLEES).unwrap();
    assert_eq!(others.traffic.arrivals as usize, 1_000 - limits::CALLEES_PER_WORKER);
    call(&mut recorder, "new");
    assert_eq!(recorder.flush().callees[0].name, "new");
}

fn sendable() -> Report {
    Report {
        namespace: "shop".into(),
        pod: "front-1".into(),
        interval_micros: 1_000_000,
        ..serve(SERIAL, 200)
    }
}

#[test]
fn a_second_of_a_hundred_requests_with_three_calls_each_is_well_under_two_kilobytes() {
    let second = serve(Service { mean_gap: 10_000, ..SERIAL }, 100);
    let bytes = Report { pod: "frontend-7d4b9c6f58-x2x9z".into(), ..second }.to_bytes().len();
    println!("{bytes} bytes");
    assert!(bytes < 1_500, "{bytes} bytes, and HTTP's headers come on top");
}

/// Calls to `cart.shop` in a report.
fn calls_to_cart(report: &Report) -> Option<u64> {
    report.callees.iter().find(|callee| callee.name == "cart.shop").map(|callee| callee.traffic.arrivals)
}

fn call(recorder: &mut Recorder, name: &str) {
    let mut gauges = LocalGauges::default();
    let call = recorder.call_began(&mut gauges, START, name);
    recorder.call_ended(&mut gauges, START, call, Outcome::Success);
}

#[test]
fn passing_names_do_not_take_the_place_of_a_regular_callee() {
    let mut recorder = Recorder::default();
    for second in 0..6 {
        let passing = if second < 2 { 0 } else { 300 };
        (0..passing).for_each(|number| call(&mut recorder, &format!("preview-{second}-{number}.shop")));
        call(&mut recorder, "cart.shop");
        assert_eq!(calls_to_cart(&recorder.flush()), Some(1), "in second {second}");
    }
}

#[test]
fn open_calls_to_outside_hosts_leave_room_for_a_new_service() {
    let (mut recorder, mut gauges) = (Recorder::default(), LocalGauges::default());
    let begin = |number| recorder.call_began(&mut gauges, START, &format!("h{number}.example.com"));
    let _open: Vec<_> = (0..300).map(begin).collect();
    call(&mut recorder, "cart.shop");
    assert_eq!(calls_to_cart(&recorder.flush()), Some(1));
}

#[test]
fn a_full_report_keeps_the_busiest_callees() {
    let (mut recorder, mut merged) = (Recorder::default(), Report::default());
    for number in 0..limits::CALLEES {
        call(&mut recorder, &format!("h{number}.example.com"));
        merged.add_worker(recorder.flush());
    }
    (0..2).for_each(|_| call(&mut recorder, "cart.shop"));
    merged.add_worker(recorder.flush());
    assert_eq!((calls_to_cart(&merged), merged.callees.len()), (Some(2), limits::CALLEES));
}

#[test]
fn a_report_survives_the_wire_and_a_bad_one_is_refused_with_its_cause() {
    let read = |report: Report| Report::from_bytes(&report.to_bytes());
    assert_eq!(read(sendable()), Ok(sendable()));
    assert_eq!(read(Report { version: 2, ..sendable() }), Err(InvalidReport::UnknownVersion(2)));
    assert_eq!(read(Report { interval_micros: 0, ..sendable() }), Err(InvalidReport::OutOfRange("interval")));
    assert_eq!(
        read(Report { pod: "x".repeat(limits::REPORT_BYTES), ..sendable() }),
        Err(InvalidReport::TooLarge)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_report_is_refused_or_is_within_the_limits(damage in vec(any::<(prop::sample::Index, u8)>(), 1..8)) {
        let mut bytes = sendable().to_bytes();
        damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        if let Ok(mut report) = Report::from_bytes(&bytes) {
            prop_assert!(report.inbound.successes() <= limits::REQUESTS);
            prop_assert_eq!(Report::from_bytes(&report.to_bytes()), Ok(report.clone()));
            report.add_worker(sendable());
            prop_assert!(report.inbound.arrivals >= 200);
        }
    }
}
