use meshscale_core::{
    AdviceOnly, Checkpoint, Engine, Finding, Hold, Mode, Pause, RepeatedReport, Settings, Time, Workload,
};
use meshscale_report::Callee;

use crate::mesh::{Mesh, SETTLED, front};

fn counts(mesh: &mut Mesh) -> (u32, u32) {
    let back = mesh.back.clone();
    (mesh.workload(&front()).replicas, mesh.workload(&back).replicas)
}

#[track_caller]
fn assert_front_stops_at(replicas: u32, hold: Hold, change: impl Fn(&mut Workload)) {
    let mut mesh = Mesh::new("shop");
    change(mesh.workload(&front()));
    if mesh.workload(&front()).replicas <= 1 {
        mesh.rates.insert(front(), 400);
    }
    let decision = mesh.run(SETTLED).decision(&front());
    assert_eq!(
        (decision.replicas, decision.target, &decision.hold),
        (replicas, replicas, &Some(hold)),
        "{decision}"
    );
}

#[track_caller]
fn assert_back_is_only_advised(why: AdviceOnly, change: impl Fn(&mut Workload)) {
    let mut mesh = Mesh::new("shop");
    let back = mesh.back.clone();
    change(mesh.workload(&back));
    let decision = mesh.run(SETTLED).decision(&back);
    assert_eq!(
        (decision.replicas, decision.target, &decision.advice_only),
        (12, 2, &Some(why)),
        "{decision}"
    );
}

#[test]
fn one_slo_sizes_the_services_behind_it_after_a_full_window_and_then_writes_nothing() {
    let mut mesh = Mesh::new("shop");
    assert_eq!(counts(mesh.run(45)), (12, 12));
    assert_eq!(counts(mesh.run(SETTLED)), (2, 2));
    for _ in 0..300 {
        assert!(mesh.run(1).decisions.iter().all(|decision| decision.change().is_none()));
    }
}

#[test]
fn each_floor_stops_a_shrink_and_is_named() {
    assert_front_stops_at(5, Hold::MinReplicas, |it| it.policy.min_replicas = Some(5));
    assert_front_stops_at(14, Hold::Schedule, |it| it.scheduled_floor = 14);
    assert_front_stops_at(14, Hold::Schedule, |it| {
        (it.scheduled_floor, it.policy.max_replicas) = (20, Some(14))
    });
    assert_front_stops_at(7, Hold::DisruptionBudget, |it| it.disruption_floor = 7);
    assert_front_stops_at(12, Hold::RollingOut, |it| it.is_rolling_out = true);
    assert_front_stops_at(12, Hold::BrokenPolicy, |it| it.policy_is_broken = true);
    assert_front_stops_at(12, Hold::UnseenWork, |it| it.cores_used = Some(10.0));
    let scope = Pause::Shrinking;
    assert_front_stops_at(12, Hold::Paused { scope }, |it| it.pause = Some(scope));
}

#[test]
fn each_ceiling_stops_a_growth_and_is_named() {
    assert_front_stops_at(1, Hold::MaxReplicas, |it| (it.replicas, it.policy.max_replicas) = (1, Some(1)));
    let scope = Pause::AllChanges;
    assert_front_stops_at(1, Hold::Paused { scope }, |it| (it.replicas, it.pause) = (1, Some(scope)));
    assert_front_stops_at(0, Hold::ScaledToZero, |it| {
        (it.replicas, it.policy.min_replicas, it.scheduled_floor) = (0, Some(3), 4);
    });
}

#[test]
fn what_has_not_opted_in_or_has_another_scaler_is_only_advised() {
    assert_back_is_only_advised(AdviceOnly::RecommendMode, |it| it.policy.mode = Mode::Recommend);
    assert_back_is_only_advised(AdviceOnly::Stateful, |it| it.is_stateful = true);
    assert_back_is_only_advised(AdviceOnly::RecommendMode, |it| {
        (it.policy.mode, it.pause) = (Mode::Recommend, Some(Pause::AllChanges));
    });
    let name = "HorizontalPodAutoscaler back".to_owned();
    assert_back_is_only_advised(AdviceOnly::Rival { name: name.clone() }, |it| it.rival = Some(name.clone()));
}

#[test]
fn calls_into_another_namespace_size_nothing_there_unless_the_caller_is_on_the_allow_list() {
    let mut mesh = Mesh::new("other");
    assert_eq!(counts(mesh.run(SETTLED)), (2, 12));
    assert_eq!(mesh.decision(&mesh.back).advice_only, Some(AdviceOnly::NotUnderSlo));
    mesh.workload(&front()).speaks_for_others = true;
    assert_eq!(counts(mesh.run(SETTLED)), (2, 2));
}

#[test]
fn a_scale_up_by_hand_is_a_floor_for_an_hour() {
    let mut mesh = Mesh::new("shop");
    mesh.run(SETTLED).workload(&front()).replicas = 8;
    assert_eq!(counts(mesh.run(3_590)), (8, 2));
    assert_eq!(mesh.decision(&front()).hold, Some(Hold::ScaledUpByHand));
    assert_eq!(counts(mesh.run(SETTLED)), (2, 2));
}

