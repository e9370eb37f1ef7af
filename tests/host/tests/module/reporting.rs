//! How several VMs make one report a second.

use std::collections::BTreeSet;

use meshscale_host::{Attributes, CONFIGURATION, Proxy, SECOND, Vm};
use meshscale_report::{Reply, Report};

use crate::sidecar;

fn next_reports(proxy: &mut Proxy, seconds: u64) -> Vec<Report> {
    proxy.advance(seconds * SECOND);
    proxy.take_reports()
}

/// For each VM, how far its mark moved over these reports.
fn progress(reports: &[Report]) -> Vec<u64> {
    let (first, last) = (&reports[0].workers, &reports[reports.len() - 1].workers);
    first.iter().zip(last).map(|(before, after)| after.sequence - before.sequence).collect()
}

#[test]
fn a_proxy_sends_one_report_a_second_with_one_root_context_or_two() {
    for extra_roots in 0..=1 {
        let mut proxy = sidecar();
        for vm in &mut proxy.vms {
            (0..extra_roots).for_each(|_| vm.add_root(CONFIGURATION));
            vm.serve(Attributes::inbound());
        }
        let reports = next_reports(&mut proxy, 10);
        assert_eq!(reports.iter().map(|report| report.interval_micros).collect::<Vec<_>>(), [SECOND; 10]);
        assert_eq!(reports.iter().map(|report| report.inbound.arrivals).sum::<u64>(), 3);
        assert_eq!(progress(&reports), [9; 3]);
    }
}

#[test]
fn proxies_report_at_different_moments_of_the_second() {
    let tenth_of_report = |pod: u32| {
        let mut proxy = Proxy::new("sidecar", &format!("front-{pod}"), 1);
        next_reports(&mut proxy, 3);
        (0..10).find(|_| {
            proxy.advance(SECOND / 10);
            !proxy.take_reports().is_empty()
        })
    };
    assert!((0..40).filter_map(tenth_of_report).collect::<BTreeSet<_>>().len() >= 8);
}

#[test]
fn a_dead_worker_shows_until_a_new_vm_replaces_it() {
    let mut proxy = sidecar();
    proxy.vms[2].is_frozen = true;
    let reports = next_reports(&mut proxy, 10);
    assert_eq!((reports.len(), progress(&reports)), (10, vec![9, 9, 0]));

    proxy.add_vm();
    next_reports(&mut proxy, 2);
    assert_eq!(progress(&next_reports(&mut proxy, 5)), [4; 3]);
}

#[test]
fn another_vm_takes_over_from_a_dead_sender_and_loses_nothing() {
    let mut proxy = sidecar();
    let before = next_reports(&mut proxy, 1).remove(0);
    proxy.vms[0].is_frozen = true;
    for _ in 0..10 {
        proxy.vms[1].serve(Attributes::inbound());
        proxy.advance(SECOND);
    }
    let reports = next_reports(&mut proxy, 1);
    assert_eq!((reports[0].epoch_micros, reports[0].sequence), (before.epoch_micros, before.sequence + 1));
    assert_eq!(reports.iter().map(|report| report.inbound.arrivals).sum::<u64>(), 10);
    assert_eq!(reports.iter().map(|report| report.interval_micros).sum::<u64>(), 11 * SECOND);
}

#[test]
fn a_slow_scaler_gets_fewer_longer_reports_with_the_latest_level() {
    let mut proxy = sidecar();
    proxy.reply = None;
    assert_eq!(next_reports(&mut proxy, 1).len(), 1);
    proxy.vms[1].begin(Attributes::inbound());
    assert_eq!(next_reports(&mut proxy, 3).len(), 0);
    proxy.reply = Some(Reply::default());
    proxy.advance(1);
    let report = next_reports(&mut proxy, 1).remove(0);
    assert_eq!(
        (report.interval_micros, report.inbound.arrivals, report.inbound.in_flight),
        (4 * SECOND, 1, 1)
    );
}

#[test]
fn the_pace_follows_the_reply_within_a_minute() {
    for (asked, obeyed) in [(5, 5), (u32::MAX, 60)] {
        let mut proxy = sidecar();
        proxy.reply = Some(Reply { interval_seconds: asked, ..Reply::default() });
        let reports = next_reports(&mut proxy, 130);
        assert_eq!(reports.last().unwrap().interval_micros, obeyed * SECOND);
    }
}

#[test]
fn a_jump_of_the_clock_never_passes_for_an_idle_hour_or_stops_reports() {
    for jump in [3600 * SECOND as i64, -3600 * SECOND as i64] {
        let mut proxy = sidecar();
        let last = next_reports(&mut proxy, 1).remove(0);
        let now = proxy.world.borrow().now;
        proxy.world.borrow_mut().now = now.saturating_add_signed(jump);
        let reports = next_reports(&mut proxy, 10);
        assert!(reports.len() >= 8 && reports.iter().all(|report| report.interval_micros == SECOND));
        assert!(reports[0].epoch_micros == last.epoch_micros && reports[0].sequence > last.sequence);
    }
}

#[test]
fn a_bad_configuration_or_identity_is_logged_and_measures_nothing() {
    for (pod, configuration, cause) in [
        ("front-1", &b""[..], "must be JSON"),
        ("front-1", br#"{"clustre":"a"}"#, "must be JSON"),
        ("front-1", br#"{"cluster":7}"#, "must be JSON"),
        ("", CONFIGURATION, "no NAME,"),
    ] {
        let mut proxy = Proxy::new("sidecar", pod, 0);
        let mut vm = Vm::start(proxy.world.clone());
        vm.add_root(configuration);
        vm.serve(Attributes::inbound());
        proxy.vms.push(vm);
        assert_eq!(next_reports(&mut proxy, 5), []);
        assert!(proxy.world.borrow().log[0].contains(cause));
    }
}
