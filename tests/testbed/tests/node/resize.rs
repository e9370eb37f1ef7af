//! Resizing in place, with the chart's agent, real cgroups and a real kubelet.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use meshscale_core::policy::{cpu_quantity, memory_quantity};
use meshscale_testbed::application::Service;
use meshscale_testbed::eventually;
use meshscale_testbed::load::Load;
use serde_json::{Value, json};

use crate::json::{items, text};
use crate::pods;
use crate::recovery::{self, Recovery, SLO};
use crate::relay::Relay;
use crate::shop::{SCALERS, SHOP, SYSTEM, Shop};

const API: &str = "api";
/// Requests a second, of 10 ms of CPU each, on a pod that starts with 200m.
const CALM: f64 = 6.0;
const SURGE: f64 = 45.0;
/// Ample for the calm, and about half of what the surge needs.
const CALM_CORES: f64 = 0.25;
const MEBIBYTE: u64 = 1 << 20;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and a package: run `make test-node`"]
async fn pods_are_resized_in_place_and_handed_back() -> Result<()> {
    Shop::run(async |shop| {
        let (load, _relay) = shop.start_resized_api().await?;
        shop.surge_and_calm(&load).await.context("a surge")?;
        tokio::try_join!(shop.a_boot_that_runs_out_of_memory(), shop.a_throttled_proxy())?;
        shop.hand_back_after_a_restart(&load).await.context("handing back")?;
        shop.a_resize_that_does_not_fit(&load).await.context("a full node")
    })
    .await
}

impl Shop {
    pub async fn start_resized_api(&self) -> Result<(Load, Relay)> {
        // Its count is pinned, so only a resize can end a surge.
        let service = pods::cpu_bound(API).annotated("slo", SLO).annotated("resize", "cpu");
        let service = service.annotated("min-replicas", "1").annotated("max-replicas", "1");
        let resources = json!({"requests": {"cpu": "200m"}, "limits": {"cpu": "200m"}});
        self.deploy(&service, pods::sized_deployment(&service, resources)?).await?;
        self.install_with_agent().await?;
        let load = self.load(&[API], CALM).await?;
        self.wait_for_reports(&[API]).await?;
        // Past the time for which a new pod and a new scaler are left alone.
        tokio::time::sleep(Duration::from_secs(30)).await;
        self.calm_pod().await?;
        Ok(load)
    }

    /// Gives the time to recover.
    pub async fn surge_and_calm(&self, load: &Load) -> Result<Duration> {
        let before = self.oldest_pod(API).await?;
        let Recovery { time, late } = recovery::after_surge(load, SURGE).await?;
        let (calm, surged) = (cpu_limit(&before, "app"), cpu_limit(&self.oldest_pod(API).await?, "app"));
        self.say(&format!(
            "back in the SLO after {time:.1?}; {late} late requests; {calm} to {surged} cores"
        ));
        ensure!(surged > calm.max(SURGE / 100.0), "the pod did not grow enough to carry the load");

        load.set_rate(CALM);
        let after = self.calm_pod().await?;
        self.say(&format!("it has given CPU back, down to {} cores", cpu_limit(&after, "app")));
        for container in ["app", "istio-proxy"] {
            let [before, after] = [&before, &after].map(|pod| &status(pod, container)["containerID"]);
            ensure!(before.is_string() && before == after, "{container} restarted");
        }
        self.event(API, "Resized", "app cpu").await?;
        Ok(time)
    }

    async fn calm_pod(&self) -> Result<Value> {
        self.pod_where(API, "it to give CPU back", |pod| cpu_limit(pod, "app") <= CALM_CORES).await
    }

