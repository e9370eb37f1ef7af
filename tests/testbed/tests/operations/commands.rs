use anyhow::Result;
use meshscale_testbed::application::Service;
use meshscale_testbed::http::Client;
use meshscale_testbed::operator::Operator;
use meshscale_testbed::process::Signal;
use meshscale_testbed::{ControlPlane, LocalMesh, tools};
use serde_json::Value;

use crate::{Idle, dashboard, manual, monitoring, replica, stop};

/// The application that the docs speak of. Its mesh is shared, since it takes a while to start and learn.
#[tokio::test(flavor = "multi_thread")]
async fn an_operator_can_see_and_question_a_live_application() -> Result<()> {
    let services = [
        Service::new("frontend", 20.0, 2).calling(&["cart"]).annotated("slo", "p90 < 250ms"),
        Service::new("cart", 20.0, 2).with_replicas(3),
    ];
    let mesh = LocalMesh::start_in(ControlPlane::start().await?, "shop", &services, &[("max-replicas", "3")])
        .await?;
    let (mut scaler, operator) = (mesh.start_scaler(&[]).await?, Operator::of(&mesh.control_plane)?);
    let _load = mesh.load("frontend", 30.0);
    operator.runs("kubectl -n shop annotate deployment frontend meshscale.dev/min-replicas=2").await?;

    monitoring::prometheus_takes_the_metrics_the_rules_and_every_query(&scaler).await?;
    tokio::try_join!(
        status_and_explain_give_the_numbers(&operator),
        a_watch_gives_a_line_for_each_look(&operator)
    )?;
    export_gives_the_history(&operator).await?;
    for (name, status) in [("cart", 200), ("nothing", 404)] {
        let page = Client::default().get(scaler.http_port, &format!("/workloads/shop/{name}")).await?;
        assert!(page.status() == status && page.body().starts_with(b"<!DOCTYPE"), "{page:?}");
    }
    let mut browser = dashboard::a_live_application_can_be_read_and_walked(&operator).await?;
    manual::every_quick_command_runs(&operator).await?;
    trouble_does_not_hide_a_pause(&operator).await?;

    dashboard::an_outage_is_shown(&mut browser, || scaler.process.signal(Signal::KILL)).await?;
    scaler.process.exit_status().await?;
    // Or the successor would wait for it to run out.
    operator.runs("kubectl delete lease meshscale").await?;
    let _successor = mesh.start_scaler(&[]).await?;
    operator.sees("meshscale explain -n shop frontend", &["0 ", "UTC  Scaling from 1 to 2"]).await.map(drop)
}

async fn status_and_explain_give_the_numbers(operator: &Operator) -> Result<()> {
    let advice = "Estimate: the advice would free 2.0 cores now";
    operator
        .sees("meshscale status -n shop", &["0 NAME", "p90<250ms", "2/2", "Steady", "Advising", advice])
        .await?;
    operator.sees("meshscale status", &["0 The scaler sees no workload in default; try -n or -A"]).await?;
    let rows: Value = serde_json::from_str(&operator.runs("meshscale status -A -o json").await?)?;
    let cart = &rows[0];
    assert_eq!((&cart["workload"]["name"], &cart["mode"]), (&"cart".into(), &"recommend".into()));
    assert!((20.0..40.0).contains(&cart["rate"].as_f64().unwrap()), "{cart}");
    assert!(cart["estimatedSaving"]["coreHours"].as_f64() > Some(0.0), "{cart}");
    let detail: Value =
        serde_json::from_str(&operator.runs("meshscale explain -n shop cart -o json").await?)?;
    let page = std::fs::read_to_string(tools::repository().join("docs/operating.md"))?;
    for field in [cart, &detail].iter().flat_map(|object| object.as_object().unwrap().keys()) {
        assert!(page.contains(&format!("`{field}`")), "docs/operating.md lacks {field}");
    }

    let facts = [
        "Scaling from 1 to 2",
        "it is at min-replicas",
        "/s this second",
        "/s over the last ten seconds",
        "each with 2 cores",
        "Forecast",
        "Capacity",
        "Headroom",
        "2 to 3 replicas",
        "cart.shop",
    ];
    operator.sees("meshscale explain -n shop deploy/frontend", &facts).await?;
    let advice = [
        "\nWould scale from 3 to 2: it is at min-replicas.\n",
        "Advice only    its mode is recommend",
        "Sized for      p90 < 250ms on shop/frontend",
        "Otherwise      it would have 1",
        "Estimate",
    ];
    operator.sees("meshscale explain -n shop cart", &advice).await?;
    operator
        .sees("meshscale explain cart", &["1 error", "try `meshscale explain -n shop deployment/cart`"])
        .await?;
    operator
        .sees("meshscale explain -n shop nothing", &["1 error: the scaler sees no workload nothing in shop"])
        .await
        .map(drop)
}

