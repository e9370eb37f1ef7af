//! Finds the annotations in a manifest, and hands them to the parser that the scaler uses.

use meshscale_core::policy::{Annotations, MAX_PROBLEMS, Place, is_ours};
use serde::Serialize;

use super::yaml::{self, Entry, Node};
use crate::names::PROXY_CONTAINER;

#[derive(Serialize)]
pub struct Finding {
    pub file: String,
    pub line: Option<u64>,
    /// Such as `Deployment/cart`.
    pub object: Option<String>,
    pub key: Option<String>,
    pub cause: String,
    pub fix: String,
}

#[derive(Default, Serialize)]
pub struct Findings {
    pub objects: usize,
    /// Objects with at least one of meshscale's annotations.
    pub annotated: usize,
    pub errors: Vec<Finding>,
    /// Where `errors` may be incomplete.
    pub notes: Vec<String>,
}

impl Findings {
    pub fn lint_file(&mut self, file: &str, text: &str) {
        for document in yaml::documents(&mut text.as_bytes()) {
            match document {
                Ok(document) => self.lint_object(file, document.defined.line(), &document.value, None),
                Err(error) => {
                    let fix = "correct the YAML; render a Helm or Kustomize template before checking it";
                    return self.refuse(file, error.line, error.cause, fix);
                }
            }
        }
    }

    pub fn refuse(&mut self, file: &str, line: Option<u64>, cause: String, fix: &str) {
        self.errors.push(Finding {
            file: file.into(),
            line,
            object: None,
            key: None,
            cause,
            fix: fix.into(),
        });
    }

    /// `listed_kind` is for the items of a typed list, such as `DeploymentList`, which omit their own.
    fn lint_object(&mut self, file: &str, line: u64, object: &Node, listed_kind: Option<&str>) {
        let line = object.entries().first().map_or(line, |entry| entry.line);
        let kind = match (object, object.at(&["kind"]).text().or(listed_kind)) {
            (Node::Null, _) => return,
            (Node::Map(_), Some(kind)) if !kind.is_empty() => kind,
            _ => {
                let cause = "this is not a Kubernetes object: it has no kind".into();
                return self.refuse(file, Some(line), cause, "give it apiVersion, kind and metadata");
            }
        };
        if let (Some(listed_kind), Node::List(items)) = (kind.strip_suffix("List"), object.at(&["items"])) {
            return items.iter().for_each(|item| self.lint_object(file, line, item, Some(listed_kind)));
        }

        let own = object.at(&["metadata", "annotations"]);
        self.objects += 1;
        self.annotated += usize::from(ours(own).next().is_some());
        let name = format!("{kind}/{}", object.at(&["metadata", "name"]).text().unwrap_or_default());
        let mut findings = Vec::new();
        let mut report = |entry: &Entry, cause: String, fix: String| {
            let (object, key) = (Some(name.clone()), Some(entry.key.clone()));
            findings.push(Finding { file: file.into(), line: Some(entry.line), object, key, cause, fix });
        };

        let place = place_of(object.at(&["apiVersion"]).text().unwrap_or_default(), kind);
        if let Some(entry) =
            object.at(&["metadata"]).entries().iter().find(|entry| entry.key == "annotations")
            && !matches!(entry.value, Node::Map(_) | Node::Null)
        {
            report(entry, "it is not a mapping".into(), "write one `key: value` a line below it".into());
        }
        let mut readable = Vec::new();
        for entry in ours(own) {
            match entry.value {
                Node::Text(_) | Node::Null => readable.push(entry),
                Node::Untyped(what) => report(
                    entry,
                    format!("YAML reads the value as {what}, and Kubernetes takes only text"),
                    "put it in quotes".into(),
                ),
                Node::List(_) | Node::Map(_) => report(
                    entry,
                    "the value is not text".into(),
                    "write it as one quoted string, with commas between items".into(),
                ),
            }
        }
        for (place, entries) in std::iter::once((place, readable)).chain(misplaced(object)) {
            let mut annotations = Annotations::default();
            let pairs =
                entries.iter().map(|entry| (entry.key.as_str(), entry.value.text().unwrap_or_default()));
            annotations.read(place, pairs);
            let containers = containers_of(object);
            if !containers.is_empty() {
                annotations.check_containers(&containers, has_another_injector(object));
            }
            if annotations.problems.len() == MAX_PROBLEMS {
                self.notes.push(format!(
                    "{file}:{line}: note: {name}: stopped at {MAX_PROBLEMS} errors; fix them, and check again for more"
                ));
            }
            for problem in annotations.problems {
                // An overlong key is cut short in its problem.
                let named = entries.iter().filter(|entry| entry.key.starts_with(&problem.key));
                if let Some(entry) = named.min_by_key(|entry| entry.key.len()) {
                    report(entry, problem.cause, problem.fix);
                }
            }
        }
        findings.sort_by_key(|finding| finding.line);
        self.errors.append(&mut findings);
    }
}

