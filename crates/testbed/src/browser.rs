//! A headless Chromium with one tab. It is driven over the DevTools pipe, so it listens on no port, and it ends when this
//! process does.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::client::text;
use crate::{Cluster, WAIT_TIMEOUT, program, wait_until};

const FLAGS: [&str; 8] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    child: Child,
    commands: ChildStdin,
    messages: Receiver<Vec<u8>>,
    last_id: u64,
    /// The DevTools session of the tab.
    session: Option<String>,
    /// What the browser has reported besides the answers to commands.
    events: Vec<Value>,
    logs: PathBuf,
}

impl Browser {
    /// Starts a browser with an empty profile. Its log and its screenshots go beside the cluster's logs.
    pub fn start(cluster: &Cluster) -> Result<Self> {
        let profile = tempfile::tempdir_in(cluster.scratch())?.keep();
        let log = cluster.logs().join("chromium.log");
        let mut command = Command::new("sh");
        // Chromium reads commands from descriptor 3, and answers on 4.
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"]).arg(program("chromium")?).args(FLAGS);
        command.arg(format!("--user-data-dir={}", profile.display())).env("HOME", &profile);
        // Its sandbox refuses to run as root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log)?).spawn()?;
        let (commands, output) = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        let (sender, messages) = channel();
        std::thread::spawn(move || {
            BufReader::new(output).split(0).map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        let logs = cluster.logs().to_owned();
        let mut browser = Self { child, commands, messages, last_id: 0, session: None, events: Vec::new(), logs };
        browser.open_tab().with_context(|| format!("cannot start Chromium; see {}", log.display()))?;
        Ok(browser)
    }

    fn open_tab(&mut self) -> Result<()> {
        let tab = self.call("Target.createTarget", json!({"url": "about:blank"}))?;
        let attached = self.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}))?;
        self.session = Some(text(&attached["sessionId"]).to_owned());
        for domain in ["Runtime", "Log", "Network"] {
            self.call(&format!("{domain}.enable"), json!({}))?;
        }
        self.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true})).map(drop)
    }

    fn call(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            command["sessionId"] = json!(session);
        }
        self.commands.write_all(format!("{command}\0").as_bytes())?;
        loop {
            let bytes = self.messages.recv_timeout(WAIT_TIMEOUT).with_context(|| format!("no answer to {method}"))?;
            let mut message: Value = serde_json::from_slice(&bytes)?;
            if message["id"] == self.last_id {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
            self.events.push(message);
        }
    }

    /// Goes to an address, as if it had been typed.
    pub fn open(&mut self, address: &str) -> Result<()> {
        let result = self.call("Page.navigate", json!({"url": address}))?;
        ensure!(result["errorText"].is_null(), "cannot open {address}: {}", result["errorText"]);
        Ok(())
    }

    /// Sets the size of the window, and whether the system prefers the `light` or the `dark` theme.
    pub fn set_screen(&mut self, [width, height]: [u32; 2], theme: &str) -> Result<()> {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics)?;
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": theme}]});
        self.call("Emulation.setEmulatedMedia", features).map(drop)
    }

    /// The value of a JavaScript expression in the page. A promise is awaited.
    pub fn evaluate(&mut self, expression: &str) -> Result<Value> {
        let request = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut result = self.call("Runtime.evaluate", request)?;
        ensure!(result["exceptionDetails"].is_null(), "{expression}: {}", result["result"]["description"]);
        Ok(result["result"]["value"].take())
    }

    /// The visible text of each element that a selector matches, with single spaces between its words.
    pub fn texts(&mut self, selector: &str) -> Result<Vec<String>> {
        let words = r"it => it.innerText.trim().replace(/\s+/g, ' ')";
        let all = format!("[...document.querySelectorAll({})].map({words})", json!(selector));
        Ok(serde_json::from_value(self.evaluate(&all)?)?)
    }

    /// Waits until an element that a selector matches shows all these phrases.
    pub fn await_text(&mut self, selector: &str, phrases: &[&str]) -> Result<()> {
        let has_all = |shown: &String| phrases.iter().all(|phrase| shown.contains(phrase));
        wait_until(&format!("{selector} to show {phrases:?}"), || Ok(self.texts(selector)?.iter().any(has_all)))
            .with_context(|| format!("the page shows {:?}", self.texts("body")))
    }

    /// Clicks the middle of the first element that a selector matches and that shows a phrase, once there is one.
    pub fn click(&mut self, selector: &str, phrase: &str) -> Result<()> {
        self.await_text(selector, &[phrase])?;
        let (selector, phrase) = (json!(selector), json!(phrase));
        let middle = self.evaluate(&format!(
            "(target => {{
                target.scrollIntoView({{block: 'nearest'}});
                const {{x, y, width, height}} = target.getBoundingClientRect();
                return [x + width / 2, y + height / 2];
            }})([...document.querySelectorAll({selector})].find(it => it.innerText.includes({phrase})))"
        ))?;
        for step in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": step, "x": middle[0], "y": middle[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event)?;
        }
        self.call("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": 0, "y": 0})).map(drop)
    }

    /// Presses keys in turn. Each is a character, `Enter`, `Escape` or the name of an arrow.
    pub fn press(&mut self, keys: &[&str]) -> Result<()> {
        for key in keys {
            let (typed, code) = match *key {
                "Enter" => ("\r", 13),
                _ if key.len() == 1 => (*key, 0),
                _ => ("", 0),
            };
            let down = json!({"type": "keyDown", "key": key, "text": typed, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", down)?;
            self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": key}))?;
        }
        Ok(())
    }

    /// Saves the window as `NAME.png`, once the next frame has been drawn.
    pub fn screenshot(&mut self, name: &str) -> Result<()> {
        self.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")?;
        let image = self.call("Page.captureScreenshot", json!({}))?;
        Ok(std::fs::write(
            self.logs.join(Path::new(name).with_extension("png")),
            STANDARD.decode(text(&image["data"]))?,
        )?)
    }

    /// The requests that the page has sent, each with its `url` and `headers`.
    pub fn requests(&self) -> impl Iterator<Item = &Value> {
        self.reported("Network.requestWillBeSent").map(|event| &event["request"])
    }

    /// The exceptions that the page has not caught, and what its Content-Security-Policy has refused.
    pub fn faults(&self) -> Vec<&Value> {
        let refusals = self.reported("Log.entryAdded").filter(|event| event["entry"]["source"] == "security");
        self.reported("Runtime.exceptionThrown").chain(refusals).collect()
    }

    fn reported(&self, method: &'static str) -> impl Iterator<Item = &Value> {
        self.events.iter().filter(move |event| event["method"] == method).map(|event| &event["params"])
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.session = None;
        if self.call("Browser.close", json!({})).is_err() {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}
