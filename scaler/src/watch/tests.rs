mod pod_lives;
mod sizes;

use meshscale_core::{Mode, Time, Workload, WorkloadId};
use serde_json::{Value, json};

use super::*;

/// A cluster with the namespace `shop`, in which each object's UID is `kind/name`.
struct Shop {
    index: Index,
    valid: ValidPolicies,
    now: Time,
}

impl Shop {
    fn new() -> Self {
        let mut shop = Self {
            index: Index::default(),
            valid: ValidPolicies::new(),
            now: Time::from_secs(1_800_000_000),
        };
        shop.put("Namespace/shop", None, json!({}));
        shop
    }

    fn put(&mut self, uid: &str, owner: Option<&str>, mut body: Value) {
        let (kind, name) = uid.split_once('/').unwrap();
        body["metadata"]["uid"] = uid.into();
        if let Some(owner) = owner {
            let reference =
                json!({"apiVersion": "v1", "kind": "", "name": "", "uid": owner, "controller": true});
            body["metadata"]["ownerReferences"] = json!([reference]);
        }
        let known = Kind::known().into_iter().find(|known| known.resource.kind == kind);
        let kind = known.unwrap_or(Kind::new("example.com", "v1", kind, objects::scalable));
        let object = self.index.trim(&kind, serde_json::from_value(body).unwrap());
        let (tables, resource) = (&mut self.index.tables, kind.resource);
        let table = tables.iter().position(|table| table.resource == resource).unwrap_or_else(|| {
            tables.push(Table::new(resource, TableState::Current));
            tables.len() - 1
        });
        tables[table].set(("shop".into(), name.into()), object);
    }

    /// A Deployment with one ReplicaSet and one pod, all of the same name.
    fn deploy(&mut self, name: &str, replicas: u32, labels: Value) {
        let (deployment, set) = (format!("Deployment/{name}"), format!("ReplicaSet/{name}"));
        self.put(&deployment, None, json!({"spec": {"replicas": replicas}}));
        self.put(&set, Some(&deployment), json!({}));
        self.put(&format!("Pod/{name}"), Some(&set), json!({"metadata": {"labels": labels}}));
    }

    fn view(&mut self) -> View {
        self.index.view(self.now, &mut self.valid)
    }

    fn workload(&mut self, name: &str) -> Workload {
        self.view().cluster.workloads.remove(&WorkloadId::deployment("shop", name)).unwrap()
    }
}

fn annotated(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("meshscale.dev/{name}"): value}}})
}

#[test]
fn pods_belong_to_workloads_by_owner_and_not_by_name_or_label() {
    let mut shop = Shop::new();
    shop.deploy("cart", 1, json!({"app": "cart"}));
    for (uid, owner, body) in [
        ("Pod/cart-lookalike", None, json!({"metadata": {"labels": {"app": "cart"}}})),
        ("Pod/done", Some("ReplicaSet/cart"), json!({"status": {"phase": "Failed"}})),
        ("Rollout/web", None, json!({})),
        ("ReplicaSet/web", Some("Rollout/web"), annotated("mode", "auto")),
        ("Pod/web", Some("ReplicaSet/web"), json!({})),
        ("ReplicaSet/hidden", Some("Unknown/x"), annotated("mode", "auto")),
        ("Pod/hidden", Some("ReplicaSet/hidden"), json!({})),
        ("Deployment/operated", Some("Rollout/web"), annotated("mode", "auto")),
        ("Pod/operated", Some("Deployment/operated"), json!({})),
        ("ReplicaSet/loop", Some("ReplicaSet/loop"), json!({})),
    ] {
        shop.put(uid, owner, body);
    }
    let view = shop.view();
    let found = view.cluster.workloads.iter().map(|(id, workload)| {
        format!("{} {id} {:?}", id.kind, workload.pods.iter().map(|pod| &pod.name).collect::<Vec<_>>())
    });
    let wanted = [
        r#"Deployment shop/cart ["cart"]"#,
        r#"Deployment shop/operated ["operated"]"#,
        r#"Rollout shop/web ["web"]"#,
    ];
    assert_eq!(found.collect::<Vec<_>>(), wanted);
    assert_eq!(view.pods[&("shop".into(), "hidden".into())].workload, None);
}

