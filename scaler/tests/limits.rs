//! Input past each limit in `docs/limits.md` is refused with its cause, under a cap on memory and time.
#![cfg(target_os = "linux")]

use std::path::Path;
use std::process::Command;

use meshscale_sim::limits;
use serde_json::json;

fn assert_refused(command: &str, file: &str, text: &str, cause: &str) {
    assert_refused_within(20, command, file, text, cause);
}

/// Under 512 MiB of memory. The time is CPU time, which a busy machine does not use up.
fn assert_refused_within(seconds: u32, command: &str, file: &str, text: &str, cause: &str) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("limits");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(file), text).unwrap();
    let line = format!("ulimit -d 524288; ulimit -t {seconds}; exec \"$0\" {command} {file}");
    let output = Command::new("bash")
        .args(["-ec", &line, env!("CARGO_BIN_EXE_meshscale")])
        .current_dir(&folder)
        .output();
    std::fs::remove_file(folder.join(file)).unwrap();
    let (status, message) = output.map(|it| (it.status, String::from_utf8(it.stderr).unwrap())).unwrap();
    assert!(status.code() == Some(1) && message.contains(cause), "{cause}: {status}: {:.600}", message);
    assert!(message.len() < 8_192, "{cause}: the message has {} bytes", message.len());
}

fn each(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// A billion leaves in a kilobyte.
fn aliases(indent: &str) -> String {
    let level = |level| format!("{indent}- &a{} [{}]\n", level + 1, each(10, |_| format!("*a{level},")));
    format!("{indent}- &a0 [x]\n{}", each(9, level))
}

#[test]
fn annotations_and_manifests() {
    let manifest = |annotations| {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "annotations": annotations}}).to_string()
    };
    for (name, value, cause) in [
        ("ignore-paths", format!("/{}", "x".repeat(4_096)), "4096"),
        ("slo", "p90 < 1s,".repeat(100_000), "4096"),
        ("slo", each(9, |index| format!("p9{index} < 1s, ")), "write 1 to 8"),
        ("slo", "p90 < 601s".into(), "up to 600s"),
        ("max-replicas", "100001".into(), "from 1 to 100000"),
        ("schedule", "daily 08:00-09:00 = 100001; tz = UTC".into(), "to 100000"),
        ("max-cores", "1000001".into(), "up to 1000000"),
        ("ignore-paths", each(33, |index| format!("/{index} ")), "at most 32"),
        ("max-cpu", each(17, |index| format!("c{index}=1, ")), "16"),
        ("max-cpu", "1001".into(), "to 1000"),
        ("max-memory", "17Ti".into(), "to 16Ti"),
        (&"k".repeat(1_000), String::new(), "is not a key"),
    ] {
        assert_refused(
            "check",
            "value.json",
            &manifest(json!({format!("meshscale.dev/{name}"): value})),
            cause,
        );
    }
    let many: serde_json::Map<_, _> =
        (0..2_000).map(|index| (format!("meshscale.dev/k{index}"), json!(""))).collect();
    assert_refused("check", "keys.json", &manifest(many.into()), "is not a key");
    assert_refused("check", "deep.yaml", &"[".repeat(100_000), "limit");
    assert_refused("check", "aliases.yaml", &aliases(""), "limit");
    assert_refused("check", "large.yaml", &format!("#{}\n", " ".repeat(1_023)).repeat(65 << 10), "64 MiB");
}

/// They must all be parsed to be counted, which takes a debug build about ten seconds.
#[test]
fn a_manifest_of_too_many_nodes() {
    assert_refused_within(60, "check", "wide.yaml", &"-\n".repeat(4_000_000), "too large");
}

#[test]
fn scenarios_and_traces() {
    let good = "duration: 1m
slo: {service: a, percentile: 90, latency: 100ms}
load: {rps: 5}
services:
  a: {work: 1ms}
";
    let with = |old: &str, new: &str| good.replace(old, new);
    let calling = |calls: String| with("1ms}", &format!("1ms, calls: [{calls}]}}\n  b: {{work: 1ms}}"));
    let entry = "{slo: {service: a, percentile: 90, latency: 1s}, load: {rps: 1}},";
    let huge = Path::new(env!("CARGO_TARGET_TMPDIR")).join("huge.csv");
    std::fs::File::create(&huge).unwrap().set_len(limits::TRACE_BYTES + 1).unwrap();
    for (text, cause) in [
        (format!("{good}#{}", " ".repeat(limits::SCENARIO_BYTES as usize)), "2 MiB"),
        (with("rps: 5", "trace: ../huge.csv"), "64 MiB"),
        (with("rps: 5", "trace: /dev/zero"), "64 MiB"),
        (with("1m\n", "745h\n"), "is 31days 1h, and must be from 1s to 31days"),
        (with("1m\n", "31d 1ms\n"), "is 31days 1ms,"),
        (with("1ms}", "61m}"), "to 1h"),
        (
            format!("{good}{}", each(limits::SERVICES, |index| format!("  s{index}: {{work: 1ms}}\n"))),
            "501 services, and the limit is 500",
        ),
        (calling("{to: b},".repeat(limits::CALLS_PER_SERVICE + 1)), "over 64 calls"),
        (format!("{good}entries: [{}]", entry.repeat(limits::ENTRIES)), "17 entries, and the limit is 16"),
        (
            format!("{good}events: [{}]", "{at: 1s, restartScaler: true},".repeat(limits::EVENTS + 1)),
            "1001 events, and the limit is 1000",
        ),
        (with("1ms}", "1ms, replicas: {max: 10001}}"), "to 10000"),
        (with("1ms}", "1ms, workers: 10001}"), "to 10000"),
        (with("rps: 5", "rps: 1000001"), "to 1000000"),
        (with("rps: 5", "points: [[0, 1000000.1]]"), "reaches 1000001 rps"),
        (calling("{to: b, count: 1001}".into()), "1000"),
        (calling("{to: b, count: 1000},".repeat(11)), "over 10000 calls"),
        (with("1m\n", "31d\n").replace("rps: 5", "rps: 1120.1"), "3.01e9 requests"),
        (with("1m\n", "31d\n").replace("1ms}", "1ms, replicas: {initial: 200}}"), "pod-seconds"),
        (
            format!(
                "{}entries: [{}]",
                with("1m\n", "31d\n"),
                entry.replace("rps: 1", "rps: 2000").repeat(15)
            ),
            "requests",
        ),
        (format!("{good}events:\n{}", aliases("  ")), "line"),
    ] {
        assert_refused("simulate", "scenario.yaml", &text, cause);
    }
    std::fs::remove_file(huge).unwrap();
}
