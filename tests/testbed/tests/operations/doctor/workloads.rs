//! Faults in workloads' objects.

use std::time::Duration;

use anyhow::Result;
use meshscale_testbed::application::Service;
use meshscale_testbed::{ControlPlane, crowd};
use serde_json::json;

use super::{Doctor, managed};

pub async fn plant(cluster: &ControlPlane, doctor: &Doctor, reports_port: u16) -> Result<()> {
    let reporting = [
        managed("front").calling(&["store"]),
        Service::new("store", 1.0, 1),
        managed("half"),
        managed("crashing"),
        managed("homeless"),
        managed("contested"),
        managed("held").with_replicas(2),
    ];
    let services = [
        reporting[0].clone(),
        reporting[1].clone(),
        managed("half").with_replicas(2),
        managed("contested").annotated("max-replicas", "1"),
        managed("held").with_replicas(3).annotated("strategy", "microscaler"),
        managed("bare"),
        managed("typo").annotated("max-replica", "4"),
        managed("shared"),
        managed("triggered"),
        managed("costly").annotated("schedule", "daily 00:00-24:00 = 50; tz = UTC"),
    ];
    crowd::create_all(cluster, "default", &services).await?;
    let crash = json!({"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    let no_room = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    for (name, status) in
        [("crashing", json!({"containerStatuses": [crash]})), ("homeless", json!({"conditions": [no_room]}))]
    {
        crowd::create_edited(cluster, "default", &managed(name).with_replicas(2), |number, pod| {
            if number == 1 {
                pod["status"] = status.clone();
            }
        })
        .await?;
    }
    crowd::create_edited(cluster, "default", &managed("silent"), |_, pod| {
        pod["spec"]["containers"][0]["name"] = "istio-proxy".into();
    })
    .await?;
    cluster.apply(&managed("applied").deployment("none").to_string()).await?;
    let spec = json!({"scaleTargetRef": {"name": "triggered"}});
    let trigger = json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "queue"}, "spec": spec});
    cluster.apply(&trigger.to_string()).await?;
    for line in [
        "kubectl annotate namespace default meshscale.dev/mode=auto meshscale.dev/max-cores=20",
        "kubectl autoscale deployment shared --min=3 --max=9",
        r#"kubectl patch deployment store --type=merge --patch='{"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}'"#,
    ] {
        doctor.operator.runs(line).await?;
    }
    let _reports = crowd::report(reports_port, "default", &reporting);

    let faults = [
        ("no-proxy", "default/bare: its pods have no proxy"),
        ("no-reports", "default/silent: its pods have a proxy, but send no reports"),
        ("stale-data", "default/half: data is stale: 1 of 2"),
        ("crashing", "default/crashing: 1 of its pods crash"),
        ("unschedulable", "default/homeless: no node has room for 1"),
        ("not-opted-in", "default/store: a stateful workload must opt in itself"),
        ("bad-annotation", "; rename it to meshscale.dev/max-replicas"),
        ("rival-scaler", "deployment shared meshscale.dev/min-replicas=3 meshscale.dev/max-replicas=9"),
        ("rival-scaler", "would widen its bounds to 1 and 100"),
        ("rival-scaler", "to let meshscale act, delete ScaledObject queue"),
        ("rival-writer", "default/contested: kubectl keeps resetting its replicas"),
        ("above-bound", "default/contested: it was scaled by hand to"),
        ("long-hold", "default/held: it has been held for over 5s"),
        ("replicas-in-manifest", "default/applied: its manifest sets spec.replicas"),
        ("at-bound", "default/costly: it needs more replicas than"),
        ("at-bound", "its namespace is at max-cores"),
    ];
    tokio::select! {
        outcome = keep_resetting(doctor) => outcome?,
        outcome = doctor.finds(&faults) => outcome?,
    }
    let faults = doctor.run("-A").await?;
    assert!(faults.iter().all(|it| it.subject != "Deployment default/front"), "it is healthy: {faults:#?}");
    Ok(())
}

async fn keep_resetting(doctor: &Doctor) -> Result<()> {
    for replicas in (2..5).cycle() {
        doctor.operator.runs(&format!("kubectl scale deployment contested --replicas={replicas}")).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}
