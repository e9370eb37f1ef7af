//! From Kubernetes' own HPA to meshscale and back, under load, while a GitOps tool keeps applying.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use meshscale_testbed::application::{APPLICATION_IMAGE, Service};
use meshscale_testbed::operator::Operator;
use meshscale_testbed::{ControlPlane, LocalMesh, eventually, kinds};
use serde_json::{Value, json};
use tokio::time::sleep;

/// Against a pod's 20 a second, these need three pods and then four.
const RATES: [f64; 2] = [45.0, 65.0];
/// The HPA acts on what it sees at once, so that a wrong target cannot hide behind its five-minute hold.
const EAGER_HPA: [&str; 5] = [
    "--controllers=horizontal-pod-autoscaler-controller",
    "--horizontal-pod-autoscaler-sync-period=1s",
    "--horizontal-pod-autoscaler-downscale-stabilization=1s",
    "--horizontal-pod-autoscaler-cpu-initialization-period=0s",
    // The stand-in for the metrics API is a custom resource, which has no protobuf.
    "--kube-api-content-type=application/json",
];

/// One service, its manifest in Git, and the way that this is applied.
struct Team<'a> {
    mesh: &'a LocalMesh,
    operator: Operator,
    service: Service,
    apply: &'static str,
    rate: Cell<f64>,
    /// The most pods that have been both needed and Ready.
    needed: Cell<usize>,
}

#[tokio::test(flavor = "multi_thread")]
async fn going_from_an_hpa_to_meshscale_and_back_never_dips_capacity() -> Result<()> {
    let cluster = ControlPlane::start_with(&[], &EAGER_HPA).await?;
    kinds::install_pod_metrics(&cluster).await?;
    let services = ["client", "server"].map(|name| Service::new(name, 100.0, 2).with_replicas(3));
    let mesh = LocalMesh::start_in(cluster, "default", &services, &[]).await?;
    let _scaler = mesh.start_scaler(&[]).await?;

    let applies = [
        "kubectl apply -f app.json",
        "kubectl apply --server-side --force-conflicts --field-manager=gitops -f app.json",
    ];
    let teams = services.into_iter().zip(applies).map(|(service, apply)| {
        let (mesh, rate, needed) = (&mesh, Cell::new(RATES[0]), Cell::new(3));
        async move {
            let team =
                Team { mesh, operator: Operator::of(&mesh.control_plane)?, service, apply, rate, needed };
            tokio::select! {
                outcome = team.move_in_and_out() => outcome,
                outcome = team.watch_capacity() => outcome,
            }
        }
    });
    futures_util::future::try_join_all(teams).await.map(drop)
}

