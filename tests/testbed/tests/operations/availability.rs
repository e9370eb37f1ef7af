use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use meshscale_testbed::application::Service;
use meshscale_testbed::http::Client;
use meshscale_testbed::process::Signal;
use meshscale_testbed::{ControlPlane, LocalMesh, Scaler, crowd, eventually};
use serde_json::json;

use crate::{Idle, kubectl, replica, stop};

#[tokio::test(flavor = "multi_thread")]
async fn killing_the_leader_in_a_surge_hands_over_in_fifteen_seconds_with_no_shrink() -> Result<()> {
    let web = Service::new("web", 100.0, 2).annotated("slo", "p90 < 400ms").annotated("max-replicas", "3");
    let mesh = LocalMesh::start(&[web], &[]).await?;
    let leader = replica(&mesh.control_plane.kubeconfig(), None).await?;
    leader.process.wait_for_log("leading").await?;
    // The proxies report only to the follower.
    let follower = replica(&mesh.control_plane.kubeconfig(), Some(mesh.reports_port)).await?;
    let load = mesh.load("web", 28.0);
    eventually("growth", async || Ok((mesh.replicas("web").await? > 1).then_some(()))).await?;

    leader.process.signal(Signal::KILL)?;
    let (killed, mut replicas) = (Instant::now(), mesh.replicas("web").await?);
    let mut never_shrinks = async || {
        let before = std::mem::replace(&mut replicas, mesh.replicas("web").await?);
        assert!(replicas >= before, "it shrank from {before} to {replicas}");
        anyhow::Ok(replicas)
    };
    eventually("a successor", async || never_shrinks().await.map(|_| follower.process.log().find("leading")))
        .await?;
    eprintln!("the hand-over took {:.1?}", killed.elapsed());
    assert!(killed.elapsed() < Duration::from_secs(15));

    kubectl(&mesh.control_plane, "annotate --overwrite deployment web meshscale.dev/max-replicas=4").await?;
    load.set_rate(80.0);
    eventually("the successor to grow it", async || Ok((never_shrinks().await? == 4).then_some(()))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn every_report_reaches_the_leader_through_a_rolling_update() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    Idle::create(&cluster, "default", "web").await?;
    let pod = cluster.pod_of("default", "web").await?;
    let old = replica(&cluster.kubeconfig(), None).await?;
    old.process.wait_for_log("leading").await?;
    let new = replica(&cluster.kubeconfig(), None).await?;

    let send = async |port, path, sequence| {
        let body = crowd::idle_report("default", &pod, sequence).to_bytes();
        anyhow::Ok(Client::default().post(port, path, body).await?.status().as_u16())
    };
    assert_eq!(send(new.reports_port, "/v1/report", 1).await?, 200);
    assert_eq!(send(old.reports_port, "/v1/report", 1).await?, 409, "the leader has not counted it");
    assert_eq!(new.decisions().await?.len(), 1);

    let log = old.process.log();
    let peer_port = log.split("peers=\"127.0.0.1:").nth(1).and_then(|rest| rest.split('"').next());
    let peer_port = peer_port.context("no peer port")?.parse()?;
    assert_eq!(send(peer_port, "/peer/v1/report", 99).await?, 403);
    assert_eq!(send(peer_port, "/v1/report", 99).await?, 404);

    let stream = async {
        for sequence in 2..16 {
            assert_eq!(send(new.reports_port, "/v1/report", sequence).await?, 200, "report {sequence}");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(stream, stop(old))?;
    new.process.wait_for_log("restored the checkpoint").await
}

/// Both mostly wait, so they run side by side.
#[tokio::test(flavor = "multi_thread")]
async fn the_scaler_is_cut_off_from_its_lease_or_from_the_api_server() -> Result<()> {
    tokio::try_join!(
        a_leader_that_cannot_renew_stops_writing_before_its_successor_starts(),
        the_scaler_outlasts_a_stalled_and_a_restarted_api_server()
    )
    .map(drop)
}

/// The leader loses only the Lease, and keeps its right to scale: nothing but its own deadline stops it.
async fn a_leader_that_cannot_renew_stops_writing_before_its_successor_starts() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let rule =
        json!({"apiGroups": ["", "apps", "policy", "autoscaling"], "resources": ["*"], "verbs": ["*"]});
    let (api_version, kind) = ("rbac.authorization.k8s.io/v1", "ClusterRole");
    cluster
        .apply(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "rest"}, "rules": [rule]})
                .to_string(),
        )
        .await?;
    for command in [
        "create serviceaccount first",
        "create clusterrole leases --verb=* --resource=leases",
        "create clusterrolebinding leases --clusterrole=leases --serviceaccount=default:first",
        "create clusterrolebinding rest --clusterrole=rest --serviceaccount=default:first",
    ] {
        kubectl(&cluster, command).await?;
    }
    let web = Idle::create(&cluster, "default", "web").await?;
    let first = replica(&cluster.kubeconfig_of("default", "first").await?, None).await?;
    web.follows_a_floor_of(2).await?;
    let second = replica(&cluster.kubeconfig(), None).await?;

    kubectl(&cluster, "delete clusterrolebinding leases").await?;
    let mut floor = 2;
    eventually("the successor's third write", async || {
        floor += 1;
        web.set_floor(floor).await?;
        tokio::time::sleep(Duration::from_millis(600)).await;
        Ok((times_of(&second, "\"Scaled\"").len() >= 3).then_some(()))
    })
    .await?;
    let last_write = times_of(&first, "\"Scaled\"").pop();
    assert!(last_write > times_of(&first, "renew the Lease").pop(), "it was never put to the test");
    assert!(last_write < times_of(&second, "leading").pop());
    assert!(!Client::default().is_ok(first.http_port, "/readyz").await);
    Ok(())
}

async fn the_scaler_outlasts_a_stalled_and_a_restarted_api_server() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    let web = Idle::create(&cluster, "default", "web").await?;
    let (scaler, client) = (replica(&cluster.kubeconfig(), None).await?, Client::default());
    web.follows_a_floor_of(2).await?;

    cluster.api_server.signal(Signal::STOP)?;
    let stall = tokio::time::sleep(Duration::from_secs(30));
    eventually("it to turn unready", async || {
        Ok((!client.is_ok(scaler.http_port, "/readyz").await).then_some(()))
    })
    .await?;
    stall.await;
    assert!(client.is_ok(scaler.http_port, "/healthz").await);
    cluster.api_server.signal(Signal::CONT)?;
    web.follows_a_floor_of(3).await?;

    cluster.restart_api_server().await?;
    web.follows_a_floor_of(4).await?;
    assert_eq!(times_of(&scaler, "leading").len(), 1, "it threw away what it knew");
    Ok(())
}

/// The timestamps of the log's lines with this text. They sort as text.
fn times_of(scaler: &Scaler, text: &str) -> Vec<String> {
    let log = scaler.process.log();
    log.lines()
        .filter(|line| line.contains(text))
        .filter_map(|line| Some(line.split_once(' ')?.0.into()))
        .collect()
}
