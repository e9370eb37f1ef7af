//! Under any mix of faults, and with the scaler killed at any moment: healthy pods that are overloaded grow,
//! no limit is lost, and every hold ends or becomes a finding.

use std::ops::Range;
use std::time::Duration;

use meshscale_core::{
    Cluster, Decision, Engine, Finding, Hold, Mode, Pause, PodState, Policy, Settings, Slo, Time, Workload,
    WorkloadId,
};
use proptest::test_runner::RngSeed;
use proptest::{collection::vec, prelude::*};
use rand::SeedableRng;
use rand_pcg::Pcg64;

use crate::pods::{CAPACITY, Faults, Pods};

const START: u64 = 1_800_000_000;
const SECONDS: u64 = 2_400;
const MAX_REPLICAS: u32 = 60;
const HOLD_WARNING_AFTER: u64 = 200;
/// As in the live scaler. A kill loses what came after the last save.
const SAVE_INTERVAL: u64 = 30;
/// An overload is grown within this many seconds in a row of a running scaler.
const GROWS_WITHIN: u64 = 90;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    OldPodCrashes,
    PodIsUnready,
    PodIsSilent,
    NewPodsCrash,
    StuckRollout,
    CallerCrashes,
    BrokenPolicy,
    UnseenWork,
    MetricsApiIsDown,
    NoEvictionAllowed,
    ShrinkingIsPaused,
}

#[derive(Clone, Debug)]
struct Plan {
    seed: u64,
    faults: Vec<(Fault, Range<u64>)>,
    /// While the load is five times the usual.
    surge: Range<u64>,
    /// While the scaler is down.
    outages: Vec<Range<u64>>,
    /// When someone adds ten replicas.
    by_hand: Option<u64>,
}

fn span(lengths: Range<u64>) -> impl Strategy<Value = Range<u64>> {
    (60..SECONDS / 2, lengths).prop_map(|(start, length)| start..start + length)
}

fn plan() -> impl Strategy<Value = Plan> {
    use Fault::*;
    let kinds = prop::sample::select(
        &[
            OldPodCrashes,
            PodIsUnready,
            PodIsSilent,
            NewPodsCrash,
            StuckRollout,
            CallerCrashes,
            BrokenPolicy,
            UnseenWork,
            MetricsApiIsDown,
            NoEvictionAllowed,
            ShrinkingIsPaused,
        ][..],
    );
    let outage = (40..SECONDS, 1..40u64).prop_map(|(start, length)| start..start + length);
    let by_hand = prop::option::weighted(0.2, 60..SECONDS);
    (any::<u64>(), vec((kinds, span(30..SECONDS)), 1..6), span(200..500), vec(outage, 0..6), by_hand)
        .prop_map(|(seed, faults, surge, outages, by_hand)| Plan { seed, faults, surge, outages, by_hand })
}

/// One second of `web`.
struct Second {
    replicas: u32,
    /// Its Ready pods are offered well over what they can serve.
    is_overloaded: bool,
    /// Absent while the scaler is down.
    decision: Option<Decision>,
}

impl Plan {
    fn has(&self, fault: Fault, second: u64) -> bool {
        self.faults.iter().any(|(kind, span)| *kind == fault && span.contains(&second))
    }

