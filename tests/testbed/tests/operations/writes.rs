use std::time::{Duration, Instant};

use anyhow::Result;
use meshscale_core::AdviceOnly;
use meshscale_testbed::application::Service;
use meshscale_testbed::kinds::{self, open_kind};
use meshscale_testbed::{ControlPlane, eventually};
use serde_json::json;

use crate::{Idle, kubectl, replica};

#[tokio::test(flavor = "multi_thread")]
async fn any_kind_with_a_scale_subresource_is_scaled_unless_it_has_a_rival() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let scaler = replica(&cluster.kubeconfig(), None).await?;
    let mut kind = open_kind("example.com", "v1", "Fleet");
    kind["spec"]["versions"][0]["subresources"] =
        json!({"scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}});
    kinds::install(&cluster, &kind.to_string()).await?;
    let metadata = json!({"name": "fleet", "annotations": {"meshscale.dev/mode": "auto"}});
    cluster.apply(&json!({"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": metadata, "spec": {"size": 1}}).to_string()).await?;
    let uid = kubectl(&cluster, "get fleet fleet --output=jsonpath={.metadata.uid}").await?;
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Fleet", "name": "fleet", "uid": uid, "controller": true});
    let mut pod = Service::new("ship", 1.0, 1).deployment("none")["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    pod["metadata"] = json!({"name": "ship", "ownerReferences": [owner]});
    cluster.apply(&pod.to_string()).await?;
    Idle::of(&cluster, "default", "example.com", "Fleet", "fleet").follows_a_floor_of(3).await?;

    let mut set = Service::new("store", 1.0, 1).annotated("mode", "auto").deployment("none");
    set["kind"] = "StatefulSet".into();
    cluster.apply(&set.to_string()).await?;
    let store = Idle::of(&cluster, "default", "apps", "StatefulSet", "store");
    store.follows_a_floor_of(2).await?;
    let events = "get events --field-selector=reason=Scaled,involvedObject.kind=StatefulSet --output=jsonpath={..message}";
    eventually("its Event", async || Ok(kubectl(&cluster, events).await?.find("Scaling from 1 to 2")))
        .await?;

    kubectl(&cluster, "autoscale statefulset store --max=9").await?;
    let rival = Some(AdviceOnly::Rival { name: "HorizontalPodAutoscaler store".into() });
    eventually("the rival", async || {
        Ok(scaler.decision("store").await?.filter(|it| it.advice_only == rival))
    })
    .await?;
    store.set_floor(5).await?;
    scaler.process.wait_for_log("Would scale from 2 to 5").await?;
    assert_eq!(store.replicas().await?, 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_hangs_delays_no_other() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (stuck, urgent) = (
        Idle::create(&cluster, "default", "stuck").await?,
        Idle::create(&cluster, "default", "urgent").await?,
    );
    let silent = cluster.hang_scale_writes("stuck").await?;
    let scaler = replica(&cluster.kubeconfig(), None).await?;

    stuck.set_floor(2).await?;
    let _hanging = tokio::time::timeout(Duration::from_secs(60), silent.accept()).await??;
    let began = Instant::now();
    urgent.follows_a_floor_of(2).await?;
    eprintln!("the urgent write took {:.1?}", began.elapsed());
    assert!(!scaler.process.log().contains("FailedScale"), "it waited for the other write to time out");

    scaler.process.wait_for_log("cannot scale from 1 to 2: no answer").await?;
    kubectl(&cluster, "delete validatingwebhookconfiguration silent").await?;
    stuck.is_scaled_to(2).await
}
