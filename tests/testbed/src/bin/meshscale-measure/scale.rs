//! The packaged scaler's cost, over HTTP and against a real API server. The pods are only objects, and
//! their reports are made by the filter's recorder.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use meshscale_report::{LocalGauges, Outcome, Recorder, Report};
use meshscale_testbed::application::Service;
use meshscale_testbed::http::Client;
use meshscale_testbed::load::percentile;
use meshscale_testbed::process::{Process, free_port, scratch_folder};
use meshscale_testbed::{ControlPlane, tools};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

const PODS_PER_SERVICE: usize = 10;
/// Each application is a chain of this many services, with an SLO on the first.
const CHAIN: usize = 10;
const SERVICES_PER_CONNECTION: usize = 5;
const WARM_UP: Duration = Duration::from_secs(40);
const MEASURED: Duration = Duration::from_secs(60);
const REQUESTS_PER_SECOND: usize = 40;
/// Linux counts a process's CPU time in these.
const TICKS_PER_SECOND: f64 = 100.0;

pub async fn measure() -> Result<bool> {
    let no_workload_controllers = "--controllers=-deployment-controller,-replicaset-controller,-garbage-collector-controller,-disruption-controller";
    let cluster = ControlPlane::start_with(&[], &[no_workload_controllers]).await?;
    println!("  pods  reports/s  cores  peak MiB  round: median  slowest");
    let (mut created, mut is_met) = (0, true);
    for services in [10, 100, 1000] {
        stream::iter(created..services)
            .map(|service| create(&cluster, service))
            .buffer_unordered(8)
            .try_collect::<()>()
            .await?;
        created = services;
        is_met &= run(&cluster, services).await?;
    }
    Ok(is_met)
}

async fn run(cluster: &ControlPlane, services: usize) -> Result<bool> {
    let (folder, port, http_port, client) =
        (scratch_folder("scale")?, free_port()?, free_port()?, Client::default());
    let mut command = Command::new(tools::repository().join("dist/meshscale"));
    command
        .args(["run", "--log-level=debug", "--kubeconfig"])
        .arg(cluster.kubeconfig())
        .arg(format!("--name=scale-{services}"));
    command.args([
        format!("--reports-address=127.0.0.1:{port}"),
        format!("--http-address=127.0.0.1:{http_port}"),
    ]);
    let mut scaler = Process::start("meshscale", folder.path(), &mut command)?;
    scaler.wait_until(|| client.is_ok(http_port, "/api/v1/workloads")).await?;

    let (mut senders, began) = (Vec::new(), Instant::now());
    for first in (0..services).step_by(SERVICES_PER_CONNECTION) {
        // From the address of the scaler's sidecar, so that identities are checked.
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 6], 0).into())?;
        let connection = socket.connect(([127, 0, 0, 1], port).into()).await?.into_std()?;
        senders.push(tokio::task::spawn_blocking(move || report(&connection, first, began + WARM_UP)));
    }
    tokio::time::sleep_until((began + WARM_UP).into()).await;
    let (cpu_before, log_before) = (cpu_seconds(&scaler)?, scaler.log().len());
    tokio::time::sleep(MEASURED).await;
    let cores = (cpu_seconds(&scaler)? - cpu_before) / MEASURED.as_secs_f64();
    let mut reports = 0;
    for sender in senders {
        reports += sender.await??;
    }

    let status = std::fs::read_to_string(format!("/proc/{}/status", scaler.id()))?;
    let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
    let mebibytes = peak.context("no peak")?.parse::<f64>()? / 1024.0;
    let log = scaler.log();
    let rounds =
        log[log_before..].lines().filter_map(|line| line.split_once("ran a round micros=")?.1.parse().ok());
    let [median, slowest] =
        [0.5, 1.0].map(|share| percentile(rounds.clone().map(Duration::from_micros), share));
    let (median, slowest) = median.zip(slowest).context("no round ran")?;
    let (pods, rate) = (services * PODS_PER_SERVICE, reports as f64 / MEASURED.as_secs_f64());
    println!("{pods:>6} {rate:>10.0} {cores:>6.3} {mebibytes:>9.0} {median:>14.1?} {slowest:>8.1?}");
    Ok(rate >= 0.98 * pods as f64
        && cores <= 1.0
        && mebibytes <= 400.0
        && median < Duration::from_millis(250))
}

fn cpu_seconds(process: &Process) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / TICKS_PER_SECOND)
}

