use meshscale_core::size::{Allotment, PodSize, Range, ResizeState};

use super::*;

/// A running pod with an application and a native sidecar.
fn pod(app_cpu: &str, resized_by: Option<&str>) -> Value {
    let resources = |cpu| json!({"requests": {"cpu": cpu, "memory": "0"}, "limits": {"memory": "1Gi"}});
    let status = |name| {
        let id = format!("containerd://{name}-id");
        json!([{"name": name, "containerID": id, "state": {"running": {}}, "resources": resources("100m")}])
    };
    let writes = resized_by.map(|manager| json!([{"manager": manager, "subresource": "resize"}]));
    json!({
        "metadata": {"managedFields": writes},
        "spec": {
            "nodeName": "node",
            "containers": [{"name": "app", "resources": resources(app_cpu)}],
            "initContainers": [{"name": "setup"}, {"name": "proxy", "restartPolicy": "Always", "resources": resources("100m")}],
        },
        "status": {"qosClass": "Burstable", "containerStatuses": status("app"), "initContainerStatuses": status("proxy")},
    })
}

impl Shop {
    fn resizing() -> Self {
        let mut shop = Self::new();
        shop.deploy("cart", 1, json!({}));
        shop.put("Deployment/cart", None, annotated("resize", "cpu"));
        shop.view();
        shop
    }

    fn size_with(&mut self, pod: Value) -> Option<Arc<PodSize>> {
        self.put("Pod/cart", Some("ReplicaSet/cart"), pod);
        self.workload("cart").pods.remove(0).size
    }
}

#[test]
fn sizes_are_kept_only_for_pods_that_opt_in_or_were_resized() {
    let mut shop = Shop::new();
    shop.deploy("cart", 1, json!({}));
    shop.view();
    assert_eq!(shop.size_with(pod("100m", Some("kubectl"))), None);
    assert!(shop.size_with(pod("100m", Some("meshscale"))).is_some());
    assert!(shop.view().sampled.is_empty());

    let mut shop = Shop::resizing();
    let size = shop.size_with(pod("0.25", None)).unwrap();
    let [app, proxy] = &size.containers[..] else { panic!("{size:?}") };
    assert_eq!(
        (app.wanted.cpu.request, app.applied.cpu.request, &*proxy.name),
        (Some(250), Some(100), "proxy")
    );
    assert_eq!(app.wanted.memory, Allotment { request: None, limit: Some(1 << 30) });
    let view = shop.view();
    let ids =
        view.sampled["node"][0].sizing.instances.iter().map(|it| (it.id.as_deref(), it.is_native_sidecar));
    assert!(ids.eq([(Some("app-id"), false), (Some("proxy-id"), true)]));
}

#[test]
fn a_bound_on_a_container_that_no_pod_runs_is_reported_and_stops_nothing() {
    let (mut shop, id) = (Shop::resizing(), WorkloadId::deployment("shop", "cart"));
    let problems = |shop: &mut Shop, bound: &str, status: Value| {
        let mut deployment = annotated("resize", "cpu");
        deployment["metadata"]["annotations"]["meshscale.dev/max-cpu"] = bound.into();
        deployment["status"] = status;
        shop.put("Deployment/cart", None, deployment);
        let view = shop.view();
        assert!(!view.cluster.workloads[&id].policy_is_broken);
        view.sources[&id].problems.iter().map(ToString::to_string).collect::<String>()
    };
    assert_eq!(problems(&mut shop, "prxy=1", Value::Null), "", "no pod's containers are known yet");
    shop.size_with(pod("1", None));
    assert_eq!(problems(&mut shop, "2, app=1, proxy=1, istio-proxy=1", Value::Null), "");
    assert_eq!(
        problems(&mut shop, "prxy=1", Value::Null),
        r#"meshscale.dev/max-cpu: its pods have no container "prxy"; write proxy"#
    );
    assert_eq!(problems(&mut shop, "new=1", json!({"replicas": 2, "updatedReplicas": 1})), "");
}

