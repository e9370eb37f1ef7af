//! The files in `mesh-config/` are accepted by Istio's schemas and by Envoy.

use std::process::Command;

use anyhow::Result;
use meshscale_report::Role;
use meshscale_testbed::collector::Collector;
use meshscale_testbed::http::Client;
use meshscale_testbed::istio::{Patches, shipped_envoy_filter};
use meshscale_testbed::process::{Process, free_port, scratch_folder};
use meshscale_testbed::{ControlPlane, kinds, tools};
use serde_json::json;

use crate::upstream::Upstream;
use crate::{on_each_envoy, prepare};

on_each_envoy!(every_patch_is_valid_as_written, the_plain_envoy_example_reports);

fn shipped(file: &str) -> Result<String> {
    Ok(std::fs::read_to_string(tools::repository().join("mesh-config").join(file))?)
}

#[test]
fn the_envoy_filter_fits_a_plain_kubectl_apply() -> Result<()> {
    // kubectl keeps a copy of the resource in an annotation.
    assert!(shipped_envoy_filter()?.len() < 256 * 1024);
    Ok(())
}

#[tokio::test]
async fn istios_own_schemas_accept_every_resource() -> Result<()> {
    let Some(definitions) = tools::reference("istio/crds-1.30.3.yaml") else { return Ok(()) };
    let cluster = ControlPlane::start().await?;
    kinds::install(&cluster, &std::fs::read_to_string(definitions)?).await?;

    let plugins = shipped("wasmplugin.yaml")?.replace("MESHSCALE_FILTER_SHA256", &"a".repeat(64));
    cluster.apply(&shipped_envoy_filter()?).await?;
    cluster.apply(&plugins).await?;
    assert_eq!(
        cluster.kubectl(&["get", "envoyfilters,wasmplugins", "--output=name"]).await?.lines().count(),
        4
    );
    assert!(cluster.apply(&plugins.replace("failStrategy", "failureStrategy")).await.is_err());
    Ok(())
}

/// Istio drops a field that it does not know, but Envoy refuses it. Nothing is started or looked up.
async fn every_patch_is_valid_as_written(version: &str) -> Result<()> {
    let patches = Patches::of(&shipped_envoy_filter()?)?;
    let (mut launch, _upstream) = prepare(version, Role::Sidecar, &patches).await?;
    let agent = json!({
        "name": "sds-grpc",
        "http2_protocol_options": {},
        "load_assignment": {"cluster_name": "sds-grpc", "endpoints": []},
    });
    launch.bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().insert(0, agent);
    let folder = scratch_folder("validation")?;
    std::fs::write(folder.path().join("bootstrap.json"), launch.bootstrap.to_string())?;
    let mut command = Command::new(&launch.binary);
    let mut envoy =
        Process::start("envoy", folder.path(), command.args(["--mode", "validate", "-c", "bootstrap.json"]))?;
    assert!(envoy.exit_status().await?.success());
    Ok(())
}

async fn the_plain_envoy_example_reports(version: &str) -> Result<()> {
    let (collector, folder, client) =
        (Collector::start().await?, scratch_folder("plain")?, Client::default());
    let (port, application_port) = (free_port()?, free_port()?);
    let _application = Upstream::start(application_port).await?;
    let on_loopback = [
        ("0.0.0.0, port_value: 8000", port),
        ("127.0.0.1, port_value: 3000", application_port),
        ("meshscale.meshscale-system.svc.cluster.local, port_value: 8080", collector.port),
    ];
    let mut config = shipped("envoy.yaml")?
        .replace("/etc/envoy/meshscale_filter.wasm", &tools::filter()?.to_string_lossy());
    for (address, port) in on_loopback {
        assert!(config.contains(address));
        config = config.replace(address, &format!("127.0.0.1, port_value: {port}"));
    }
    std::fs::write(folder.path().join("envoy.yaml"), config)?;
    let mut command = Command::new(tools::envoy_of(version)?);
    command.args(["-c", "envoy.yaml", "--config-yaml", "node: {metadata: {NAME: web-1, NAMESPACE: shop}}"]);
    let mut envoy = Process::start(
        "envoy",
        folder.path(),
        command.args(["--disable-hot-restart", "--concurrency", "2"]),
    )?;
    envoy.wait_until(|| client.is_ok(port, "/ok")).await?;

    collector.total_when("the request", |total| total.inbound.successes() == 1).await?;
    assert_eq!(collector.reports()?[0].pod, "web-1");
    Ok(())
}
