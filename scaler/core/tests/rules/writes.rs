//! A write's answer and its echo in the cluster's view, in each order.

use meshscale_core::{Decision, Hold, Time, WriteOutcome, Writes};

use crate::mesh::{Mesh, SETTLED, front};

/// `front` has two pods and a new floor of five. Nothing is written unless the story says so.
struct Story {
    mesh: Mesh,
    writes: Writes,
    /// When each write was sent.
    sent: Vec<Time>,
}

impl Story {
    fn new() -> Self {
        let mut mesh = Mesh::new("shop");
        mesh.run(SETTLED).workload(&front()).policy.min_replicas = Some(5);
        let mut story = Self { mesh, writes: Writes::default(), sent: Vec::new() };
        story.run(1);
        story
    }

    fn run(&mut self, seconds: u64) -> &Decision {
        let mesh = &mut self.mesh;
        for _ in 0..seconds {
            mesh.second += 1;
            let now = Time::from_secs(mesh.second);
            mesh.reports().into_iter().for_each(|(id, report)| mesh.engine.ingest(now, &id, report).unwrap());
            let mut view = mesh.cluster.clone();
            self.writes.reconcile(now, &mut mesh.engine, &mut view);
            mesh.decisions = mesh.engine.decide(now, &view);
            self.sent.extend(self.writes.begin(now, &view, mesh.decision(&front())).map(|_| now));
        }
        mesh.decision(&front())
    }

    fn answer(&mut self, outcome: WriteOutcome) {
        let (now, began) = (Time::from_secs(self.mesh.second), self.sent[self.sent.len() - 1]);
        self.writes.end(now, &mut self.mesh.engine, &front(), began, outcome);
    }

    /// The view shows this count, and the floor that called for five is lifted.
    fn hold_after_showing(&mut self, replicas: u32) -> Option<Hold> {
        let workload = self.mesh.workload(&front());
        (workload.replicas, workload.policy.min_replicas) = (replicas, None);
        workload.generation += 1;
        self.run(2).hold.clone().filter(|hold| *hold == Hold::ScaledUpByHand)
    }
}

#[test]
fn a_write_is_sent_once_and_known_as_its_own_however_late_its_answer_or_its_echo() {
    for answer in [Some(WriteOutcome::Written), Some(WriteOutcome::Failed), None] {
        for lag in [1, 40, 300] {
            let mut story = Story::new();
            answer.into_iter().for_each(|outcome| story.answer(outcome));
            let replicas = story.run(lag).replicas;
            if answer == Some(WriteOutcome::Written) && lag < 90 {
                assert_eq!((replicas, story.sent.len()), (5, 1));
            }
            story.mesh.workload(&front()).policy.min_replicas = None;
            story.run(lag);
            assert_eq!(story.hold_after_showing(5), None, "{answer:?}, shown after twice {lag} s");
        }
    }
    let mut story = Story::new();
    story.answer(WriteOutcome::Superseded);
    assert_eq!(story.hold_after_showing(6), Some(Hold::ScaledUpByHand));
}

#[test]
fn an_altered_write_is_known_as_its_own_whether_its_answer_comes_first_last_or_never() {
    let mut story = Story::new();
    story.answer(WriteOutcome::Altered(9));
    assert_eq!(story.run(1).replicas, 9);
    assert_eq!(story.hold_after_showing(9), None);

    let mut story = Story::new();
    assert_eq!(story.hold_after_showing(9), None);
    story.answer(WriteOutcome::Altered(9));
    assert_eq!(story.hold_after_showing(9), None);

    let mut story = Story::new();
    story.answer(WriteOutcome::Failed);
    story.mesh.workload(&front()).scaler_set_replicas = true;
    assert_eq!(story.hold_after_showing(9), None);
}

#[test]
fn a_write_that_keeps_failing_or_changes_nothing_backs_off() {
    for is_answered in [false, true] {
        let mut story = Story::new();
        let unchanged = WriteOutcome::Altered(story.mesh.workload(&front()).replicas);
        for _ in 0..70 {
            story.answer(if is_answered { unchanged } else { WriteOutcome::Failed });
            story.run(1);
        }
        let gaps: Vec<_> = story.sent.windows(2).map(|pair| pair[1].since(pair[0]).as_secs()).collect();
        assert_eq!(gaps, [1, 1, 3, 7, 15, 16, 16]);
    }
}
