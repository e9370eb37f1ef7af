//! Reports that the scaler refuses.

use anyhow::Result;
use futures_util::future::try_join_all;
use meshscale_report::{Report, limits};
use meshscale_testbed::crowd;
use meshscale_testbed::http::Client;

use super::Doctor;

pub async fn plant(doctor: &Doctor, port: u16, peer_port: u16) -> Result<()> {
    let sidecar = Client::sidecar();
    let (namespace, pod) = ("default".into(), "front-0".into());
    let report =
        Report { version: Report::VERSION, namespace, pod, interval_micros: 1_000_000, ..Report::default() };
    Client::default().post(port, "/v1/report", report.to_bytes()).await?;
    sidecar.post(port, "/v1/report", report.to_bytes()).await?;
    sidecar.post(peer_port, "/peer/v1/report", report.to_bytes()).await?;
    crowd::deliver(&sidecar, port, "other", report.to_bytes()).await?;
    crowd::deliver(&sidecar, port, "default", Report { version: 99, ..report }.to_bytes()).await?;
    crowd::stall(port, "other", limits::REPORT_BYTES + 1).await?;
    try_join_all((0..150).map(|_| crowd::stall(port, "other", limits::REPORT_BYTES))).await?;
    let faults = [
        ("scaler-has-no-proxy", "did not come through this pod's own proxy"),
        ("no-identity", "it was not sent over mTLS"),
        ("not-a-peer", "not signed with the peer key"),
        ("wrong-identity", "\"other/default\" may not speak for the pod"),
        ("invalid-report", "the report has version 99"),
        ("invalid-report", "the report is over 524288 bytes"),
        ("overloaded", "too many reports are waiting"),
    ];
    doctor.finds(&faults).await
}
