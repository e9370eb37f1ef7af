//! A quota, a policy and a mutation that keep workloads from their counts.

use anyhow::{Result, ensure};
use meshscale_testbed::ControlPlane;
use serde_json::{Value, json};

use super::{Doctor, managed};
use crate::Idle;

/// For [`policy`] to mutate. It runs in the same phase of admission as a mutating webhook.
pub const API_SERVER_FLAGS: [&str; 2] = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];

/// Applies a `Validating` or `Mutating` admission policy to the writes of one object.
pub async fn policy(
    cluster: &ControlPlane,
    kind: &str,
    [resource, name]: [&str; 2],
    mut spec: Value,
) -> Result<()> {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["v1"], "resources": [resource], "resourceNames": [name], "operations": ["*"]});
    spec["matchConstraints"] = json!({"resourceRules": [rule]});
    let (version, binding) = match kind {
        "Validating" => ("v1", json!({"policyName": name, "validationActions": ["Deny"]})),
        _ => ("v1beta1", json!({"policyName": name})),
    };
    for (suffix, spec) in [("", spec), ("Binding", binding)] {
        let (version, kind) =
            (format!("admissionregistration.k8s.io/{version}"), format!("{kind}AdmissionPolicy{suffix}"));
        let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        cluster.apply(&object.to_string()).await?;
    }
    Ok(())
}

/// Waits until a dry run of scaling to 15 prints this, which shows that a policy is in force.
async fn is_in_force(doctor: &Doctor, name: &str, text: &str) -> Result<()> {
    let patch = r#"'{"spec": {"replicas": 15}}'"#;
    let line = format!(
        "kubectl patch deployment {name} --subresource=scale --type=merge -p {patch} --dry-run=server -o yaml"
    );
    doctor.operator.sees(&line, &[text]).await.map(drop)
}

pub async fn a_policy_allows_3_to_12(cluster: &ControlPlane, doctor: &Doctor) -> Result<()> {
    let web = Idle::create(cluster, "default", "limited").await?;
    let rule = json!({"expression": "object.spec.replicas >= 3 && object.spec.replicas <= 12", "message": "3 to 12 only"});
    web.follows_a_floor_of(4).await?;
    policy(cluster, "Validating", ["deployments/scale", "limited"], json!({"validations": [rule]})).await?;
    is_in_force(doctor, "limited", "3 to 12 only").await?;

    web.set_floor(15).await?;
    web.is_scaled_to(12).await?;
    let faults =
        [("write-refused", "limited: cannot scale from 12 to 15"), ("write-refused", "3 to 12 only")];
    doctor.finds(&faults).await?;
    doctor
        .operator
        .runs("kubectl annotate --overwrite deployment limited meshscale.dev/{min,max}-replicas=1")
        .await?;
    web.is_scaled_to(3).await?;
    doctor.operator.runs("kubectl delete validatingadmissionpolicybinding limited").await?;
    web.is_scaled_to(1).await?;
    doctor.finds_no_more("write-refused").await
}

/// A Deployment of one pod, every write to whose `scale` is changed to 12.
async fn forced_to_12(cluster: &ControlPlane, doctor: &Doctor, name: &str) -> Result<Idle> {
    let web = Idle::create(cluster, "default", name).await?;
    let patch = json!({"expression": "[JSONPatch{op: 'replace', path: '/spec/replicas', value: 12}]"});
    let spec =
        json!({"mutations": [{"patchType": "JSONPatch", "jsonPatch": patch}], "reinvocationPolicy": "Never"});
    policy(cluster, "Mutating", ["deployments/scale", name], spec).await?;
    is_in_force(doctor, name, "replicas: 12").await?;
    Ok(web)
}

pub async fn a_mutation_clamps_at_12(cluster: &ControlPlane, doctor: &Doctor) -> Result<()> {
    let web = forced_to_12(cluster, doctor, "clamped").await?;
    web.set_floor(15).await?;
    web.is_scaled_to(12).await?;
    doctor
        .finds(&[("write-altered", "clamped: cannot scale from 12 to 15: admission changed the count to 12")])
        .await?;
    let told = "Scaling from 1 to 12, and not to 15";
    let events = "kubectl get events --field-selector=reason=Scaled,involvedObject.name=clamped --output=jsonpath={..message}";
    let events = doctor.operator.sees(events, &[told]).await?;
    ensure!(events.matches("Scaling").count() == 1, "{events}");
    let detail: Value =
        serde_json::from_str(&doctor.operator.runs("meshscale explain clamped -o json").await?)?;
    let changes = &detail["changes"];
    ensure!(changes[0]["text"].to_string().contains(told) && changes[1].is_null(), "{changes:#}");

    web.set_floor(1).await?;

    // A floor set by hand would stand above max-replicas, and the scaler would not ask for 5 again.
    let web = forced_to_12(cluster, doctor, "raised").await?;
    doctor.operator.runs("kubectl annotate deployment raised meshscale.dev/{min,max}-replicas=5").await?;
    web.is_scaled_to(12).await?;
    doctor
        .operator
        .sees(
            "kubectl get events --field-selector=reason=FailedScale,involvedObject.name=raised",
            &["from 12 to 5"],
        )
        .await?;
    web.annotate("max-replicas", "12".into()).await?;
    doctor.finds_no_more("write-altered").await
}

pub async fn a_quota_refuses_the_pods(cluster: &ControlPlane, doctor: &Doctor) -> Result<()> {
    cluster.create_namespace("rationed").await?;
    // The quota's controller, which would fill in its status, does not run here.
    let status = r#"'{"status": {"hard": {"pods": "2"}, "used": {"pods": "0"}}}'"#;
    doctor.operator.runs("kubectl -n rationed create quota few --hard=pods=2").await?;
    doctor
        .operator
        .runs(&format!("kubectl -n rationed patch quota few --subresource=status --type=merge -p {status}"))
        .await?;
    Idle::create(cluster, "rationed", "web").await?.follows_a_floor_of(5).await?;
    doctor
        .finds(&[
            ("pods-refused", "rationed/web: its pods cannot be created"),
            ("pods-refused", "exceeded quota: few"),
        ])
        .await?;

    let mut set = managed("store").deployment("none");
    (set["kind"], set["metadata"]["namespace"]) = ("StatefulSet".into(), "rationed".into());
    cluster.apply(&set.to_string()).await?;
    doctor
        .finds(&[("pods-refused", "StatefulSet rationed/store: its pods cannot be created: it has 0 of 1")])
        .await
}
