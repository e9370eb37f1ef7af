//! Takes the scaler's place, and keeps the reports that it is sent.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use meshscale_report::{InvalidReport, Reply, Report};

use crate::http;
use crate::process::{Task, eventually, free_port};

#[derive(Clone)]
pub enum Answer {
    With(StatusCode, Vec<u8>),
    Never,
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self::With(StatusCode::OK, reply.to_bytes())
    }
}

struct Inbox {
    answer: Answer,
    bodies: Vec<Bytes>,
}

pub struct Collector {
    pub port: u16,
    inbox: Arc<Mutex<Inbox>>,
    _server: Task,
}

impl Collector {
    pub async fn start() -> Result<Self> {
        Self::start_on(free_port()?).await
    }

    pub async fn start_on(port: u16) -> Result<Self> {
        let inbox = Arc::new(Mutex::new(Inbox { answer: Reply::default().into(), bodies: Vec::new() }));
        let router =
            axum::Router::new().route("/v1/report", axum::routing::post(receive)).with_state(inbox.clone());
        Ok(Self { port, inbox, _server: Task::spawn(http::listen(port, router).await?) })
    }

    pub fn answer(&self, answer: impl Into<Answer>) {
        self.inbox.lock().expect("no holder panics").answer = answer.into();
    }

    /// Every report so far. One that the scaler would refuse is an error.
    pub fn reports(&self) -> Result<Vec<Report>, InvalidReport> {
        self.inbox
            .lock()
            .expect("no holder panics")
            .bodies
            .iter()
            .map(|body| Report::from_bytes(body))
            .collect()
    }

    /// Waits for `count` more reports, and returns them.
    pub async fn next_reports(&self, count: usize) -> Result<Vec<Report>> {
        let seen = self.reports()?.len();
        eventually("reports", async || Ok(self.reports()?.get(seen..seen + count).map(<[_]>::to_vec))).await
    }

    /// The sum of every report so far, with what is open taken from the last.
    pub fn total(&self) -> Result<Report> {
        let mut total = Report::default();
        self.reports()?.into_iter().for_each(|report| total.add_later(report));
        Ok(total)
    }

    /// Waits until the total meets a condition.
    pub async fn total_when(&self, what: &str, holds: impl Fn(&Report) -> bool) -> Result<Report> {
        let outcome = eventually(what, async || Ok(Some(self.total()?).filter(&holds))).await;
        outcome.map_err(|error| error.context(format!("the total is {:?}", self.total())))
    }
}

async fn receive(State(inbox): State<Arc<Mutex<Inbox>>>, body: Bytes) -> (StatusCode, Vec<u8>) {
    let answer = {
        let mut inbox = inbox.lock().expect("no holder panics");
        inbox.bodies.push(body);
        inbox.answer.clone()
    };
    match answer {
        Answer::With(status, body) => (status, body),
        Answer::Never => std::future::pending().await,
    }
}