#[test]
fn a_pod_cannot_join_a_workload_of_another_namespace() {
    let mut shop = Shop::new();
    shop.deploy("cart", 1, json!({}));
    let pods = &mut shop.index.tables.last_mut().unwrap().objects;
    let (_, pod) = pods.pop_first().unwrap();
    pods.insert(("other".into(), "cart".into()), pod);
    assert!(shop.workload("cart").pods.is_empty());
    assert_eq!(shop.view().pods[&("other".into(), "cart".into())].workload, None);
}

fn set_usage(shop: &mut Shop, usage: &[(&str, &str)]) {
    let containers: Vec<_> = usage.iter().map(|(name, cpu)| json!({"name": name, "cpu": cpu})).collect();
    shop.index
        .usage
        .insert(("shop".into(), "cart".into()), super::cores::Cores::read(containers.iter(), "/cpu"));
}

#[test]
fn cpu_is_judged_by_the_container_or_pod_nearest_to_its_limit() {
    let limit = |cpu| json!({"limits": {"cpu": cpu}});
    let mut shop = Shop::new();
    shop.deploy("cart", 1, json!({}));
    for (app, proxy, pod, share) in [
        (limit("250m"), limit("2"), json!({}), 0.5),
        (limit("1"), limit("500m"), json!({}), 0.75),
        (json!({}), limit("2"), limit("500m"), 1.0),
        (json!({}), limit("0"), json!({}), 0.0),
    ] {
        let spec = json!({
            "containers": [{"name": "app", "resources": app}],
            "initContainers": [{"name": "proxy", "resources": proxy, "restartPolicy": "Always"}],
            "resources": pod,
        });
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        shop.put("Pod/cart", Some("ReplicaSet/cart"), json!({"spec": spec, "status": status}));
        set_usage(&mut shop, &[("app", "125m"), ("proxy", "375000000n")]);
        assert_eq!(shop.workload("cart").cpu_limit_used, Some(share), "{spec}");
    }
}

#[test]
fn cores_count_sidecars_and_volumes_make_a_workload_stateful() {
    let cpu = |amount| json!({"requests": {"cpu": amount}});
    let mut shop = Shop::new();
    shop.deploy("cart", 1, json!({}));
    let plain = shop.workload("cart");
    assert_eq!((plain.cores_per_pod, plain.cores_used, plain.is_stateful), (1.0, None, false));
    let spec = json!({
        "containers": [{"resources": cpu("0.5")}, {}],
        "initContainers": [{"resources": cpu("4")}, {"resources": cpu("250m"), "restartPolicy": "Always"}],
        "volumes": [{"persistentVolumeClaim": {}}],
    });
    shop.put("Pod/cart", Some("ReplicaSet/cart"), json!({"spec": spec}));
    set_usage(&mut shop, &[("app", "0.2")]);
    let cart = shop.workload("cart");
    assert_eq!((cart.cores_per_pod, cart.cores_used, cart.is_stateful), (0.75, Some(0.2), true));
    shop.put("Deployment/redis", None, json!({"spec": {"strategy": {"type": "Recreate"}}}));
    assert!(shop.workload("redis").is_stateful);
}

#[test]
fn a_rollout_shows_in_the_status_or_the_pods_but_plain_scaling_does_not() {
    let mut shop = Shop::new();
    shop.deploy("cart", 1, json!({}));
    for (status, wanted) in
        [(json!({"replicas": 3}), true), (json!({"replicas": 3, "updatedReplicas": 3}), false)]
    {
        shop.put("Deployment/cart", None, json!({"spec": {"replicas": 9}, "status": status}));
        assert_eq!(shop.workload("cart").is_rolling_out, wanted);
    }
    for spec in [json!({"paused": true}), json!({"updateStrategy": {"type": "OnDelete"}})] {
        shop.put("Deployment/cart", None, json!({"spec": spec, "status": {"replicas": 3}}));
        assert!(!shop.workload("cart").is_rolling_out, "{spec}");
    }
    shop.put("ReplicaSet/next", Some("Deployment/cart"), json!({}));
    shop.put("Pod/next", Some("ReplicaSet/next"), json!({}));
    assert!(shop.workload("cart").is_rolling_out);
}

