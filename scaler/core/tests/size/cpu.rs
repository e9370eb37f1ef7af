use meshscale_core::size::{
    Allotment, LimitRange, PerResource, Range, ResizeState, Resource, SizeFinding, SizeReason,
};
use meshscale_core::{Pause, PodState, Time};

use crate::node::{MI, Node, container, loose, tied};

const CPU: (&str, &str) = ("resize", "cpu");

/// A Guaranteed container of one core, which asks for this many millicores.
fn app(annotations: &[(&str, &str)], millicores: u64) -> Node {
    let mut node = Node::new(annotations, &[container("app", tied(1_000), tied(256 * MI))]);
    node.uses("app", millicores, 50);
    node
}

fn limit(node: &mut Node, container: &str) -> u64 {
    node.size(container).cpu.limit.unwrap()
}

/// kubernetes#86349 and istio#35905: a pod's total hides the one container that is short.
#[test]
fn the_container_that_is_short_grows_whatever_its_neighbour_has() {
    let none = Allotment::default();
    for (short, idle, idle_size) in
        [("app", "proxy", tied(1_000)), ("proxy", "app", tied(1_000)), ("app", "proxy", none)]
    {
        let mut node =
            Node::new(&[CPU], &[container(idle, idle_size, none), container(short, tied(200), none)]);
        node.uses(short, 190, 50).uses(idle, 50, 50).run(5);
        assert!(limit(&mut node, short) > 300, "{:?}", node.writes);
        assert_eq!(node.size(idle).cpu, idle_size);
        node.run(300);
        assert!((195..400).contains(&limit(&mut node, short)), "{:?}", node.writes);
        assert_eq!(node.size(idle).cpu, idle_size.map(|_| 100));
    }
}

#[test]
fn a_starved_container_has_enough_within_five_seconds_and_gives_it_back() {
    let mut node = app(&[CPU], 300);
    node.run(200);
    let lean = limit(&mut node, "app");
    assert!((300..450).contains(&lean), "{lean}");
    node.uses("app", 2_000, 50).run(4);
    assert!(limit(&mut node, "app") > 2_000, "{:?}", node.writes);
    node.uses("app", 300, 50).run(200);
    assert!(limit(&mut node, "app") < 500, "{:?}", node.writes);
    node.writes.clear();
    assert_eq!(node.run(300).writes.len() / 10, 0, "{:?}", node.writes);
}

#[test]
fn a_shrink_that_throttles_is_rolled_back_with_as_much_again() {
    let mut node = app(&[CPU], 200);
    while node.run(1).writes.is_empty() {}
    let shrunk = limit(&mut node, "app");
    node.uses("app", shrunk + 10, 50).run(1);
    assert_eq!(
        (limit(&mut node, "app"), node.writes[2].changes[0].reason),
        (2_000 - shrunk, SizeReason::RolledBack)
    );
}

#[test]
fn a_request_below_its_limit_follows_use_and_the_limit_only_rises() {
    for original in [None, Some(1_500)] {
        let mut node = Node::new(&[CPU], &[container("app", loose(1_000, original), tied(256 * MI))]);
        node.uses("app", 200, 50).run(400);
        assert!((230..300).contains(&node.size("app").cpu.request.unwrap()), "{:?}", node.writes);
        assert_eq!(node.size("app").cpu.limit, original);
        node.uses("app", 2_000, 50).run(60);
        let Allotment { request, limit } = node.size("app").cpu;
        assert!(request > Some(2_000) && limit.is_none_or(|limit| limit > 2_000), "{:?}", node.writes);
    }
}

#[test]
fn a_burstable_pod_at_its_ceiling_stays_burstable() {
    let mut node =
        Node::new(&[CPU, ("max-cpu", "1")], &[container("app", loose(500, Some(1_000)), tied(256 * MI))]);
    node.uses("app", 3_000, 50).run(120);
    assert_eq!((node.size("app").cpu, node.writes.len()), (loose(999, Some(1_000)), 2));
    let finding = SizeFinding::AtCeiling { container: "app".into(), resource: Resource::Cpu, ceiling: 1_000 };
    assert_eq!(node.findings(), [finding]);
    assert_eq!(
        node.writes[0].to_string(),
        "Resizing cart-0: app cpu request 500m to 999m, as its recent use calls for"
    );
    let evidence = node.decision.unwrap().evidence.containers[0].to_string();
    assert_eq!(evidence, "app: uses 1.00 cores, throttled in 100.0% of periods, peak working set 50Mi");
}

#[test]
fn bounds_limit_ranges_and_the_core_budget_hold() {
    let range = |min, max| PerResource { cpu: Range { min, max, max_ratio: None }, ..PerResource::default() };
    let (wide, open) = (range(Some(400), Some(1_500)), PerResource::default());
    let bounded = [CPU, ("min-cpu", "app=300m"), ("max-cpu", "1200m")];
    for (annotations, limit_range, budget, least, most) in [
        (&[CPU][..], LimitRange::default(), 100.0, 100, 4_000),
        (&bounded, LimitRange::default(), 100.0, 300, 1_200),
        (&[CPU], LimitRange { container: wide, pod: open }, 100.0, 400, 1_500),
        (&[CPU], LimitRange { container: open, pod: wide }, 100.0, 400, 1_500),
        (&[CPU], LimitRange::default(), 3.0, 100, 1_500),
    ] {
        let mut node = app(annotations, 20);
        node.cluster.limit_ranges.insert("shop".into(), limit_range);
        node.cluster.core_budgets.insert("shop".into(), budget);
        assert!((least..=least + 10).contains(&limit(node.run(200), "app")), "{:?}", node.writes);
        node.uses("app", 9_000, 50).run(30);
        assert!((most - 40..=most).contains(&limit(&mut node, "app")), "{:?}", node.writes);
        node.writes.clear();
        assert_eq!(node.run(30).writes, []);
    }
}