    async fn a_boot_that_runs_out_of_memory(&self) -> Result<()> {
        for (name, cap) in [("hungry", "2Gi"), ("capped", "512Mi")] {
            let service = Service { memory_mebibytes: 600, ..Service::new(name, 1.0, 1) };
            let service =
                service.annotated("mode", "auto").annotated("resize", "memory").annotated("max-memory", cap);
            let resources =
                json!({"requests": {"cpu": "20m", "memory": "256Mi"}, "limits": {"memory": "256Mi"}});
            self.deploy(&service, pods::sized_deployment(&service, resources)?).await?;
        }
        let limit = |pod: &Value| memory_quantity(text(&status(pod, "app")["resources"]["limits"]["memory"]));
        self.pod_where("hungry", "room to boot", |pod| limit(pod) > Some(600 * MEBIBYTE)).await?;
        let booted = self.pod_where("hungry", "it to boot", pods::is_ready).await?;
        let kills = &status(&booted, "app")["restartCount"];
        self.say(&format!(
            "after {kills} kills, a pod boots with {}Mi",
            limit(&booted).unwrap_or(0) / MEBIBYTE
        ));
        self.event("capped", "NeedsAttention", "more memory than its ceiling").await?;
        ensure!(limit(&self.oldest_pod("capped").await?) == Some(512 * MEBIBYTE), "it is not at its cap");
        self.kubectl("delete deployment hungry capped").await.map(drop)
    }

    /// Its proxy is cut down by hand, since it could not start so small. It opts in only then.
    async fn a_throttled_proxy(&self) -> Result<()> {
        let service = Service::new("edge", 1.0, 4).annotated("slo", SLO).annotated("max-replicas", "1");
        let resources = json!({"requests": {"cpu": "50m"}, "limits": {"cpu": "1"}});
        self.deploy(&service, pods::sized_deployment(&service, resources)?).await?;
        let _load = self.load(&["edge"], 60.0).await?;
        let pod = self.oldest_pod("edge").await?;
        let proxy = json!({"name": "istio-proxy", "resources": {"limits": {"cpu": "20m"}}});
        let (name, patch) = (text(&pod["metadata"]["name"]), json!({"spec": {"initContainers": [proxy]}}));
        self.kubectl(&format!("patch pod {name} --subresource=resize --patch={patch}")).await?;
        self.pod_where("edge", "a small proxy", |pod| cpu_limit(pod, "istio-proxy") == 0.02).await?;
        self.kubectl("annotate deployment edge meshscale.dev/resize=cpu").await?;
        let pod =
            self.pod_where("edge", "its proxy to grow", |pod| cpu_limit(pod, "istio-proxy") > 0.02).await?;
        self.say(&format!("a throttled proxy grew from 0.02 to {} cores", cpu_limit(&pod, "istio-proxy")));
        ensure!(cpu_limit(&pod, "app") <= 1.0, "the idle application grew too");
        self.kubectl("delete deployment edge").await.map(drop)
    }

    /// Only the checkpoint can tell the new scaler what the pod and its injected proxy were created with.
    async fn hand_back_after_a_restart(&self, load: &Load) -> Result<()> {
        load.set_rate(SURGE);
        self.pod_where(API, "it to grow", |pod| cpu_limit(pod, "app") > 0.3).await?;
        for command in ["restart deployment/meshscale", "status deployment/meshscale --timeout=180s"] {
            self.kubectl(&format!("rollout {command} --namespace={SYSTEM}")).await?;
        }
        let scalers = &format!("pods --namespace={SYSTEM} --selector={SCALERS}");
        let are_new = async || Ok((items(&self.get(scalers).await?["items"]).len() == 2).then_some(()));
        eventually("the old scalers to end", are_new).await?;
        self.wait_for_reports(&[API]).await?;
        load.set_rate(CALM);
        ensure!(self.meshscale("hand-back").await?.contains("HorizontalPodAutoscaler"), "no HPA was printed");
        let spec = &self.oldest_pod(API).await?["spec"];
        let sizes = [&spec["containers"][0]["resources"], &spec["initContainers"][0]["resources"]];
        let app = json!({"requests": {"cpu": "200m"}, "limits": {"cpu": "200m"}});
        ensure!(sizes == [&app, &json!({"requests": {"cpu": "20m"}})], "it was left with {sizes:?}");
        self.say("hand-back restored the original sizes");
        Ok(())
    }

