//! Seeded fuzzing: valid inputs are damaged at random, and whatever is still taken is then used.
//! `FUZZ_SEED` gives other inputs, and `FUZZ_TIMES` multiplies their number.

use std::path::Path;

use meshscale_core::policy::{Annotations, Place};
use meshscale_core::{Cluster, Engine, Pod, PodState, Policy, Settings, Time, Workload, WorkloadId};
use meshscale_report::{LocalGauges, Outcome, Recorder, Reply, Report};
use meshscale_sim::{Scenario, read_trace};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

const TOKENS: [&str; 28] = [
    "0",
    "-1",
    "1e308",
    "1e-320",
    ".nan",
    "inf",
    "99999999999999999999",
    "4294967296",
    "0.000001",
    "%",
    "é",
    "\u{202e}",
    "\u{feff}",
    "İ",
    "\"",
    ",",
    ";",
    ":",
    "\n",
    "\t",
    " ",
    "=",
    "<",
    "[",
    "{",
    "&a ",
    "*a",
    "9999-12-31 23:59:60",
];

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().expect("a whole number"))
}

/// `try_one` says whether it took an input. Both outcomes must be common, or little was tested.
fn fuzz(cases: u64, seeds: &[impl AsRef<[u8]>], mut try_one: impl FnMut(&[u8]) -> bool) {
    let (mut random, cases) = (Pcg64::seed_from_u64(setting("FUZZ_SEED")), cases * setting("FUZZ_TIMES"));
    let mut taken = 0;
    for _ in 0..cases {
        let mut input = seeds.choose(&mut random).unwrap().as_ref().to_vec();
        for _ in 0..random.random_range(1..=3) {
            damage(&mut input, seeds.choose(&mut random).unwrap().as_ref(), &mut random);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| try_one(&input)));
        taken += u64::from(outcome.unwrap_or_else(|_| panic!("on the input b\"{}\"", input.escape_ascii())));
    }
    assert!((cases / 50..cases - cases / 50).contains(&taken), "{taken} of {cases} were taken");
}

fn damage(input: &mut Vec<u8>, other: &[u8], random: &mut Pcg64) {
    let span_in = |length: usize, random: &mut Pcg64| {
        let start = random.random_range(0..=length);
        start..length.min(start + (1 << random.random_range(0..5)) / 2)
    };
    let mut span = span_in(input.len(), random);
    let replacement = match random.random_range(0..7) {
        0 => Vec::new(),
        1 => span.clone().map(|_| random.random()).collect(),
        2 => span.clone().map(|_| *[0, 1, 0x7f, 0x80, 0xff].choose(random).unwrap()).collect(),
        3 => other[span_in(other.len(), random)].to_vec(),
        4 => input[span.clone()].repeat(random.random_range(2..40)),
        5 => TOKENS.choose(random).unwrap().as_bytes().to_vec(),
        _ => {
            let start =
                (span.start..input.len()).find(|&at| input[at].is_ascii_digit()).unwrap_or(span.start);
            span = start..start + input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            TOKENS[..9].choose(random).unwrap().as_bytes().to_vec()
        }
    };
    input.splice(span, replacement);
}

/// A second of requests that overlap and call `b`, some of which fail.
fn recorded(requests: u64) -> Vec<u8> {
    let (mut recorder, mut gauges) = (Recorder::default(), LocalGauges::default());
    for start in (0..requests).map(|index| 1_000_000 + index * 900_000 / requests) {
        let both = [0, 100].map(|later| recorder.request_began(&mut gauges, start + later));
        let call = recorder.call_began(&mut gauges, start + 2_000, "b.shop");
        recorder.call_ended(&mut gauges, start + 5_000, call, Outcome::Success);
        recorder.request_ended(&mut gauges, start + 6_000, both[0], Outcome::Success);
        recorder.request_ended(
            &mut gauges,
            start + 7_000 + start % 999,
            both[1],
            if start % 7 == 0 { Outcome::Error } else { Outcome::Success },
        );
    }
    Report { namespace: "shop".into(), pod: "pod".into(), interval_micros: 1_000_000, ..recorder.flush() }
        .to_bytes()
}

#[test]
fn no_report_panics_the_decoder_or_drives_the_engine_out_of_bounds() {
    let ids = ["a", "b"].map(|name| WorkloadId::deployment("shop", name));
    let mut cluster = Cluster::default();
    for id in &ids {
        let mut annotations = Annotations::default();
        annotations.read(
            Place::Workload,
            [("meshscale.dev/slo", "p90 < 50ms"), ("meshscale.dev/max-replicas", "30")],
        );
        let pod = Pod {
            name: "pod".into(),
            revision: "".into(),
            state: PodState::Ready,
            created: Time(0),
            ready_since: Some(Time(0)),
            size: None,
        };
        let workload = Workload::new(1, Policy::resolve(&Annotations::default(), &annotations, None));
        cluster.workloads.insert(id.clone(), Workload { pods: vec![pod], ..workload });
        cluster.services.insert(format!("{}.shop", id.name), vec![id.clone()]);
    }
    let (mut engine, mut sequence) = (Engine::new(Settings::default()), 0);
    let seeds = [0, 3, 30, 100].map(recorded);
    fuzz(20_000, &seeds, |bytes| {
        Reply::from_bytes(bytes);
        let Ok(report) = Report::from_bytes(bytes) else { return false };
        assert_eq!(Report::from_bytes(&report.to_bytes()).as_ref(), Ok(&report));
        sequence += 1;
        let now = Time::from_secs(1_000 + sequence / 2);
        let report = Report { pod: "pod".into(), epoch_micros: 1, sequence, ..report };
        engine.ingest(now, &ids[sequence as usize % 2], report).unwrap();
        for decision in if sequence % 2 == 1 { engine.decide(now, &cluster) } else { Vec::new() } {
            let text = format!("{decision:?}");
            assert!(
                (1..=30).contains(&decision.target) && !text.contains("NaN") && !text.contains("inf)"),
                "{text}"
            );
        }
        true
    });
}