#[test]
fn a_scale_up_by_hand_may_be_corrected_and_passes_max_replicas_for_its_hour() {
    let mut mesh = Mesh::new("shop");
    mesh.workload(&front()).policy.max_replicas = Some(12);
    mesh.run(SETTLED).workload(&front()).replicas = 20;
    mesh.run(600).workload(&front()).replicas = 16;
    let decision = mesh.run(2_990).decision(&front());
    let finding = Finding::ScaledAboveMax { replicas: 16, max_replicas: 12 };
    assert_eq!((decision.target, &decision.findings[..]), (16, &[finding][..]));
    assert!(mesh.run(20).decision(&front()).replicas <= 12);
}

#[test]
fn the_default_ceiling_follows_others_counts_and_never_the_scalers_own() {
    let mut mesh = Mesh::new("shop");
    mesh.workload(&front()).scheduled_floor = 1_000;
    assert_eq!(counts(mesh.run(2)).0, 100);
    (mesh.engine, mesh.workload(&front()).scaler_set_replicas) = (Engine::new(Settings::default()), true);
    assert_eq!(counts(mesh.run(2)).0, 100, "it lost its checkpoint");
    let workload = mesh.workload(&front());
    (workload.replicas, workload.scaler_set_replicas) = (130, false);
    assert_eq!(counts(mesh.run(2)).0, 260);
}

#[test]
fn a_writer_that_keeps_resetting_the_count_is_named_at_the_third_reset() {
    let mut mesh = Mesh::new("shop");
    mesh.run(SETTLED).workload(&front()).last_writer = Some("argocd".into());
    let finding = Finding::RivalWriter { name: Some("argocd".into()) };
    for reset in 1..=3 {
        mesh.workload(&front()).replicas = 1;
        assert_eq!(mesh.run(30).decision(&front()).findings.contains(&finding), reset == 3);
    }
}

#[test]
fn a_budget_of_cores_is_shared_by_those_that_want_to_grow() {
    let mut mesh = Mesh::new("shop");
    mesh.cluster.core_budgets.insert("shop".into(), 10.0);
    mesh.run(SETTLED).rates.insert(front(), 2_000);
    assert_eq!(counts(mesh.run(20)), (5, 5));
    assert_eq!(mesh.decision(&front()).hold, Some(Hold::CoreBudget));
}

#[test]
fn a_report_counts_once() {
    let mut mesh = Mesh::new("shop");
    let (id, report) = mesh.run(1).reports().remove(0);
    assert_eq!(mesh.engine.ingest(Time::from_secs(mesh.second), &id, report), Err(RepeatedReport));
}

#[test]
fn a_jump_of_the_clock_starts_the_window_again() {
    let mut mesh = Mesh::new("shop");
    mesh.run(25).second += 3_600;
    assert_eq!(counts(mesh.run(25)), (12, 12));
}

#[test]
fn a_restored_engine_knows_the_capacity_at_once_but_waits_a_window_to_shrink() {
    let mut mesh = Mesh::new("shop");
    let capacity = mesh.run(29).decision(&front()).evidence.capacity_per_pod.unwrap();
    let saved: Checkpoint =
        serde_json::from_slice(&serde_json::to_vec(&mesh.engine.checkpoint()).unwrap()).unwrap();
    mesh.engine = Engine::restore(Settings::default(), saved);
    let decision = mesh.run(1).decision(&front());
    assert!((decision.evidence.capacity_per_pod.unwrap() / capacity - 1.0).abs() < 0.01);
    assert_eq!(counts(mesh.run(30)), (12, 12));
    assert_eq!(counts(mesh.run(SETTLED)), (2, 2));
}

#[test]
fn passing_names_keep_no_callee_out_and_are_forgotten_after_an_hour() {
    let mut mesh = Mesh::new("shop");
    let mut run = |seconds, names: std::ops::Range<usize>| {
        for _ in 0..seconds {
            mesh.second += 1;
            let now = Time::from_secs(mesh.second);
            for (id, mut report) in mesh.reports() {
                let Some(call) = report.callees.pop() else { continue };
                report.callees =
                    names.clone().map(|name| Callee { name: name.to_string(), ..call.clone() }).collect();
                mesh.engine.ingest(now, &id, report).unwrap();
            }
            mesh.decisions = mesh.engine.decide(now, &mesh.cluster);
        }
        let callees = &mesh.decision(&front()).evidence.callees;
        (callees.len(), callees.iter().any(|callee| callee.name == "256"))
    };
    assert_eq!(run(10, 0..256), (256, false));
    assert_eq!(run(1, 256..257), (256, true));
    run(30, 256..257);
    for second in 2..20 {
        assert_eq!(run(1, 256 * second..256 * (second + 1)), (256, true));
    }
    assert_eq!(run(3_590, 256..257), (129, true));
    assert_eq!(run(20, 256..257), (1, true));
}
