use std::collections::VecDeque;
use std::time::Duration;

use meshscale_core::policy::parse_slos;
use meshscale_core::{
    Cluster, Decision, Engine, Expendable, Mode, Pod, PodState, Policy, Settings, Time, Workload, WorkloadId,
};
use meshscale_report::{LocalGauges, OpenRequest, Outcome, Recorder, Report};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::Snapshot;

/// Written by version 0.1.0 after [`Story::until_the_restart`]. Keep it: later versions must read it.
/// To add a later version's, run these tests with `MESHSCALE_WRITE_CHECKPOINT` naming the new file.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checkpoint-v1.bin");
const PODS: usize = 4;
const STARTUP: Duration = Duration::from_secs(17);

/// One service, whose pods each work on one request at a time and can serve 100 a second.
#[derive(Clone)]
struct Story {
    second: u64,
    cluster: Cluster,
    random: Pcg64,
}

impl Story {
    fn id() -> WorkloadId {
        WorkloadId::deployment("shop", "cart")
    }

    fn until_the_restart() -> (Self, Engine) {
        let slos = parse_slos("p90 < 100ms").unwrap();
        let policy = Policy { slos, mode: Mode::Auto, opted_in_itself: true, ..Policy::default() };
        let (second, mut workload) = (1_800_000_000, Workload::new(PODS as u32, policy));
        let created = Time::from_secs(second);
        let pod = |index| Pod {
            name: format!("cart-{index}").into(),
            revision: "".into(),
            state: PodState::Ready,
            created,
            ready_since: Some(created + STARTUP),
            size: None,
        };
        workload.pods = (0..PODS).map(pod).collect();
        let cluster = Cluster { workloads: [(Self::id(), workload)].into(), ..Cluster::default() };
        let mut story = Self { second: second + STARTUP.as_secs(), cluster, random: Pcg64::seed_from_u64(1) };
        let mut engine = Engine::new(Settings::default());
        story.run(&mut engine, 600, 55.0);
        (story, engine)
    }

    /// Returns the last decision. None is applied.
    fn run(&mut self, engine: &mut Engine, seconds: usize, rate_per_pod: f64) -> Decision {
        let mut pods: [Queue; PODS] = Default::default();
        let rounds = (0..seconds).map(|_| {
            self.second += 1;
            let now = Time::from_secs(self.second);
            for (index, queue) in pods.iter_mut().enumerate() {
                let counts = queue.serve_until(now.0, rate_per_pod, &mut self.random);
                let (namespace, pod) = ("shop".into(), format!("cart-{index}"));
                let report =
                    Report { namespace, pod, sequence: self.second, interval_micros: 1_000_000, ..counts };
                engine.ingest(now, &Self::id(), report).unwrap();
            }
            engine.decide(now, &self.cluster).remove(0)
        });
        rounds.reduce(|_, later| later).unwrap()
    }
}

#[derive(Default)]
struct Queue {
    recorder: Recorder,
    gauges: LocalGauges,
    /// With the time at which each will end.
    open: VecDeque<(u64, OpenRequest)>,
}

impl Queue {
    fn serve_until(&mut self, end: u64, rate: f64, random: &mut Pcg64) -> Report {
        let mut now = end - 1_000_000;
        while now < end {
            now = end.min(now + (-random.random_range(1e-9..1.0f64).ln() * 1e6 / rate) as u64);
            while let Some((ended, request)) = self.open.pop_front_if(|(ends, _)| *ends <= now) {
                self.recorder.request_ended(&mut self.gauges, ended, request, Outcome::Success);
            }
            if now < end {
                let ends =
                    self.open.back().map_or(now, |(ends, _)| *ends) + random.random_range(2_000..18_000);
                self.open.push_back((ends, self.recorder.request_began(&mut self.gauges, now)));
            }
        }
        self.recorder.flush()
    }
}

fn assert_resumes_as_if_never_stopped(bytes: &[u8]) {
    let (mut story, mut unbroken) = Story::until_the_restart();
    let Snapshot { engine, valid_policies, .. } = Snapshot::from_bytes(bytes).unwrap();
    assert_eq!(valid_policies[&Story::id()], story.cluster.workloads[&Story::id()].policy);
    let (mut resumed, mut twin) = (Engine::restore(Settings::default(), engine), story.clone());

    // Before any report, all that it knows is from the checkpoint.
    let at_once = resumed.decide(Time::from_secs(story.second), &story.cluster).remove(0);
    let capacity = at_once.evidence.capacity_per_pod.unwrap();
    assert!((90.0..110.0).contains(&capacity), "{capacity}");
    assert_eq!((at_once.evidence.workers, at_once.target), (Some(1), PODS as u32));

    for (seconds, rate, is_window_full) in [(20, 55.0, false), (20, 92.0, false), (300, 20.0, true)] {
        let (right, got) = (story.run(&mut unbroken, seconds, rate), twin.run(&mut resumed, seconds, rate));
        let target = if is_window_full { right.target } else { right.target.max(PODS as u32) };
        let numbers = (got.wanted, got.target, got.evidence.startup);
        assert_eq!(numbers, (right.wanted, target, Some(STARTUP.as_secs_f64())), "{got}\n{right}");
    }
}