async fn a_watch_gives_a_line_for_each_look(operator: &Operator) -> Result<()> {
    let watched = operator.runs("meshscale status -n shop --watch -o json | head -n 2").await?;
    assert_eq!(watched.lines().filter(|line| serde_json::from_str::<Vec<Value>>(line).is_ok()).count(), 2);
    Ok(())
}

async fn trouble_does_not_hide_a_pause(operator: &Operator) -> Result<()> {
    let said = operator.runs("meshscale pause -n shop --for 1h").await?;
    assert!(said.ends_with(" UTC.\n"), "{said}");
    operator
        .runs("kubectl -n shop annotate --overwrite deployment frontend 'meshscale.dev/slo=p90 < 1ms'")
        .await?;
    operator.sees("meshscale status -n shop", &["OverSlo,Paused", &said]).await?;
    let facts = [
        "frontend: OverSlo,Paused\n",
        &said,
        "Trouble        p90 is",
        "Note           p90 < 1ms cannot be met",
    ];
    let explained = operator.sees("meshscale explain -n shop frontend", &facts).await?;
    assert!(explained.lines().nth(1).is_some_and(|headline| headline.len() < 100), "{explained}");
    Ok(())
}

async fn export_gives_the_history(operator: &Operator) -> Result<()> {
    let scenario: Value = serde_json::from_str(&operator.runs("meshscale export -n shop -o json").await?)?;
    let rates: Vec<_> = scenario["load"]["points"]
        .as_array()
        .unwrap()
        .iter()
        .map(|point| point[1].as_f64().unwrap())
        .collect();
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    assert!(rates.len() >= 3 && (20.0..40.0).contains(&mean), "{scenario}");
    assert_eq!(
        scenario["services"]["cart"]["replicas"],
        serde_json::json!({"initial": 3, "min": 2, "max": 3})
    );
    operator
        .sees(
            "meshscale export -n shop cart",
            &["1 error: shop/cart has no SLO", "leads to it: shop/frontend"],
        )
        .await?;
    operator.sees("meshscale plan --rate 500", &["0 ", "cart", "500 rps", "first bottleneck"]).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_outlasts_its_leader_and_schedules_budgets_and_pins_set_the_count() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (web, operator) = (Idle::create(&cluster, "default", "web").await?, Operator::of(&cluster)?);
    let first = replica(&cluster.kubeconfig(), None).await?;
    for command in ["pause", "resume"] {
        let help = operator.runs(&format!("meshscale {command} --help")).await?;
        assert!(
            help.contains("This or -A is required") && !help.contains("Unless set: the context's"),
            "{help}"
        );
    }
    assert!(operator.tries("meshscale pause").await?.starts_with("1 error: name a namespace"));
    for (length, cause) in [("0s", "a pause lasts at least 1s"), ("9000y", "`--for` is too long")] {
        let said = operator.tries(&format!("meshscale pause -A --for {length}")).await?;
        assert!(!said.starts_with("0 ") && said.contains(cause), "{said}");
    }
    for command in ["pause", "doctor"] {
        let said = operator.tries(&format!("meshscale {command} -n defualt")).await?;
        assert!(said.starts_with("1 error: there is no namespace"), "{said}");
    }
    assert_eq!(
        operator.runs("meshscale pause -n default").await?,
        "All changes are paused in default until resumed.\n"
    );
    stop(first).await?;

    web.annotate("schedule", "daily 00:00-24:00 = 3; tz = Asia/Tokyo".into()).await?;
    let second = replica(&cluster.kubeconfig(), None).await?;
    let facts = [
        "web: Paused",
        "Keeping 1 replica:",
        "each with 1 core\n",
        "Paused         All changes are paused in default until resumed.",
        "On resume      its schedule raises it to 3",
    ];
    operator.sees("meshscale explain web", &facts).await?;
    assert_eq!(web.replicas().await?, 1);
    let paused = operator.runs("meshscale pause -A --shrinking --for 1h").await?;
    assert!(paused.contains("Shrinking is paused in every namespace until 2"));
    assert!(!operator.runs("meshscale resume -n default").await?.contains("All changes"));
    web.is_scaled_to(3).await?;
    assert_eq!(operator.runs("meshscale resume -A").await?, "Nothing is paused now.\n");
    second.process.wait_for_log("in_force={}").await?;

    operator
        .runs("kubectl annotate deployment web meshscale.dev/min-replicas=2 meshscale.dev/max-replicas=2")
        .await?;
    web.is_scaled_to(2).await?;
    operator.runs("meshscale pause -n default --for 8s; kubectl annotate namespace default meshscale.dev/max-cores=4").await?;
    operator.sees("meshscale status", &["Paused"]).await?;
    operator.runs("kubectl annotate --overwrite deployment web meshscale.dev/min-replicas=9 meshscale.dev/max-replicas=9").await?;
    web.is_scaled_to(4).await
}
