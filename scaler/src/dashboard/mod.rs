//! The dashboard: each page is one HTML document, with its charts, style and script inside.

mod chart;
mod graph;
mod layout;
mod overview;
mod workload;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use meshscale_core::{Time, WorkloadId};

pub use self::overview::overview;
pub use self::workload::workload;
use crate::insight::{Row, State, clock};

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("live.js");

/// Allows the page's own style and script, and nothing that a name could bring in.
pub fn content_security_policy() -> &'static str {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        let [style, script] = [STYLE, SCRIPT]
            .map(|text| BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes())));
        format!(
            "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
             img-src data:; frame-ancestors 'none'"
        )
    });
    &POLICY
}

/// Health at a glance. Each has a mark, so that colour is never the only sign.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Tone {
    class: &'static str,
    mark: &'static str,
    meaning: &'static str,
}

impl Tone {
    const BAD: Self = Self { class: "bad", mark: "✕", meaning: "in trouble" };
    const BUSY: Self = Self { class: "busy", mark: "▲", meaning: "changing or held" };
    const GOOD: Self = Self { class: "good", mark: "✓", meaning: "steady" };
    const ADVISED: Self = Self { class: "blue", mark: "◆", meaning: "only advised" };
    const UNMANAGED: Self = Self { class: "faint", mark: "○", meaning: "under no SLO" };
    const ALL: [Self; 5] = [Self::BAD, Self::BUSY, Self::GOOD, Self::ADVISED, Self::UNMANAGED];

    fn of(row: &Row) -> Self {
        match row.state {
            _ if row.trouble.is_some() => Self::BAD,
            State::Steady => Self::GOOD,
            State::Advising => Self::ADVISED,
            State::NoData | State::NoSlo => Self::UNMANAGED,
            _ => Self::BUSY,
        }
    }
}

fn badge(row: &Row) -> Markup {
    let tone = Tone::of(row);
    html! { span class={ "badge " (tone.class) } { (tone.mark) " " (row.states()) } }
}

/// `key` tells a link from the others to the same workload, so that it keeps the focus through a refresh.
fn link(key: &str, id: &WorkloadId) -> Markup {
    html! { a id=(element_id(key, id)) href=(address(id)) { (id) } }
}

fn element_id(key: &str, id: &WorkloadId) -> String {
    format!("{key}/{}/{id}", id.kind)
}

fn address(id: &WorkloadId) -> String {
    let [namespace, name] = [&id.namespace, &id.name]
        .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
    format!("/workloads/{namespace}/{name}")
}

/// `tools` stay as they are while `body` is refreshed.
fn page(now: Time, title: &str, tools: &Markup, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) " · meshscale" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 { a href="/" { "meshscale" } span.faint { " / " } (title) }
                    (tools)
                    label { input #live type="checkbox" checked; " Live" }
                    time #clock { (clock(now)) }
                }
                p #outage.bad role="alert" hidden {}
                (graph::arrowhead())
                main { (body) }
                script type="module" { (PreEscaped(SCRIPT)) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_of_three_hundred_services_is_drawn_whole_with_their_names_as_text() {
        let id = |index: usize| WorkloadId::deployment("shop", &format!("\"><img>{}", index % 300));
        let row = |index| {
            let row = serde_json::json!({
                "workload": id(index), "mode": "auto", "slos": [], "ready": 1, "replicas": 1, "target": 1,
                "state": "Failing", "trouble": "<img>", "pauses": [], "callees": [id(index + 1), id(index + 7)],
            });
            serde_json::from_value(row).unwrap()
        };
        let page = overview(Time(0), &(0..300).map(row).collect::<Vec<_>>()).into_string();
        assert_eq!((page.matches("<rect").count(), page.matches("class=\"call\"").count()), (300, 600));
        assert!(!page.contains("<img") && page.contains("&quot;&gt;&lt;img&gt;299"));
    }
}
