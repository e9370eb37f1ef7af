//! Delays that more replicas would not cure.

use std::time::Duration;

use anyhow::{Context, Result};
use meshscale_core::Decision;
use meshscale_testbed::queue::{Queue, Traffic};
use meshscale_testbed::{ControlPlane, Scaler, crowd, eventually};

use super::{Doctor, managed};

fn traffic(rate: f64, work_millis: u64) -> Traffic {
    Traffic { rate, work: Duration::from_millis(work_millis), call: None }
}

pub async fn plant(cluster: &ControlPlane, doctor: &Doctor, scaler: &Scaler) -> Result<()> {
    cluster.create_namespace("busy").await?;
    let services = [managed("skewed").with_replicas(2), managed("caller").annotated("slo", "p90 < 100ms")];
    crowd::create_all(cluster, "busy", &services).await?;
    let start = |pod, traffic| Queue::start(scaler.reports_port, "busy", pod, traffic);
    let call = Some(("payments.example.com", Duration::from_millis(300)));
    let _pods = [
        start("skewed-0", traffic(85.0, 10)),
        start("skewed-1", traffic(2.0, 10)),
        start("caller-0", Traffic { call, ..traffic(50.0, 5) }),
    ];
    let faults = [
        ("skew", "busy/skewed: one pod takes 9"),
        ("slow-callee", "busy/caller: the delay is downstream, in payments.example.com"),
        ("unattainable-slo", "busy/caller: p90 < 100ms cannot be met at any size"),
    ];
    tokio::try_join!(a_database_slows_down(cluster, doctor, scaler), doctor.finds(&faults)).map(drop)
}

/// It then takes 30 queries a second from one pod, and 20 in all from two.
async fn a_database_slows_down(cluster: &ControlPlane, doctor: &Doctor, scaler: &Scaler) -> Result<()> {
    crowd::create_edited(cluster, "busy", &managed("api").with_replicas(2), |number, pod| {
        pod["status"]["conditions"][0]["status"] = if number == 0 { "True" } else { "False" }.into();
    })
    .await?;
    let until = async |what, holds: fn(&Decision) -> bool| {
        eventually(what, async || {
            tokio::time::sleep(Duration::from_millis(400)).await;
            Ok(scaler.decision("api").await?.filter(holds))
        })
        .await
    };
    let first = Queue::start(scaler.reports_port, "busy", "api-0", traffic(60.0, 10));
    until("its capacity", |it| it.evidence.capacity_per_pod.is_some()).await?;
    first.traffic.send_replace(traffic(60.0, 33));
    until("a long queue", |it| it.evidence.p90 > Some(1.5)).await?;

    first.traffic.send_replace(traffic(30.0, 100));
    let _second = Queue::start(scaler.reports_port, "busy", "api-1", traffic(30.0, 100));
    // The second must turn Ready after the first's queue of quick requests has gone, and while the scaler still
    // remembers their rate. Latency shows the first of those too late for the second.
    tokio::time::sleep(Duration::from_millis(1_500)).await;
    let ready = r#"[{"op": "replace", "path": "/status/conditions/0/status", "value": "True"}]"#;
    doctor
        .operator
        .runs(&format!("kubectl -n busy patch pod api-1 --subresource=status --type=json -p '{ready}'"))
        .await?;
    let found = doctor.finds(&[("delay-outside-mesh", "busy/api: more pods do not help")]).await;
    found.context(format!("{:?}", scaler.decision("api").await?))
}
