//! What one namespace's kinds, callees, targets and quotas must not do to the rest. They share one control plane.
#![cfg(target_os = "linux")]

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use meshscale_report::{Callee, Reply, Report, limits};
use meshscale_testbed::application::Service;
use meshscale_testbed::http::Client;
use meshscale_testbed::kinds::{self, open_kind};
use meshscale_testbed::operator::Operator;
use meshscale_testbed::process::free_port;
use meshscale_testbed::{ControlPlane, Scaler, crowd, eventually};
use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand_pcg::Pcg64;
use serde_json::json;

use crate::{Idle, kubectl, stop};

#[tokio::test(flavor = "multi_thread")]
async fn kinds_callees_targets_and_entries_stay_apart() -> Result<()> {
    let cluster = crowd::control_plane().await?;
    let scaler = Scaler::start(&cluster.kubeconfig(), free_port()?, &["--namespace=shop,jobs"]).await?;
    let outcomes: [Result<()>; 5] = tokio::join!(
        a_broken_custom_kind_stops_no_other_decision(&cluster),
        passing_hosts_do_not_crowd_out_a_callee(&cluster, &scaler),
        a_long_target_lengthens_requests_behind_it(&cluster, &scaler),
        an_entry_is_never_taken_from_another_namespace(&cluster),
        a_quota_on_configmaps_loses_no_policy(&cluster),
    )
    .into();
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    ensure!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

async fn a_broken_custom_kind_stops_no_other_decision(cluster: &ControlPlane) -> Result<()> {
    cluster.create_namespace("fleets").await?;
    let mut kind = open_kind("example.com", "v1", "Fleet");
    let mut version = kind["spec"]["versions"][0].take();
    version["subresources"] =
        json!({"scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}});
    let mut later = version.clone();
    (later["name"], later["storage"]) = ("v2".into(), false.into());
    kind["spec"]["versions"] = json!([version, later]);
    kinds::install(cluster, &kind.to_string()).await?;
    let metadata = json!({"name": "fleet", "namespace": "fleets"});
    cluster.apply(&json!({"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": metadata, "spec": {"size": 1}}).to_string()).await?;
    let uid = kubectl(cluster, "-n fleets get fleet fleet --output=jsonpath={.metadata.uid}").await?;
    let mut owned = Service::new("owned", 1.0, 1)
        .with_replicas(3)
        .annotated("mode", "auto")
        .annotated("max-replicas", "2")
        .deployment("none");
    owned["metadata"]["namespace"] = "fleets".into();
    owned["metadata"]["ownerReferences"] = json!([{"apiVersion": "example.com/v2", "kind": "Fleet", "name": "fleet", "uid": uid, "controller": true}]);
    cluster.apply(&owned.to_string()).await?;
    let convert = async |conversion| {
        let patch = json!({"spec": {"conversion": conversion}}).to_string();
        cluster.kubectl(&["patch", "crd", "fleets.example.com", "--type=merge", "-p", &patch]).await
    };
    let nowhere = json!({"url": format!("https://127.0.0.1:{}", free_port()?)});
    convert(json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": nowhere}})).await?;

    let operator = Operator::of(cluster)?;
    operator.sees("kubectl -n fleets get fleets.v2.example.com --request-timeout=2s", &["1 "]).await?;

    let flags = ["--name=second", "--namespace=fleets"];
    let scaler = Scaler::start(&cluster.kubeconfig(), free_port()?, &flags).await?;
    let web = Idle::create(cluster, "fleets", "web").await?;
    web.follows_a_floor_of(3).await?;
    web.annotate("min-replicas", "1".into()).await?;
    web.annotate("max-replicas", "1".into()).await?;
    web.is_scaled_to(1).await?;
    let doctor = "meshscale doctor -A --scaler-name=second --scaler-namespace=default";
    operator.sees(doctor, &["1 ", "cannot read fleets"]).await?;
    let decision = scaler.decision("owned").await?.context("no decision")?;
    ensure!((decision.replicas, decision.target) == (3, 3), "{decision}");
    let status = doctor.replace("doctor", "status");
    operator.sees(&status, &["Shrinking is paused in fleets until a custom kind can be read"]).await?;

    convert(json!({"strategy": "None", "webhook": null})).await?;
    Idle::of(cluster, "fleets", "apps", "Deployment", "owned").is_scaled_to(2).await
}

/// Sends a second of a one-pod service's traffic, with these callees, and gives the reply if it was taken.
async fn report(
    scaler: &Scaler,
    [namespace, name]: [&str; 2],
    sequence: u64,
    callees: &[String],
) -> Result<Option<Reply>> {
    tokio::time::sleep(Duration::from_secs(1)).await;
    let service = Service::new(name, 1.0, 1).calling(&["any"]);
    let counts = crowd::record(namespace, &service, &mut Pcg64::seed_from_u64(sequence)).remove(0);
    let callees =
        callees.iter().map(|name| Callee { name: name.clone(), ..counts.callees[0].clone() }).collect();
    let report = Report { pod: format!("{name}-0"), sequence, callees, ..counts };
    let answer =
        crowd::deliver(&Client::sidecar(), scaler.reports_port, namespace, report.to_bytes()).await?;
    Ok(Reply::from_bytes(answer.body()).filter(|_| answer.status() == 200))
}

async fn passing_hosts_do_not_crowd_out_a_callee(cluster: &ControlPlane, scaler: &Scaler) -> Result<()> {
    cluster.create_namespace("shop").await?;
    let services = [Service::new("front", 1.0, 1).annotated("slo", "p90 < 1s"), Service::new("cart", 1.0, 1)];
    crowd::create_all(cluster, "shop", &services).await?;
    let (mut sequence, mut is_full) = (0, false);
    eventually("the real callee to be found", async || {
        sequence += 1;
        let mut callees: Vec<_> =
            (0..limits::CALLEES).map(|host| format!("h{sequence}-{host}.example.com")).collect();
        if is_full {
            callees[0] = "cart.shop".into();
        }
        report(scaler, ["shop", "front"], sequence, &callees).await?;
        let evidence = scaler.decision("front").await?.map(|it| it.evidence).unwrap_or_default();
        is_full |= evidence.callees.len() == limits::CALLEES;
        Ok(evidence.calls.iter().any(|call| &*call.to.name == "cart").then_some(()))
    })
    .await
}

async fn a_long_target_lengthens_requests_behind_it(cluster: &ControlPlane, scaler: &Scaler) -> Result<()> {
    cluster.create_namespace("jobs").await?;
    let service = |name| Service::new(name, 1.0, 1);
    let services = [service("render").annotated("slo", "p90 < 150s"), service("encode"), service("aside")];
    crowd::create_all(cluster, "jobs", &services).await?;
    let mut sequence = 0;
    eventually("the limits in the replies", async || {
        sequence += 1;
        let mut limits = Vec::new();
        for (name, callees) in [("render", &["encode.jobs".into()][..]), ("encode", &[]), ("aside", &[])] {
            limits.extend(
                report(scaler, ["jobs", name], sequence, callees)
                    .await?
                    .map(|it| it.longest_request() / 1_000_000),
            );
        }
        Ok((limits == [600, 600, 60]).then_some(()))
    })
    .await
}

async fn an_entry_is_never_taken_from_another_namespace(cluster: &ControlPlane) -> Result<()> {
    let services = [Service::new("only", 1.0, 1).annotated("slo", "p90 < 1s")];
    for namespace in ["with-slo", "without"] {
        cluster.create_namespace(namespace).await?;
    }
    crowd::create_all(cluster, "with-slo", &services).await?;
    let scaler =
        Scaler::start(&cluster.kubeconfig(), free_port()?, &["--name=third", "--namespace=with-slo,without"])
            .await?;
    let _reports = crowd::report(scaler.reports_port, "with-slo", &services);
    let (operator, flags) = (Operator::of(cluster)?, "--scaler-name=third --scaler-namespace=default");
    operator.sees(&format!("meshscale export -n with-slo {flags}"), &["0 ", "service: \"only\""]).await?;
    for command in ["export", "plan"] {
        let outcome = operator.tries(&format!("meshscale {command} -n without {flags}")).await?;
        ensure!(
            outcome.starts_with("1 ") && outcome.contains("in namespace without, no workload has an SLO"),
            "{outcome}"
        );
    }
    Ok(())
}

async fn a_quota_on_configmaps_loses_no_policy(cluster: &ControlPlane) -> Result<()> {
    cluster.create_namespace("tight").await?;
    kubectl(cluster, "-n tight create quota one --hard=configmaps=1").await?;
    let status = json!({"status": {"hard": {"configmaps": "1"}, "used": {"configmaps": "0"}}});
    kubectl(cluster, &format!("-n tight patch quota one --subresource=status --type=merge -p {status}"))
        .await?;
    let start = async || {
        let scaler = Scaler::start(
            &cluster.kubeconfig(),
            free_port()?,
            &["--namespace=tight", "--state-namespace=tight"],
        )
        .await?;
        scaler.wait_for_a_round().await.map(|()| scaler)
    };
    stop(start().await?).await?;

    let services: Vec<_> = (0..24)
        .map(|number| Service::new(&format!("s{number}"), 1.0, 1).annotated("slo", "p90 < 1s"))
        .collect();
    crowd::create_all(cluster, "tight", &services).await?;
    let scaler = start().await?;
    // Names that do not compress take the checkpoint past one ConfigMap.
    let mut random = Pcg64::seed_from_u64(1);
    let mut names = || {
        Vec::from_iter(
            (0..limits::CALLEES).map(|_| Alphanumeric.sample_string(&mut random, limits::NAME_BYTES)),
        )
    };
    let callees: Vec<_> = services.iter().map(|_| names()).collect();
    try_join_all(
        services.iter().zip(&callees).map(|(it, callees)| report(&scaler, ["tight", &it.name], 1, callees)),
    )
    .await?;
    eventually("the callees to be learned", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(scaler.decisions().await?.iter().all(|it| !it.evidence.callees.is_empty()).then_some(()))
    })
    .await?;
    scaler.process.wait_for_log("only what fits in one ConfigMap was saved").await?;
    stop(scaler).await?;

    kubectl(cluster, "-n tight annotate --overwrite deployment s0 meshscale.dev/slo=p90<1").await?;
    let scaler = start().await?;
    eventually("its last valid policy", async || {
        Ok(scaler.decision("s0").await?.filter(|it| it.evidence.slos.len() == 1).map(drop))
    })
    .await
}
