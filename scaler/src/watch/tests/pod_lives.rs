use std::time::Duration;

use meshscale_core::{Pod, PodState, Time};
use serde_json::{Value, json};

use super::Shop;

fn stamp(time: Time, error_seconds: i64) -> String {
    jiff::Timestamp::from_second(time.as_secs() as i64 + error_seconds).unwrap().to_string()
}

impl Shop {
    fn with_cart() -> Self {
        let mut shop = Self::new();
        shop.deploy("cart", 1, json!({}));
        shop
    }

    fn cart_pod(&mut self, body: Value) -> Pod {
        self.put("Pod/cart", Some("ReplicaSet/cart"), body);
        self.workload("cart").pods.remove(0)
    }
}

#[test]
fn a_pods_status_alone_gives_its_state_and_whether_it_has_been_ready() {
    let (early, late) = ("2026-01-01T00:00:00Z", "2026-01-01T00:09:00Z");
    let status = |is_ready, changed, container: &Value| {
        let ready = json!({"type": "Ready", "status": is_ready, "lastTransitionTime": changed});
        json!({"startTime": early, "conditions": [ready], "containerStatuses": [{"state": container}]})
    };
    let [running, restarted] = [early, late].map(|at| json!({"running": {"startedAt": at}}));
    let crashing = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let unpulled = json!({"initContainerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]});
    let homeless = json!({"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]});
    for (status, state, has_been_ready) in [
        (homeless, PodState::Unschedulable, false),
        (unpulled, PodState::Crashing, false),
        (status("False", early, &crashing), PodState::Crashing, false),
        (status("False", early, &running), PodState::Starting, false),
        (status("True", late, &running), PodState::Ready, true),
        (status("False", late, &running), PodState::Unready, true),
        (status("False", late, &crashing), PodState::Crashing, true),
        (status("False", late, &restarted), PodState::Starting, true),
    ] {
        let pod = Shop::with_cart().cart_pod(json!({"status": status}));
        assert_eq!((pod.state, pod.ready_since.is_some()), (state, has_been_ready), "{status}");
    }
    let deleted = Shop::with_cart().cart_pod(json!({"metadata": {"deletionTimestamp": late}}));
    assert_eq!(deleted.state, PodState::Terminating);
}

#[test]
fn a_pods_times_are_the_scalers_own_whatever_the_other_clocks_say() {
    for (api_server_error, node_error) in [(0, 0), (0, 600), (0, -600), (600, 600), (-600, -600)] {
        let mut shop = Shop::with_cart();
        shop.view();
        let (created, ready) = (shop.now, shop.now + Duration::from_secs(20));
        let pod = |is_ready| {
            let changed = stamp(ready, node_error);
            json!({
                "metadata": {"creationTimestamp": stamp(created, api_server_error)},
                "status": {"conditions": [{"type": "Ready", "status": is_ready, "lastTransitionTime": changed}]},
            })
        };
        shop.cart_pod(pod("False"));
        shop.now = ready;
        shop.view();
        for (is_ready, state) in
            [("True", PodState::Ready), ("True", PodState::Ready), ("False", PodState::Unready)]
        {
            let told = shop.cart_pod(pod(is_ready));
            assert_eq!((told.state, told.created, told.ready_since), (state, created, Some(ready)));
            shop.now = shop.now + Duration::from_secs(900);
        }
    }
}

#[test]
fn a_pods_revision_is_its_controllers_hash() {
    for label in ["pod-template-hash", "controller-revision-hash"] {
        let pod = Shop::with_cart().cart_pod(json!({"metadata": {"labels": {label: "5d8f"}}}));
        assert_eq!(&*pod.revision, "5d8f");
    }
}
