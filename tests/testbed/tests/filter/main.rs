//! The built filter in real Envoy, with two workers and the shipped EnvoyFilter's configuration.

mod accuracy;
mod harmlessness;
mod mesh_config;
mod outcomes;
mod upstream;

use anyhow::Result;
use meshscale_report::Role;
use meshscale_testbed::collector::Collector;
use meshscale_testbed::envoy::{Envoy, Launch};
use meshscale_testbed::istio::{Endpoints, Patches, Proxy};
use meshscale_testbed::tools;

use upstream::Upstream;

/// Makes a module with one test for each Envoy version out of `async fn name(version: &str)`.
macro_rules! on_each_envoy {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn envoy_1_36() -> anyhow::Result<()> {
                super::$name("1.36").await
            }

            #[tokio::test]
            async fn envoy_1_40() -> anyhow::Result<()> {
                super::$name("1.40").await
            }
        }
    )*};
}
use on_each_envoy;

/// A proxy about to start. One upstream is both its application and the service `cart`.
async fn prepare(version: &str, role: Role, patches: &Patches) -> Result<(Launch, Upstream)> {
    let proxy = Proxy::new(role, "shop", "front-1")?;
    let upstream = Upstream::start(proxy.application_port).await?;
    let services = Endpoints::from([("cart".into(), vec![proxy.application_port]), ("gone".into(), vec![])]);
    let mut launch = Launch::new(proxy, patches, &services)?;
    launch.binary = tools::envoy_of(version)?;
    Ok((launch, upstream))
}

struct Pod {
    envoy: Envoy,
    upstream: Upstream,
    collector: Collector,
}

impl Pod {
    async fn start(version: &str, role: Role) -> Result<Self> {
        Self::start_with(version, role, |_| {}).await
    }

    /// Returns once the filter reports from the main thread and both workers.
    async fn start_with(version: &str, role: Role, change: impl FnOnce(&mut Launch)) -> Result<Self> {
        let collector = Collector::start().await?;
        let (mut launch, upstream) = prepare(version, role, &Patches::shipped(collector.port)?).await?;
        change(&mut launch);
        let pod = Self { envoy: launch.start().await?, upstream, collector };
        pod.wait_for_three_vms().await?;
        Ok(pod)
    }

    async fn wait_for_three_vms(&self) -> Result<()> {
        let has_three =
            async || Ok((self.collector.next_reports(1).await?[0].workers.len() == 3).then_some(()));
        meshscale_testbed::eventually("a report from three VMs", has_three).await
    }

    fn inbound(&self) -> u16 {
        self.envoy.proxy.inbound_port
    }

    fn outbound(&self) -> u16 {
        self.envoy.proxy.outbound_port
    }
}
