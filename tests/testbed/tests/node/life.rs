//! One pod through every state of its life, in the simulator and under a real kubelet.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use meshscale_core::{Pod, PodState};
use meshscale_sim::{Scenario, Simulation};
use meshscale_testbed::application::Service;
use meshscale_testbed::http::Client;
use meshscale_testbed::process::{Signal, free_port};
use meshscale_testbed::{Scaler, eventually};
use serde_json::{Value, json};

use crate::node::Node;
use crate::pods::IMAGE;

/// The pod is the first of a rollout. It finds room once an older one has gone.
const SCENARIO: &str = "
duration: 200s
slo: {service: life, percentile: 90, latency: 1s}
load: {rps: 1}
services:
  life: {work: 10ms, workerCpu: 1, startup: 5s, room: 2, mode: recommend, replicas: {initial: 2}}
events:
  - {at: 10s, service: life, rollout: 0.25}
  - {at: 20s, service: life, scaleTo: 1}
  - {at: 20s, for: 20s, service: life, crashing: true}
  - {at: 60s, for: 20s, service: life, unready: true}
  - {at: 100s, service: life, restart: true}
  - {at: 150s, service: life, rollout: 0.25}
";

/// What the real pod is put through, after it has found no node. Files in a folder steer its container.
const STEPS: [&str; 10] = [
    "kubectl label node node room=true",
    "touch crash",
    "rm crash",
    "touch ready",
    "rm ready",
    "touch ready",
    "mv ready crash",
    "rm crash",
    "touch ready",
    "kubectl scale deployment life --replicas=0",
];

/// What the core is told of a pod, less the times themselves.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Told {
    state: PodState,
    has_been_ready: bool,
}

impl Told {
    fn of(pod: &Pod) -> Self {
        Self { state: pod.state, has_been_ready: pod.ready_since.is_some() }
    }
}

/// For each step, whether `ready_since` moved. Nothing else about a pod may.
fn turns(life: &[Pod]) -> Result<Vec<bool>> {
    let is_same = |pod: &Pod| (&pod.revision, pod.created) == (&life[0].revision, life[0].created);
    ensure!(life.iter().all(is_same) && !life[0].revision.is_empty(), "{life:#?}");
    Ok(life.windows(2).map(|pair| pair[1].ready_since != pair[0].ready_since).collect())
}

fn simulated() -> Result<Vec<Pod>> {
    let (scenario, setup) = (Scenario::parse("life", SCENARIO, Path::new(""))?, "auto".parse()?);
    let (mut simulation, mut life) = (Simulation::new(&scenario, &setup), Vec::new());
    while simulation.step().is_some() {
        let workloads = simulation.cluster().context("no core")?.workloads.values();
        life.extend(workloads.flat_map(|it| &it.pods).find(|pod| &*pod.name == "life-2").cloned());
    }
    life.dedup_by_key(|pod| Told::of(pod));
    Ok(life)
}

fn deployment(controls: &Path) -> Value {
    let mut deployment = Service::new("life", 1.0, 1).deployment(IMAGE);
    let script = "until [ -f /controls/crash ]; do /busybox sleep 0.2; done; exit 1";
    deployment["spec"]["template"]["spec"] = json!({
        "nodeSelector": {"room": "true"},
        "volumes": [{"name": "controls", "hostPath": {"path": controls}}],
        "containers": [{
            "name": "app",
            "image": IMAGE,
            "command": ["/busybox", "sh", "-c", script],
            "volumeMounts": [{"name": "controls", "mountPath": "/controls"}],
            "readinessProbe": {"exec": {"command": ["/busybox", "test", "-f", "/controls/ready"]}, "periodSeconds": 1},
        }],
    });
    deployment
}

/// Waits until the scaler tells its core the same as the simulator did.
async fn same_as(simulated: &Pod, scaler: &Scaler) -> Result<Pod> {
    let (client, wanted, mut last) = (Client::default(), Told::of(simulated), None);
    let found = eventually("the same", async || {
        let answer = client.get(scaler.http_port, "/api/v1/workloads/default/life").await?;
        let details: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        last = serde_json::from_value::<Pod>(details[0]["pods"][0].clone()).ok();
        Ok(last.clone().filter(|pod| Told::of(pod) == wanted))
    });
    found.await.with_context(|| format!("the core was last told {last:?}, and not {wanted:?}"))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real node: make test-node"]
async fn the_core_is_told_the_same_of_a_pod_as_in_the_simulator() -> Result<()> {
    use PodState::*;
    let simulated = simulated()?;
    let states: Vec<_> = simulated.iter().map(|pod| pod.state).collect();
    let all = [
        Unschedulable,
        Starting,
        Crashing,
        Starting,
        Ready,
        Unready,
        Ready,
        Crashing,
        Starting,
        Ready,
        Terminating,
    ];
    assert_eq!(states, all);

    let node = Node::start().await?;
    let operator = meshscale_testbed::operator::Operator::of(&node.cluster)?;
    node.cluster.apply(&deployment(operator.folder()).to_string()).await?;
    let start = async |name| Scaler::start(&node.cluster.kubeconfig(), free_port()?, &["--name", name]).await;
    let scaler = start("watching").await?;
    let mut real = vec![same_as(&simulated[0], &scaler).await?];
    for (step, simulated) in STEPS.iter().zip(&simulated[1..]) {
        operator.runs(step).await?;
        real.push(same_as(simulated, &scaler).await.context(*step)?);
        // One that starts now has only the pod's status to go by.
        let mut fresh = start("fresh").await?;
        same_as(simulated, &fresh).await.with_context(|| format!("{step}, after a restart"))?;
        fresh.process.signal(Signal::TERM)?;
        fresh.process.exit_status().await?;
    }
    assert_eq!(turns(&real)?, turns(&simulated)?);
    Ok(())
}
