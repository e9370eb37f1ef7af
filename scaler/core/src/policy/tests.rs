use proptest::prelude::{ProptestConfig, any, prop, prop_assert, prop_assert_eq, proptest};
use proptest::test_runner::RngSeed;

use super::*;

fn read(place: Place, entries: &[(&str, &str)]) -> Annotations {
    let keys: Vec<_> = entries.iter().map(|(name, _)| format!("meshscale.dev/{name}")).collect();
    let mut annotations = Annotations::default();
    annotations.read(place, keys.iter().zip(entries).map(|(key, (_, value))| (key.as_str(), *value)));
    annotations
}

fn resolve(namespace: &[(&str, &str)], own: &[(&str, &str)], last_valid: Option<&Policy>) -> Policy {
    Policy::resolve(&read(Place::Namespace, namespace), &read(Place::Workload, own), last_valid)
}

const SLO: (&str, &str) = ("slo", "p90 < 250ms");

#[test]
fn equal_values_act_alike() {
    let wanted = vec![Slo { percentile: 90.0, latency: Duration::from_millis(200) }];
    for text in ["p90 < 200ms", "P90<=0.2S", " p 90 < = 200 MS\n", "p90.0≤200000µs,", "p90<.2s; p90<200ms"]
    {
        assert_eq!(parse_slos(text).as_ref(), Ok(&wanted), "{text}");
    }
    for text in ["0.5", "500m", " 500M "] {
        assert_eq!(read(Place::Namespace, &[("max-cores", text)]).max_cores, Some(0.5));
    }
    assert_eq!(
        ["1Gi", "1G", "62131814400m"].map(memory_quantity),
        [1 << 30, 1_000_000_000, 62_131_815].map(Some)
    );
    let paths = read(Place::Workload, &[("ignore-paths", "/metrics/,\n/Health /metrics")]).ignore_paths;
    assert_eq!(paths.unwrap(), ["/Health", "/metrics"]);
}

#[test]
fn sizes_are_bounded_for_every_container_or_by_name() {
    let own = [("resize", "Memory CPU"), ("max-cpu", "0.5, App = 2"), ("min-memory", "app=1.5gi")];
    let policy = resolve(&[("max-cpu", "8"), ("max-memory", "4G")], &own, None);
    assert_eq!(policy.resize, PerResource { cpu: true, memory: true });
    assert_eq!(["app", "proxy"].map(|name| policy.max_size.cpu.of(name)), [Some(2000), Some(500)]);
    assert_eq!(["app", "proxy"].map(|name| policy.min_size.memory.of(name)), [Some(3 << 29), None]);
    assert_eq!(policy.max_size.memory.of("app"), Some(4_000_000_000));
    assert_eq!(resolve(&own, &[("resize", "off")], None).resize, PerResource::default());
    let crossed = read(Place::Workload, &[("min-cpu", "app=2"), ("max-cpu", "1")]);
    assert_eq!(crossed.problems[0].cause, "2000m is above max-cpu, 1000m");
}

