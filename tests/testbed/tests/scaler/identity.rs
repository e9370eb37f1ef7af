//! A proxy speaks only for its own workload: real Envoys, mTLS and SPIFFE certificates, with the shipped
//! cluster. Only Linux routes the address from which Istio's sidecar delivers requests.
#![cfg(target_os = "linux")]

use std::path::Path;

use anyhow::Result;
use http_body_util::Full;
use meshscale_report::{Report, Role};
use meshscale_testbed::application::{APPLICATION_IMAGE, Service};
use meshscale_testbed::certificates::Authority;
use meshscale_testbed::envoy::{Envoy, Launch};
use meshscale_testbed::http::{Client, request};
use meshscale_testbed::istio::{
    Endpoints, Patches, Proxy, first_connection_manager, shipped_envoy_filter, type_url,
};
use meshscale_testbed::process::{free_port, scratch_folder};
use meshscale_testbed::{ControlPlane, Scaler, eventually};
use serde_json::{Value, json};

use crate::{report, wait_for_rate};

const HEADER: &str = "x-forwarded-client-cert";
const VICTIM: &str = r#"Hash=00;Subject="";URI=spiffe://cluster.local/ns/b/sa/default"#;

/// The scaler's sidecar under STRICT mTLS. `policy` is Envoy's `forward_client_cert_details`.
async fn scalers_sidecar(
    authority: &Authority,
    namespace: &str,
    reports_port: u16,
    policy: &str,
) -> Result<Envoy> {
    let proxy =
        Proxy { application_port: reports_port, ..Proxy::new(Role::Sidecar, namespace, "meshscale-1")? };
    let patches = Patches { http_filter: Value::Null, ..Patches::shipped(reports_port)? };
    let mut launch = Launch::new(proxy, &patches, &Endpoints::new())?;
    let manager = first_connection_manager(&mut launch.bootstrap);
    manager["forward_client_cert_details"] = policy.into();
    manager["set_current_client_cert_details"] = json!({"subject": true, "uri": true, "dns": true});
    let resources = &mut launch.bootstrap["static_resources"];
    resources["clusters"][0]["upstream_bind_config"] =
        json!({"source_address": {"address": "127.0.0.6", "port_value": 0}});
    resources["listeners"][0]["filter_chains"][0]["transport_socket"] = json!({
        "name": "envoy.transport_sockets.tls",
        "typed_config": {
            "@type": type_url("extensions.transport_sockets.tls.v3.DownstreamTlsContext"),
            "require_client_certificate": true,
            "common_tls_context": {
                "tls_certificates": [authority.for_workload(namespace, "meshscale")?.for_envoy()],
                "validation_context": authority.trust(),
            },
        },
    });
    launch.start().await
}

/// A pod's sidecar, with files in place of the Istio agent's secrets. Its inbound port leads straight to
/// the scaler, as an application's own calls through its sidecar would, with any header that it likes.
async fn tenants_sidecar(
    authority: &Authority,
    folder: &Path,
    namespace: &str,
    pod: &str,
    scaler: &Envoy,
) -> Result<Envoy> {
    let secret = |name: &str, field: &str, value: Value| -> Result<Value> {
        let path = folder.join(format!("{}-{name}.json", free_port()?));
        let secret = json!({"@type": type_url("extensions.transport_sockets.tls.v3.Secret"), "name": name, field: value});
        std::fs::write(&path, json!({"resources": [secret]}).to_string())?;
        Ok(json!({"path_config_source": {"path": path}}))
    };
    let mut patches = Patches::of(&shipped_envoy_filter()?)?;
    patches.report_to(scaler.proxy.inbound_port);
    let tls = &mut patches.cluster["transport_socket"]["typed_config"]["common_tls_context"];
    tls["tls_certificate_sds_secret_configs"][0]["sds_config"] =
        secret("default", "tls_certificate", authority.for_workload(namespace, "default")?.for_envoy())?;
    tls["combined_validation_context"]["validation_context_sds_secret_config"]["sds_config"] =
        secret("ROOTCA", "validation_context", authority.trust())?;

    let mut launch = Launch::new(Proxy::new(Role::Sidecar, namespace, pod)?, &patches, &Endpoints::new())?;
    let manager = first_connection_manager(&mut launch.bootstrap);
    manager["forward_client_cert_details"] = "ALWAYS_FORWARD_ONLY".into();
    manager["route_config"]["virtual_hosts"][0]["routes"][0]["route"]["cluster"] = "meshscale-reports".into();
    launch.start().await
}