#[test]
fn a_budget_leaves_room_for_one_eviction() {
    let mut shop = Shop::new();
    shop.deploy("cart", 12, json!({"app": "cart"}));
    shop.deploy("web", 4, json!({"app": "web"}));
    let cart = json!({"matchLabels": {"app": "cart"}});
    let not_cart = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["cart"]}]});
    for (spec, floors) in [
        (json!({"selector": cart, "minAvailable": 3}), [4, 0]),
        (json!({"selector": cart, "minAvailable": "80%"}), [5, 0]),
        (json!({"selector": cart, "minAvailable": "100%"}), [13, 0]),
        (json!({"selector": cart, "maxUnavailable": "0%"}), [13, 0]),
        (json!({"selector": not_cart, "maxUnavailable": "10%"}), [0, 1]),
        (json!({"selector": {}, "minAvailable": 7}), [6, 2]),
        (json!({"minAvailable": 7}), [0, 0]),
    ] {
        shop.put("PodDisruptionBudget/budget", None, json!({"spec": spec}));
        assert_eq!(["cart", "web"].map(|name| shop.workload(name).disruption_floor), floors, "{spec}");
    }
}

#[test]
fn a_service_names_every_workload_behind_it() {
    let mut shop = Shop::new();
    shop.deploy("v1", 1, json!({"app": "cart", "version": "1"}));
    shop.deploy("web", 1, json!({"app": "web", "version": "1"}));
    shop.put("Deployment/v2", None, json!({"spec": {"template": {"metadata": {"labels": {"app": "cart"}}}}}));
    for (selector, wanted) in [
        (json!({"app": "cart"}), &["v1", "v2"][..]),
        (json!({"app": "cart", "version": "1"}), &["v1"]),
        (json!({"app": "cart", "tier": "none"}), &[]),
    ] {
        shop.put("Service/cart", None, json!({"spec": {"selector": selector}}));
        assert!(
            shop.view().cluster.services["cart.shop"].iter().map(|id| &*id.name).eq(wanted.iter().copied())
        );
    }
}

#[test]
fn other_autoscalers_are_rivals_unless_they_only_recommend() {
    let target = json!({"kind": "Deployment", "name": "cart"});
    for (kind, spec, is_rival) in [
        ("HorizontalPodAutoscaler", json!({"scaleTargetRef": target}), true),
        (
            "HorizontalPodAutoscaler",
            json!({"scaleTargetRef": {"kind": "StatefulSet", "name": "cart"}}),
            false,
        ),
        ("ScaledObject", json!({"scaleTargetRef": {"name": "cart"}}), true),
        ("VerticalPodAutoscaler", json!({"targetRef": target}), true),
        ("VerticalPodAutoscaler", json!({"targetRef": target, "updatePolicy": {"updateMode": "Off"}}), false),
    ] {
        let mut shop = Shop::new();
        shop.deploy("cart", 1, json!({}));
        shop.put(&format!("{kind}/old"), None, json!({"spec": spec}));
        assert_eq!(shop.workload("cart").rival, is_rival.then(|| format!("{kind} old")));
    }
}

#[test]
fn a_bad_annotation_keeps_the_last_valid_policy_and_touches_no_other_workload() {
    let mut shop = Shop::new();
    shop.put("Deployment/web", None, annotated("slo", "p90 < 1s"));
    shop.put("Deployment/cart", None, annotated("slo", "p90 < 250ms"));
    let valid = shop.workload("cart").policy;
    shop.put("Deployment/cart", None, annotated("slo", "p90 < 250"));
    let (cart, web) = (shop.workload("cart"), shop.workload("web"));
    assert_eq!((cart.policy, cart.policy_is_broken), (valid, true));
    assert_eq!((web.policy.mode, web.policy_is_broken), (Mode::Auto, false));

    shop.put("Namespace/shop", None, annotated("mode", "of"));
    assert!(shop.workload("web").policy_is_broken);
}

#[test]
fn a_namespaces_budget_outlasts_a_bad_edit_but_not_its_removal() {
    let mut shop = Shop::new();
    shop.deploy("cart", 1, json!({}));
    for (namespace, budget) in [
        (annotated("max-cores", "6"), Some(6.0)),
        (annotated("max-cores", "8 cores"), Some(6.0)),
        (annotated("max-core", "8"), Some(6.0)),
        (annotated("max-cores", "8"), Some(8.0)),
        (json!({}), None),
    ] {
        shop.put("Namespace/shop", None, namespace.clone());
        assert_eq!(shop.view().cluster.core_budgets.get("shop").copied(), budget, "{namespace}");
    }
}
