//! Reports from real Envoys resize real Deployments.

use anyhow::Result;
use meshscale_testbed::application::Service;
use meshscale_testbed::process::Signal;
use meshscale_testbed::{LocalMesh, eventually};

use crate::wait_for_rate;

#[tokio::test]
async fn one_slo_grows_and_shrinks_the_service_behind_it() -> Result<()> {
    let services = [
        Service::new("front", 5.0, 8).calling(&["cart"]).annotated("slo", "p90 < 500ms"),
        Service::new("cart", 50.0, 1),
    ];
    let mesh = LocalMesh::start(&services, &[("mode", "auto"), ("min-replicas", "1"), ("max-replicas", "5")])
        .await?;
    let mut scaler = mesh.start_scaler(&[]).await?;
    let load = mesh.load("front", 5.0);
    wait_for_rate(&scaler, "cart", |rate| rate > 1.0).await?;

    // Two and a half times what one pod of cart can do.
    load.set_rate(50.0);
    eventually("cart to grow", async || Ok((mesh.proxies("cart")?.len() >= 3).then_some(()))).await?;
    load.set_rate(5.0);
    eventually("cart to shrink", async || Ok((mesh.replicas("cart").await? < 3).then_some(()))).await?;

    let events = mesh.scaler_events().await?;
    let scaled = events.iter().filter(|event| event.reason.as_deref() == Some("Scaled"));
    assert!(scaled.clone().any(|event| event.involved_object.name.as_deref() == Some("cart")));
    assert!(scaled.clone().all(|event| event.involved_object.name.as_deref() != Some("gateway")));

    scaler.process.signal(Signal::TERM)?;
    assert!(scaler.process.exit_status().await?.success());
    load.finish().await;
    let without_scaler = mesh.load("front", 5.0);
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    let samples = without_scaler.finish().await;
    assert!(!samples.is_empty() && samples.iter().all(|sample| sample.is_ok));
    Ok(())
}