#[test]
fn any_annotation_is_taken_or_explained_on_one_short_line() {
    let rows = include_str!("../../docs/annotations.md")
        .lines()
        .filter(|line| line.starts_with("| `meshscale.dev/"));
    let examples =
        rows.map(|row| row.split('`').collect::<Vec<_>>()).map(|parts| format!("{}|{}", parts[1], parts[3]));
    fuzz(40_000, &examples.collect::<Vec<_>>(), |bytes| {
        let (text, mut annotations) = (String::from_utf8_lossy(bytes), Annotations::default());
        annotations.read(Place::Namespace, text.split_once('|'));
        let policy = Policy::resolve(&annotations, &Annotations::default(), None);
        assert!(
            policy.slos.iter().all(|slo| (1.0..100.0).contains(&slo.percentile) && !slo.latency.is_zero())
        );
        assert!(policy.schedule.is_none_or(|schedule| schedule.floor(Time::from_secs(1 << 31)) <= 100_000));
        for problem in annotations.problems.iter().map(ToString::to_string) {
            assert!(!problem.contains(char::is_control) && problem.len() < 4_096, "{problem}");
        }
        annotations.problems.is_empty()
    });
}

#[test]
fn any_trace_is_refused_or_gives_finite_rates_in_order() {
    let seeds = [
        "seconds,rps\n0,10\n60,12.5\n120,null\n180,40\n",
        "\"Time\",\"req/s\"\r\n2024-03-14 10:00:00,1.23K req/s\r\n2024-03-14 10:01:00,\"1,234.5\"\r\n",
        "Report\nDatum;Zeit;Wert\n14.03.2024;10:00;1.234,5\n14.03.2024;10:05;2.000,25\nTotal;;3\n",
        "1710410400000\t5\n1710410460000\t7\n1710410430000\t6\n",
        "date|value\n3/14/2024 10:00 AM|1\n3/14/2024 1:00 PM|2\n",
        "start,end,pod,count\n0,60,a,600\n0,60,b,300\n60,120,a,900\n",
        r#"{"data":{"result":[{"metric":{"pod":"a"},"values":[[10,"1"],[25,"2"]]},{"values":[[12,"3"]]}]}}"#,
        "days,load\n1,5\n2,1e3\n",
    ];
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fuzz.csv");
    fuzz(4_000, &seeds, |bytes| {
        std::fs::write(&path, bytes).unwrap();
        let Ok(points) = read_trace(&path, None) else { return false };
        assert!(
            points.iter().all(|(second, rate)| second.is_finite() && rate.is_finite() && *rate >= 0.0),
            "{points:?}"
        );
        assert!(!points.is_empty() && points.is_sorted_by_key(|point| point.0), "{points:?}");
        true
    });
}

#[test]
fn any_scenario_is_refused_or_runs_to_a_finite_bill() {
    let seeds = ["duration: 20s
slo: {service: a, percentile: 90, latency: 100ms}
load: {points: [[0, 5], [10, 20]], noise: {cv: 0.2, every: 5s}, speed: 2, repeat: 15s, peak: 20}
reports: {lost: 0.1, doubled: 0.1, late: 0.1, delay: 2s}
services:
  a: {work: 10ms, cv: 1, workers: 2, cpu: 0.5, startup: 2s, blocking: true, probes: {rps: 2, work: 1ms},
      calls: [{parallel: [{to: b, count: 1.5, retries: 1, timeout: 50ms}, {to: a, count: 0.1, cycle: true}]}]}
  b: {work: 5ms, delay: 1ms, replicas: {initial: 2, min: 1, max: 4}, room: 3, cold: {for: 5s, workFactor: 2}, endpointLag: 1s}
  c: {work: 5ms, versionOf: b, share: 0.5}
events:
  - {at: 5s, for: 5s, service: b, workFactor: 2, skew: 0.9, silent: 0.5, streams: 5}
  - {at: 8s, service: a, rollout: 0.25, calls: {b: 2}}
"];
    let strategy = "auto".parse().unwrap();
    fuzz(3_000, &seeds, |bytes| {
        let Ok(scenario) = Scenario::parse("fuzz", &String::from_utf8_lossy(bytes), Path::new("")) else {
            return false;
        };
        if scenario.seconds <= 60 && scenario.expected_requests() < 2e4 {
            assert!(meshscale_sim::run(&scenario, &strategy).score.bill.is_finite());
        }
        true
    });
}
