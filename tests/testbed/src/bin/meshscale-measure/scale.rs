//! The packaged scaler's cost, over HTTP and against a real API server. The pods are only objects, and
//! their reports are made by the filter's recorder.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use meshscale_report::Report;
use meshscale_testbed::application::Service;
use meshscale_testbed::http::{Client, SIDECAR_ADDRESS, connect};
use meshscale_testbed::load::percentile;
use meshscale_testbed::process::{Process, free_port, peak_mebibytes, scratch_folder};
use meshscale_testbed::{ControlPlane, crowd, tools};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

const PODS_PER_SERVICE: usize = 10;
/// Each application is a chain of this many services, with an SLO on the first.
const CHAIN: usize = 10;
const SERVICES_PER_CONNECTION: usize = 5;
const WARM_UP: Duration = Duration::from_secs(40);
const MEASURED: Duration = Duration::from_secs(60);
/// Linux counts a process's CPU time in these.
const TICKS_PER_SECOND: f64 = 100.0;

pub async fn measure() -> Result<bool> {
    let cluster = crowd::control_plane().await?;
    println!("  pods  reports/s  cores  peak MiB  round: median  slowest");
    let (mut created, mut is_met) = (0, true);
    for services in [10, 100, 1000] {
        crowd::create_all(&cluster, "default", &(created..services).map(service).collect::<Vec<_>>()).await?;
        created = services;
        is_met &= run(&cluster, services).await?;
    }
    Ok(is_met)
}

async fn run(cluster: &ControlPlane, services: usize) -> Result<bool> {
    let (folder, port, http_port, client) =
        (scratch_folder("scale")?, free_port()?, free_port()?, Client::default());
    let mut command = Command::new(tools::repository().join("dist/meshscale"));
    command
        .args(["run", "--log-level=debug", "--kubeconfig"])
        .arg(cluster.kubeconfig())
        .arg(format!("--name=scale-{services}"));
    command.args([
        format!("--reports-address=127.0.0.1:{port}"),
        format!("--http-address=127.0.0.1:{http_port}"),
    ]);
    let mut scaler = Process::start("meshscale", folder.path(), &mut command)?;
    scaler.wait_until(|| client.is_ok(http_port, "/api/v1/workloads")).await?;

    let (mut senders, began) = (Vec::new(), Instant::now());
    for first in (0..services).step_by(SERVICES_PER_CONNECTION) {
        // From the address of the scaler's sidecar, so that identities are checked.
        let connection = connect(SIDECAR_ADDRESS, port).await?.into_std()?;
        senders.push(tokio::task::spawn_blocking(move || report(&connection, first, began + WARM_UP)));
    }
    tokio::time::sleep_until((began + WARM_UP).into()).await;
    let (cpu_before, log_before) = (cpu_seconds(&scaler)?, scaler.log().len());
    tokio::time::sleep(MEASURED).await;
    let cores = (cpu_seconds(&scaler)? - cpu_before) / MEASURED.as_secs_f64();
    let mut reports = 0;
    for sender in senders {
        reports += sender.await??;
    }

    let mebibytes = peak_mebibytes(scaler.id())?;
    let log = scaler.log();
    let rounds =
        log[log_before..].lines().filter_map(|line| line.split_once("ran a round micros=")?.1.parse().ok());
    let [median, slowest] =
        [0.5, 1.0].map(|share| percentile(rounds.clone().map(Duration::from_micros), share));
    let (median, slowest) = median.zip(slowest).context("no round ran")?;
    let (pods, rate) = (services * PODS_PER_SERVICE, reports as f64 / MEASURED.as_secs_f64());
    println!("{pods:>6} {rate:>10.0} {cores:>6.3} {mebibytes:>9.0} {median:>14.1?} {slowest:>8.1?}");
    Ok(rate >= 0.98 * pods as f64
        && cores <= 1.0
        && mebibytes <= 400.0
        && slowest < Duration::from_millis(250))
}

fn cpu_seconds(process: &Process) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / TICKS_PER_SECOND)
}

/// Reports for some services' pods, each once a second. Returns how many were taken in the measured time.
fn report(mut connection: &TcpStream, first_service: usize, measured_from: Instant) -> Result<usize> {
    connection.set_nonblocking(false).and(connection.set_nodelay(true))?;
    let mut random = Pcg64::seed_from_u64(first_service as u64);
    let services = first_service..first_service + SERVICES_PER_CONNECTION;
    let recorded: Vec<_> = services.map(|service| (service, record(service, &mut random))).collect();
    let gap = Duration::from_secs(1) / (SERVICES_PER_CONNECTION * PODS_PER_SERVICE) as u32;
    let (mut due, mut taken, mut answers) =
        (Instant::now() + gap.mul_f64(random.random()), 0, BufReader::new(connection));
    for (sequence, (service, seconds)) in recorded.iter().cycle().enumerate() {
        for pod in 0..PODS_PER_SERVICE {
            // A proxy that is kept waiting does not make up for it with a burst.
            due = (due + gap).max(Instant::now() - Duration::from_millis(500));
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if Instant::now() > measured_from + MEASURED {
                return Ok(taken);
            }
            // Protobuf messages merge when joined.
            let own = Report {
                pod: format!("s{service}-{pod}"),
                sequence: sequence as u64 + 1,
                ..Report::default()
            }
            .to_bytes();
            let counts = &seconds[random.random_range(0..seconds.len())];
            let head = crowd::head("default", own.len() + counts.len());
            connection.write_all(&[head.as_bytes(), &own, counts].concat())?;
            read_answer(&mut answers)?;
            taken += usize::from(Instant::now() > measured_from);
        }
    }
    Ok(taken)
}

fn read_answer(answers: &mut BufReader<&TcpStream>) -> Result<()> {
    let mut head = String::new();
    while answers.read_line(&mut head)? > "\r\n".len() {}
    ensure!(head.starts_with("HTTP/1.1 200"), "a report was refused: {head}");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).context("no length")?;
    Ok(answers.read_exact(&mut vec![0; length.parse()?])?)
}

fn service(index: usize) -> Service {
    crowd::link_of_chain(index, CHAIN).with_replicas(PODS_PER_SERVICE as u32)
}

fn record(index: usize, random: &mut Pcg64) -> Vec<Vec<u8>> {
    crowd::record("default", &service(index), random).iter().map(Report::to_bytes).collect()
}
