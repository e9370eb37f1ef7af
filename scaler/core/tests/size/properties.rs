//! Random stories. The fake node also checks each write against the API server's rules.

use std::time::Duration;

use meshscale_core::Time;
use meshscale_core::size::{Allotment, LimitRange, PerResource, Range, Usage};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::node::{MI, Node, container, id, loose, tied};

fn allotment(unit: u64) -> impl Strategy<Value = Allotment> {
    (0..6, 20..500u64, 1..500u64).prop_map(move |(kind, request, more)| match kind {
        0 => Allotment::default(),
        1 => loose(request * unit, None),
        2 => loose(request * unit, Some((request + more) * unit)),
        _ => tied(request * unit),
    })
}

fn extreme() -> impl Strategy<Value = u64> {
    prop_oneof![0..3u64, 0..2_000_000_000u64, Just(u64::MAX)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 96, ..ProptestConfig::default() })]

    #[test]
    fn absurd_usage_never_takes_a_container_past_its_bounds(
        samples in vec((extreme(), extreme(), any::<u32>(), any::<u32>(), extreme(), 0..2u32), 1..60),
    ) {
        let mut node = Node::new(&[("resize", "cpu, memory")], &[container("app", tied(500), tied(100 * MI))]);
        node.has_agent = false;
        for (interval, cpu_time, periods, throttled_periods, working_set, oom_kills) in samples {
            let (interval, cpu_time) = (Duration::from_nanos(interval), Duration::from_millis(cpu_time));
            let (container, peak_memory) = ("app".into(), Some(working_set));
            let usage = Usage { container, interval, cpu_time, periods, throttled_periods, working_set, peak_memory, oom_kills };
            node.engine.ingest_usage(Time::from_secs(node.second), &id(), "cart-0", &[usage]);
            let size = node.run(1).size("app");
            prop_assert!((50..=2_000).contains(&size.cpu.limit.unwrap()), "{size:?}");
            prop_assert!((100 * MI..=400 * MI).contains(&size.memory.limit.unwrap()), "{size:?}");
        }
    }

    #[test]
    fn every_resize_is_valid_and_no_limit_falls_below_use(
        sizes in vec((allotment(1), allotment(MI), any::<bool>()), 2),
        phases in vec((0..3_000u64, 1..600u64, 0..3_000u64, 1..250u64), 1..6),
        has_floor: bool,
        pod_max in prop::option::of(2_000..3_000u64),
    ) {
        let mut containers: Vec<_> = ["app", "proxy"].iter().zip(&sizes).map(|(name, it)| container(name, it.0, it.1)).collect();
        containers[1].restarts_on_resize.memory = sizes[1].2;
        let annotations = [("resize", "cpu, memory"), ("min-memory", "16Mi")];
        let mut node = Node::new(&annotations[..1 + usize::from(has_floor)], &containers);
        let range = |unit: u64| Range { max: pod_max.map(|max| max * unit), ..Range::default() };
        let pod = PerResource { cpu: range(1), memory: range(MI) };
        node.cluster.limit_ranges.insert("shop".into(), LimitRange { pod, ..LimitRange::default() });
        let mut peak = 0;
        for (cpu, memory, proxy_cpu, seconds) in phases {
            peak = peak.max(memory * MI);
            node.peak_memory = Some(peak);
            let before = node.size("app").memory.limit;
            node.uses("app", cpu, memory).uses("proxy", proxy_cpu, 20).run(seconds);
            let after = node.size("app").memory.limit;
            prop_assert!(after >= before || after >= Some(peak + peak / 4), "{:?}", node.writes);
        }
    }
}
