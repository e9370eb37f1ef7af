//! The safety rules, over random meshes whose reports are lost, late, doubled and out of order, and
//! whose API server refuses writes, loses their answers and stalls its watch.

use std::ops::Range;

use meshscale_core::{Finding, Hold};
use meshscale_sim::generate;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::story::Story;

const SECONDS: usize = 600;
/// Reports that were sent before a fault may arrive this long after it began.
const LONGEST_DELAY: usize = 4;
/// A write that got no answer may land this long after it was sent.
const LONGEST_WRITE: usize = 10;
/// What someone scales `s1` up to.
const BY_HAND: u32 = 37;

#[derive(Debug)]
struct Mishaps {
    mesh: u64,
    report_faults: [f64; 3],
    write_faults: [f64; 3],
    /// Each lasts a minute.
    blackout: usize,
    silence: usize,
    restart: usize,
    rollout: usize,
    stall: Range<usize>,
    by_hand: Option<usize>,
}

fn mishaps() -> impl Strategy<Value = Mishaps> {
    let chances = |most: f64| prop::array::uniform3(prop_oneof![Just(0.0), 0.0..0.02, 0.0..most]);
    let seconds = prop::array::uniform5(100..500usize);
    (
        100..900u64,
        chances(0.3),
        chances(0.8),
        seconds,
        5..200usize,
        prop::option::weighted(0.3, 300..550usize),
    )
        .prop_map(
            |(
                mesh,
                report_faults,
                write_faults,
                [blackout, silence, restart, rollout, stall],
                lasting,
                by_hand,
            )| Mishaps {
                mesh,
                report_faults,
                write_faults,
                blackout,
                silence,
                restart,
                rollout,
                stall: stall..stall + lasting,
                by_hand,
            },
        )
}

fn story(strategy: &str, mishaps: &Mishaps) -> Story {
    let Mishaps { mesh, blackout, silence, restart, rollout, stall, by_hand, .. } = mishaps;
    let ([lost, late, doubled], [refused, conflicting, unanswered]) =
        (mishaps.report_faults, mishaps.write_faults);
    let (stall, lasting) = (stall.start, stall.len());
    let by_hand =
        by_hand.map(|at| format!("  - {{at: {at}s, service: s1, scaleTo: {BY_HAND}}}")).unwrap_or_default();
    let generated = generate::yaml(*mesh);
    let mesh = generated.split("events:").next().unwrap();
    let mesh = mesh.replace("duration: 3000s\nwarmup: 10m", &format!("duration: {SECONDS}s"));
    // Fifteen times the pace, so that these few minutes give every reason to grow and to shrink.
    let mesh =
        mesh.replace("load: {", "load: {speed: 15, ").replace("  s2:\n", "  s2:\n    mode: recommend\n");
    let yaml = format!(
        "{mesh}reports: {{lost: {lost}, late: {late}, doubled: {doubled}, delay: {LONGEST_DELAY}s}}
writes: {{refused: {refused}, conflicting: {conflicting}, unanswered: {unanswered}, delay: {LONGEST_WRITE}s}}
events:
  - {{at: {stall}s, for: {lasting}s, watchStalled: true}}
  - {{at: {blackout}s, for: 1m, scalerUnreachable: true}}
  - {{at: {silence}s, for: 1m, service: s1, silent: 0.5}}
  - {{at: {restart}s, restartScaler: true}}
  - {{at: {rollout}s, service: s0, rollout: 0.25}}
{by_hand}"
    );
    Story::under(strategy, &yaml)
}

/// The seconds at which a shrink was asked for, or at which one landed that cannot be an earlier write.
fn shrinks(story: &Story, name: &str, seconds: Range<usize>) -> Vec<usize> {
    let is_asked = |&second: &usize| {
        let decision = story.decision(name, second);
        decision.change().is_some_and(|to| to < decision.replicas)
    };
    let landed = story.shrinks(name, seconds.start + LONGEST_WRITE..seconds.end);
    seconds.filter(is_asked).chain(landed.into_iter().map(|(second, ..)| second)).collect()
}

