//! The slow start that would save the pods kept for cold ones.

use std::sync::Arc;

use meshscale_core::{Cluster, Decision, Reason};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A new pod's share rises evenly, so with this multiple of its warm-up it gets at most half while it is cold.
const WINDOW: u64 = 2;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SlowStart {
    pub namespace: Arc<str>,
    pub cause: String,
    pub destination_rule: Value,
}

impl SlowStart {
    /// One for each Service in front of it, if cold pods are what sets its count.
    pub fn advised<'a>(decision: &'a Decision, cluster: &'a Cluster) -> impl Iterator<Item = Self> + 'a {
        let id = &decision.workload;
        let cold = decision.evidence.cold_start.filter(|_| decision.reason == Reason::RoomForColdPods);
        cold.into_iter().flat_map(move |cold| {
            cluster.services.iter().filter(|(_, behind)| behind.contains(id)).map(move |(host, _)| {
                let name = host.split('.').next();
                let warmup = json!({"duration": format!("{}s", WINDOW * cold.seconds)});
                Self {
                    namespace: id.namespace.clone(),
                    cause: format!("{} {id}: it keeps idle pods because {cold}", id.kind),
                    destination_rule: json!({
                        "apiVersion": "networking.istio.io/v1",
                        "kind": "DestinationRule",
                        "metadata": {"name": name, "namespace": *id.namespace},
                        "spec": {"host": name, "trafficPolicy": {"loadBalancer": {"simple": "LEAST_REQUEST", "warmup": warmup}}},
                    }),
                }
            })
        })
    }
}

#[test]
fn a_service_that_keeps_pods_for_cold_ones_is_given_its_destination_rule() {
    use meshscale_sim::{Scenario, Simulation};
    let yaml =
        "duration: 8m\nslo: {service: api, percentile: 95, latency: 900ms}\nload: {rps: 200}\nservices:
  api: {work: 60ms, workers: 2, startup: 40s, cold: {for: 60s, workFactor: 2.5}, replicas: {initial: 9}}";
    let (scenario, setup) = (Scenario::parse("jvm", yaml, "".as_ref()).unwrap(), "auto".parse().unwrap());
    let mut simulation = Simulation::new(&scenario, &setup);
    let mut advice = Vec::new();
    while let Some(second) = simulation.step() {
        let advised = SlowStart::advised(&simulation.decisions()[0], simulation.cluster().unwrap());
        advice.extend(advised.map(|it| (second, it.destination_rule)));
    }
    assert!(advice[0].0 > 60, "it was advised before a new pod was seen");
    let warmup = json!({"simple": "LEAST_REQUEST", "warmup": {"duration": "120s"}});
    assert_eq!(
        advice.pop().unwrap().1["spec"],
        json!({"host": "api", "trafficPolicy": {"loadBalancer": warmup}})
    );
}
