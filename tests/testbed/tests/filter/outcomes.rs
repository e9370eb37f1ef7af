//! Each way that a request can end is counted as what it is.

use std::net::Ipv4Addr;

use anyhow::Result;
use http_body_util::Full;
use meshscale_report::{Role, Traffic};
use meshscale_testbed::envoy::Launch;
use meshscale_testbed::http::{Client, connect, request, status_of};
use meshscale_testbed::istio::{first_connection_manager, type_url};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::{Pod, on_each_envoy};

on_each_envoy!(
    http_errors_and_resets_are_errors,
    grpc_is_judged_by_its_own_status,
    streams_stay_out_of_latency_and_depth,
    refusals_by_the_proxy_are_not_demand,
);

#[derive(Debug, Default, PartialEq)]
struct Counts {
    successes: u64,
    errors: u64,
    refused: u64,
    streams: u64,
}

impl Counts {
    fn of(traffic: &Traffic) -> Self {
        Self {
            successes: traffic.successes(),
            errors: traffic.errors,
            refused: traffic.refused,
            streams: traffic.streams,
        }
    }
}

/// The inbound counts, once this many requests have arrived and none is in flight.
async fn settled(pod: &Pod, arrivals: u64) -> Result<Counts> {
    let total = pod.collector.total_when("requests to end", |total| {
        total.inbound.arrivals >= arrivals && total.inbound.in_flight == 0
    });
    let total = total.await?;
    assert_eq!(total.inbound.arrivals, arrivals);
    Ok(Counts::of(&total.inbound))
}

async fn connection_to(pod: &Pod) -> Result<TcpStream> {
    connect(Ipv4Addr::LOCALHOST, pod.inbound()).await
}

async fn http_errors_and_resets_are_errors(version: &str) -> Result<()> {
    let (pod, client) = (Pod::start(version, Role::Sidecar).await?, Client::default());
    assert_eq!(status_of(&mut connection_to(&pod).await?, "NOT HTTP\0\r\n\r\n").await?, 400);
    for status in [200, 204, 302, 403, 404, 429, 500, 503] {
        assert_eq!(client.get(pod.inbound(), &format!("/status/{status}")).await?.status(), status);
    }
    assert!(client.get(pod.inbound(), "/cut").await.is_err());
    let mut abandoned = connection_to(&pod).await?;
    abandoned.write_all(b"GET /hang HTTP/1.1\r\nhost: \x61\r\nx: \xff\xfe\r\n\r\n").await?;
    pod.collector
        .total_when("one in flight", |total| (total.inbound.arrivals, total.inbound.in_flight) == (10, 1))
        .await?;
    drop(abandoned);
    assert_eq!(settled(&pod, 10).await?, Counts { successes: 5, errors: 5, ..Counts::default() });
    Ok(())
}

fn grpc_request(port: u16, path: &str) -> Result<hyper::Request<Full<hyper::body::Bytes>>> {
    Ok(request(port, path).method("POST").header("content-type", "application/grpc").body(Full::default())?)
}

async fn grpc_is_judged_by_its_own_status(version: &str) -> Result<()> {
    let (pod, client) = (Pod::start(version, Role::Sidecar).await?, Client::http2());
    for place in ["trailers", "headers"] {
        // OK, NOT_FOUND, then UNKNOWN, RESOURCE_EXHAUSTED and UNAVAILABLE.
        for code in [0, 5, 2, 8, 14] {
            assert_eq!(
                client.send(grpc_request(pod.inbound(), &format!("/grpc/{place}/{code}"))?).await?.status(),
                200
            );
        }
    }
    assert_eq!(settled(&pod, 10).await?, Counts { successes: 4, errors: 6, ..Counts::default() });
    Ok(())
}

async fn streams_stay_out_of_latency_and_depth(version: &str) -> Result<()> {
    let (pod, client) = (Pod::start(version, Role::Sidecar).await?, Client::default());
    let upgrade = "GET /socket HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
    let mut socket = connection_to(&pod).await?;
    assert_eq!(status_of(&mut socket, upgrade).await?, 101);
    let events = client.open(request(pod.inbound(), "/events").body(Full::default())?).await?;
    let watch = Client::http2().open(grpc_request(pod.inbound(), "/grpc/watch")?).await?;
    assert_eq!(settled(&pod, 3).await?, Counts { streams: 3, ..Counts::default() });

    assert!(client.is_ok(pod.inbound(), "/ok").await);
    drop((socket, events, watch));
    let total = pod
        .collector
        .total_when("streams to close", |total| (total.inbound.arrivals, total.inbound.streams) == (4, 0));
    let depths: Vec<_> =
        total.await?.by_own_depth.rows().filter(|row| row.requests > 0).map(|row| row.depth).collect();
    assert_eq!(settled(&pod, 4).await?, Counts { successes: 1, ..Counts::default() });
    assert!(depths.iter().all(|&depth| depth == 0));
    Ok(())
}

fn deny(path: &str) -> Value {
    let policy =
        json!({"permissions": [{"url_path": {"path": {"exact": path}}}], "principals": [{"any": true}]});
    let rules = json!({"action": "DENY", "policies": {"deny": policy}});
    json!({"name": path, "typed_config": {"@type": type_url("extensions.filters.http.rbac.v3.RBAC"), "rules": rules}})
}

async fn refusals_by_the_proxy_are_not_demand(version: &str) -> Result<()> {
    let surround_the_filter = |launch: &mut Launch| {
        let everything = json!({"runtime_key": "all", "default_value": {"numerator": 100}});
        let limit = json!({
            "@type": type_url("extensions.filters.http.local_ratelimit.v3.LocalRateLimit"),
            "stat_prefix": "limit",
            "token_bucket": {"max_tokens": 1, "fill_interval": "3600s"},
            "filter_enabled": everything,
            "filter_enforced": everything,
        });
        let filters = first_connection_manager(&mut launch.bootstrap)["http_filters"].as_array_mut().unwrap();
        filters.splice(1..1, [deny("/after"), json!({"name": "limit", "typed_config": limit})]);
        filters.insert(0, deny("/before"));
    };
    let (pod, client) =
        (Pod::start_with(version, Role::Sidecar, surround_the_filter).await?, Client::default());
    for (path, status) in [("/before", 403), ("/after", 403), ("/ok", 200), ("/ok", 429)] {
        assert_eq!(client.get(pod.inbound(), path).await?.status(), status);
    }
    for path in ["/after", "/ok"] {
        assert!(
            Client::http2()
                .send(grpc_request(pod.inbound(), path)?)
                .await?
                .headers()
                .contains_key("grpc-status")
        );
    }
    assert_eq!(settled(&pod, 5).await?, Counts { successes: 1, refused: 4, ..Counts::default() });
    Ok(())
}