/// Whatever became of its writes, the scaler knows its own changes from a person's.
fn check_writers(story: &Story, mishaps: &Mishaps) -> Result<(), TestCaseError> {
    for (second, decisions) in story.decisions.iter().enumerate() {
        for decision in decisions {
            let is_by_hand =
                &*decision.workload.name == "s1" && mishaps.by_hand.is_some_and(|at| at <= second);
            let has_rival = decision.findings.iter().any(|it| matches!(it, Finding::RivalWriter { .. }));
            let has_floor = decision.hold == Some(Hold::ScaledUpByHand);
            prop_assert!(
                !has_rival && (is_by_hand || !has_floor),
                "{} at {second}s: {decision}",
                decision.workload
            );
        }
    }
    if let Some(at) = mishaps.by_hand {
        // A scenario's restart has no checkpoint, so it forgets the floor.
        let end = if mishaps.restart < at { SECONDS } else { mishaps.restart };
        prop_assert_eq!(
            story.shrinks("s1", at..end).into_iter().find(|it| it.2 < BY_HAND),
            None,
            "undid a scale-up by hand"
        );
    }
    Ok(())
}

fn check_rules(story: &Story, mishaps: &Mishaps) -> Result<(), TestCaseError> {
    prop_assert_eq!(story.decisions.len(), SECONDS);
    check_writers(story, mishaps)?;
    let settled = |start: usize| start + 2 * LONGEST_DELAY..start + 60;
    prop_assert_eq!(
        shrinks(story, "s1", settled(mishaps.silence)),
        [0; 0],
        "shrunk with half its pods silent"
    );
    let startup = story.scenario.services[0].startup.as_secs() as usize;
    let rolling = mishaps.rollout..(mishaps.rollout + startup).min(SECONDS);
    // A stalled watch hides a rollout.
    let shown = rolling.start.max(if mishaps.stall.contains(&rolling.start) { mishaps.stall.end } else { 0 });
    prop_assert_eq!(shrinks(story, "s0", shown..rolling.end), [0; 0], "shrunk during a rollout");

    for (index, service) in story.scenario.services.iter().enumerate() {
        let name = service.name.as_str();
        prop_assert!(story.fewest(name, 0..SECONDS) >= service.min_replicas);
        prop_assert!(story.most(name, 0..SECONDS) <= service.max_replicas);
        prop_assert_eq!(
            shrinks(story, name, settled(mishaps.blackout)),
            [0; 0],
            "{} shrunk with no reports",
            name
        );
        for start in [0, mishaps.restart] {
            prop_assert_eq!(
                shrinks(story, name, start..start + 30),
                [0; 0],
                "{} shrunk on a fresh start",
                name
            );
        }
        if name == "s2" {
            prop_assert_eq!(story.changes(name, 0..SECONDS), [], "changed without opting in");
        }
        for (landed, _, to) in story.shrinks(name, 10 + LONGEST_WRITE..SECONDS) {
            if name == "s1" && mishaps.by_hand == Some(landed) {
                continue;
            }
            let is_safe_at = |second: usize| {
                let lately = &story.outcome.timeline[second - 10..second];
                let is_overloaded =
                    lately.iter().all(|point| point.ready[index] < point.least_replicas[index]);
                !is_overloaded || to >= lately[9].ready[index]
            };
            let mut asked =
                (landed - LONGEST_WRITE..=landed).filter(|&at| story.decision(name, at).change() == Some(to));
            prop_assert!(
                asked.any(is_safe_at),
                "{name} shrunk overloaded at {landed}s: {}{}",
                story.decision(name, landed),
                story.history()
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
fn auto_still_follows_the_load_when_reports_and_writes_go_astray() {
    let load = "points: [[300, 400], [360, 1200], [600, 1200], [660, 400]]";
    for (faults, events) in [
        ("reports: {lost: 0.02, late: 0.1, doubled: 0.1, delay: 3s}", ""),
        ("writes: {refused: 0.3, conflicting: 0.3, unanswered: 0.5}", ""),
        ("", "{at: 290s, for: 150s, watchStalled: true}"),
        ("", "{at: 590s, for: 200s, watchStalled: true}"),
        ("writes: {unanswered: 1}", "{at: 290s, for: 150s, watchStalled: true}"),
    ] {
        let yaml = crate::story::one_service(1000, load, "replicas: {initial: 5}", events);
        let story = Story::of(&format!("{yaml}{faults}"));
        assert!((11..=16).contains(&story.at("api", 590)), "{faults}{events}{}", story.history());
        assert!((4..=8).contains(&story.at("api", 999)), "{faults}{events}{}", story.history());
    }
}
