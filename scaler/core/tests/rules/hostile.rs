//! A proxy may send any report that is within the limits.

use meshscale_core::{Strategy as Method, Time};
use meshscale_report::{Callee, DepthTable, Latencies, Report, Traffic, WorkerMark, limits};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::mesh::{Mesh, front};

fn up_to(most: u64) -> impl Strategy<Value = u64> {
    prop_oneof![Just(0), Just(most), (0..=most, 0..40u32).prop_map(|(count, shift)| count >> shift)]
}

fn traffic() -> impl Strategy<Value = Traffic> {
    (vec(up_to(limits::REQUESTS), 6), vec(up_to(u32::MAX.into()), 0..60), up_to(limits::TOTAL_MICROS))
        .prop_map(|(counts, latencies, latency_micros)| Traffic {
            arrivals: counts[0],
            errors: counts[1],
            refused: counts[2],
            in_flight: counts[3],
            streams: counts[4],
            streams_opened: counts[5],
            latencies: Latencies::of(latencies.into_iter().map(|micros| micros as u32)),
            latency_micros,
        })
}

fn table() -> impl Strategy<Value = DepthTable> {
    vec((up_to(70_000), up_to(1 << 40), up_to(1 << 40)), 0..20).prop_map(|rows| {
        let mut table = DepthTable::default();
        for (depth, latency, dwell) in rows {
            table.add_request(depth as u32, latency);
            table.add_dwell(depth as u32, dwell);
        }
        table
    })
}

fn report() -> impl Strategy<Value = Report> {
    let callee = (
        prop_oneof![Just("back"), Just("front"), Just("outside")],
        traffic(),
        up_to(limits::REQUESTS),
        up_to(limits::REQUESTS),
    )
        .prop_map(|(name, traffic, joined, awaited)| Callee {
            name: name.into(),
            traffic,
            joined,
            awaited,
        });
    let interval = prop_oneof![Just(1_000_000), limits::INTERVAL_MICROS];
    (traffic(), vec(callee, 0..3), table(), prop::option::of(table()), interval, 0..3, any::<(u32, u64)>())
        .prop_map(
            |(
                inbound,
                callees,
                by_own_depth,
                by_requests_in_hand,
                interval_micros,
                role,
                (peak_waiting, sequence),
            )| Report {
                inbound,
                callees,
                by_own_depth,
                by_requests_in_hand,
                interval_micros,
                role,
                peak_waiting,
                workers: vec![WorkerMark { worker: 0, sequence }],
                ..Report::default()
            },
        )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_reports_and_any_clock_give_finite_decisions_within_the_bounds(
        reports in vec(report(), 1..5),
        jumps in vec(prop_oneof![20 => Just(1), 1 => -100_000..100_000i64], 120),
        method in prop_oneof![3 => Just(Method::Auto), 1 => Just(Method::Microscaler)],
    ) {
        let mut mesh = Mesh::new("shop");
        mesh.workload(&front()).policy.strategy = method;
        mesh.cluster.services.insert("front".into(), vec![front()]);
        mesh.run(20);
        let mut clock = mesh.second;
        for (round, jump) in jumps.into_iter().enumerate() {
            mesh.second += 1;
            clock = clock.saturating_add_signed(jump);
            for (number, (id, honest)) in mesh.reports().into_iter().enumerate() {
                let Report { pod, sequence, .. } = honest.clone();
                let forged = Report { pod, sequence, ..reports[(round / 15 + number / 12) % reports.len()].clone() };
                mesh.engine.ingest(Time::from_secs(clock), &id, if number % 2 == 0 { forged } else { honest }).unwrap();
            }
            for decision in mesh.engine.decide(Time::from_secs(clock), &mesh.cluster) {
                prop_assert!((2..=100).contains(&decision.target), "{decision}");
                let fields = format!("{decision:?}");
                prop_assert!(!fields.contains("NaN") && !fields.contains("inf"), "{fields}");
            }
        }
    }
}
