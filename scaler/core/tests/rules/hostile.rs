//! A proxy may send any report that is within the limits, in any order, and the API server may do anything with a write.

use std::collections::BTreeSet;

use meshscale_core::{Strategy as Method, Time, WriteOutcome, Writes};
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

/// What becomes of one round's reports and writes.
#[derive(Clone, Copy, Debug)]
struct Round {
    jump: i64,
    /// Its reports come after the next round's.
    is_overtaken: bool,
    answer: Option<WriteOutcome>,
    lands: bool,
    is_watched: bool,
}

fn round() -> impl Strategy<Value = Round> {
    let jump = prop_oneof![20 => Just(1), 1 => -100_000..100_000i64];
    let answer =
        prop::sample::select(&[WriteOutcome::Written, WriteOutcome::Superseded, WriteOutcome::Failed][..]);
    (jump, prop::bool::weighted(0.05), prop::option::weighted(0.9, answer), any::<[bool; 2]>()).prop_map(
        |(jump, is_overtaken, answer, [lands, is_watched])| Round {
            jump,
            is_overtaken,
            answer,
            lands,
            is_watched,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_reports_clock_and_api_server_give_finite_decisions_within_the_bounds(
        reports in vec(report(), 1..5),
        rounds in vec(round(), 120),
        method in prop_oneof![3 => Just(Method::Auto), 1 => Just(Method::Microscaler)],
    ) {
        let mut mesh = Mesh::new("shop");
        mesh.workload(&front()).policy.strategy = method;
        mesh.cluster.services.insert("front".into(), vec![front()]);
        mesh.run(20);
        let (mut clock, mut watched, mut writes) = (mesh.second, mesh.cluster.clone(), Writes::default());
        let mut overtaken = Vec::new();
        for (index, round) in rounds.into_iter().enumerate() {
            mesh.second += 1;
            clock = clock.saturating_add_signed(round.jump);
            let now = Time::from_secs(clock);
            let sent = mesh.reports().into_iter().enumerate().map(|(number, (id, honest))| {
                let Report { pod, sequence, .. } = honest.clone();
                let forged = Report { pod, sequence, ..reports[(index / 15 + number / 12) % reports.len()].clone() };
                (id, if number % 2 == 0 { forged } else { honest })
            });
            if round.is_overtaken {
                overtaken.extend(sent);
            } else {
                let mut heard = BTreeSet::new();
                for (id, report) in sent {
                    heard.insert(report.pod.clone());
                    mesh.engine.ingest(now, &id, report).unwrap();
                }
                for (id, report) in overtaken.drain(..) {
                    let is_outdated = heard.contains(&report.pod);
                    prop_assert!(mesh.engine.ingest(now, &id, report).is_err() || !is_outdated);
                }
            }
            if round.is_watched {
                watched = mesh.cluster.clone();
            }
            let mut view = watched.clone();
            writes.reconcile(now, &mut mesh.engine, &mut view);
            for decision in mesh.engine.decide(now, &view) {
                if writes.begin(now, &view, &decision).is_some() {
                    let workload = mesh.workload(&decision.workload);
                    if round.lands {
                        (workload.replicas, workload.generation) = (decision.target, workload.generation + 1);
                    }
                    round.answer.into_iter().for_each(|it| writes.end(now, &mut mesh.engine, &decision.workload, now, it));
                }
                prop_assert!((2..=100).contains(&decision.target), "{decision}");
                let fields = format!("{decision:?}");
                prop_assert!(!fields.contains("NaN") && !fields.contains("inf"), "{fields}");
            }
        }
    }
}