fn ours(map: &Node) -> impl Iterator<Item = &Entry> {
    map.entries().iter().filter(|entry| is_ours(&entry.key))
}

/// Those of its pod template, and the one that Istio adds. Empty if it has no template.
fn containers_of(object: &Node) -> Vec<&str> {
    let spec = object.at(&["spec", "template", "spec"]);
    let all = ["containers", "initContainers"].into_iter().flat_map(|list| spec.at(&[list]).items());
    let mut names: Vec<_> = all.filter_map(|container| container.at(&["name"]).text()).collect();
    if !names.is_empty() && !names.contains(&PROXY_CONTAINER) {
        names.push(PROXY_CONTAINER);
    }
    names
}

/// Vault, Dapr, OpenTelemetry and the like add containers that no manifest shows.
fn has_another_injector(object: &Node) -> bool {
    let metadata = object.at(&["spec", "template", "metadata"]);
    let mut keys = ["annotations", "labels"].into_iter().flat_map(|map| metadata.at(&[map]).entries());
    keys.any(|Entry { key, .. }| key.contains("inject") && !key.contains("istio") || key == "dapr.io/enabled")
}

/// Keys outside `metadata.annotations`.
fn misplaced(object: &Node) -> Vec<(Place, Vec<&Entry>)> {
    let metadata = object.at(&["metadata"]);
    let template = object.at(&["spec", "template", "metadata"]);
    // Kustomize's `commonAnnotations` copies each key to the pod template, which is harmless.
    let own: std::collections::BTreeSet<_> =
        ours(metadata.at(&["annotations"])).map(|entry| &entry.key).collect();
    let on_template = ours(template.at(&["annotations"])).filter(|entry| !own.contains(&entry.key));
    let beside = metadata.entries().iter().chain(object.entries());
    let beside = beside.filter(|entry| entry.key.to_lowercase().starts_with("annotation"));
    let misnamed = beside.filter(|entry| !std::ptr::eq(&entry.value, metadata.at(&["annotations"])));
    vec![
        (Place::PodTemplate, on_template.collect()),
        (Place::Labels, ours(metadata.at(&["labels"])).chain(ours(template.at(&["labels"]))).collect()),
        (Place::Metadata, ours(metadata).chain(misnamed.flat_map(|entry| ours(&entry.value))).collect()),
    ]
}

/// Offline, a custom kind has to be given the benefit of the doubt: it may have a scale subresource.
fn place_of(api_version: &str, kind: &str) -> Place {
    let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
    let is_well_known = !group.contains('.') || group.ends_with(".k8s.io") || group.ends_with(".istio.io");
    match kind {
        "Namespace" => Place::Namespace,
        "Deployment" | "StatefulSet" | "ReplicaSet" | "ReplicationController" => Place::Workload,
        _ if is_well_known => Place::OtherKind,
        _ => Place::Workload,
    }
}
