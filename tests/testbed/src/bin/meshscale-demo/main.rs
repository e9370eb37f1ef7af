//! `make demo`: raises and lowers the load on a local mesh, and shows the scaler following it.

mod screen;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use meshscale_testbed::application::{self, Service};
use meshscale_testbed::load::{Load, percentile};
use meshscale_testbed::process::until_interrupted;
use meshscale_testbed::{LocalMesh, Scaler, tools};

use screen::Screen;

const SLO: Duration = Duration::from_millis(250);
const CALM_RATE: f64 = 30.0;
const SURGE_RATE: f64 = 200.0;
const STEP: Duration = Duration::from_secs(2);
const CALM_TIME: Duration = Duration::from_secs(20);
const LONGEST_SURGE: Duration = Duration::from_secs(70);
/// The SLO is back once it has held for this many steps in a row.
const STEPS_IN_SLO: usize = 8;
const TIME_LIMIT: Duration = Duration::from_secs(230);

#[derive(Parser)]
struct Arguments {
    /// Leave the mesh up afterwards, until Ctrl-C.
    #[arg(long)]
    keep: bool,
}

fn services() -> [Service; 3] {
    application::demo(SLO)
}

/// One step of the run. Latency is the client's own, and counts are the API server's.
#[derive(Default)]
struct Moment {
    at: Duration,
    rate: f64,
    p90: Option<Duration>,
    requests: usize,
    failed: usize,
    replicas: Vec<u32>,
    ready: Vec<usize>,
}

impl Moment {
    fn is_in_slo(&self) -> bool {
        self.p90.is_some_and(|p90| p90 < SLO) && self.failed == 0
    }
}

struct Demo {
    load: Load,
    scaler: Scaler,
    mesh: LocalMesh,
    screen: Screen,
    deadline: Instant,
    began: Instant,
    moments: Vec<Moment>,
}

impl Demo {
    async fn start() -> Result<Self> {
        let deadline = Instant::now() + TIME_LIMIT;
        println!("Starting Kubernetes, and an Envoy with the filter for each pod...");
        let mesh = LocalMesh::start(&services(), &application::DEMO_ANNOTATIONS).await?;
        let scaler = mesh.start_scaler(&[]).await?;
        let load = mesh.load("front", CALM_RATE);
        Ok(Self {
            load,
            scaler,
            mesh,
            screen: Screen::open(),
            deadline,
            began: Instant::now(),
            moments: Vec::new(),
        })
    }

    /// Holds a rate until `is_done` says so of the phase's moments, and returns the index of its first.
    async fn phase(&mut self, title: &str, rate: f64, is_done: impl Fn(&[Moment]) -> bool) -> Result<usize> {
        self.screen.phase(title, rate);
        self.load.set_rate(rate);
        let first = self.moments.len();
        loop {
            self.step().await?;
            if is_done(&self.moments[first..]) || Instant::now() > self.deadline {
                return Ok(first);
            }
        }
    }

    async fn step(&mut self) -> Result<()> {
        let previous = self.moments.last().map_or(Duration::ZERO, |moment| moment.at);
        tokio::time::sleep_until((self.began + STEP * (self.moments.len() as u32 + 1)).into()).await;
        self.scaler.process.check_running()?;
        let (samples, at) = (self.load.take(), self.began.elapsed());
        let mut moment = Moment {
            at,
            rate: samples.len() as f64 / (at - previous).as_secs_f64(),
            p90: percentile(samples.iter().map(|sample| sample.latency), 0.9),
            requests: samples.len(),
            failed: samples.iter().filter(|sample| !sample.is_ok).count(),
            replicas: Vec::new(),
            ready: Vec::new(),
        };
        for service in services() {
            moment.replicas.push(self.mesh.replicas(&service.name).await?);
            moment.ready.push(self.mesh.proxies(&service.name)?.len());
        }
        self.screen.events(self.mesh.scaler_events().await?);
        self.screen.moment(&moment);
        self.moments.push(moment);
        Ok(())
    }

    /// Returns whether the Deployments grew, the SLO came back, and they shrank again.
    async fn run(&mut self) -> Result<bool> {
        self.phase("Calm", CALM_RATE, |moments| lasted(moments) >= CALM_TIME).await?;
        let is_over = |moments: &[Moment]| recovery(moments).is_some() || lasted(moments) >= LONGEST_SURGE;
        let surge = self.phase("Surge", SURGE_RATE, is_over).await?;
        let recovery = recovery(&self.moments[surge..]);
        let [before, after] =
            [surge - 1, self.moments.len() - 1].map(|index| self.moments[index].replicas.clone());
        let has_shrunk = |moment: &Moment| moment.replicas.iter().zip(&after).all(|(now, then)| now < then);
        let is_settled = |moments: &[Moment]| {
            moments.iter().rev().take_while(|moment| has_shrunk(moment) && moment.is_in_slo()).count()
                >= STEPS_IN_SLO
        };
        self.phase("Calm again", CALM_RATE, is_settled).await?;

        let last = &self.moments[self.moments.len() - 1];
        let checks = [
            (
                before.iter().zip(&after).all(|(then, now)| now > then),
                format!("Deployments grew: {}", screen::changes(&before, &after)),
            ),
            (
                recovery.is_some(),
                recovery.map_or("The SLO came back: never".into(), |time| {
                    format!("The SLO came back: {} s after the surge began", time.as_secs())
                }),
            ),
            (has_shrunk(last), format!("Deployments shrank: {}", screen::changes(&after, &last.replicas))),
        ];
        screen::summary(&checks, &self.moments);
        Ok(checks.iter().all(|(holds, _)| *holds))
    }

    fn say_how_to_look(&self) -> Result<()> {
        println!("\nThe dashboard is at http://127.0.0.1:{}/\nIn another terminal:\n", self.scaler.http_port);
        println!("  export KUBECONFIG={}", self.mesh.control_plane.kubeconfig().display());
        println!("  {} get deployments,pods,events", tools::kubernetes("kubectl")?.canonicalize()?.display());
        println!("  target/debug/meshscale status");
        println!("  curl -i -H 'Host: front' http://127.0.0.1:{}/", self.mesh.gateway_port);
        Ok(())
    }

    async fn stay_up(&mut self) -> Result<()> {
        println!("\nThe mesh stays up, at {CALM_RATE} requests a second, until Ctrl-C.");
        self.say_how_to_look()?;
        println!();
        loop {
            tokio::time::sleep(STEP).await;
            self.load.take();
            self.screen.events(self.mesh.scaler_events().await?);
        }
    }
}

fn lasted(moments: &[Moment]) -> Duration {
    STEP * moments.len() as u32
}

/// How long the SLO took to come back, if it has held since.
fn recovery(moments: &[Moment]) -> Option<Duration> {
    let held = moments.iter().rev().take_while(|moment| moment.is_in_slo()).count();
    (held >= STEPS_IN_SLO).then(|| lasted(&moments[held..]))
}

async fn demonstrate(keep: bool) -> Result<ExitCode> {
    let mut demo = Demo::start().await?;
    demo.say_how_to_look()?;
    let has_passed = demo.run().await?;
    if keep {
        demo.stay_up().await?;
    }
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    until_interrupted(demonstrate(Arguments::parse().keep)).await
}
