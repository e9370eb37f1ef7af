//! Tenants that share a scaler, and scalers that share a mesh.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use meshscale_report::{Callee, Reply, Report, WorkerMark, limits};
use meshscale_testbed::application::Service;
use meshscale_testbed::http::Client;
use meshscale_testbed::operator::Operator;
use meshscale_testbed::process::{Signal, free_port};
use meshscale_testbed::{ControlPlane, Scaler, crowd, eventually};
use tokio::time::{sleep, timeout};

use crate::Idle;

/// For one answer, however busy the scaler or the machine is.
const TIME_CAP: Duration = Duration::from_secs(10);

fn report(namespace: &str, sequence: u64) -> Report {
    crowd::idle_report(namespace, "web-0", sequence)
}

#[tokio::test(flavor = "multi_thread")]
async fn tenants_and_scalers_do_not_disturb_each_other() -> Result<()> {
    let cluster = crowd::control_plane().await?;
    for namespace in ["quiet", "noisy"] {
        cluster.create_namespace(namespace).await?;
        crowd::create(&cluster, namespace, &Service::new("web", 1.0, 1).annotated("slo", "p90 < 1s")).await?;
    }
    let mut scaler = Scaler::start(&cluster.kubeconfig(), free_port()?, &[]).await?;
    scaler.process.cap_memory(400)?;
    scaler.wait_for_a_round().await?;
    a_report_past_any_limit_is_refused(&scaler).await?;
    a_noisy_tenant_is_slowed_and_shed_alone(&cluster, &scaler).await?;
    scaler.process.check_running()?;
    drop(scaler);
    two_scalers_share_the_mesh_by_namespace(&cluster).await
}

async fn a_report_past_any_limit_is_refused(scaler: &Scaler) -> Result<()> {
    let changed = |change: &dyn Fn(&mut Report)| {
        let mut report = report("noisy", 1);
        change(&mut report);
        report.to_bytes()
    };
    let callee = |name: String| Callee { name, ..Callee::default() };
    let too_long = "x".repeat(limits::NAME_BYTES + 1);
    // An empty callee is two bytes to send and a hundred to hold.
    let empty_callees = [report("noisy", 1).to_bytes(), [0x52, 0].repeat(250_000)].concat();
    for (body, cause) in [
        (
            changed(&|it| it.callees = (0..=limits::CALLEES).map(|it| callee(it.to_string())).collect()),
            "number of callees",
        ),
        (empty_callees, "number of callees"),
        (changed(&|it| it.workers = vec![WorkerMark::default(); limits::WORKERS + 1]), "number of workers"),
        (changed(&|it| it.pod.clone_from(&too_long)), "pod is"),
        (changed(&|it| it.callees = vec![callee(too_long.clone())]), "traffic to a callee"),
        (changed(&|it| it.inbound.arrivals = limits::REQUESTS + 1), "inbound traffic"),
        (changed(&|it| it.inbound.latency_micros = limits::TOTAL_MICROS + 1), "inbound traffic"),
        (changed(&|it| it.interval_micros = limits::INTERVAL_MICROS.start() - 1), "interval"),
        (changed(&|it| it.interval_micros = limits::INTERVAL_MICROS.end() + 1), "interval"),
        // Groups, nested without end.
        ([0xfb, 0x01].repeat(250_000), "not valid protobuf"),
    ] {
        let answer =
            timeout(TIME_CAP, crowd::deliver(&Client::sidecar(), scaler.reports_port, "noisy", body))
                .await??;
        assert!(
            answer.status() == 400 && str::from_utf8(answer.body())?.contains(cause),
            "{cause}: {answer:?}"
        );
    }
    for declared in [limits::REPORT_BYTES + 1, 1 << 40] {
        assert_eq!(timeout(TIME_CAP, crowd::stall(scaler.reports_port, "noisy", declared)).await??, 413);
    }
    Ok(())
}

/// It announces more than the scaler may hold in all, and meanwhile reports as fast as it can.
async fn a_noisy_tenant_is_slowed_and_shed_alone(cluster: &ControlPlane, scaler: &Scaler) -> Result<()> {
    let (port, answers) = (scaler.reports_port, &Mutex::new(BTreeSet::new()));
    let send = async |client: &Client, namespace, sequence| {
        let answer = timeout(
            TIME_CAP,
            crowd::deliver(client, port, namespace, report(namespace, sequence).to_bytes()),
        )
        .await??;
        let reply = Reply::from_bytes(answer.body()).filter(|_| answer.status() == 200);
        anyhow::Ok((answer.status().as_u16(), reply.map(|reply| reply.interval_seconds)))
    };
    let stalls = (0..250).map(async |_| -> Result<()> {
        loop {
            let status = crowd::stall(port, "noisy", 500_000).await?;
            answers.lock().unwrap().insert((status, None));
            sleep(Duration::from_secs(1)).await;
        }
    });
    let floods = (0..8).map(async |_| -> Result<()> {
        let client = Client::sidecar();
        for sequence in 1.. {
            let answer = send(&client, "noisy", sequence).await?;
            answers.lock().unwrap().insert(answer);
        }
        Ok(())
    });
    let quiet = async {
        let (client, mut sequence) = (Client::sidecar(), 0);
        let noisy_has_met = BTreeSet::from([(200, Some(2)), (408, None), (429, None), (503, None)]);
        eventually("each kind of answer", async || {
            sequence += 1;
            assert_eq!(send(&client, "quiet", sequence).await?, (200, Some(1)), "report {sequence}");
            sleep(Duration::from_millis(150)).await;
            Ok(noisy_has_met.is_subset(&answers.lock().unwrap()).then_some(()))
        })
        .await?;
        Idle::of(cluster, "quiet", "apps", "Deployment", "web").follows_a_floor_of(2).await
    };
    tokio::select! {
        outcome = quiet => outcome,
        outcome = try_join_all(stalls) => outcome.map(drop),
        outcome = try_join_all(floods) => outcome.map(drop),
    }
}

async fn two_scalers_share_the_mesh_by_namespace(cluster: &ControlPlane) -> Result<()> {
    let start = async |name| {
        Scaler::start(&cluster.kubeconfig(), free_port()?, &["--name", name, "--namespace", name]).await
    };
    let (first, second, operator) = (start("quiet").await?, start("noisy").await?, Operator::of(cluster)?);
    for (scaler, own, other) in [(&first, "quiet", "noisy"), (&second, "noisy", "quiet")] {
        Idle::of(cluster, own, "apps", "Deployment", "web").follows_a_floor_of(3).await?;
        for (namespace, status) in [(own, 200), (other, 404)] {
            let body = report(namespace, 1).to_bytes();
            assert_eq!(
                crowd::deliver(&Client::sidecar(), scaler.reports_port, namespace, body).await?.status(),
                status
            );
        }
        let table = operator.runs(&format!("meshscale status -A --scaler-name {own}")).await?;
        assert!(table.contains(own) && !table.contains(other), "{table}");
        assert!(!scaler.process.log().contains(&format!("namespace=\"{other}\"")));
    }

    first.process.signal(Signal::KILL)?;
    let [orphan, kept] =
        ["quiet", "noisy"].map(|namespace| Idle::of(cluster, namespace, "apps", "Deployment", "web"));
    orphan.set_floor(4).await?;
    kept.follows_a_floor_of(4).await?;
    assert_eq!(orphan.replicas().await?, 3);
    Ok(())
}