#[test]
fn a_bad_value_is_refused_with_its_cause_and_fix() {
    let long = "/a".repeat(3000);
    for (name, value, wanted) in [
        ("slo", "p90 < 200", "has no unit; write 200ms"),
        ("slo", "p90 < 200m", "200 minutes; write 200ms"),
        ("slo", "p90 < 0,25s", "comma inside a number"),
        ("slo", "p90 < 2 50ms", "not a latency"),
        ("slo", "p90 > 250ms", "not a latency target"),
        ("slo", "p50 < 1s p90 < 2s", "commas between"),
        ("slo", "p999 < 1s", "p99.9"),
        ("slo", "p0.99 < 1s", "fraction"),
        ("slo", "p90 < 0ms", "out of range"),
        ("slo", "p90 < 1s, p90 < 2s", "two targets"),
        ("slo", "p50 < 2s, p99 < 1s", "no effect"),
        ("slo", "", "0 targets"),
        ("mode", "recomend", "write \"recommend\""),
        ("min-replicas", "0", "zero"),
        ("max-replicas", "2.5", "whole number"),
        ("max-cores", "8", "move it to the Namespace"),
        ("ignore-paths", "healthz", "slash"),
        ("ignore-paths", "/api/*", "wildcard"),
        ("ignore-paths", "/", "every request"),
        ("ignore-paths", &long, "6000 bytes"),
        ("resize", "cpu, memroy", "write \"memory\""),
        ("resize", "cpu, off", "does not say"),
        ("min-cpu", "app=1, app=2", "repeats"),
        ("min-cpu", "my app=1", "container's name"),
        ("max-cpu", "0", "from 1m"),
        ("max-cpu", "", "0 bounds"),
        ("min-memory", "256", "such as 128Mi"),
        ("max-memory", "256m", "such as 128Mi"),
        ("schedule", "mon 9-17: 4", "not days, times and a count"),
        ("schedule", "mon 09:00-09:00 = 4; tz = UTC", "not days, times and a count"),
        ("schedule", "mon 09:00-17:00 = 4", "one time zone"),
        ("schedule", "daily 09:00-17:00 = 4; tz = Berlin", "not a time zone"),
        ("maxReplicas", "4", "rename it to meshscale.dev/max-replicas"),
        ("sla", "p90 < 1s", "rename it to meshscale.dev/slo"),
        ("colour", "red", "one of slo, mode"),
    ] {
        let mut annotations = read(Place::Workload, &[(name, value)]);
        let message = annotations.problems.pop().unwrap_or_else(|| panic!("{name}: {value}")).to_string();
        assert!(message.contains(wanted), "{message}");
        assert_eq!(annotations, Annotations::default());
    }
}

#[test]
fn a_slip_in_the_prefix_is_caught_and_other_keys_are_left_alone() {
    for key in
        ["meshscale.io/slo", "meshscale/slo", "MeshScale.dev/slo", "meshcsale.dev/slo", "meshscale.dev.slo"]
    {
        let mut annotations = Annotations::default();
        annotations.read(Place::Workload, [(key, SLO.1), ("sidecar.istio.io/inject", "x"), ("slo", "x")]);
        let fixes: Vec<_> = annotations.problems.iter().map(|problem| &problem.fix).collect();
        assert_eq!(fixes, ["rename it to meshscale.dev/slo"], "{key}");
    }
}

#[test]
fn misplaced_keys_are_problems_and_set_nothing() {
    for place in [Place::PodTemplate, Place::Labels, Place::OtherKind] {
        let annotations = read(place, &[SLO]);
        assert_eq!((annotations.slos, annotations.problems.len()), (None, 1));
    }
}

#[test]
fn only_a_workloads_own_slo_implies_auto() {
    let mode = |namespace, own| resolve(namespace, own, None).mode;
    assert_eq!(mode(&[], &[]), Mode::Recommend);
    assert_eq!(mode(&[], &[SLO]), Mode::Auto);
    assert_eq!(mode(&[SLO], &[]), Mode::Recommend);
    assert_eq!(mode(&[("mode", "recommend")], &[SLO]), Mode::Recommend);
    assert_eq!(mode(&[("mode", "off")], &[("mode", "Auto")]), Mode::Auto);
    assert!(!resolve(&[SLO, ("mode", "auto")], &[("min-replicas", "3")], None).opted_in_itself);
}