#[test]
fn a_checkpoint_restores_to_the_same_decisions() {
    let (story, engine) = Story::until_the_restart();
    let valid_policies = [(Story::id(), story.cluster.workloads[&Story::id()].policy.clone())].into();
    let bytes = Snapshot {
        engine: engine.checkpoint(),
        valid_policies,
        originals: Default::default(),
        removals: Default::default(),
    }
    .to_bytes()
    .unwrap();
    if let Some(path) = std::env::var_os("MESHSCALE_WRITE_CHECKPOINT") {
        std::fs::write(path, &bytes).unwrap();
    }
    assert_resumes_as_if_never_stopped(&bytes);
}

#[test]
fn so_does_one_from_the_first_version() {
    assert_resumes_as_if_never_stopped(&std::fs::read(FIXTURE).unwrap());
}

#[test]
fn no_damage_goes_unnoticed() {
    let fixture = std::fs::read(FIXTURE).unwrap();
    // Past the version and gzip's header, whose time stamp nothing reads.
    for index in (14..fixture.len()).step_by(fixture.len() / 50) {
        let mut damaged = fixture.clone();
        damaged[index] ^= 0x10;
        assert!(
            Snapshot::from_bytes(&damaged).is_err() && Snapshot::from_bytes(&fixture[..index]).is_err(),
            "{index}"
        );
    }
}

#[test]
fn one_that_is_too_large_gives_up_old_history_first_and_never_a_policy_or_a_hold() {
    const COPIES: usize = 8;
    let (mut story, mut engine) = Story::until_the_restart();
    let mut random = Pcg64::seed_from_u64(2);
    // A week of load, with one round in each five minutes.
    for _ in 0..7 * 24 * 12 {
        story.second += 299;
        story.run(&mut engine, 1, random.random_range(5.0..40.0));
    }
    story.cluster.workloads.get_mut(&Story::id()).unwrap().replicas = 30;
    assert_eq!(story.run(&mut engine, 1, 20.0).replicas, 30);

    let ids: Vec<_> =
        (0..COPIES).map(|copy| WorkloadId::deployment("shop", &format!("cart-{copy}"))).collect();
    let mut checkpoint = engine.checkpoint();
    let (_, saved) = checkpoint.workloads.remove(0);
    checkpoint.workloads = ids.iter().map(|id| (id.clone(), saved.clone())).collect();
    let policy = &story.cluster.workloads[&Story::id()].policy;
    let valid_policies = ids.iter().map(|id| (id.clone(), policy.clone())).collect();
    let mut snapshot = Snapshot {
        engine: checkpoint,
        valid_policies,
        originals: Default::default(),
        removals: Default::default(),
    };
    let holds = |snapshot: &Snapshot| -> Vec<_> {
        let guard = |(_, saved): &(_, _)| serde_json::to_value(saved).unwrap()["guard"].take();
        snapshot.engine.workloads.iter().map(guard).collect()
    };
    let (holds_before, whole) = (holds(&snapshot), snapshot.to_bytes().unwrap().len());
    assert!(holds_before[0].to_string().contains("[30,"), "no hold to keep: {}", holds_before[0]);

    for (limit, expected) in
        [(whole, None), (whole * 9 / 10, Some(Expendable::OldLoadHistory)), (1_500, Some(Expendable::Models))]
    {
        let (bytes, given_up) = snapshot.fit_in(limit).unwrap();
        let read = Snapshot::from_bytes(&bytes).unwrap();
        assert_eq!((given_up, bytes.len() <= limit), (expected, true));
        assert_eq!((&read.valid_policies, &holds(&read)), (&snapshot.valid_policies, &holds_before));
        if expected == Some(Expendable::OldLoadHistory) {
            let engine = Engine::restore(Settings::default(), read.engine);
            let [first, last] = [0, COPIES - 1].map(|copy| engine.outside_load(&ids[copy]).len());
            assert!(0 < first && first < last, "{first} and {last} points of history");
        }
    }
    assert!(snapshot.fit_in(100).unwrap_err().to_string().contains("split the mesh"));
}
