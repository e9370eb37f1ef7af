//! Who this proxy is, and where it reports.

use meshscale_report::{Role, limits};
use proxy_wasm::types::BufferType;

use crate::host;

const CONFIGURATION_BYTES: usize = 4096;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Configuration<'a> {
    cluster: &'a str,
}

#[derive(Clone)]
pub struct Settings {
    /// The Envoy cluster that leads to the scaler.
    pub cluster: String,
    pub namespace: String,
    pub pod: String,
    pub role: Role,
}

impl Settings {
    pub fn read(configuration_size: usize) -> Result<Self, &'static str> {
        let text = host::buffer(BufferType::PluginConfiguration, configuration_size.min(CONFIGURATION_BYTES));
        let (configuration, _) =
            serde_json_core::from_slice::<Configuration>(text.as_deref().unwrap_or_default())
                .map_err(|_| r#"its configuration must be JSON such as {"cluster":"meshscale-reports"}"#)?;
        let name =
            |path| host::text_property(path).filter(|name| (1..=limits::NAME_BYTES).contains(&name.len()));
        let node = host::property("xds\0node\0id").unwrap_or_default();
        Ok(Self {
            cluster: configuration.cluster.to_owned(),
            namespace: name("xds\0node\0metadata\0NAMESPACE")
                .ok_or("the node's metadata has no NAMESPACE")?,
            pod: name("xds\0node\0metadata\0NAME")
                .ok_or("the node's metadata has no NAME, the pod's name")?,
            role: match node.split(|&byte| byte == b'~').next() {
                Some(b"router") => Role::Gateway,
                Some(b"waypoint") => Role::Waypoint,
                _ => Role::Sidecar,
            },
        })
    }
}