/// Makes a Deployment named as its namespace is, and returns its pod's name.
async fn tenant(cluster: &ControlPlane, name: &str) -> Result<String> {
    cluster.create_namespace(name).await?;
    let service = Service::new(name, 5.0, 1).annotated("slo", "p90 < 100ms").annotated("min-replicas", "1");
    let mut deployment = service.deployment(APPLICATION_IMAGE);
    deployment["metadata"]["namespace"] = name.into();
    cluster.apply(&deployment.to_string()).await?;
    cluster.pod_of(name, name).await
}

async fn status_of(port: u16, report: &Report, headers: &[&str]) -> Result<u16> {
    let request = headers
        .iter()
        .fold(request(port, "/v1/report").method("POST"), |request, value| request.header(HEADER, *value));
    Ok(Client::default().send(request.body(Full::new(report.to_bytes().into()))?).await?.status().as_u16())
}

async fn wait_for_stat(envoy: &Envoy, name: &str) -> Result<()> {
    eventually(name, async || Ok(envoy.stats(name).await?.into_iter().find(|&count| count > 0).map(drop)))
        .await
}

#[tokio::test]
async fn a_pod_reports_for_itself_and_for_nobody_else() -> Result<()> {
    let (cluster, authority, folder) =
        (ControlPlane::start().await?, Authority::generate()?, scratch_folder("secrets")?);
    let (own_pod, other_pod) = (tenant(&cluster, "a").await?, tenant(&cluster, "b").await?);
    let scaler = Scaler::start(&cluster.kubeconfig(), free_port()?, &[]).await?;
    let forged = report("b", &other_pod, 1, 100_000);

    // The chart asks for the first policy; the second is Istio's default.
    for (sequence, policy) in [(1, "SANITIZE_SET"), (2, "APPEND_FORWARD")] {
        let front = scalers_sidecar(&authority, "meshscale-system", scaler.reports_port, policy).await?;
        let tenant = tenants_sidecar(&authority, folder.path(), "a", &own_pod, &front).await?;
        let port = tenant.proxy.inbound_port;
        if sequence == 1 {
            wait_for_stat(&tenant, "meshscale-reports.upstream_rq_200").await?;
        }
        let unbalanced = format!(r#"{VICTIM};Subject=""#);
        for headers in [&[][..], &[VICTIM], &[VICTIM, VICTIM], &[&unbalanced]] {
            assert_eq!(status_of(port, &forged, headers).await?, 403, "{policy} with {headers:?}");
        }
        assert_eq!(status_of(port, &report("a", &other_pod, 1, 1), &[]).await?, 404);
        assert!(
            status_of(front.proxy.inbound_port, &forged, &[VICTIM]).await.is_err(),
            "plain text must be refused"
        );

        let own = Report { epoch_micros: u64::MAX, ..report("a", &own_pod, sequence, 0) };
        assert_eq!((status_of(port, &own, &[]).await?, status_of(port, &own, &[]).await?), (200, 409));
    }
    assert_eq!(status_of(scaler.reports_port, &forged, &[VICTIM]).await?, 403);
    assert!((400..500).contains(&status_of(scaler.http_port, &forged, &[VICTIM]).await?));

    let victim = scaler.decision("b").await?.expect("b has an SLO");
    assert_eq!((victim.evidence.rate, victim.replicas, victim.target), (None, 1, 1));

    // With its own certificate, b is heard.
    let front = scalers_sidecar(&authority, "meshscale-system", scaler.reports_port, "SANITIZE_SET").await?;
    let _victim = tenants_sidecar(&authority, folder.path(), "b", &other_pod, &front).await?;
    wait_for_rate(&scaler, "b", |rate| rate == 0.0).await?;

    // A proxy tells nothing to a server that is not the scaler.
    let impostor = scalers_sidecar(&authority, "a", scaler.reports_port, "SANITIZE_SET").await?;
    let wary = tenants_sidecar(&authority, folder.path(), "b", &other_pod, &impostor).await?;
    wait_for_stat(&wary, "meshscale-reports.ssl.fail_verify_san").await?;
    assert_eq!(impostor.stats("INBOUND.downstream_rq_total").await?, [0]);
    Ok(())
}
