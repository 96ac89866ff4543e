//! Bulk creation and removal of objects directly in etcd, which is a hundred times as fast as through the API server.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use serde_json::{Value, json};

use crate::client::{collection_of, plural, text};
use crate::cluster::Server;
use crate::{Cluster, wait_until};

/// The puts in one transaction. etcd allows 128 operations and 1.5 MiB.
const PUTS_AT_ONCE: usize = 100;

/// The name of one copy. All have the same length, so that one can be substituted for another in protobuf too.
pub fn copy_name(stem: &str, index: usize) -> String {
    format!("{stem}-{index:07}")
}

/// The prefix of the etcd keys of an object's kind and namespace, ending in `/`.
fn directory(object: &Value) -> String {
    let group = text(&object["apiVersion"]).split('/').next().filter(|group| group.contains('.'));
    let (group, namespace) =
        (group.map(|it| format!("{it}/")).unwrap_or_default(), text(&object["metadata"]["namespace"]));
    format!("/registry/{group}{}/{namespace}/", plural(text(&object["kind"])))
}

fn replace(bytes: &mut [u8], old: &str, new: &str) {
    let places: Vec<_> = (0..bytes.len()).filter(|start| bytes[*start..].starts_with(old.as_bytes())).collect();
    places.into_iter().for_each(|start| bytes[start..start + old.len()].copy_from_slice(new.as_bytes()));
}

impl Cluster {
    /// Copies a stored object until there are `count`, each with its own name and UID. Its name must be a [`copy_name`]
    /// of index 0.
    pub fn multiply(&self, first: &Value, count: usize) -> Result<()> {
        let (name, uid, directory) =
            (text(&first["metadata"]["name"]), text(&first["metadata"]["uid"]), directory(first));
        let stem = name.strip_suffix(&copy_name("", 0)).context("it is not named as a first copy")?;
        let found = self.ask_etcd("kv/range", &json!({"key": STANDARD.encode(format!("{directory}{name}"))}))?;
        let stored = STANDARD.decode(found["kvs"][0]["value"].as_str().context("etcd does not have it")?)?;
        let put = |index: usize| {
            let (mut bytes, own_name) = (stored.clone(), copy_name(stem, index));
            replace(&mut bytes, name, &own_name);
            replace(&mut bytes, uid, &format!("{index:08x}{}", &uid[8..]));
            json!({"request_put": {"key": STANDARD.encode(format!("{directory}{own_name}")), "value": STANDARD.encode(bytes)}})
        };
        for start in (1..count).step_by(PUTS_AT_ONCE) {
            self.ask_etcd(
                "kv/txn",
                &json!({"success": (start..count).take(PUTS_AT_ONCE).map(put).collect::<Value>()}),
            )?;
        }
        let last = format!("{}/{}?resourceVersion=0", collection_of(first), copy_name(stem, count - 1));
        wait_until("the API server's cache", || Ok(self.admin.call(Method::GET, &last, &Value::Null).is_ok()))
    }

    /// Removes every object with the kind and namespace of `like`.
    pub fn remove_all(&self, like: &Value) -> Result<()> {
        let [start, end] = ["", "~"].map(|bound| STANDARD.encode(directory(like) + bound));
        let found = self.ask_etcd("kv/range", &json!({"key": start, "range_end": end, "keys_only": true}))?;
        // Remove each key in a revision of its own. A resumed watch would miss other changes in the revision that it
        // saw last.
        let remove = |it: &Value| self.ask_etcd("kv/deleterange", &json!({"key": it["key"]})).map(drop);
        found["kvs"].as_array().context("etcd has none")?.iter().try_for_each(remove)
    }

    /// Makes every watch expire. A restarted API server has no history and answers 410 to a watch that is behind it,
    /// and the extra write puts all of them behind.
    pub fn expire_watches(&self) -> Result<()> {
        self.ask_etcd("kv/put", &json!({"key": STANDARD.encode("/unwatched")}))?;
        self.restart(Server::Api)
    }

    fn ask_etcd(&self, method: &str, request: &Value) -> Result<Value> {
        let mut answer = String::new();
        call_etcd(self.etcd_address(), method, request)?.read_to_string(&mut answer)?;
        ensure!(answer.starts_with("HTTP/1.0 200"), "etcd says {answer}");
        Ok(serde_json::from_str(answer.split_once("\r\n\r\n").context("the answer has no body")?.1)?)
    }
}

/// Calls etcd through its JSON gateway, and returns the stream for the caller to read the response from.
pub(crate) fn call_etcd(address: &str, method: &str, request: &Value) -> Result<TcpStream> {
    let (mut stream, body) = (TcpStream::connect(address)?, request.to_string());
    stream
        .write_all(format!("POST /v3/{method} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    Ok(stream)
}
