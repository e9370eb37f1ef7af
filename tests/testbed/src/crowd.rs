//! More services than a machine can run. Their pods are only objects on a real API server, named
//! `SERVICE-NUMBER`, and their reports are made by the filter's recorder.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::Full;
use hyper::Response;
use hyper::body::Bytes;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use meshscale_report::{LocalGauges, Outcome, Recorder, Report};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

use crate::ControlPlane;
use crate::application::Service;
use crate::http::{Client, SIDECAR_ADDRESS, connect, request, status_of};
use crate::process::Task;

/// For each pod.
const REQUESTS_PER_SECOND: u64 = 40;
const RECORDED_SECONDS: u64 = 8;

/// One with no controller that would make or delete pods.
pub async fn control_plane() -> Result<ControlPlane> {
    let none = "--controllers=-deployment-controller,-replicaset-controller,-garbage-collector-controller,-disruption-controller";
    ControlPlane::start_with(&[], &[none]).await
}

/// Member `index` of applications that are each a chain of `length` services, with an SLO on the first.
pub fn link_of_chain(index: usize, length: usize) -> Service {
    let mut service = Service::new(&format!("s{index}"), 1.0, 1);
    if index.is_multiple_of(length) {
        service = service.annotated("slo", "p90 < 250ms").annotated("mode", "recommend");
    }
    if (index + 1).is_multiple_of(length) { service } else { service.calling(&[&format!("s{}", index + 1)]) }
}

pub async fn create_all(cluster: &ControlPlane, namespace: &str, services: &[Service]) -> Result<()> {
    stream::iter(services)
        .map(|service| create(cluster, namespace, service))
        .buffer_unordered(8)
        .try_collect()
        .await
}

/// A Service, a Deployment, a ReplicaSet and ready pods, of about the size that Istio's injection gives them.
pub async fn create(cluster: &ControlPlane, namespace: &str, service: &Service) -> Result<()> {
    create_edited(cluster, namespace, service, |_, _| {}).await
}

/// `edit` is given each pod's number, and the pod with its status.
pub async fn create_edited(
    cluster: &ControlPlane,
    namespace: &str,
    service: &Service,
    edit: impl Fn(u32, &mut Value),
) -> Result<()> {
    let make = async |group: &str, mut object: Value, owner: Option<&DynamicObject>| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
            group,
            "v1",
            object["kind"].as_str().unwrap_or_default(),
        ));
        let api = Api::<DynamicObject>::namespaced_with(cluster.client.clone(), namespace, &resource);
        if let Some(DynamicObject { types: Some(types), metadata, .. }) = owner {
            let (kind, name, uid) = (&types.kind, &metadata.name, &metadata.uid);
            object["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true}]);
        }
        anyhow::Ok((api.create(&PostParams::default(), &serde_json::from_value(object)?).await?, api))
    };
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
    pod["status"] = json!({"phase": "Running", "conditions": [ready]});
    for number in 0..service.replicas {
        let (name, mut pod) = (format!("{}-{number}", service.name), pod.clone());
        pod["metadata"]["name"] = name.clone().into();
        edit(number, &mut pod);
        let status = Patch::Merge(json!({"status": pod["status"]}));
        make("", pod, Some(&set)).await?.1.patch_status(&name, &PatchParams::default(), &status).await?;
    }
    Ok(())
}

/// Some seconds of one pod's traffic, as reports with no pod or sequence number.
pub fn record(namespace: &str, service: &Service, random: &mut Pcg64) -> Vec<Report> {
    let (mut recorder, mut gauges) = (Recorder::default(), LocalGauges::default());
    let slot = 1_000_000 / REQUESTS_PER_SECOND;
    let callees: Vec<_> = service.calls.iter().flatten().map(|name| format!("{name}.{namespace}")).collect();
    let mut second = |start: u64| {
        for index in 0..REQUESTS_PER_SECOND {
            let mut now = start + index * slot;
            let request = recorder.request_began(&mut gauges, now);
            now += random.random_range(500..slot / 2);
            for callee in &callees {
                let call = recorder.call_began(&mut gauges, now, callee);
                now += random.random_range(500..slot / 2) / callees.len() as u64;
                recorder.call_ended(&mut gauges, now, call, Outcome::Success);
            }
            recorder.request_ended(&mut gauges, now, request, Outcome::Success);
        }
        Report {
            namespace: namespace.into(),
            epoch_micros: 1,
            interval_micros: 1_000_000,
            ..recorder.flush()
        }
    };
    (1..=RECORDED_SECONDS).map(|start| second(start * 1_000_000)).collect()
}

/// Sends a body with the identity of a namespace's default account, as the scaler's sidecar would deliver it.
/// The identity is believed from [`Client::sidecar`].
pub async fn deliver(client: &Client, port: u16, namespace: &str, body: Vec<u8>) -> Result<Response<Bytes>> {
    let head =
        request(port, "/v1/report").method("POST").header("x-forwarded-client-cert", identity(namespace));
    client.send(head.body(Full::new(body.into()))?).await
}

/// Announces a report and never sends it. Gives the status of the answer.
pub async fn stall(port: u16, namespace: &str, declared_bytes: usize) -> Result<u16> {
    status_of(&mut connect(SIDECAR_ADDRESS, port).await?, &head(namespace, declared_bytes)).await
}

/// What [`deliver`] sends ahead of a body, for a bare connection.
pub fn head(namespace: &str, body_bytes: usize) -> String {
    format!(
        "POST /v1/report HTTP/1.1\r\nhost: meshscale\r\ncontent-length: {body_bytes}\r\n\
         x-forwarded-client-cert: {}\r\n\r\n",
        identity(namespace)
    )
}

fn identity(namespace: &str) -> String {
    format!("URI=spiffe://cluster.local/ns/{namespace}/sa/default")
}

/// A valid report of a quarter of a second with no traffic.
pub fn idle_report(namespace: &str, pod: &str, sequence: u64) -> Report {
    let (version, namespace, pod) = (Report::VERSION, namespace.into(), pod.into());
    Report {
        version,
        namespace,
        pod,
        sequence,
        epoch_micros: 1,
        interval_micros: 250_000,
        ..Report::default()
    }
}

/// Each pod reports once a second until this is dropped. Like a proxy, it carries on when it is refused.
pub fn report(port: u16, namespace: &str, services: &[Service]) -> Task {
    let (client, mut random) = (Client::sidecar(), Pcg64::seed_from_u64(1));
    let senders = services.iter().map(|service| {
        let seconds = record(namespace, service, &mut random);
        let (client, service, offset) =
            (client.clone(), service.clone(), Duration::from_secs_f64(random.random()));
        async move {
            tokio::time::sleep(offset).await;
            let mut ticks = tokio::time::interval(Duration::from_secs(1));
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            for (second, sequence) in seconds.iter().cycle().zip(1..) {
                ticks.tick().await;
                for number in 0..service.replicas {
                    let report =
                        Report { pod: format!("{}-{number}", service.name), sequence, ..second.clone() };
                    deliver(&client, port, &report.namespace, report.to_bytes()).await.ok();
                }
            }
        }
    });
    let all = join_all(senders.collect::<Vec<_>>());
    Task::spawn(async { drop(all.await) })
}
