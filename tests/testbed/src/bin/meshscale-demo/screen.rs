//! What the demo prints.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use meshscale_testbed::application::Service;

use crate::{Moment, SLO, services};

/// The width of the latency bar up to the SLO, and beyond it.
const BAR: usize = 10;

pub struct Screen {
    shown_events: BTreeSet<String>,
}

impl Screen {
    pub fn open() -> Self {
        println!("\n  gateway → front → cart → stock\n");
        println!("  on front:          meshscale.dev/slo: p90 < {}ms", SLO.as_millis());
        println!("  on the namespace:  meshscale.dev/mode: auto, meshscale.dev/min-replicas: 1");
        println!("\nThe scaler is told nothing else. Pods are shown as ready/wanted.");
        Self { shown_events: BTreeSet::new() }
    }

    pub fn phase(&self, title: &str, rate: f64) {
        let names: String = services().iter().map(|service| format!("{:>7}", service.name)).collect();
        println!("\n{title}: {rate} requests a second");
        println!("{:>6} {:>9} {:>9}  {:^21}{names}", "time", "answers/s", "p90", "SLO");
    }

    pub fn moment(&self, moment: &Moment) {
        let p90 = moment.p90.map_or("-".into(), |p90| format!("{} ms", p90.as_millis()));
        let length = (moment.p90.unwrap_or_default().div_duration_f64(SLO) * BAR as f64).ceil() as usize;
        let [within, beyond] = [length, length.saturating_sub(BAR)].map(|length| "■".repeat(length.min(BAR)));
        let pods = moment.ready.iter().zip(&moment.replicas);
        let pods: String =
            pods.map(|(ready, wanted)| format!("{:>7}", format!("{ready}/{wanted}"))).collect();
        let failed = if moment.failed > 0 { format!("  {} failed", moment.failed) } else { String::new() };
        println!(
            "{:>4} s {:>9.0} {p90:>9}  {within:<BAR$}|{beyond:<BAR$}{pods}{failed}",
            moment.at.as_secs(),
            moment.rate
        );
    }

    pub fn events(&mut self, events: Vec<Event>) {
        for event in events.into_iter().filter(|event| self.shown_events.insert(event.name_any())) {
            let workload = event.involved_object.name.unwrap_or_default();
            println!("       › {workload}: {}", event.message.unwrap_or_default());
        }
    }
}

pub fn changes(from: &[u32], to: &[u32]) -> String {
    let counts = services().into_iter().zip(from.iter().zip(to));
    counts
        .map(|(service, (from, to))| format!("{} {from} → {to}", service.name))
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn summary(checks: &[(bool, String)], moments: &[Moment]) {
    println!("\nSummary");
    for (holds, text) in checks {
        println!("  {}  {text}", if *holds { "yes" } else { "NO " });
    }
    println!("  {}", peaks(moments));
    let requests: usize = moments.iter().map(|moment| moment.requests).sum();
    let failed: usize = moments.iter().map(|moment| moment.failed).sum();
    println!("  {requests} requests, of which {failed} failed");
}

/// A backlog is worked off with more pods than the surge goes on to need.
fn peaks(moments: &[Moment]) -> String {
    let peak = |(index, service): (usize, &Service)| {
        format!("{} {}", service.name, moments.iter().map(|moment| moment.replicas[index]).max().unwrap_or(0))
    };
    format!(
        "Most replicas at any time: {}",
        services().iter().enumerate().map(peak).collect::<Vec<_>>().join(", ")
    )
}

#[test]
fn the_summary_has_each_services_own_peak() {
    let moments = [[1, 1, 1], [9, 4, 2], [5, 6, 2]]
        .map(|counts| Moment { replicas: counts.into(), ..Moment::default() });
    assert_eq!(peaks(&moments), "Most replicas at any time: front 9, cart 6, stock 2");
}
