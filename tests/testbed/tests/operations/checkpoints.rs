use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, PostParams};
use kube::{Api, ResourceExt};
use meshscale_testbed::application::Service;
use meshscale_testbed::{ControlPlane, eventually};
use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};

use crate::{Idle, replica, stop};

const HEAD: &str = "meshscale-checkpoint";

type Damage = fn(&mut ConfigMap);

#[tokio::test(flavor = "multi_thread")]
async fn a_large_checkpoint_is_restored_and_an_unusable_one_is_set_aside() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let maps = Api::<ConfigMap>::namespaced(cluster.client.clone(), "default");
    let web = Idle::create(&cluster, "default", "web").await?;
    // Policies that do not compress take it past what one ConfigMap holds.
    let mut random = rand_pcg::Pcg64::seed_from_u64(1);
    for index in 0..350 {
        let path = format!("/{}", Alphanumeric.sample_string(&mut random, 4000));
        let filler = Service::new(&format!("filler-{index}"), 1.0, 1)
            .with_replicas(0)
            .annotated("ignore-paths", &path);
        let mut filler = filler.deployment("none");
        filler["spec"]["paused"] = true.into();
        web.api.create(&PostParams::default(), &serde_json::from_value(filler)?).await?;
    }
    let run_once = async || {
        let scaler = replica(&cluster.kubeconfig(), None).await?;
        scaler.process.wait_for_log("leading").await?;
        scaler.wait_for_a_round().await?;
        stop(scaler).await
    };
    run_once().await?;
    assert_eq!(maps.get(HEAD).await?.data.unwrap()["parts"], "2");

    // Only the checkpoint can now tell what the last valid policy was.
    web.annotate("slo", "p90 < 1".into()).await?;
    let scaler = replica(&cluster.kubeconfig(), None).await?;
    let has_its_slo =
        async || Ok(scaler.decision("web").await.ok().flatten().filter(|it| it.evidence.slos.len() == 1));
    assert_eq!(eventually("its policy", has_its_slo).await?.advice_only, None);
    stop(scaler).await?;

    let damages: [(&str, Damage); 3] = [
        ("version 2130706433", |head| bytes(head)[0] = 127),
        ("set the checkpoint aside", |head| bytes(head)[100_000] ^= 1),
        ("layout", |head| drop(head.data.as_mut().unwrap().insert("layout".into(), "2".into()))),
    ];
    for (cause, damage) in damages {
        let mut head = maps.get(HEAD).await?;
        damage(&mut head);
        maps.replace(HEAD, &PostParams::default(), &head).await?;
        let log = run_once().await?;
        assert!(log.contains(cause) && !log.contains("restored"), "{log}");
        let copies = maps.list(&ListParams::default()).await?.items;
        let copy =
            copies.iter().find(|copy| (&copy.data, &copy.binary_data) == (&head.data, &head.binary_data));
        let (_, hash) = copy.unwrap().metadata.name.as_ref().unwrap().split_once("-aside-").unwrap();
        assert!(copies.iter().filter(|copy| copy.name_any().ends_with(hash)).count() >= 2, "a part is lost");
    }
    Ok(())
}

fn bytes(head: &mut ConfigMap) -> &mut Vec<u8> {
    &mut head.binary_data.as_mut().unwrap().get_mut("checkpoint").unwrap().0
}
