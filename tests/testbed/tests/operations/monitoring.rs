//! The metrics, the alerts and the Grafana dashboard, under the real Prometheus and promtool.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use meshscale_testbed::http::Client;
use meshscale_testbed::process::{Process, free_port, output_of, scratch_folder};
use meshscale_testbed::{Scaler, eventually, tools};
use serde_json::{Value, json};

fn shipped(file: &str) -> PathBuf {
    tools::repository().join("deploy/chart/files").join(file)
}

fn promtool() -> Result<Command> {
    tools::installed("promtool", "bin/promtool").map(Command::new)
}

pub async fn prometheus_takes_the_metrics_the_rules_and_every_query(scaler: &Scaler) -> Result<()> {
    let (folder, port, client) = (scratch_folder("prometheus")?, free_port()?, Client::default());
    let job = json!({"job_name": "meshscale", "static_configs": [{"targets": [format!("127.0.0.1:{}", scaler.http_port)]}]});
    let config = json!({"global": {"scrape_interval": "1s"}, "rule_files": [shipped("alerts.yaml")], "scrape_configs": [job]});
    std::fs::write(folder.path().join("prometheus.yml"), config.to_string())?;
    let mut command = Command::new(tools::installed("prometheus", "bin/prometheus")?);
    let _prometheus = Process::start(
        "prometheus",
        folder.path(),
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")),
    )?;

    let page = std::fs::read_to_string(tools::repository().join("docs/operating.md"))?;
    let recipes: Vec<_> =
        page.lines().filter_map(|line| line.trim().strip_prefix("query: ")).map(String::from).collect();
    assert!(!recipes.is_empty());
    for query in grafana_queries()?.iter().chain(&recipes) {
        let path = format!(
            "/api/v1/query?query={}",
            query.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>()
        );
        let has_data = async || {
            let answer = client.get(port, &path).await.ok();
            Ok(answer.and_then(|it| {
                serde_json::from_slice::<Value>(it.body()).ok()?["data"]["result"].get(0).cloned()
            }))
        };
        eventually(query, has_data).await?;
    }

    let metrics = String::from_utf8(client.get(scaler.http_port, "/metrics").await?.into_body().into())?;
    std::fs::write(folder.path().join("metrics"), &metrics)?;
    output_of(
        promtool()?.args(["check", "metrics"]).stdin(std::fs::File::open(folder.path().join("metrics"))?),
    )?;
    let names: Vec<_> =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    for name in &names {
        assert!(page.contains(&format!("`{name}`")), "docs/operating.md lacks {name}");
    }
    let alerts = std::fs::read_to_string(shipped("alerts.yaml"))?;
    for word in
        alerts.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("meshscale_"))
    {
        assert!(names.contains(&word), "there is no metric {word}");
    }
    Ok(())
}

/// Those of the panels, and those behind the drop-down lists.
fn grafana_queries() -> Result<Vec<String>> {
    let dashboard: Value = serde_json::from_slice(&std::fs::read(shipped("grafana.json"))?)?;
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let of_panels = targets
        .map(|it| it["expr"].as_str().unwrap().replace("$namespace", "shop").replace("$workload", ".*"));
    let variables =
        dashboard["templating"]["list"].as_array().unwrap().iter().filter(|it| it["type"] == "query");
    let of_variables = variables.map(|variable| {
        let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (metric, label) = arguments.trim_end_matches(')').split_once(',').unwrap();
        format!("{metric}{{{}!=''}}", label.trim())
    });
    Ok(of_panels.chain(of_variables).collect())
}

#[test]
fn each_alert_fires_on_its_own_fault_and_on_no_other() -> Result<()> {
    output_of(promtool()?.args(["check", "rules"]).arg(shipped("alerts.yaml")))?;
    // Values for each minute, in promtool's notation.
    let (zero, one) = ("0+0x20", "1+0x20");
    let healthy = [
        ("leader", one),
        ("acting", one),
        ("data_stale", zero),
        ("policy_invalid", zero),
        ("at_upper_bound", zero),
        ("load_requests_per_second", "100+0x20"),
        ("errors_per_second", one),
        ("slo_usage_ratio", "0.9+0x20"),
        ("scaling_blocked", zero),
        ("annotations_removed", zero),
        ("checkpoint_failing", zero),
    ];
    let faults = [
        (None, &[][..]),
        (None, &[("acting", zero), ("data_stale", one), ("at_upper_bound", one)]),
        (None, &[("errors_per_second", "0+0x16 100 0+0x2"), ("slo_usage_ratio", "0.9+0x16 9 9 0.9 0.9")]),
        (None, &[("load_requests_per_second", zero), ("errors_per_second", zero)]),
        (Some("MeshscaleNoLeader"), &[("leader", zero)]),
        (Some("MeshscaleStaleReports"), &[("data_stale", one)]),
        (Some("MeshscaleBadPolicy"), &[("policy_invalid", one)]),
        (Some("MeshscaleStuckAtBound"), &[("at_upper_bound", one)]),
        (Some("MeshscaleRequestsFailing"), &[("errors_per_second", "71+0x20")]),
        (Some("MeshscaleSloMissed"), &[("slo_usage_ratio", "2+0x20")]),
        (Some("MeshscaleSloMissed"), &[("slo_usage_ratio", "2+0x16 0.9 2+0x2")]),
        (Some("MeshscaleScalingBlocked"), &[("scaling_blocked", one)]),
        (Some("MeshscaleAnnotationsRemoved"), &[("annotations_removed", one)]),
        (Some("MeshscaleCheckpointNotSaved"), &[("checkpoint_failing", one)]),
    ];
    let tests = faults.map(|(alert, changed)| {
        let series = healthy.map(|(name, values)| {
            let values = changed.iter().find(|(other, _)| *other == name).map_or(values, |(_, values)| values);
            json!({"series": format!("meshscale_{name}{{workload='cart'}}"), "values": values})
        });
        let firing: Vec<_> = alert.iter().map(|name| json!({"labels": format!("{{alertname='{name}'}}"), "value": 1})).collect();
        let at = |time, samples: &[Value]| {
            json!({"expr": "count by (alertname) (ALERTS{alertstate='firing'})", "eval_time": time, "exp_samples": samples})
        };
        json!({"interval": "1m", "input_series": series, "promql_expr_test": [at("1m", &[]), at("20m", &firing)]})
    });
    let folder = scratch_folder("alerts")?;
    let file = folder.path().join("tests.json");
    std::fs::write(&file, json!({"rule_files": [shipped("alerts.yaml")], "tests": tests}).to_string())?;
    output_of(promtool()?.args(["test", "rules"]).arg(file)).map(drop)
}