    /// `web` has an SLO, and takes a third of its usual load from `caller`, which is not managed.
    fn run(&self) -> Vec<Second> {
        let [web, caller] = ["web", "caller"].map(|name| WorkloadId::deployment("shop", name));
        let policy = Policy {
            slos: vec![Slo { percentile: 90.0, latency: Duration::from_secs(1) }],
            mode: Mode::Auto,
            opted_in_itself: true,
            max_replicas: Some(MAX_REPLICAS),
            ..Policy::default()
        };
        let mut cluster = Cluster::default();
        cluster.workloads.insert(web.clone(), Workload::new(4, policy));
        cluster.workloads.insert(caller.clone(), Workload::new(1, Policy::default()));
        cluster.services.insert("web".into(), vec![web.clone()]);
        let settings =
            Settings { hold_warning_after: Duration::from_secs(HOLD_WARNING_AFTER), ..Settings::default() };
        let (mut engine, mut saved) = (Engine::new(settings.clone()), Vec::new());
        let (mut of_web, mut of_caller, mut random) =
            (Pods::default(), Pods::default(), Pcg64::seed_from_u64(self.seed));

        let second = |second: u64| {
            let (clock, now) = (START + second, Time::from_secs(START + second));
            let has = |fault| self.has(fault, second);
            let faults = Faults { oldest_crashes: has(Fault::CallerCrashes), ..Faults::default() };
            of_caller.tend(clock, faults, cluster.workloads.get_mut(&caller).unwrap());
            let from_caller = of_caller.serve(clock, 6.0, Some("web"), faults, &mut random);

            let workload = cluster.workloads.get_mut(&web).unwrap();
            workload.replicas += if self.by_hand == Some(second) { 10 } else { 0 };
            workload.scaler_set_replicas &= self.by_hand != Some(second);
            let faults = self.describe(second, workload);
            of_web.tend(clock, faults, workload);
            let rate =
                if self.surge.contains(&second) { 84.0 } else { 12.0 } + 6.0 * from_caller.len() as f64;
            let from_web = of_web.serve(clock, rate, None, faults, &mut random);
            let (replicas, ready) = (workload.replicas, f64::from(workload.count(PodState::Ready)));
            let cores = if has(Fault::UnseenWork) { 2.0 * ready } else { ready.min(rate / CAPACITY) };
            workload.cores_used = (!has(Fault::MetricsApiIsDown)).then_some(cores);
            let is_overloaded = !from_web.is_empty() && rate > 1.2 * CAPACITY * ready;

            if self.outages.iter().any(|outage| outage.contains(&second)) {
                engine = Engine::restore(settings.clone(), serde_json::from_slice(&saved).unwrap());
                return Second { replicas, is_overloaded, decision: None };
            }
            for (id, reports) in [(&caller, from_caller), (&web, from_web)] {
                reports.into_iter().for_each(|report| engine.ingest(now, id, report).unwrap());
            }
            let decision = engine.decide(now, &cluster).into_iter().find(|it| it.workload == web).unwrap();
            if let Some(count) = decision.change() {
                let workload = cluster.workloads.get_mut(&web).unwrap();
                (workload.replicas, workload.scaler_set_replicas) = (count, true);
                engine.applied(now, &web, count);
            }
            if second.is_multiple_of(SAVE_INTERVAL) {
                saved = serde_json::to_vec(&engine.checkpoint()).unwrap();
            }
            Second { replicas, is_overloaded, decision: Some(decision) }
        };
        (0..SECONDS).map(second).collect()
    }

    fn describe(&self, second: u64, workload: &mut Workload) -> Faults {
        let has = |fault| self.has(fault, second);
        workload.policy_is_broken = has(Fault::BrokenPolicy);
        workload.pause = has(Fault::ShrinkingIsPaused).then_some(Pause::Shrinking);
        workload.disruption_floor = if has(Fault::NoEvictionAllowed) { workload.replicas + 1 } else { 0 };
        Faults {
            oldest_crashes: has(Fault::OldPodCrashes),
            oldest_is_unready: has(Fault::PodIsUnready),
            oldest_is_silent: has(Fault::PodIsSilent),
            new_ones_crash: has(Fault::NewPodsCrash),
            rollout_is_stuck: has(Fault::StuckRollout),
        }
    }
}

fn is_warned_of(decision: &Decision) -> bool {
    decision.findings.iter().any(|finding| matches!(finding, Finding::LongHold { .. }))
}

/// While new pods crash, growth cannot help, and it is enough that the crashes are reported.
fn check_growth(plan: &Plan, seconds: &[Second]) -> Result<(), TestCaseError> {
    let mut waited = 0;
    for (Second { replicas, is_overloaded, decision }, second) in seconds.iter().zip(0..) {
        let Some(decision) = decision.as_ref().filter(|_| *is_overloaded && *replicas < MAX_REPLICAS) else {
            waited = 0;
            continue;
        };
        let crashes_are_told = plan.has(Fault::NewPodsCrash, second)
            && decision.findings.iter().any(|finding| matches!(finding, Finding::Crashing { pods: 3.. }));
        waited = if decision.target > *replicas || crashes_are_told { 0 } else { waited + 1 };
        prop_assert!(waited <= GROWS_WITHIN, "overloaded and not grown at {second}s: {decision}");
    }
    Ok(())
}