    async fn a_resize_that_does_not_fit(&self, load: &Load) -> Result<()> {
        let is_settled = async || {
            let pods = self.get("pods").await?;
            let api = self.oldest_pod(API).await?;
            Ok((items(&pods["items"]).len() == 2 && cpu_limit(&api, "app") == 0.2).then_some(()))
        };
        eventually("only the gateway and one pod", is_settled).await?;
        let node = self.get("node node").await?;
        let mut free = cpu_quantity(text(&node["status"]["allocatable"]["cpu"])).context("no CPU")?;
        for pod in items(&self.get("pods --all-namespaces").await?["items"]) {
            let containers =
                items(&pod["spec"]["containers"]).iter().chain(items(&pod["spec"]["initContainers"]));
            free -= containers
                .filter_map(|it| cpu_quantity(text(&it["resources"]["requests"]["cpu"])))
                .sum::<f64>();
        }
        let resources = json!({"requests": {"cpu": format!("{:.0}m", free * 1e3 - 10.0)}});
        let spec = json!({"containers": [{"name": "filler", "image": pods::IMAGE, "resources": resources}]});
        self.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "filler"}, "spec": spec}))
            .await?;
        self.kubectl("wait pod filler --for=condition=Ready --timeout=120s").await?;

        self.kubectl("annotate --overwrite deployment api meshscale.dev/resize=cpu").await?;
        eventually("usage", async || {
            let decisions = self.decisions(SYSTEM, SCALERS, "meshscale").await?;
            let mut containers = decisions.iter().flat_map(|decision| &decision.evidence.containers);
            Ok(containers.any(|container| container.cores_used.is_some()).then_some(()))
        })
        .await?;
        self.kubectl("annotate --overwrite deployment api meshscale.dev/max-replicas=3").await?;
        // With room, one pod would carry this at half of its ceiling.
        load.set_rate(25.0);
        self.event(API, "Resized", "did not apply").await?;
        eventually("replicas instead", async || Ok((self.replicas_of(API).await? > 1).then_some(()))).await?;
        self.say("a resize that did not fit was withdrawn, and replicas were added");
        Ok(())
    }

    async fn oldest_pod(&self, service: &str) -> Result<Value> {
        self.pod_where(service, "a pod", |_| true).await
    }

    /// Waits until the service's oldest pod passes the check.
    async fn pod_where(&self, service: &str, what: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
        let api = Api::<Pod>::namespaced(self.node.cluster.client.clone(), SHOP);
        let selector = ListParams::default().labels(&format!("app={service}"));
        eventually(what, async || {
            let pods = api.list(&selector).await?.into_iter();
            Ok(pods
                .min_by_key(|pod| pod.metadata.creation_timestamp.clone())
                .map(|pod| json!(pod))
                .filter(&check))
        })
        .await
    }

    async fn event(&self, service: &str, reason: &str, words: &str) -> Result<()> {
        let list = format!("get events --field-selector=involvedObject.name={service},reason={reason}");
        eventually(&format!("an Event that says {words:?}"), async || {
            tokio::time::sleep(Duration::from_millis(500)).await;
            Ok(self.kubectl(&list).await?.contains(words).then_some(()))
        })
        .await
    }
}

fn status<'a>(pod: &'a Value, container: &str) -> &'a Value {
    let mut statuses =
        ["containerStatuses", "initContainerStatuses"].iter().flat_map(|it| items(&pod["status"][it]));
    statuses.find(|status| status["name"] == container).unwrap_or(&Value::Null)
}

/// As the kubelet has applied it.
fn cpu_limit(pod: &Value, container: &str) -> f64 {
    cpu_quantity(text(&status(pod, container)["resources"]["limits"]["cpu"])).unwrap_or(f64::NAN)
}
