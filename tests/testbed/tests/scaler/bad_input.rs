//! Bad reports and bad annotations harm nothing else.

use anyhow::Result;
use meshscale_report::{Report, limits};
use meshscale_testbed::application::Service;
use meshscale_testbed::http::Client;
use meshscale_testbed::mesh::NAMESPACE;
use meshscale_testbed::{LocalMesh, eventually};

use crate::{report, wait_for_rate};

#[tokio::test]
async fn bad_reports_change_nothing_and_a_bad_annotation_disturbs_no_other_workload() -> Result<()> {
    let services = [
        Service::new("quiet", 5.0, 1).annotated("slo", "p90 < 500ms"),
        Service::new("typo", 5.0, 1).annotated("slo", "p90 < 250"),
        Service::new("busy", 50.0, 1).annotated("slo", "p90 < 500ms").annotated("max-replicas", "2"),
    ];
    let mesh = LocalMesh::start(&services, &[("min-replicas", "1")]).await?;
    let (scaler, client) = (mesh.start_scaler(&[]).await?, Client::default());
    wait_for_rate(&scaler, "quiet", |rate| rate == 0.0).await?;

    // Each would be a surge, and would outrank the proxy's own reports, if it were believed.
    let pod = mesh.proxies("quiet")?.remove(0).pod;
    let surge = Report { epoch_micros: u64::MAX, ..report(NAMESPACE, &pod, 1, 100_000) };
    let valid = surge.to_bytes();
    for (body, status) in [
        (b"\xff\xff not protobuf".to_vec(), 400),
        (Vec::new(), 400),
        (valid[..valid.len() - 1].to_vec(), 400),
        (Report { version: Report::VERSION + 1, ..surge.clone() }.to_bytes(), 400),
        (Report { interval_micros: 0, ..surge.clone() }.to_bytes(), 400),
        (Report { pod: "nobody".into(), ..surge.clone() }.to_bytes(), 404),
    ] {
        assert_eq!(client.post(scaler.reports_port, "/v1/report", body).await?.status(), status);
    }
    let oversized = valid.repeat(limits::REPORT_BYTES / valid.len() + 1);
    eventually("a 413 to arrive before the connection closes", async || {
        let response = client.post(scaler.reports_port, "/v1/report", oversized.clone()).await;
        Ok(response.ok().map(|response| assert_eq!(response.status(), 413)))
    })
    .await?;

    let _load = mesh.load("busy", 30.0);
    eventually("busy to grow", async || {
        assert_eq!(
            scaler.decision("quiet").await?.and_then(|decision| decision.evidence.rate).unwrap_or(0.0),
            0.0
        );
        Ok((mesh.replicas("busy").await? == 2).then_some(()))
    })
    .await?;
    let warning = eventually("an Event", async || {
        Ok(mesh
            .scaler_events()
            .await?
            .into_iter()
            .find(|event| event.reason.as_deref() == Some("InvalidAnnotation")))
    });
    let warning = warning.await?;
    assert_eq!(
        (warning.involved_object.name.as_deref(), warning.type_.as_deref()),
        (Some("typo"), Some("Warning"))
    );
    assert!(warning.message.is_some_and(|message| message.contains("250ms")));
    assert_eq!((mesh.replicas("quiet").await?, mesh.replicas("typo").await?), (1, 1));

    let _load = mesh.load("quiet", 20.0);
    wait_for_rate(&scaler, "quiet", |rate| rate > 5.0 && rate < 100.0).await?;
    Ok(())
}