#[test]
fn a_broken_policy_falls_back_but_can_still_be_switched_off() {
    let valid = resolve(&[], &[SLO, ("max-replicas", "9")], None);
    let typo = ("max-replicas", "1o");
    assert_eq!(resolve(&[], &[SLO, typo], Some(&valid)), valid);
    assert_eq!(resolve(&[("mdoe", "off")], &[SLO], Some(&valid)), valid);
    assert_eq!(resolve(&[], &[SLO, typo], None).mode, Mode::Recommend);
    assert_eq!(resolve(&[], &[SLO, typo, ("mode", "off")], Some(&valid)).mode, Mode::Off);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_printed_target_reads_back(thousandths in 1_000..100_000u32, micros in 1..=600_000_000u64) {
        let slo = Slo { percentile: f64::from(thousandths) / 1e3, latency: Duration::from_micros(micros) };
        prop_assert_eq!(parse_slos(&slo.to_string()), Ok(vec![slo]));
    }

    #[test]
    fn any_value_is_either_taken_or_explained_on_one_line(
        name in prop::sample::select(vec!["slo", "mode", "min-replicas", "max-cores", "ignore-paths", "schedule", "é\n"]),
        value in prop::sample::select(vec!["", "p", "p90<", "/", "tz=UTC;mon 1:00-"]),
        rest in "[0-9pms<=.,/ µ\\n]{0,12}|.{0,200}",
    ) {
        let mut annotations = read(Place::Namespace, &[(name, &format!("{value}{rest}"))]);
        let problem = annotations.problems.pop();
        prop_assert_eq!(problem.is_some(), annotations == Annotations::default());
        prop_assert!(!problem.is_some_and(|problem| problem.to_string().contains(char::is_control)));
    }

    #[test]
    fn bounds_never_cross_and_the_workloads_own_win(bounds in any::<[Option<std::num::NonZeroU8>; 4]>()) {
        let [outer, own] = [&bounds[..2], &bounds[2..]].map(|pair| {
            let texts: Vec<_> = pair.iter().map(|bound| bound.map(|bound| bound.to_string())).collect();
            let named = ["min-replicas", "max-replicas"].into_iter().zip(&texts);
            read(Place::Workload, &named.filter_map(|(name, text)| Some((name, text.as_deref()?))).collect::<Vec<_>>())
        });
        let policy = Policy::resolve(&outer, &own, None);
        prop_assert!(policy.min_replicas.unwrap_or(0) <= policy.max_replicas.unwrap_or(u32::MAX));
        prop_assert_eq!(own.min_replicas.or(policy.min_replicas), policy.min_replicas);
        prop_assert_eq!(own.max_replicas.or(policy.max_replicas), policy.max_replicas);
    }
}

#[test]
fn a_schedule_follows_the_wall_clock_of_its_zone() {
    let text =
        "Mon - Fri 8:00-18:00 = 10; wed,Thursday 12:00-24:00=12\nSun 22:00-02:00 = 4; TZ = europe/berlin";
    let schedule = resolve(&[("schedule", text)], &[], None).schedule.unwrap();
    for (instant, floor) in [
        ("2026-03-27T06:59:00Z", 0),
        ("2026-03-27T07:00:00Z", 10),
        ("2026-03-27T17:00:00Z", 0),
        ("2026-03-28T12:00:00Z", 0),
        // Summer time begins that Sunday.
        ("2026-03-29T20:00:00Z", 4),
        ("2026-03-29T23:59:00Z", 4),
        ("2026-03-30T00:00:00Z", 0),
        ("2026-03-30T06:00:00Z", 10),
        ("2026-04-01T11:00:00Z", 12),
    ] {
        let second = instant.parse::<jiff::Timestamp>().unwrap().as_second().unsigned_abs();
        assert_eq!(schedule.floor(crate::Time::from_secs(second)), floor, "{instant}");
    }
}

#[test]
fn the_reference_has_every_key_with_an_example_that_reads() {
    let rows = include_str!("../../../../docs/annotations.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `meshscale.dev/"));
    let examples: Vec<_> =
        rows.map(|row| row.split('`').collect::<Vec<_>>()).map(|parts| (parts[0], parts[2])).collect();
    assert!(examples.iter().map(|(name, _)| *name).eq(annotations::NAMES));
    assert_eq!(read(Place::Namespace, &examples).problems, []);
}
