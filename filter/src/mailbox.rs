//! Where each VM leaves its counts for the sender. A mailbox has one writer and one reader, so workers
//! never contend, and counts that nobody collects are merged, so it never grows.

use meshscale_report::{Micros, Report, WorkerMark, limits};

use crate::host::Shared;

/// A VM silent for this long is not waited for, and a new VM may take its place.
const PRESUMED_DEAD: Micros = 5_000_000;
/// The reader writes once a round, so a second attempt meets no rival.
const ATTEMPTS: usize = 2;

#[derive(prost::Message)]
struct Mailbox {
    #[prost(uint64, tag = "1")]
    sequence: u64,
    /// The start of the round in which it was last filled.
    #[prost(uint64, tag = "2")]
    round: Micros,
    #[prost(bool, tag = "3")]
    is_owned: bool,
    #[prost(message, optional, tag = "4")]
    counts: Option<Report>,
}

impl Mailbox {
    fn open(worker: u32) -> Option<Shared<Self>> {
        Shared::read(format!("meshscale.mailbox.{worker}"))
    }

    fn all() -> impl Iterator<Item = (u32, Shared<Self>)> {
        (0..limits::WORKERS as u32)
            .map_while(|worker| Some((worker, Self::open(worker).filter(Shared::exists)?)))
    }

    fn is_alive(&self, round: Micros) -> bool {
        self.is_owned && self.round.abs_diff(round) < PRESUMED_DEAD
    }

    fn add(&mut self, round: Micros, counts: &Report) {
        self.sequence = self.sequence.saturating_add(1);
        self.round = round;
        self.counts.get_or_insert_default().add_later(counts.clone());
    }
}

/// Takes the first mailbox that has no living owner.
pub fn claim(round: Micros) -> Option<u32> {
    (0..limits::WORKERS as u32).map_while(|worker| Some((worker, Mailbox::open(worker)?))).find_map(
        |(worker, mut mailbox)| {
            let is_free = !mailbox.value.is_alive(round);
            (mailbox.value.is_owned, mailbox.value.round) = (true, round);
            (is_free && mailbox.write()).then_some(worker)
        },
    )
}

/// Leaves counts for the sender. A VM that is not staying gives its mailbox up, so that it is not missed.
pub fn deposit(worker: u32, round: Micros, counts: &Report, is_staying: bool) {
    for _ in 0..ATTEMPTS {
        let Some(mut mailbox) = Mailbox::open(worker) else { continue };
        mailbox.value.add(round, counts);
        mailbox.value.is_owned = is_staying;
        if mailbox.write() {
            return;
        }
    }
}

/// Whether a living VM has yet to deposit in this round.
pub fn is_any_late(round: Micros) -> bool {
    Mailbox::all().any(|(_, mailbox)| {
        mailbox.value.is_alive(round) && (mailbox.value.round < round || mailbox.value.counts.is_none())
    })
}

/// Empties every mailbox into one report. Counts that arrive meanwhile stay for the next.
pub fn collect() -> Report {
    let mut report = Report { version: Report::VERSION, ..Report::default() };
    for (worker, mut mailbox) in Mailbox::all() {
        if let Some(counts) = mailbox.value.counts.take()
            && mailbox.write()
        {
            report.add_worker(counts);
        }
        if mailbox.value.is_owned {
            report.workers.push(WorkerMark { worker, sequence: mailbox.value.sequence });
        }
    }
    report
}