impl Team<'_> {
    async fn move_in_and_out(&self) -> Result<()> {
        let (name, operator) = (&self.service.name, &self.operator);
        let load = self.mesh.load(name, RATES[0]);
        let mut manifest = self.service.deployment(APPLICATION_IMAGE);
        // Whoever made it would otherwise share the count, and hide the reset that this guards against.
        operator.runs(&format!(r#"kubectl patch deployment {name} --type=merge --patch='{{"metadata": {{"managedFields": [{{}}]}}}}'"#)).await?;
        self.sync(&manifest).await?;
        operator.runs(&format!("kubectl autoscale deployment {name} --min=2 --max=6 --cpu=80%")).await?;
        self.the_hpa_rules().await?;

        manifest["metadata"]["annotations"]["meshscale.dev/slo"] = "p90 < 600ms".into();
        self.sync(&manifest).await?;
        let bounds = self.fix_for("also controls it").await?;
        ensure!(bounds.contains("min-replicas=2 meshscale.dev/max-replicas=6"), "{bounds}");
        operator.runs(&bounds).await?;
        let let_go = self.fix_for("its manifest sets spec.replicas").await?;
        manifest["spec"].as_object_mut().unwrap().remove("replicas");
        std::fs::write(operator.folder().join("app.json"), manifest.to_string())?;
        operator.runs(&let_go.replace("FILE", "app.json")).await?;
        self.sync(&manifest).await?;

        operator.runs(&format!("kubectl delete hpa {name}")).await?;
        self.rate.set(RATES[1]);
        load.set_rate(RATES[1]);
        eventually("growth", async || Ok((self.needed.get() == 4).then_some(()))).await?;
        // Only then is the HPA's floor not simply the present count.
        let hpa = eventually("a count that load has set", async || {
            self.sync(&manifest).await?;
            let hpas: Value =
                serde_json::from_str(&operator.runs("meshscale hand-back -o json 2>/dev/null").await?)?;
            let own = hpas["items"].as_array().unwrap().iter().find(|it| it["metadata"]["name"] == *name);
            Ok(own.filter(|it| it["spec"]["minReplicas"] == 2).cloned())
        });
        let hpa = hpa.await?;
        self.mesh.control_plane.apply(&hpa.to_string()).await?;
        operator
            .sees(&format!("meshscale explain {name}"), &["Advice only    HorizontalPodAutoscaler"])
            .await?;
        self.the_hpa_rules().await?;
        for _ in 0..3 {
            self.sync(&manifest).await?;
        }
        let samples = load.finish().await;
        println!(
            "{name}: {} requests; then {} replicas under {}",
            samples.len(),
            self.mesh.replicas(name).await?,
            hpa["spec"]
        );
        ensure!(samples.iter().all(|sample| sample.is_ok), "requests to {name} failed");
        Ok(())
    }

    /// Applies the manifest, and gives a dip the time to show.
    async fn sync(&self, manifest: &Value) -> Result<()> {
        std::fs::write(self.operator.folder().join("app.json"), manifest.to_string())?;
        self.operator.runs(self.apply).await?;
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }

    async fn the_hpa_rules(&self) -> Result<()> {
        let line = format!("kubectl get hpa {} --output=jsonpath={{.status.conditions}}", self.service.name);
        self.operator.sees(&line, &["ValidMetricFound"]).await.map(drop)
    }

    /// The command in the fix that `doctor` gives for a cause.
    async fn fix_for(&self, cause: &str) -> Result<String> {
        let subject = format!("Deployment default/{}", self.service.name);
        let fix = eventually(cause, async || {
            let faults: Vec<Value> =
                serde_json::from_str(&self.operator.tries("meshscale doctor -o json").await?[2..])?;
            let is_it =
                |fault: &&Value| fault["subject"] == subject && fault["cause"].to_string().contains(cause);
            Ok(faults.iter().find(is_it).and_then(|fault| fault["fix"].as_str().map(String::from)))
        });
        Ok(fix.await?.split('`').nth(1).context("the fix has no command")?.into())
    }

    /// Fails at a dip. It also stands in for the metrics API, with the CPU that the load would take.
    async fn watch_capacity(&self) -> Result<()> {
        let api = kinds::pod_metrics(self.mesh.control_plane.client.clone(), "default");
        let name = &self.service.name;
        for tick in 0u32.. {
            let (replicas, pods) = (self.mesh.replicas(name).await? as usize, self.mesh.proxies(name)?);
            let (capacity, busy_pods) = (replicas.min(pods.len()), self.rate.get() / self.service.capacity());
            ensure!(
                capacity >= self.needed.get(),
                "{name} dipped to {replicas} replicas, {} Ready",
                pods.len()
            );
            self.needed.set(capacity.min(busy_pods.ceil() as usize));
            let millicores =
                (1000.0 * self.service.workers as f64 * (busy_pods / pods.len() as f64).min(1.0)) as u32;
            for pod in pods.iter().filter(|_| tick.is_multiple_of(5)) {
                let usage = json!({
                    "apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": {"name": pod.pod, "labels": {"app": name}},
                    "timestamp": Timestamp::now().to_string(), "window": "1s",
                    "containers": [{"name": "app", "usage": {"cpu": format!("{millicores}m")}}],
                });
                api.patch(&pod.pod, &PatchParams::apply("metrics"), &Patch::Apply(usage)).await?;
            }
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}
