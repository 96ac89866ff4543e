//! Reading a whole kind, for benchmarks.

use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use futures::{AsyncBufReadExt, StreamExt};
use http::Request;
use serde_json::Value;

use crate::client::{Client, collection_of};
use crate::runtime;

pub struct Watch(mpsc::Receiver<String>);

impl Watch {
    /// The next version of any object.
    pub fn next(&self) -> Result<Value> {
        let mut event: Value =
            serde_json::from_str(&self.0.recv_timeout(2 * crate::PATIENCE).context("nothing changes")?)?;
        ensure!(event["type"] != "ERROR", "the watch has failed: {event}");
        Ok(event["object"].take())
    }
}

impl Client {
    /// From now on, over the kind and namespace of `like`.
    pub fn watch(&self, like: &Value) -> Result<Watch> {
        let path = format!("{}?watch=true&resourceVersion={}", collection_of(like), self.latest_version()?);
        let lines = runtime()?.block_on(self.0.request_stream(Request::get(path).body(Vec::new())?))?.lines();
        let (sender, receiver) = mpsc::channel();
        runtime()?.spawn(async move {
            let mut lines = std::pin::pin!(lines);
            while lines.next().await.and_then(Result::ok).is_some_and(|line| sender.send(line).is_ok()) {}
        });
        Ok(Watch(receiver))
    }

    /// Fetches every page of the list that `like` is in, and parses none.
    pub fn skim(&self, like: &Value) -> Result<()> {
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
