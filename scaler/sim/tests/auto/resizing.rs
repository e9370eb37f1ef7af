//! Pods resized in place, together with replicas.

use meshscale_core::Finding;
use meshscale_core::size::SizeFinding;

use crate::story::Story;

/// A pod of one core, which serves 100 rps for each core that it is given.
const THREADED: &str = "work: 10ms, workers: 16, workerCpu: 1, cpu: 1, resize: cpu, startup: 45s";

fn one_service(seconds: u32, load: &str, service: &str, events: &str) -> Story {
    Story::of(&format!(
        "duration: {seconds}s\nslo: {{service: api, percentile: 90, latency: 150ms}}\nload: {{{load}}}\n\
         services:\n  api: {{{service}}}\nevents: [{events}]\n"
    ))
}

fn cores_per_pod(story: &Story, second: usize) -> f64 {
    story.outcome.timeline[second].cores[0] / f64::from(story.at("api", second))
}

#[test]
fn pods_grow_before_replicas_are_added_and_replicas_go_before_pods_shrink() {
    let load = "points: [[200, 150], [500, 500], [600, 500], [900, 1300], [1000, 1300], [1010, 300], [1300, 300], [1310, 50]]";
    let story = one_service(2_200, load, &format!("{THREADED}, replicas: {{min: 2}}"), "");
    // A third comes once one pod at its largest could not stand in for a lost one.
    assert_eq!((story.most("api", 0..400), story.at("api", 599)), (2, 3), "{}", story.history());
    assert!(cores_per_pod(&story, 399) > 1.7);
    assert!((4..=5).contains(&story.at("api", 999)), "{}", story.history());
    assert!(cores_per_pod(&story, 1_299) > 0.6, "{}", story.history());
    assert_eq!(story.at("api", 2_199), 2, "{}", story.history());
    assert!(cores_per_pod(&story, 2_199) < 0.6);
    assert!(story.violation_seconds(0..2_200) <= 20, "{}", story.history());
}

#[test]
fn a_single_threaded_server_gets_replicas_and_no_more_than_its_one_core() {
    let service =
        "work: 10ms, workers: 1, workerCpu: 1, cpu: 0.5, maxCpu: 4, resize: cpu, replicas: {min: 2}";
    let story = one_service(900, "points: [[200, 50], [600, 450]]", service, "");
    let largest = (0..900).map(|second| cores_per_pod(&story, second)).fold(0.0, f64::max);
    assert!((0.9..1.35).contains(&largest), "{largest}");
    assert!((5..=7).contains(&story.at("api", 899)), "{}", story.history());
    let useful = story.evidence("api", 899).containers[0].useful_cores.unwrap();
    assert!((1.0..1.3).contains(&useful), "{useful}");
    assert!(story.violation_seconds(0..900) <= 30, "{}", story.history());
}

#[test]
fn workers_that_mostly_wait_get_replicas_and_little_cpu() {
    let service = "work: 2ms, delay: 48ms, blocking: true, workers: 8, workerCpu: 1, cpu: 1, resize: cpu";
    let story = one_service(900, "points: [[200, 100], [600, 700]]", service, "");
    assert!(story.at("api", 899) >= 5 && cores_per_pod(&story, 899) < 0.5, "{}", story.history());
    assert!(story.violation_seconds(0..900) <= 30, "{}", story.history());
}

/// kubernetes#135107: a resize needs two cores on a node with half a core free.
#[test]
fn a_resize_that_finds_no_room_is_withdrawn_and_replicas_are_added() {
    let service = format!("{THREADED}, nodeRoom: 0.5, replicas: {{min: 2}}");
    let story = one_service(600, "points: [[200, 150], [200, 500]]", &service, "");
    let is_withdrawn = |it: &Finding| matches!(it, Finding::Size { finding: SizeFinding::NotApplied { .. } });
    story.assert_says("api", 210..400, is_withdrawn);
    assert!(story.at("api", 212) >= 5, "{}", story.history());
    assert!(story.violation_seconds(0..600) <= 100, "{}", story.history());
    assert_eq!(story.violation_seconds(300..600), 0, "{}", story.history());
}

/// kubernetes/autoscaler#4981 and #9521.
#[test]
fn a_boot_that_needs_600_mib_gets_it_unless_the_ceiling_is_lower() {
    let service =
        "work: 10ms, memory: 256Mi, memoryUse: {steady: 100Mi, boot: 600Mi}, resize: memory, minMemory: 64Mi";
    let restart = "{at: 10s, service: api, restart: true}";
    let restarts = format!("{restart}, {{at: 50m, service: api, restart: true}}");
    let story = one_service(3_100, "rps: 5", &format!("{service}, replicas: {{max: 1}}"), &restarts);
    assert!(story.outcome.score.oom_kills <= 2 && story.outcome.timeline[3_099].ready == [1]);
    assert!(story.outcome.timeline[100..].iter().all(|point| point.memory_mib[0] > 600.0));

    let story =
        one_service(300, "rps: 5", &format!("{service}, maxMemory: 512Mi, replicas: {{max: 1}}"), restart);
    assert_eq!((story.outcome.timeline[299].memory_mib[0], story.outcome.score.resizes), (512.0, 1));
    story.assert_says("api", 60..300, |it| {
        matches!(it, Finding::Size { finding: SizeFinding::AtCeiling { .. } })
    });
}

#[test]
fn a_restart_or_a_silence_neither_breaks_the_slo_nor_adds_replicas() {
    let events = "{at: 150s, restartScaler: true}, {at: 300s, for: 60s, scalerUnreachable: true}, \
                  {at: 480s, for: 90s, service: api, silent: 1}";
    let story = one_service(700, "rps: 400", &format!("{THREADED}, replicas: {{min: 2}}"), events);
    assert_eq!(story.violation_seconds(20..700), 0, "{}", story.history());
    assert!(story.most("api", 100..700) <= 3, "{}", story.history());
}
