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
fn every_run_says_what_it_read_and_keeps_that_out_of_its_json() {
    let yaml = SMALL.replace("points: [[0, 50], [180, 200]]", "trace: load.csv, peak: 50");
    let csv = "minutes,Requests per minute\n0,6000\n1,6000\n3,12000\n";
    let folder = folder("reading", &[("small.yaml", &yaml), ("load.csv", csv)]);
    for command in ["simulate small.yaml -s fixed", "bench . -s fixed", "plan small.yaml"] {
        let arguments = command.split(' ').chain(["-o", "json"]);
        let output = Command::new(env!("CARGO_BIN_EXE_meshscale"))
            .current_dir(&folder)
            .args(arguments)
            .output()
            .unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap();
        assert_eq!(
            String::from_utf8(output.stderr).unwrap(),
            "small: load of api: requests per 1m, span 3m, mean 133 rps, peak 200 rps, longest gap 2m. \
             In the run: mean 33.4 rps, busiest second 50 rps\n"
        );
    }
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
    assert_eq!(names[2..7], ["hpa:tuned", "keda:tuned", "kpa:tuned", "best rival", "foresight"]);
    assert_eq!(names[7..], ["hpa:per-service", "one setting", "hindsight"]);
    assert!(columns[2]["frontier"][0]["coresOverLeast"].is_number() && columns[0]["meanBill"].is_number());
    let bill = |column: usize| columns[column]["scores"][1]["bill"].as_f64().unwrap();
    assert_eq!(bill(5), (1..5).map(bill).fold(f64::INFINITY, f64::min));
    assert!(meshscale(&folder, "bench a.yaml --ablation").unwrap().contains("gaussian-process"));
}

#[test]
fn bench_runs_only_what_is_named_unless_asked_for_the_rivals() {
    let folder = folder("named", &[("a.yaml", SMALL)]);
    let columns: Vec<Value> =
        serde_json::from_str(&meshscale(&folder, "bench . -s auto -o json").unwrap()).unwrap();
    assert_eq!(columns.len(), 1);
    let text = meshscale(&folder, "bench . -s fixed --rivals --promise 98% --plot out.svg").unwrap();
    for part in ["Frontier of keda", "The promise is 98%", "The cheapest one setting that keeps it is"] {
        assert!(text.contains(part), "{part}: {text}");
    }
    let plot = std::fs::read_to_string(folder.join("out.svg")).unwrap();
    assert!(plot.contains("kpa, frontier") && !plot.contains("NaN"), "{plot}");
}

#[test]
fn bench_says_so_when_no_rival_can_keep_the_promise() {
    let folder = folder("hopeless", &[("a.yaml", &SMALL.replace("100ms", "1ms").replace("3m", "30s"))]);
    let text = meshscale(&folder, "bench . --plot out.svg").unwrap();
    assert!(text.contains("No one setting") && text.contains("No choice of a rival"), "{text}");
}

#[test]
fn explain_gives_every_change_of_count_with_its_time_and_reason() {
    let folder = folder("explain", &[("small.yaml", SMALL)]);
    let lines = meshscale(&folder, "simulate small.yaml --explain -o json").unwrap();
    for (line, has_reasons) in lines.lines().zip([true, false]) {
        let line: Value = serde_json::from_str(line).unwrap();
        let changes: Vec<_> =
            line["decisions"].as_array().unwrap().iter().filter(|it| it["from"] != it["to"]).collect();
        assert_eq!(line["scaleActions"], changes.len(), "{line}");
        assert_eq!(changes.last().unwrap()["to"], line["services"]["api"]["finalReplicas"]);
        assert!(changes.iter().all(|it| it["decision"]["reason"].is_object() == has_reasons), "{line}");
    }
    let text = meshscale(&folder, "simulate small.yaml --explain -s auto").unwrap();
    assert!(text.contains(" api: Scaling from 2 to "), "{text}");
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
        ("simulate small.yaml -s hpa:target.cart=0.5", "small has no service `cart`"),
        ("bench small.yaml --promise 0.5%", "such as 99.5%"),
        ("bench --meshes 9-1", "such as 1-30"),
    ] {
        let message = meshscale(&folder, arguments).unwrap_err();
        assert!(
            message.matches(cause).count() == 1 && message.matches("error: ").count() == 1,
            "{arguments}: {message}"
        );
    }
}
