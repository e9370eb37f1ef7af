//! A bad scenario is refused with its line and its cause.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{parse, run};

const GOOD: &str = "duration: 1m
slo: {service: a, percentile: 90, latency: 100ms}
load: {points: [[0, 5], [30, 10]]}
services:
  a:
    work: 10ms
    calls: [{to: b, count: 1}]
  b:
    work: 5ms
    replicas: {initial: 2, min: 1, max: 4}
    calls: []
events:
  - {at: 10s, service: b, workFactor: 2}
";

#[test]
fn cores_may_be_written_as_kubernetes_writes_them() {
    for cpu in ["0.5", "500m"] {
        assert_eq!(
            parse(&GOOD.replace("work: 5ms", &format!("work: 5ms\n    cpu: {cpu}"))).unwrap().services[1].cpu,
            0.5
        );
    }
}

#[test]
fn a_percentile_and_a_count_may_be_written_as_in_a_manifest() {
    let yaml =
        GOOD.replace("percentile: 90", "percentile: p99.5").replace("{initial: 2, min: 1, max: 4}", "3");
    let scenario = parse(&yaml).unwrap();
    let service = &scenario.services[1];
    assert_eq!(scenario.entries[0].slo.percentile, 99.5);
    assert_eq!((service.initial_replicas, service.min_replicas, service.max_replicas), (3, 1, 100));
}

#[test]
fn each_mistake_is_placed_and_named() {
    for (right, wrong, line, cause) in [
        ("work: 5ms", "wrok: 5ms", 9, "wrok"),
        ("work: 5ms", "work: 5", 9, "`5` is not a duration"),
        ("work: 5ms", "work: 0s", 9, "`work` is 0s"),
        ("work: 5ms", "work: 5ms\n    workers: 0", 10, "`workers` is 0"),
        ("work: 5ms", "work: 5ms\n    cv: .nan", 10, "nan"),
        ("work: 5ms", "work: 5ms\n    workers:", 10, "`workers` has no value"),
        ("work: 5ms", "work:", 9, "`work` has no value"),
        ("count: 1}", "count: }", 7, "`count` has no value"),
        ("max: 4", "max: null", 10, "`max` has no value"),
        ("calls: []", "calls:", 11, "`calls` has no value"),
        ("points:", "per: 1m, points:", 3, "describe a `trace`"),
        ("[0, 5]", "[0, 1e9], [0.00001, 5]", 3, "too high to simulate"),
        ("  b:\n", "  a:\n", 8, "duplicate"),
        ("to: b", "to: c", 7, "there is no service `c`"),
        ("service: a", "service: z", 2, "there is no service `z`"),
        ("calls: []", "calls: [{to: a}]", 11, "cycle: a → b → a"),
        ("calls: []", "calls: [{to: a, cycle: true}]", 2, "does not die out"),
        ("calls: []", "calls: [{count: 1}]", 11, "needs `to`"),
        ("count: 1}", "count: -1}", 7, "`count` is -1"),
        ("[30, 10]", "[30, -10]", 3, "negative"),
        ("[0, 5]", "[40, 5]", 3, "in order of time"),
        ("points:", "rps: 1, points:", 3, "exactly one of"),
        ("points: [[0, 5], [30, 10]]", "trace: absent.csv", 3, "absent.csv"),
        ("percentile: 90", "percentile: 0.9", 2, "`percentile` is 0.9"),
        ("initial: 2", "initial: 9", 10, "from 1 to 4"),
        ("duration: 1m", "duration: 1m\nwarmup: 2m", 1, "longer than"),
        ("duration: 1m", "duration: 90d", 1, "to 31days"),
        (", workFactor: 2", "", 13, "changes nothing"),
        ("workFactor: 2", "calls: {a: 1}", 13, "exactly one call"),
        ("work: 5ms", "work: 5ms\n    resize: disk", 10, "not one of cpu, memory"),
        ("work: 5ms", "work: 5ms\n    cpuLimit: 0.5", 10, "no less than a request"),
        ("work: 5ms", "work: 5ms\n    maxMemory: 256", 10, "such as 128Mi"),
        ("work: 5ms", "work: 5ms\n    minCpu: 2\n    maxCpu: 1", 10, "above the maximum, 1000m"),
        ("work: 5ms", "work: 5ms\n    resize: memory", 10, "needs `memory`"),
        ("work: 5ms", "work: 5ms\n    cpu: 0m", 10, "such as 2 or 500m"),
        ("workFactor: 2", "leak: 1Mi", 13, "memoryUse"),
        ("at: 10s", "at: 1m", 13, "the run ends at 60s"),
        ("percentile: 90", "percentile: high", 2, "such as 90 or p99"),
        ("{initial: 2, min: 1, max: 4}", "0", 10, "`initial` is 0"),
        ("{initial: 2, min: 1, max: 4}", "few", 10, "a count, or keys such as"),
        ("min: 1", "mni: 1", 10, "mni"),
        ("min: 1", "min: one", 10, "write a whole number"),
        ("count: 1}", "count: 1x}", 7, "write a number"),
        ("calls: []", "calls: a", 11, "write a list"),
        ("calls: []", "calls: [a]", 11, "write keys"),
        ("calls: []", "blocking: 3", 11, "true or false"),
        ("work: 5ms", "work: [5ms]", 9, "write one value"),
        ("workFactor: 2", "share: 1", 13, "versionOf"),
    ] {
        assert!(GOOD.contains(right), "{right}");
        let message = parse(&GOOD.replace(right, wrong)).unwrap_err().to_string();
        let is_placed = [":", " "].iter().any(|after| message.contains(&format!("line {line}{after}")));
        assert!(is_placed && message.to_lowercase().contains(&cause.to_lowercase()), "{wrong}: {message}");
    }
}

#[test]
fn a_run_too_large_to_finish_is_refused_before_it_starts() {
    let message =
        parse(&GOOD.replace("1m\n", "30d\n").replace("[30, 10]", "[30, 90000]")).unwrap_err().to_string();
    assert!(message.starts_with("line 1: the run is too large"), "{message}");
    let tier = |tier| format!("  s{tier}: {{work: 1ms, calls: [{{to: s{}, count: 9}}]}}\n", tier + 1);
    let tiers = format!("services:\n{}  s99: {{work: 1ms}}\n", (0..99).map(tier).collect::<String>());
    let message = parse(&GOOD.replace("services:\n", &tiers).replace("service: a", "service: s0"))
        .unwrap_err()
        .to_string();
    assert!(message.contains("over 10000 calls"), "{message}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_replaces_a_number_the_scenario_is_refused_or_gives_a_finite_bill(
        place in any::<prop::sample::Index>(),
        text in prop::sample::select(&["0", "1", "0.001", "99", "1000", "-1", "1e300", ".inf", "", "é", "[", "4294967296"][..]),
    ) {
        let digits: Vec<_> = GOOD.match_indices(char::is_numeric).map(|(at, _)| at).collect();
        let at = *place.get(&digits);
        let yaml = format!("{}{text}{}", &GOOD[..at], &GOOD[at + 1..]);
        if parse(&yaml).is_ok_and(|scenario| scenario.seconds <= 600) {
            for strategy in ["hpa", "keda", "kpa", "foresight:budget=0.2", "auto"] {
                prop_assert!(run(strategy, &yaml).score.bill.is_finite(), "{strategy}: {yaml}");
            }
        }
    }
}
