//! Times to recover from a surge. They need a quiet machine, so they belong to `make bench-node`.

use std::time::Duration;

use anyhow::{Result, ensure};
use meshscale_testbed::hpa;
use serde_json::json;

use crate::recovery::{self, Recovery, SLO};
use crate::shop::Shop;
use crate::{metrics_api, pods};

const ROUNDS: u32 = 3;
const IN_PLACE_ROUNDS: u32 = 6;
const IN_PLACE_GOAL: Duration = Duration::from_secs(5);
const CALM: f64 = 8.0;
const SURGE: f64 = 56.0;
/// Long enough for the HPA to have sound metrics of every pod.
const SETTLING: Duration = Duration::from_secs(60);
const HPA_PERIOD: Duration = Duration::from_secs(15);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and a package: run `make bench-node`"]
async fn in_place() -> Result<()> {
    Shop::run(async |shop| {
        let (load, _relay) = shop.start_resized_api().await?;
        let mut slowest = Duration::ZERO;
        for _ in 0..IN_PLACE_ROUNDS {
            slowest = slowest.max(shop.surge_and_calm(&load).await?);
        }
        ensure!(slowest <= IN_PLACE_GOAL, "it took {slowest:?}, and the goal is {IN_PLACE_GOAL:?}");
        Ok(())
    })
    .await
}

/// Each round has a new service of two pods, which can serve 40 requests a second between them.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and a package: run `make bench-node`"]
async fn beside_the_hpa() -> Result<()> {
    Shop::run(async |shop| {
        let _metrics = metrics_api::start(shop).await?;
        shop.install_with_agent().await?;
        for round in 0..ROUNDS {
            let [hpa, ours] = [shop.time_one("hpa", round).await?, shop.time_one("meshscale", round).await?];
            ensure!(ours < hpa, "meshscale was no faster than the HPA");
        }
        Ok(())
    })
    .await
}

impl Shop {
    async fn time_one(&self, autoscaler: &str, round: u32) -> Result<Duration> {
        let name = format!("{autoscaler}-{round}");
        let mut service = pods::cpu_bound(&name).with_replicas(2);
        if autoscaler == "hpa" {
            self.apply(&hpa::at_half_cpu(&name, 2..=8)).await?;
        } else {
            service = service.annotated("slo", SLO).annotated("max-replicas", "8");
        }
        let resources = json!({"requests": {"cpu": "150m"}, "limits": {"cpu": "200m"}});
        self.deploy(&service, pods::sized_deployment(&service, resources)?).await?;
        let (load, _relay) = self.load(&[&name], CALM).await?;
        // The rounds meet different moments of the HPA's cycle.
        tokio::time::sleep(SETTLING + HPA_PERIOD * round / ROUNDS).await;
        let before = self.replicas_of(&name).await?;
        let Recovery { time, late } = recovery::after_surge(&load, SURGE).await?;
        let after = self.replicas_of(&name).await?;
        self.say(&format!(
            "{autoscaler}: back in the SLO after {time:.1?}; {late} late requests; {before} to {after} pods"
        ));
        load.finish().await;
        self.kubectl(&format!(
            "delete deployment,service,hpa {name} --ignore-not-found --cascade=foreground"
        ))
        .await?;
        Ok(time)
    }
}
