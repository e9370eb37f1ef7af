//! What the filter makes of single requests.

use meshscale_host::{Attributes, Proxy, SECOND};
use meshscale_report::{Reply, Role};

use crate::sidecar;

#[test]
fn depth_is_shared_by_workers_and_leaves_out_requests_that_wait_for_callees() {
    let mut proxy = sidecar();
    let first = proxy.vms[1].begin(Attributes::inbound());
    let call = proxy.vms[2].begin(Attributes::outbound("cart"));
    let second = proxy.vms[2].begin(Attributes::inbound());
    proxy.advance(20_000);
    proxy.vms[2].finish(call);
    proxy.vms[1].finish(first);
    proxy.vms[2].finish(second);

    let total = proxy.settle();
    let requests = |table: &meshscale_report::DepthTable| {
        table.rows().map(|row| row.requests).take(2).collect::<Vec<_>>()
    };
    assert_eq!(requests(total.in_hand_table()), [1, 1]);
    assert_eq!(requests(&total.by_own_depth), [2, 0]);
    assert_eq!((total.inbound.latency_micros, total.callees[0].traffic.latency_micros), (40_000, 20_000));
}

#[test]
fn without_istios_cluster_names_the_listener_gives_the_direction() {
    let mut proxy = sidecar();
    for (cluster, direction) in [("InboundPassthroughCluster", 1), ("app", 0), ("PassthroughCluster", 2)] {
        proxy.vms[1].serve(Attributes::request(cluster).with_integer("xds.listener_direction", direction));
    }
    let total = proxy.settle();
    assert_eq!(
        (total.inbound.arrivals, total.callees.len(), &*total.callees[0].name),
        (2, 1, "PassthroughCluster")
    );
}

#[test]
fn a_waypoint_names_the_service_that_it_fronts() {
    let mut proxy = Proxy::new("waypoint", "waypoint-1", 1);
    proxy.vms[0].serve(Attributes::request("inbound-vip|80|http|cart.shop.svc.cluster.local"));
    proxy.advance(3 * SECOND);
    let report = proxy.take_reports().remove(0);
    assert_eq!(
        (report.role(), report.inbound.arrivals, &*report.callees[0].name),
        (Role::Waypoint, 1, "cart.shop")
    );
}

#[test]
fn an_ignored_path_covers_what_is_below_it_and_no_more() {
    for (ignored, path, is_ignored) in [
        ("/healthz", "/healthz", true),
        ("/healthz", "/healthz/ready?x=1", true),
        ("/healthz/", "/healthz", true),
        ("/healthz", "/healthzone", false),
        ("/", "/?probe", true),
        ("/", "/cart", false),
        ("", "/cart", false),
    ] {
        let mut proxy = sidecar();
        proxy.reply = Some(Reply { ignore_paths: vec![ignored.into()], ..Reply::default() });
        proxy.settle();
        proxy.vms[1].serve(Attributes::inbound().with(":path", path));
        assert_eq!(proxy.settle().inbound.arrivals == 0, is_ignored, "{ignored:?} and {path:?}");
    }
}

#[test]
fn a_slow_answer_is_latency_but_a_long_poll_is_a_stream() {
    let grpc = Attributes::inbound().with("content-type", "application/grpc").with("grpc-status", "0");
    for (attributes, before_headers, after_headers, successes) in [
        (Attributes::inbound(), 30, 20, 1),
        (Attributes::inbound(), 600, 0, 0),
        (grpc.clone(), 30, 0, 1),
        (grpc, 0, 2, 0),
    ] {
        let mut proxy = sidecar();
        let request = proxy.vms[1].begin(attributes);
        proxy.advance(before_headers * SECOND);
        proxy.vms[1].respond(request);
        proxy.advance(after_headers * SECOND);
        proxy.vms[1].send_trailers(request);
        proxy.vms[1].close(request);
        let inbound = proxy.settle().inbound;
        assert_eq!(
            (inbound.successes(), inbound.errors, inbound.in_flight, inbound.streams),
            (successes, 0, 0, 0)
        );
    }
}

#[test]
fn the_reply_sets_how_long_a_request_may_take_even_for_one_that_is_open() {
    for (seconds, successes) in [(200, 1), (610, 0)] {
        let mut proxy = sidecar();
        let open = [Attributes::inbound(), Attributes::outbound("cart")].map(|it| proxy.vms[1].begin(it));
        proxy.reply = Some(Reply { longest_request_seconds: 600, ..Reply::default() });
        proxy.advance(seconds * SECOND);
        open.into_iter().for_each(|request| proxy.vms[1].finish(request));
        let total = proxy.settle();
        assert_eq!((total.inbound.successes(), total.callees[0].traffic.successes()), (successes, successes));
        assert_eq!(total.inbound.latency_micros, successes * seconds * SECOND);
    }
}

#[test]
fn a_refused_call_is_not_demand_on_the_callee() {
    let mut proxy = sidecar();
    for status in ["200", "404", "403", "429", "503"] {
        proxy.vms[1].serve(Attributes::outbound("cart").with(":status", status));
    }
    let traffic = proxy.settle().callees.remove(0).traffic;
    assert_eq!((traffic.successes(), traffic.refused, traffic.errors), (2, 2, 1));
}

/// Host calls are most of the filter's cost, so one more must be a decision.
#[test]
fn a_request_makes_few_host_calls() {
    let mut proxy = sidecar();
    for (attributes, allowed) in [(Attributes::inbound(), 14), (Attributes::outbound("cart"), 18)] {
        let before = proxy.world.borrow().host_calls;
        proxy.vms[1].serve(attributes);
        let calls = proxy.world.borrow().host_calls - before;
        assert!(calls <= allowed, "{calls} host calls");
    }
}
