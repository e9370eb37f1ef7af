//! `meshscale simulate`, `bench` and `plan`, run as a user runs them.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const SMALL: &str = "duration: 3m
slo: {service: api, percentile: 90, latency: 100ms}
load: {points: [[0, 50], [180, 200]]}
services:
  api: {work: 10ms, replicas: {initial: 2}}
";

fn folder(name: &str, files: &[(&str, &str)]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::remove_dir_all(&folder).ok();
    std::fs::create_dir_all(&folder).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());
    folder
}

/// Standard output, or standard error if it failed.
fn meshscale(folder: &Path, arguments: &str) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_meshscale"))
        .current_dir(folder)
        .args(arguments.split(' '))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn with_no_arguments_it_runs_the_example_under_auto_and_the_hpa() {
    let table = meshscale(&folder("example", &[]), "simulate").unwrap();
    assert!(["shop-day", " auto ", "hpa:target=0.7"].iter().all(|part| table.contains(part)), "{table}");
}

#[test]
fn json_is_one_line_for_each_strategy_and_the_files_are_written() {
    let folder = folder("json", &[("small.yaml", SMALL)]);
    let arguments =
        "simulate small.yaml --strategy fixed --strategy kpa -o json --report out.html --plot out.svg";
    let lines = meshscale(&folder, arguments).unwrap();
    let scores: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(scores.len(), 2);
    for key in ["violationSeconds", "coreHours", "leastCoreHours", "bill", "scaleActions"] {
        assert!(scores[0][key].is_number(), "{key}");
    }
    assert_eq!(scores[0]["services"]["api"]["peakReplicas"], 2);
    assert_eq!(scores[1]["services"]["api"]["finalReplicas"], 3);
    let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    assert!(read("out.html").contains(&read("out.svg")));
}

#[test]
fn a_printed_mesh_runs_as_the_generated_one_does() {
    let yaml = meshscale(Path::new("."), "simulate --mesh 3 --print-scenario").unwrap();
    let folder = folder("printed", &[("generated-3.yaml", &yaml)]);
    let from_file = meshscale(&folder, "simulate generated-3.yaml -s hpa -o json").unwrap();
    assert_eq!(from_file, meshscale(&folder, "simulate --mesh 3 -s hpa -o json").unwrap());
}

#[test]
fn bench_tunes_each_rival_and_picks_the_best() {
    let folder = folder("bench", &[("a.yaml", SMALL), ("b.YML", SMALL), ("notes.txt", "")]);
    let columns: Vec<Value> = serde_json::from_str(&meshscale(&folder, "bench . -o json").unwrap()).unwrap();
    let names: Vec<_> = columns.iter().map(|column| column["strategy"].as_str().unwrap()).collect();
    assert_eq!(names[2..], ["hpa:tuned", "keda:tuned", "kpa:tuned", "best rival", "foresight"]);
    let bill = |column: usize| columns[column]["scores"][1]["bill"].as_f64().unwrap();
    assert_eq!(bill(5), (1..5).map(bill).fold(f64::INFINITY, f64::min));
    assert!(meshscale(&folder, "bench a.yaml --ablation").unwrap().contains("gaussian-process"));
}

#[test]
fn plan_prints_a_ladder_as_a_base_and_increments_with_its_nodes() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scenarios/planning");
    let text =
        meshscale(&folder, "plan capacities.csv --model mcl --rate 200,500 --nodes nodes.csv").unwrap();
    let row = text.lines().find(|line| line.contains("offers")).unwrap();
    assert!(row.contains(" 2 (4)") && row.contains("+2 (4)"), "{text}");
    assert_eq!(row.matches('(').count(), 3, "today has its cores too: {text}");
    assert!(text.contains("From 500 rps on, + is what to add to the column before"), "{text}");
    assert!(
        text.contains("up to 293 rps. The first bottleneck is offers") && text.contains("Nodes for 500 rps"),
        "{text}"
    );
}

#[test]
fn a_failure_names_its_file_and_cause() {
    let folder = folder("failures", &[("bad.yaml", &SMALL.replace("work", "wrok")), ("small.yaml", SMALL)]);
    for (arguments, cause) in [
        ("simulate bad.yaml", "bad.yaml: line 5"),
        ("bench .", "bad.yaml: line 5"),
        ("simulate absent.yaml", "absent.yaml: No such file"),
        ("simulate small.yaml -s vpa", "`vpa` is not a strategy"),
        ("simulate small.yaml -s fixed --report absent/out.html", "cannot write absent/out.html"),
        ("plan small.yaml --rate 5,000", "no thousands separator"),
        ("plan table.csv --rate 5", "add `--model mcl`"),
        ("plan --kubeconfig absent", "needs the running scaler"),
        ("bench --meshes 9-1", "such as 1-30"),
    ] {
        let message = meshscale(&folder, arguments).unwrap_err();
        assert!(
            message.matches(cause).count() == 1 && message.matches("error: ").count() == 1,
            "{arguments}: {message}"
        );
    }
}
