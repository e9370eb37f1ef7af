//! `meshscale check`, as users run it.

#[path = "../../tests/testbed/src/reference.rs"]
mod reference;

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

const SHOP: &str = "\
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  annotations: {meshscale.dev/mode: auto, meshscale.dev/max-cores: '200'}
---
# An empty document.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cart
  annotations:
    meshscale.dev/slo: p90 < 250
    meshscale.dev/mode: off
    meshscale.dev/maxReplicas: '4'
  meshscale.dev/priority: cost
spec:
  template:
    metadata:
      annotations:
        meshscale.dev/slo: p90 < 250
        meshscale.dev/min-replicas: '2'
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: cart, annotations: {meshscale.dev/slo: p90 < 1s}}}
- {apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {annotations: {meshscale.dev/slo: p90 < 1s}}}
";

fn check(args: &[&str], input: &[u8]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_meshscale"));
    command.arg("check").args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A refusal may close the pipe early.
    child.stdin.take().unwrap().write_all(input).ok();
    child.wait_with_output().unwrap()
}

fn findings(input: &[u8]) -> Value {
    serde_json::from_slice(&check(&["-o", "json"], input).stdout).unwrap()
}

#[test]
fn each_error_has_its_line_and_fix() {
    let found = findings(SHOP.as_bytes());
    let errors = found["errors"].as_array().unwrap();
    let wanted = [
        (14, "250ms"),
        (15, "quotes"),
        (16, "max-replicas"),
        (17, "indent"),
        (23, "move it up"),
        (28, "move it to a Deployment"),
    ];
    assert_eq!(errors.len(), wanted.len(), "{found:#}");
    for (error, (line, fix)) in errors.iter().zip(wanted) {
        assert!(error["line"] == line && error["fix"].as_str().unwrap().contains(fix), "{error}");
    }
    let output = check(&["-"], SHOP.as_bytes());
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(output.stdout, b"4 objects, 4 annotated, 6 errors\n");
    assert!(output.stderr.starts_with(b"<stdin>:14: error: Deployment/cart: meshscale.dev/slo: "));
}

#[test]
fn a_list_of_errors_that_is_cut_short_says_so() {
    for (keys, listed, is_cut_short) in [(15, 15, false), (17, 16, true)] {
        let keys: String = (0..keys).map(|index| format!("meshscale.dev/k{index}: x, ")).collect();
        let manifest = format!("{{kind: Namespace, metadata: {{name: shop, annotations: {{{keys}}}}}}}");
        let message = String::from_utf8(check(&[], manifest.as_bytes()).stderr).unwrap();
        assert_eq!(message.matches(": error: ").count(), listed);
        assert_eq!(message.contains("<stdin>:1: note: Namespace/shop: stopped at 16 errors"), is_cut_short);
    }
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let utf16 = format!("\u{feff}{SHOP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [format!("\u{feff}{SHOP}").into_bytes(), SHOP.replace('\n', "\r\n").into_bytes(), utf16];
    for bytes in saved {
        assert_eq!(findings(&bytes), findings(SHOP.as_bytes()));
    }
}

#[test]
fn files_that_were_joined_read_as_they_do_without_their_byte_order_marks() {
    for joined in [SHOP.replace("---\n", "---\n\u{feff}"), SHOP.replace("---\n", "\u{feff}---\n")] {
        let marked = format!("\u{feff}{joined}");
        let utf16 = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [joined.into_bytes(), marked.into_bytes(), utf16] {
            assert_eq!(findings(&bytes), findings(SHOP.as_bytes()));
        }
    }
    assert_eq!(findings(b"kind: \xff")["errors"][0]["cause"], "it is not UTF-8 or UTF-16 text");
}

#[test]
fn a_bound_must_name_a_container_that_the_pods_can_have() {
    let vault = json!({"vault.hashicorp.com/agent-inject": "true"});
    for (bound, on_template, fix) in [
        ("1, server=2, logs=1, istio-proxy=1", json!({}), None),
        ("sever=2", json!({}), Some("write server")),
        ("istio-prxy=2", json!({}), Some("write istio-proxy")),
        ("app=2", json!({"sidecar.istio.io/inject": "true"}), Some("write one of server, logs, istio-proxy")),
        ("vault-agent=2", vault.clone(), None),
        ("sever=2", vault, Some("write server")),
    ] {
        let spec = json!({"containers": [{"name": "server"}], "initContainers": [{"name": "logs"}]});
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"annotations": {"meshscale.dev/max-cpu": bound}},
            "spec": {"template": {"metadata": {"annotations": on_template}, "spec": spec}},
        });
        let found = findings(deployment.to_string().as_bytes());
        assert_eq!(found["errors"][0]["fix"].as_str().and_then(|it| it.split(';').next()), fix, "{bound}");
    }
}

#[test]
fn a_clean_typed_list_in_json_passes() {
    let item = json!({"metadata": {"name": "cart", "annotations": {"meshscale.dev/slo": "P90<=0.25s"}}});
    let list = json!({"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [item]});
    let output = check(&[], format!("{list:#}").as_bytes());
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(0), &b"1 object, 1 annotated, 0 errors\n"[..])
    );
}

#[test]
fn what_is_not_a_manifest_fails_with_its_cause() {
    let laughs = (1..12).fold("a0: &a0 [x]\n".to_owned(), |text, level| {
        format!("{text}a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9))
    });
    for (args, input, cause) in [
        (&["missing.yaml"][..], "", "cannot open it"),
        (&["."], "", "folder"),
        (&[], "", "no Kubernetes object"),
        (&[], "replicas: 3", "no kind"),
        (&[], "kind: Namespace\nmetadata:\n  annotations:\n    meshscale.dev/mode:auto", "not a mapping"),
        (&[], "kind: Namespace\nkind: Namespace", "<stdin>:2: error"),
        (&[], "kind: Namespace\nmetadata: [", "correct the YAML"),
        (&[], &"[".repeat(100_000), "correct the YAML"),
        (&[], &laughs, "correct the YAML"),
    ] {
        let output = check(args, input.as_bytes());
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn other_peoples_manifests_pass() {
    for name in ["manifests/bookinfo.yaml", "manifests/online-boutique.yaml", "istio/crds-1.30.3.yaml"] {
        let Some(path) = reference::reference(name) else { return };
        let text = std::fs::read_to_string(path).unwrap();
        let objects = text.lines().filter(|line| line.starts_with("kind:")).count();
        assert_eq!(
            findings(text.as_bytes()),
            json!({"objects": objects, "annotated": 0, "errors": [], "notes": []})
        );
    }
}
