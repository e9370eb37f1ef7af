//! Reads parts of Kubernetes objects, where an absent one is empty.

use serde_json::Value;

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
