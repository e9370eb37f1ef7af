//! Reports agree with what was really sent.

use std::time::Duration;

use anyhow::Result;
use meshscale_report::{Reply, Role, Traffic};
use meshscale_testbed::http::Client;
use meshscale_testbed::load::{Load, percentile};

use crate::{Pod, on_each_envoy};

on_each_envoy!(
    counts_are_exact_and_percentiles_match,
    a_gateway_counts_each_request_in_and_out,
    replies_are_obeyed
);

async fn counts_are_exact_and_percentiles_match(version: &str) -> Result<()> {
    let pod = Pod::start(version, Role::Sidecar).await?;
    let mut counts = Vec::new();
    for (port, is_inbound) in [(pod.inbound(), true), (pod.outbound(), false)] {
        let (earlier, load) = (pod.upstream.held().len(), Load::start(port, "cart", 400.0));
        tokio::time::sleep(Duration::from_secs(3)).await;
        let samples = load.finish().await;
        assert!(samples.len() > 500 && samples.iter().all(|sample| sample.is_ok));
        counts.push(samples.len() as u64);

        let side = |total: &meshscale_report::Report| match is_inbound {
            true => total.inbound.clone(),
            false => total.callees.first().map(|callee| callee.traffic.clone()).unwrap_or_default(),
        };
        let total = pod
            .collector
            .total_when("every request", |total| side(total).successes() >= samples.len() as u64);
        let traffic = side(&total.await?);
        for share in [0.5, 0.9, 0.99] {
            // The proxy lies between the two, so the gap between them is the hop.
            let application = percentile(pod.upstream.held().split_off(earlier), share).unwrap();
            let client = percentile(samples.iter().map(|sample| sample.latency), share).unwrap();
            let reported = reported_percentile(&traffic, share);
            println!(
                "{version} P{}: application {application:?}, filter {reported:?}, client {client:?}",
                share * 100.0
            );
            assert!((application.mul_f64(0.99)..=client.mul_f64(1.01)).contains(&reported));
        }
    }

    let idle = pod.collector.next_reports(2).await?;
    assert!(idle.iter().all(|report| report.inbound == Traffic::default() && report.callees.is_empty()));
    let total = pod.collector.total()?;
    let [callee] = &total.callees[..] else { panic!("expected one callee: {total:?}") };
    assert_eq!(callee.name, "cart.shop");
    for (traffic, sent) in [&total.inbound, &callee.traffic].into_iter().zip(&counts) {
        assert_eq!(
            (traffic.arrivals, traffic.successes(), traffic.errors, traffic.in_flight),
            (*sent, *sent, 0, 0)
        );
    }
    assert_eq!(total.by_own_depth.rows().map(|row| row.requests).sum::<u64>(), counts[0]);
    for worker in ["worker_0", "worker_1"] {
        let connections = pod.envoy.stats(&format!("{worker}.downstream_cx_total")).await?;
        assert!(connections.iter().sum::<u64>() > 0, "{worker} served nothing");
    }

    // By Little's law, the time spent at each depth must add up to the requests' total latency.
    let request_micros: u64 =
        total.in_hand_table().rows().map(|row| u64::from(row.depth) * row.dwell_micros).sum();
    let ratio = request_micros as f64 / total.inbound.latency_micros as f64;
    assert!((0.9..1.25).contains(&ratio), "depths account for {ratio} of the latency");

    let reports = pod.collector.reports()?;
    for pair in reports.windows(2) {
        assert_eq!((&*pair[1].namespace, &*pair[1].pod, pair[1].role()), ("shop", "front-1", Role::Sidecar));
        assert_eq!((pair[1].epoch_micros, pair[1].sequence), (pair[0].epoch_micros, pair[0].sequence + 1));
    }
    let interval =
        percentile(reports.iter().map(|report| Duration::from_micros(report.interval_micros)), 0.5);
    assert_eq!(interval, Some(Duration::from_secs(1)));
    let largest = reports.iter().map(|report| report.to_bytes().len()).max().unwrap();
    println!("{version}: the largest report has {largest} bytes");
    Ok(())
}

fn reported_percentile(traffic: &Traffic, share: f64) -> Duration {
    let each = traffic
        .latencies
        .iter()
        .flat_map(|(micros, count)| (0..count).map(move |_| Duration::from_micros(micros)));
    percentile(each, share).unwrap()
}

async fn a_gateway_counts_each_request_in_and_out(version: &str) -> Result<()> {
    let (pod, client) = (Pod::start(version, Role::Gateway).await?, Client::default());
    for (service, status) in [("unknown", 404), ("cart", 200), ("cart", 200), ("gone", 503)] {
        assert_eq!(client.call(pod.outbound(), service, "/ok").await?.status(), status);
    }
    pod.collector.next_reports(3).await?;
    let mut total = pod.collector.total()?;
    let counts = |traffic: &Traffic| (traffic.arrivals, traffic.successes(), traffic.errors);
    assert_eq!(counts(&total.inbound), (3, 2, 1));
    total.callees.sort_by(|one, other| one.name.cmp(&other.name));
    let callees: Vec<_> =
        total.callees.iter().map(|callee| (&*callee.name, counts(&callee.traffic))).collect();
    assert_eq!(callees, [("cart.shop", (2, 2, 0)), ("gone.shop", (1, 0, 1))]);
    assert_eq!(pod.collector.reports()?[0].role(), Role::Gateway);
    Ok(())
}

async fn replies_are_obeyed(version: &str) -> Result<()> {
    let (pod, client) = (Pod::start(version, Role::Sidecar).await?, Client::default());
    pod.collector.answer(Reply {
        ignore_paths: vec!["/healthz".into()],
        interval_seconds: 2,
        ..Reply::default()
    });
    let slower = pod.collector.next_reports(3).await?;
    assert!(slower[2].interval_micros >= 2_000_000);

    for path in ["/healthz", "/healthz/live", "/healthz?verbose", "/healthzone", "/other/healthz"] {
        assert!(client.is_ok(pod.inbound(), path).await);
    }
    pod.collector.answer(Reply::default());
    pod.collector.next_reports(3).await?;
    assert_eq!(pod.collector.total()?.inbound.arrivals, 2);
    Ok(())
}
