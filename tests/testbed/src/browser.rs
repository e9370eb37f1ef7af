//! Headless Chromium, driven over its DevTools protocol. It can resolve no name, so it reaches only loopback.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use crate::http::Client;
use crate::process::{DEADLINE, Process, eventually, free_port, scratch_folder};
use crate::tools;

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    /// Everything that a page has logged or thrown, failed requests and blocked content included.
    pub console: Vec<String>,
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    _process: Process,
    _folder: TempDir,
}

impl Browser {
    pub async fn start() -> Result<Self> {
        let (folder, port, client) = (scratch_folder("chromium")?, free_port()?, Client::default());
        let mut command = Command::new(tools::installed("chromium", "bin/chromium")?);
        command.args(FLAGS).args(["--user-data-dir=profile", &format!("--remote-debugging-port={port}")]);
        // It refuses to start its sandbox as root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.arg("about:blank").env("HOME", folder.path()).env("TMPDIR", folder.path());
        let mut process = Process::start("chromium", folder.path(), &mut command)?;
        process.wait_until(|| client.is_ok(port, "/json/list")).await?;
        let page = eventually("a page", async || {
            let targets: Vec<Value> = serde_json::from_slice(client.get(port, "/json/list").await?.body())?;
            Ok(targets.into_iter().find(|target| target["type"] == "page"))
        });
        let page = page.await?;
        let (socket, _) =
            tokio_tungstenite::connect_async(page["webSocketDebuggerUrl"].as_str().context("no address")?)
                .await?;
        let mut browser = Self { console: Vec::new(), socket, _process: process, _folder: folder };
        browser.call("Log.enable", json!({})).await?;
        browser.call("Runtime.enable", json!({})).await?;
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true})).await?;
        browser.resize(1440, 900).await?;
        Ok(browser)
    }

    async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.socket.send(json!({"id": 1, "method": method, "params": params}).to_string().into()).await?;
        loop {
            let message =
                tokio::time::timeout(DEADLINE, self.socket.next()).await?.context("Chromium has gone")??;
            let mut message: Value = serde_json::from_str(message.to_text()?)?;
            match message["method"].as_str() {
                Some("Log.entryAdded" | "Runtime.consoleAPICalled" | "Runtime.exceptionThrown") => {
                    self.console.push(message["params"].to_string());
                }
                Some(_) => {}
                None => {
                    ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                    return Ok(message["result"].take());
                }
            }
        }
    }

    /// Returns once the page has loaded.
    pub async fn open(&mut self, port: u16, path: &str) -> Result<()> {
        let url = format!("http://127.0.0.1:{port}{path}");
        self.call("Page.navigate", json!({"url": url})).await?;
        self.wait_until(&format!("location.href == {} && document.readyState == 'complete'", json!(url)))
            .await
    }

    pub async fn evaluate(&mut self, script: &str) -> Result<Value> {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", params).await?;
        ensure!(answer["exceptionDetails"].is_null(), "{script}: {}", answer["exceptionDetails"]);
        Ok(answer["result"]["value"].take())
    }

    /// A script that fails, as while a page is being left, does not hold yet.
    pub async fn wait_until(&mut self, script: &str) -> Result<()> {
        eventually(script, async || Ok(self.evaluate(script).await.is_ok_and(|it| it == true).then_some(())))
            .await
    }

    pub async fn wait_for_text(&mut self, text: &str) -> Result<()> {
        self.wait_until(&format!("document.body.innerText.includes({})", json!(text))).await
    }

    /// How many elements match a selector and are shown.
    pub async fn count(&mut self, selector: &str) -> Result<u64> {
        let script = format!(
            "[...document.querySelectorAll({})].filter(it => it.checkVisibility()).length",
            json!(selector)
        );
        self.evaluate(&script).await?.as_u64().context("not a count")
    }

    /// `Tab`, `Enter` or one character.
    pub async fn press(&mut self, key: &str) -> Result<()> {
        let (text, code) = match key {
            "Tab" => ("", 9),
            "Enter" => ("\r", 13),
            _ => (key, 0),
        };
        for (kind, text) in [("keyDown", text), ("keyUp", "")] {
            let event = json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event).await?;
        }
        Ok(())
    }

    pub async fn resize(&mut self, width: u32, height: u32) -> Result<()> {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size).await.map(drop)
    }

    /// `light` or `dark`.
    pub async fn prefer(&mut self, scheme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features).await.map(drop)
    }

    /// Saves what is in view as `target/screenshots/NAME.png`.
    pub async fn screenshot(&mut self, name: &str) -> Result<()> {
        let image = self.call("Page.captureScreenshot", json!({})).await?;
        let folder = tools::repository().join("target/screenshots");
        std::fs::create_dir_all(&folder)?;
        let bytes = BASE64_STANDARD.decode(image["data"].as_str().context("no image")?)?;
        Ok(std::fs::write(folder.join(format!("{name}.png")), bytes)?)
    }
}
