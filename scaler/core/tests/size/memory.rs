use meshscale_core::size::{Allotment, Resource, SizeFinding, SizeReason};
use meshscale_core::{PodState, Time};

use crate::node::{MI, Node, container, loose, tied};

const MEMORY: (&str, &str) = ("resize", "memory");
const FLOOR: (&str, &str) = ("min-memory", "64Mi");

/// A container of 256 MiB that uses 60, and has never used more than 80.
fn app(annotations: &[(&str, &str)], is_guaranteed: bool) -> Node {
    let cpu = if is_guaranteed { tied(1_000) } else { loose(1_000, None) };
    let mut node = Node::new(annotations, &[container("app", cpu, tied(256 * MI))]);
    node.uses("app", 100, 60).peak_memory = Some(80 * MI);
    node
}

fn mebibytes(node: &mut Node) -> (u64, u64) {
    let Allotment { request, limit } = node.size("app").memory;
    (request.unwrap() / MI, limit.unwrap() / MI)
}

#[test]
fn a_burstable_pod_keeps_its_limit_and_its_request_follows_recent_peaks() {
    let mut node = app(&[MEMORY, FLOOR], false);
    assert_eq!(mebibytes(node.run(170)), (256, 256));
    assert_eq!(mebibytes(node.run(20)), (72, 256));
    assert_eq!(mebibytes(node.uses("app", 100, 64).run(100)), (72, 256));
    assert_eq!(mebibytes(node.uses("app", 100, 150).run(1)), (180, 256));
    assert_eq!(mebibytes(node.uses("app", 100, 60).run(1_700)), (180, 256));
    assert_eq!(mebibytes(node.run(200)), (72, 256));
    assert_eq!(mebibytes(node.uses("app", 100, 240).run(1)), (288, 312));
}

#[test]
fn a_guaranteed_pod_is_lowered_only_with_a_floor_and_a_known_start() {
    assert_eq!(mebibytes(app(&[MEMORY], true).run(400)), (256, 256));
    assert_eq!(mebibytes(app(&[MEMORY, FLOOR], true).run(400)), (104, 104));
    assert_eq!(mebibytes(app(&[MEMORY, ("min-memory", "128Mi")], true).run(400)), (128, 128));

    let mut node = app(&[MEMORY, FLOOR], true);
    node.peak_memory = None;
    assert_eq!(mebibytes(node.run(400)), (256, 256));
    node.workload().pods[1].ready_since = Some(Time::from_secs(node.second));
    node.uses("app", 100, 120).run(10).uses("app", 100, 60);
    assert_eq!(mebibytes(node.restart_scaler().run(4_000)), (156, 156));
}

#[test]
fn a_fixed_heap_keeps_its_limit_however_little_or_much_of_it_is_used() {
    let mut node = app(&[MEMORY, FLOOR], true);
    (0..2).for_each(|pod| node.pod(pod).containers[0].has_fixed_heap = true);
    assert_eq!(node.run(400).uses("app", 100, 250).run(100).writes, []);
}

#[test]
fn a_ceiling_below_what_it_uses_does_not_kill_it() {
    let mut node = app(&[MEMORY, ("max-memory", "50Mi")], true);
    assert_eq!(node.run(400).writes, []);
}

fn kill(node: &mut Node) {
    let now = Time::from_secs(node.second);
    for number in 0..2 {
        node.workload().pods[number].state = PodState::Crashing;
        node.pod(number).containers[0].last_oom_kill = Some(now);
    }
}

/// kubernetes/autoscaler#4981 and #9521: the container dies before anything has measured it.
#[test]
fn an_oom_kill_alone_raises_the_limit_for_good_and_up_to_the_ceiling() {
    let mut node = app(&[MEMORY, FLOOR], true);
    kill(&mut node);
    assert_eq!(mebibytes(node.run(20)), (512, 512));
    assert_eq!(node.writes[0].changes[0].reason, SizeReason::OomKilled { at: 256 * MI });
    assert_eq!(mebibytes(node.restart_scaler().run(20)), (512, 512));
    kill(&mut node);
    assert_eq!(mebibytes(node.run(20)), (1_024, 1_024));
    node.workload().pods.iter_mut().for_each(|pod| pod.state = PodState::Ready);
    assert_eq!(mebibytes(node.restart_scaler().run(4_000)), (1_024, 1_024));
    assert_eq!(node.findings(), []);

    let mut node = app(&[MEMORY, ("max-memory", "512Mi")], true);
    for _ in 0..3 {
        kill(node.run(20));
    }
    assert_eq!((mebibytes(node.run(20)), node.writes.len()), ((512, 512), 2));
    let finding =
        SizeFinding::AtCeiling { container: "app".into(), resource: Resource::Memory, ceiling: 512 * MI };
    assert_eq!(node.findings(), [finding]);
}

#[test]
fn a_raise_waits_for_a_crashing_container_to_start_again() {
    let mut node = app(&[MEMORY], true);
    node.applies = false;
    kill(&mut node);
    assert_eq!((mebibytes(node.run(300)), node.writes.len()), ((512, 512), 2));
}

#[test]
fn a_scaler_with_no_checkpoint_does_not_answer_an_old_kill_twice() {
    let mut node = app(&[MEMORY], true);
    kill(&mut node);
    node.run(20).engine = meshscale_core::Engine::new(Default::default());
    assert_eq!(mebibytes(node.run(20)), (512, 512));
}

#[test]
fn a_limit_that_the_kubelet_cannot_lower_is_withdrawn_so_that_cpu_can_grow() {
    let mut node = app(&[("resize", "cpu, memory"), FLOOR, ("min-cpu", "1")], true);
    node.applies = false;
    assert_eq!(mebibytes(node.run(190)), (104, 104));
    assert_eq!(mebibytes(node.run(10)), (256, 256));
    node.applies = true;
    node.uses("app", 1_500, 60).run(5);
    assert!(
        node.size("app").cpu.limit > Some(1_500) && mebibytes(&mut node) == (256, 256),
        "{:?}",
        node.writes
    );
}