#[test]
fn what_holds_replicas_holds_sizes() {
    let troubles: [fn(&mut Node); 4] = [
        |node| node.workload().is_rolling_out = true,
        |node| node.workload().policy_is_broken = true,
        |node| node.workload().pause = Some(Pause::Shrinking),
        |node| node.workload().pods[1].state = PodState::Ready,
    ];
    for (number, trouble) in troubles.into_iter().enumerate() {
        let mut node = app(&[CPU], 200);
        trouble(&mut node);
        // The last is no trouble at all.
        assert_eq!(node.run(100).writes.is_empty(), number < 3, "{number}");
        assert!(limit(node.uses("app", 1_500, 50).run(5), "app") > 1_500, "{number}");
    }
}

#[test]
fn a_workload_that_is_only_advised_or_is_paused_is_not_touched() {
    let hands_off: [fn(&mut Node); 4] = [
        |node| node.workload().pause = Some(Pause::AllChanges),
        |node| node.workload().rival = Some("VerticalPodAutoscaler cart".into()),
        |node| _ = node.annotate(&[CPU, ("mode", "recommend")]),
        |node| _ = node.annotate(&[]),
    ];
    for (number, change) in hands_off.into_iter().enumerate() {
        let mut node = app(&[CPU], 1_500);
        change(&mut node);
        assert_eq!(node.run(100).writes, [], "{number}");
        assert_eq!(node.decision.unwrap().resizes.is_empty(), number % 3 == 0, "{number}");
    }
}

#[test]
fn a_container_that_would_restart_is_left_alone() {
    let mut node = app(&[CPU], 1_500);
    (0..2).for_each(|pod| node.pod(pod).containers[0].restarts_on_resize.cpu = true);
    assert_eq!(node.run(100).writes, []);
    assert_eq!(
        node.findings(),
        [SizeFinding::WouldRestart { container: "app".into(), resource: Resource::Cpu }]
    );
}

#[test]
fn pods_return_to_their_size_when_the_agent_falls_silent() {
    let mut node = app(&[CPU], 200);
    assert!(limit(node.run(200), "app") < 400);
    node.has_agent = false;
    assert_eq!(limit(node.run(12), "app"), 1_000);
    assert_eq!(node.findings(), [SizeFinding::NoUsage { pods: 2 }]);
    node.has_agent = true;
    assert_eq!(limit(node.run(25), "app"), 1_000);
    assert!(limit(node.run(100), "app") < 400);
}

#[test]
fn removing_the_annotation_undoes_our_resizes_and_nobody_elses() {
    for millicores in [200, 2_000] {
        let mut node = app(&[CPU], millicores);
        assert_ne!(limit(node.run(200), "app"), 1_000);
        node.has_agent = false;
        assert_eq!(limit(node.restart_scaler().annotate(&[]).run(40), "app"), 1_000);
        let by_hand = &mut node.pod(0).containers[0];
        (by_hand.wanted.cpu, by_hand.applied.cpu) = (tied(700), tied(700));
        assert_eq!(limit(node.run(60), "app"), 700);
    }
}

#[test]
fn a_new_pod_grows_to_the_others_at_once_and_shrinks_to_them_once_it_has_started() {
    for (millicores, while_starting) in [(2_000, None), (200, Some(1_000))] {
        let mut node = app(&[CPU], millicores);
        let mut new = node.workload().pods[1].clone();
        let size = limit(node.run(300), "app");
        (new.name, new.state, new.ready_since) = ("cart-new".into(), PodState::Starting, None);
        new.created = Time::from_secs(node.second);
        node.workload().pods.push(new);
        assert_eq!(node.run(20).pod(2).containers[0].wanted.cpu, tied(while_starting.unwrap_or(size)));
        let (now, workload) = (Time::from_secs(node.second), node.workload());
        (workload.pods[2].state, workload.pods[2].ready_since) = (PodState::Ready, Some(now));
        workload.pods.remove(1);
        let others = node.run(30).size("app");
        assert_eq!(node.pod(1).containers[0].wanted, others);
    }
}

#[test]
fn a_resize_that_is_not_applied_is_withdrawn_and_not_repeated() {
    for (state, patience) in
        [(ResizeState::Infeasible, 2), (ResizeState::Deferred, 5), (ResizeState::InProgress, 15)]
    {
        let mut node = app(&[CPU, ("max-cpu", "1400m")], 3_000);
        node.applies = false;
        while limit(node.run(1), "app") == 1_000 {}
        (0..2).for_each(|pod| node.pod(pod).resize = state);
        assert!(limit(node.run(patience), "app") > 1_000);
        assert_eq!(limit(node.run(1), "app"), 1_000);
        node.writes.clear();
        assert_eq!(node.run(200).writes, []);
        assert_eq!(node.findings(), [SizeFinding::NotApplied { pods: 2 }]);
        node.applies = true;
        assert_eq!(limit(node.run(110), "app"), 1_400);
    }
}

#[test]
fn so_is_a_shrink_that_a_static_cpu_policy_forbids() {
    let mut node = app(&[CPU], 200);
    node.applies = false;
    (0..2).for_each(|pod| node.pod(pod).resize = ResizeState::Infeasible);
    assert_eq!((limit(node.run(300), "app"), node.writes.len()), (1_000, 4));
}

#[test]
fn a_refused_resize_is_tried_again_only_after_minutes() {
    let mut node = app(&[CPU], 3_000);
    node.refuses = true;
    assert_eq!(node.run(200).writes.len(), 2);
    assert_eq!(node.findings(), [SizeFinding::Refused { pods: 2 }]);
    assert_eq!(node.run(200).writes.len(), 4);
}