/// A restart sets a hold's age back to the last save, and no further.
fn check_holds(plan: &Plan, seconds: &[Second]) -> Result<(), TestCaseError> {
    let (mut held, mut last) = (0u64, None);
    for (Second { decision, .. }, second) in seconds.iter().zip(0..) {
        if plan.outages.iter().any(|outage| outage.start == second) {
            held = held.saturating_sub(SAVE_INTERVAL);
        }
        let Some(decision) = decision else { continue };
        let gap = decision.hold.as_ref().map(|_| (decision.replicas, decision.target > decision.wanted));
        held = if std::mem::replace(&mut last, gap) == gap && gap.is_some() { held + 1 } else { 0 };
        let is_chosen = decision.target > decision.wanted && decision.target <= floor(plan, seconds, second);
        held *= u64::from(!is_chosen);
        prop_assert!(held <= HOLD_WARNING_AFTER || is_warned_of(decision), "silent at {second}s: {decision}");
    }
    Ok(())
}

/// What its owner has asked for.
fn floor(plan: &Plan, seconds: &[Second], second: u64) -> u32 {
    let by_hand = plan.by_hand.filter(|&at| at <= second);
    by_hand.map_or(Policy::DEFAULT_MIN_REPLICAS, |at| seconds[at as usize].replicas)
}

fn check_limits(plan: &Plan, seconds: &[Second]) -> Result<(), TestCaseError> {
    // Since when a hold for unseen work has been shown, while the work goes on.
    let mut unseen_since = None;
    for (Second { decision, .. }, second) in seconds.iter().zip(0..) {
        unseen_since = unseen_since.filter(|_| plan.has(Fault::UnseenWork, second));
        let Some(decision) = decision else {
            unseen_since = unseen_since.filter(|since| second > since + SAVE_INTERVAL);
            continue;
        };
        if decision.hold == Some(Hold::UnseenWork) && plan.has(Fault::UnseenWork, second) {
            unseen_since.get_or_insert(second);
        }
        prop_assert!(decision.target >= floor(plan, seconds, second), "at {second}s: {decision}");
        let may_shrink = unseen_since.is_none();
        prop_assert!(may_shrink || decision.target >= decision.replicas, "at {second}s: {decision}");
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_overload_grows_no_limit_is_lost_and_no_hold_is_silent(plan in plan()) {
        let seconds = plan.run();
        check_growth(&plan, &seconds)?;
        check_holds(&plan, &seconds)?;
        check_limits(&plan, &seconds)?;
    }
}

/// The property would also hold if no fault ever held anything.
#[test]
fn each_fault_that_outlasts_a_surge_is_warned_of_and_a_restart_does_not_start_its_time_again() {
    use Fault::*;
    for fault in [PodIsSilent, StuckRollout, CallerCrashes, BrokenPolicy, UnseenWork, NoEvictionAllowed] {
        let mut plan = Plan {
            seed: 1,
            faults: vec![(fault, 100..SECONDS), (MetricsApiIsDown, 400..SECONDS)],
            surge: 200..400,
            outages: Vec::new(),
            by_hand: None,
        };
        let first_warning = |plan: &Plan, from: u64| {
            let seconds = plan.run();
            assert!(seconds[200..400].iter().any(|it| it.is_overloaded) && !seconds[399].is_overloaded);
            (from..SECONDS)
                .find(|&second| seconds[second as usize].decision.as_ref().is_some_and(is_warned_of))
        };
        let first = first_warning(&plan, 400).unwrap_or_else(|| panic!("{fault:?} is never warned of"));
        let restart = first + HOLD_WARNING_AFTER;
        plan.outages.push(restart..restart + 10);
        let again = first_warning(&plan, restart);
        assert!(again.is_some_and(|at| at < restart + HOLD_WARNING_AFTER), "{fault:?}: {first}s, {again:?}");
    }
}

#[test]
fn growth_stops_while_new_pods_crash_and_is_tried_again() {
    let faults = vec![(Fault::NewPodsCrash, 60..SECONDS)];
    let seconds = Plan { seed: 1, faults, surge: 200..SECONDS, outages: Vec::new(), by_hand: None }.run();
    let is_held = |it: &Second| it.decision.as_ref().is_some_and(|it| it.hold == Some(Hold::PodsCrash));
    let first = seconds.iter().position(is_held).expect("growth went on");
    assert!(!seconds[first..first + 400].iter().all(is_held));
    assert!(seconds[first + 400].replicas > seconds[first].replicas);
}
