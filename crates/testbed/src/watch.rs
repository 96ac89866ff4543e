//! Watching and listing of a whole kind, for benchmarks.

use std::sync::mpsc::{self, RecvTimeoutError};

use anyhow::{Context, Result, ensure};
use futures::{AsyncBufReadExt, StreamExt};
use http::Request;
use serde_json::Value;

use crate::client::{Client, collection_of, text};
use crate::runtime;

/// A watch that resumes where it was if the server ends it, as the server does when a watch falls behind.
pub struct Watch {
    client: Client,
    collection: String,
    version: String,
    lines: mpsc::Receiver<String>,
}

impl Watch {
    /// Waits for the next version of any object.
    pub fn next_version(&mut self) -> Result<Value> {
        let mut event: Value = loop {
            match self.lines.recv_timeout(2 * crate::WAIT_TIMEOUT) {
                Err(RecvTimeoutError::Disconnected) => {
                    self.lines = self.client.follow(&self.collection, &self.version)?;
                }
                line => break serde_json::from_str(&line.context("nothing changes")?)?,
            }
        };
        ensure!(event["type"] != "ERROR", "the watch has failed: {event}");
        self.version = text(&event["object"]["metadata"]["resourceVersion"]).into();
        Ok(event["object"].take())
    }
}

impl Client {
    /// Starts to watch the kind and namespace of `like`, from now on.
    pub fn watch(&self, like: &Value) -> Result<Watch> {
        let (collection, version) = (collection_of(like), self.latest_version()?.to_string());
        Ok(Watch { lines: self.follow(&collection, &version)?, client: self.clone(), collection, version })
    }

    fn follow(&self, collection: &str, version: &str) -> Result<mpsc::Receiver<String>> {
        let request = Request::get(format!("{collection}?watch=true&resourceVersion={version}")).body(Vec::new())?;
        let (lines, (sender, receiver)) =
            (runtime()?.block_on(self.0.request_stream(request))?.lines(), mpsc::channel());
        runtime()?.spawn(async move {
            let mut lines = std::pin::pin!(lines);
            while lines.next().await.and_then(Result::ok).is_some_and(|line| sender.send(line).is_ok()) {}
        });
        Ok(receiver)
    }

    /// Fetches every page of the list that `like` is in, without parsing the objects.
    pub fn fetch_all_pages(&self, like: &Value) -> Result<()> {
        let mut next = String::new();
        loop {
            let request = Request::get(format!("{}?limit=500&continue={next}", collection_of(like))).body(Vec::new())?;
            let page = runtime()?.block_on(self.0.request_text(request))?;
            match page.split_once(r#""continue":""#).and_then(|(_, rest)| rest.split('"').next()) {
                None | Some("") => return Ok(()),
                Some(token) => next = token.into(),
            }
        }
    }
}