/// Reports for some services' pods, each once a second. Returns how many were taken in the measured time.
fn report(mut connection: &TcpStream, first_service: usize, measured_from: Instant) -> Result<usize> {
    connection.set_nonblocking(false).and(connection.set_nodelay(true))?;
    let mut random = Pcg64::seed_from_u64(first_service as u64);
    let services = first_service..first_service + SERVICES_PER_CONNECTION;
    let recorded: Vec<_> = services.map(|service| (service, record(service, &mut random))).collect();
    let gap = Duration::from_secs(1) / (SERVICES_PER_CONNECTION * PODS_PER_SERVICE) as u32;
    let (mut due, mut taken, mut answers) =
        (Instant::now() + gap.mul_f64(random.random()), 0, BufReader::new(connection));
    for (sequence, (service, seconds)) in recorded.iter().cycle().enumerate() {
        for pod in 0..PODS_PER_SERVICE {
            // A proxy that is kept waiting does not make up for it with a burst.
            due = (due + gap).max(Instant::now() - Duration::from_millis(500));
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if Instant::now() > measured_from + MEASURED {
                return Ok(taken);
            }
            // Protobuf messages merge when joined.
            let own = Report {
                pod: format!("s{service}-{pod}"),
                sequence: sequence as u64 + 1,
                ..Report::default()
            }
            .to_bytes();
            let counts = &seconds[random.random_range(0..seconds.len())];
            let head = format!(
                "POST /v1/report HTTP/1.1\r\nhost: meshscale\r\ncontent-length: {}\r\n\
                 x-forwarded-client-cert: URI=spiffe://cluster.local/ns/default/sa/default\r\n\r\n",
                own.len() + counts.len(),
            );
            connection.write_all(&[head.as_bytes(), &own, counts].concat())?;
            read_answer(&mut answers)?;
            taken += usize::from(Instant::now() > measured_from);
        }
    }
    Ok(taken)
}

fn read_answer(answers: &mut BufReader<&TcpStream>) -> Result<()> {
    let mut head = String::new();
    while answers.read_line(&mut head)? > "\r\n".len() {}
    ensure!(head.starts_with("HTTP/1.1 200"), "a report was refused: {head}");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).context("no length")?;
    Ok(answers.read_exact(&mut vec![0; length.parse()?])?)
}

/// Some seconds of one pod's traffic, as reports with no pod or sequence number.
fn record(service: usize, random: &mut Pcg64) -> Vec<Vec<u8>> {
    let (mut recorder, mut gauges) = (Recorder::default(), LocalGauges::default());
    let slot = 1_000_000 / REQUESTS_PER_SECOND as u64;
    let callee = format!("s{}.default", service + 1);
    let mut second = |start: u64| {
        for index in 0..REQUESTS_PER_SECOND as u64 {
            let mut now = start + index * slot;
            let request = recorder.request_began(&mut gauges, now);
            now += random.random_range(500..slot / 2);
            if !(service + 1).is_multiple_of(CHAIN) {
                let call = recorder.call_began(&mut gauges, now, &callee);
                now += random.random_range(500..slot / 2);
                recorder.call_ended(&mut gauges, now, call, Outcome::Success);
            }
            recorder.request_ended(&mut gauges, now, request, Outcome::Success);
        }
        Report {
            namespace: "default".into(),
            epoch_micros: 1,
            interval_micros: 1_000_000,
            ..recorder.flush()
        }
        .to_bytes()
    };
    (1..=8).map(|start| second(start * 1_000_000)).collect()
}

/// A Service, a Deployment, a ReplicaSet and ready pods, of about the size that Istio's injection gives them.
async fn create(cluster: &ControlPlane, index: usize) -> Result<()> {
    let make = async |group: &str, mut object: Value, owner: Option<&DynamicObject>| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
            group,
            "v1",
            object["kind"].as_str().unwrap_or_default(),
        ));
        let api = Api::<DynamicObject>::namespaced_with(cluster.client.clone(), "default", &resource);
        if let Some(DynamicObject { types: Some(types), metadata, .. }) = owner {
            let (kind, name, uid) = (&types.kind, &metadata.name, &metadata.uid);
            object["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true}]);
        }
        anyhow::Ok((api.create(&PostParams::default(), &serde_json::from_value(object)?).await?, api))
    };
    let mut service = Service::new(&format!("s{index}"), 1.0, 1).with_replicas(PODS_PER_SERVICE as u32);
    if index.is_multiple_of(CHAIN) {
        service = service.annotated("slo", "p90 < 250ms").annotated("mode", "recommend");
    }
    make("", service.kubernetes_service(), None).await?;
    let mut object = service.deployment("none");
    let template = &mut object["spec"]["template"];
    template["spec"]["containers"][0]["env"] =
        (0..40).map(|n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(40)})).collect();
    for label in 0..8 {
        template["metadata"]["labels"][format!("example.com/label-{label}")] = service.name.clone().into();
    }
    let mut pod = template.clone();
    let (deployment, _) = make("apps", object.clone(), None).await?;
    object["kind"] = "ReplicaSet".into();
    let (set, _) = make("apps", object, Some(&deployment)).await?;
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status = Patch::Merge(json!({"status": {"phase": "Running", "conditions": [ready]}}));
    for number in 0..PODS_PER_SERVICE {
        let name = format!("s{index}-{number}");
        pod["metadata"]["name"] = name.clone().into();
        make("", pod.clone(), Some(&set))
            .await?
            .1
            .patch_status(&name, &PatchParams::default(), &status)
            .await?;
    }
    Ok(())
}