#[test]
fn the_original_size_outlives_a_resize_and_a_restart() {
    let original = |shop: &mut Shop, pod| shop.size_with(pod).unwrap().containers[0].original.cpu.request;
    let mut shop = Shop::resizing();
    assert_eq!(original(&mut shop, pod("200m", None)), Some(200));
    assert_eq!(original(&mut shop, pod("300m", Some("kubectl"))), Some(300));
    assert_eq!(original(&mut shop, pod("900m", Some("meshscale"))), Some(200));
    assert_eq!(shop.workload("cart").cores_per_pod, 0.3);

    let mut restarted = Shop::resizing();
    assert_eq!(original(&mut restarted, pod("900m", Some("meshscale"))), Some(900));
    restarted.index.originals.restore(shop.index.originals);
    assert_eq!(original(&mut restarted, pod("900m", Some("meshscale"))), Some(200));
    restarted.put("Pod/cart", None, json!({}));
    restarted.view();
    assert!(restarted.index.originals.is_empty());
}

#[test]
fn only_the_kubelets_verdict_on_the_latest_resize_counts() {
    let mut shop = Shop::resizing();
    for (kind, reason, seen, wanted) in [
        ("PodResizePending", "Deferred", 3, ResizeState::Deferred),
        ("PodResizePending", "Infeasible", 3, ResizeState::Infeasible),
        ("PodResizePending", "Infeasible", 2, ResizeState::InProgress),
        ("PodResizeInProgress", "", 3, ResizeState::InProgress),
        ("Ready", "", 3, ResizeState::Settled),
    ] {
        let mut pod = pod("1", None);
        pod["metadata"]["generation"] = 3.into();
        pod["status"]["conditions"] =
            json!([{"type": kind, "status": "True", "reason": reason, "observedGeneration": seen}]);
        assert_eq!(shop.size_with(pod).unwrap().resize, wanted);
    }
}

#[test]
fn what_makes_a_resize_unsafe_is_noticed() {
    let mut shop = Shop::resizing();
    let mut app_with = |field: &str, value: Value| {
        let mut pod = pod("1", None);
        pod["spec"]["containers"][0][field] = value;
        shop.size_with(pod).unwrap().containers[0].clone()
    };
    for (field, value, is_fixed) in [
        ("command", json!(["/opt/jdk/bin/java", "-jar", "app.jar"]), true),
        ("args", json!(["node", "--max-old-space-size=512"]), true),
        ("env", json!([{"name": "JAVA_TOOL_OPTIONS", "value": ""}]), true),
        (
            "env",
            json!([{"name": "HEAP", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}]),
            true,
        ),
        ("args", json!(["--language=javascript"]), false),
    ] {
        assert_eq!(app_with(field, value.clone()).has_fixed_heap, is_fixed, "{value}");
    }
    let policy = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let restarts = app_with("resizePolicy", policy).restarts_on_resize;
    assert_eq!((restarts.cpu, restarts.memory), (false, true));

    let mut killed = pod("1", None);
    let ending = json!({"terminated": {"reason": "OOMKilled", "finishedAt": "1970-01-01T00:01:00Z"}});
    killed["status"]["containerStatuses"] = json!([{"name": "app", "restartCount": 2, "lastState": ending}]);
    let app = shop.size_with(killed).unwrap().containers[0].clone();
    assert_eq!(app.last_oom_kill, Some(meshscale_core::Time::from_secs(60)));

    let (mut pooled, mut unstarted) = (pod("1", None), pod("1", None));
    pooled["spec"]["resources"] = json!({"limits": {"cpu": "2"}});
    unstarted["status"] = json!({});
    assert_eq!([shop.size_with(pooled), shop.size_with(unstarted)], [None, None]);
}

#[test]
fn the_tightest_of_a_namespaces_limit_ranges_holds() {
    let mut shop = Shop::new();
    for (name, limit) in [
        ("a", json!({"type": "Container", "min": {"cpu": "10m"}, "max": {"cpu": "1"}})),
        (
            "b",
            json!({"type": "Container", "min": {"cpu": "50m"}, "max": {"cpu": "2"}, "maxLimitRequestRatio": {"cpu": "1500m"}}),
        ),
        ("c", json!({"type": "Pod", "max": {"memory": "1Gi"}})),
    ] {
        shop.put(&format!("LimitRange/{name}"), None, json!({"spec": {"limits": [limit]}}));
    }
    let range = shop.view().cluster.limit_ranges["shop"];
    assert_eq!(range.container.cpu, Range { min: Some(50), max: Some(1000), max_ratio: Some(1.5) });
    assert_eq!((range.pod.memory.max, range.container.memory.max), (Some(1 << 30), None));
}
