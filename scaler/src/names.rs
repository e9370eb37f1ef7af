//! Names by which the scaler and the commands know what meshscale has written to the API server.

use kube::api::ObjectMeta;

/// The name under which the scaler writes to the API server.
pub const FIELD_MANAGER: &str = "meshscale";
/// The container that Istio injects.
pub const PROXY_CONTAINER: &str = "istio-proxy";

/// The Lease's annotation in which commands such as `status` find the leader's API.
pub const HTTP_ADDRESS: &str = "meshscale.dev/http-address";

/// For an object that holds a scaler's state, labelled so that users can find them all.
pub fn state_metadata(scaler: &str, name: String) -> ObjectMeta {
    let labels = [("app.kubernetes.io/managed-by", FIELD_MANAGER), ("app.kubernetes.io/instance", scaler)];
    let labels = Some(labels.map(|(key, value)| (key.into(), value.into())).into());
    ObjectMeta { name: Some(name), labels, ..ObjectMeta::default() }
}
