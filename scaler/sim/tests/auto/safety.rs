//! The safety rules, over random meshes whose reports are lost, late, doubled and out of order.

use meshscale_sim::generate;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::story::Story;

const SECONDS: usize = 600;
/// Reports that were sent before a fault may arrive this long after it began.
const LONGEST_DELAY: usize = 4;

#[derive(Debug)]
struct Mishaps {
    mesh: u64,
    report_faults: [f64; 3],
    /// Each lasts a minute.
    blackout: usize,
    silence: usize,
    restart: usize,
    rollout: usize,
}

fn mishaps() -> impl Strategy<Value = Mishaps> {
    let chance = || prop_oneof![Just(0.0), 0.0..0.02, 0.0..0.3];
    (100..900u64, [chance(), chance(), chance()], [100..500usize, 100..500, 100..500, 100..500]).prop_map(
        |(mesh, report_faults, [blackout, silence, restart, rollout])| Mishaps {
            mesh,
            report_faults,
            blackout,
            silence,
            restart,
            rollout,
        },
    )
}

fn story(strategy: &str, mishaps: &Mishaps) -> Story {
    let Mishaps { mesh, report_faults: [lost, late, doubled], blackout, silence, restart, rollout } = mishaps;
    let generated = generate::yaml(*mesh);
    let mesh = generated.split("events:").next().unwrap();
    let mesh = mesh.replace("duration: 3000s\nwarmup: 10m", &format!("duration: {SECONDS}s"));
    // Fifteen times the pace, so that these few minutes give every reason to grow and to shrink.
    let mesh =
        mesh.replace("load: {", "load: {speed: 15, ").replace("  s2:\n", "  s2:\n    mode: recommend\n");
    let yaml = format!(
        "{mesh}reports: {{lost: {lost}, late: {late}, doubled: {doubled}, delay: {LONGEST_DELAY}s}}
events:
  - {{at: {blackout}s, for: 1m, scalerUnreachable: true}}
  - {{at: {silence}s, for: 1m, service: s1, silent: 0.5}}
  - {{at: {restart}s, restartScaler: true}}
  - {{at: {rollout}s, service: s0, rollout: 0.25}}"
    );
    Story::under(strategy, &yaml)
}

fn check_rules(story: &Story, mishaps: &Mishaps) -> Result<(), TestCaseError> {
    prop_assert_eq!(story.decisions.len(), SECONDS);
    let settled = |start: usize| start + 2 * LONGEST_DELAY..start + 60;
    prop_assert_eq!(story.shrinks("s1", settled(mishaps.silence)), [], "shrunk with half its pods silent");
    let startup = story.scenario.services[0].startup.as_secs() as usize;
    let rolling = mishaps.rollout..(mishaps.rollout + startup).min(SECONDS);
    prop_assert_eq!(story.shrinks("s0", rolling), [], "shrunk during a rollout");

    for (index, service) in story.scenario.services.iter().enumerate() {
        let name = service.name.as_str();
        prop_assert!(story.fewest(name, 0..SECONDS) >= service.min_replicas);
        prop_assert!(story.most(name, 0..SECONDS) <= service.max_replicas);
        prop_assert_eq!(
            story.shrinks(name, settled(mishaps.blackout)),
            [],
            "{} shrunk with no reports",
            name
        );
        for start in [0, mishaps.restart] {
            prop_assert_eq!(story.shrinks(name, start..start + 30), [], "{} shrunk on a fresh start", name);
        }
        if name == "s2" {
            prop_assert_eq!(story.changes(name, 0..SECONDS), [], "changed without opting in");
        }
        for (second, _, to) in story.shrinks(name, 10..SECONDS) {
            let lately = &story.outcome.timeline[second - 10..second];
            let is_overloaded = lately.iter().all(|point| point.ready[index] < point.least_replicas[index]);
            prop_assert!(
                !is_overloaded || to >= lately[9].ready[index],
                "{name} shrunk overloaded at {second}s"
            );
        }
    }
    for decision in story.decisions.iter().step_by(10).flatten() {
        let fields = format!("{decision:?}");
        prop_assert!(!fields.contains("NaN") && !fields.contains("inf"), "not finite: {fields}");
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12,
        max_shrink_iters: 0,
        failure_persistence: None,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn auto_keeps_the_safety_rules(mishaps in mishaps()) {
        check_rules(&story("auto", &mishaps), &mishaps)?;
    }

    #[test]
    fn microscaler_keeps_the_safety_rules(mishaps in mishaps()) {
        check_rules(&story("microscaler:window=5s,detection=20s", &mishaps), &mishaps)?;
    }
}

/// The rules above are all kept by doing nothing.
#[test]
fn auto_still_follows_the_load_when_reports_go_astray() {
    let load = "points: [[300, 400], [360, 1200], [600, 1200], [660, 400]]";
    let yaml = crate::story::one_service(1000, load, "replicas: {initial: 5}", "");
    let story = Story::of(&format!("{yaml}reports: {{lost: 0.02, late: 0.1, doubled: 0.1, delay: 3s}}"));
    assert!((11..=16).contains(&story.at("api", 590)), "{}", story.history());
    assert!((4..=6).contains(&story.at("api", 999)), "{}", story.history());
}
