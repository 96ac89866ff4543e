//! A watch on etcd itself, which gives every change in the order in which it was stored. No controller's code, cache or
//! proxy is involved.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::checker::{Change, Checker};
use crate::bulk::call_etcd;
use crate::client::text;
use crate::{Cluster, Proxy, lock, wait_until};

/// Substrings of the etcd keys that are checked: the load, its queues, nodes and usage, and the controllers' Leases.
const OF_INTEREST: [&str; 2] = ["/team-", "/leases/berth-system/"];

/// The thread that feeds etcd's changes to the checker. It runs until dropped, and resumes where it was when etcd
/// restarts.
pub(super) struct EtcdWatcher {
    revision: Arc<AtomicU64>,
    /// The last error of the watch. Restarts of etcd cause some, so it is shown only if the watcher cannot catch up.
    last_failure: Arc<Mutex<String>>,
    /// A lock that is held while changes are being read.
    reading: Arc<Mutex<()>>,
    thread: JoinHandle<()>,
}

impl EtcdWatcher {
    pub(super) fn start(cluster: &Cluster, proxies: Vec<Proxy>, checker: Arc<Mutex<Checker>>) -> Self {
        let (address, revision) = (cluster.etcd_address().to_owned(), Arc::new(AtomicU64::new(0)));
        let last_failure = Arc::new(Mutex::new("none".to_owned()));
        let (progress, noted) = (Arc::downgrade(&revision), last_failure.clone());
        let reading = Arc::<Mutex<()>>::default();
        let own_reading = reading.clone();
        let thread = std::thread::spawn(move || {
            while progress.strong_count() > 0 {
                let turn = lock(&own_reading);
                let outcome = follow(&address, &progress, |change| {
                    let mut checker = lock(&checker);
                    proxies.iter().flat_map(Proxy::take_attempts).for_each(|attempt| checker.expect(attempt));
                    checker.see(change);
                });
                drop(turn);
                if let Err(error) = outcome {
                    *lock(&noted) = format!("{error:#}");
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        Self { revision, last_failure, reading, thread }
    }

    /// Resets `checker` to an earlier state, and resumes reading from there. etcd must be down.
    pub(super) fn go_back(&self, checker: &Mutex<Checker>, earlier: Checker) {
        let _turn = lock(&self.reading);
        self.revision.store(earlier.revision(), Relaxed);
        lock(checker).go_back_to(earlier);
    }

    pub(super) fn has_died(&self) -> bool {
        self.thread.is_finished()
    }

    pub(super) fn catch_up(&self, cluster: &Cluster) -> Result<()> {
        ensure!(!self.has_died(), "the watcher has died");
        let latest = cluster.admin.latest_version()?;
        wait_until("the watcher to catch up", || Ok(self.revision.load(Relaxed) >= latest))
            .with_context(|| format!("the watcher's last failure: {}", lock(&self.last_failure)))
    }
}

fn follow(address: &str, progress: &Weak<AtomicU64>, mut see: impl FnMut(Change)) -> Result<()> {
    let revision = || progress.upgrade().context("the run is over");
    let [key, end] = ["/registry/", "/registry0"].map(|key| STANDARD.encode(key));
    let start = revision()?.load(Relaxed) + 1;
    // Ask for fragments, since a backlog can exceed the 4 MiB that etcd's gateway passes on.
    let range = json!({"key": key, "range_end": end, "start_revision": start, "fragment": true});
    let stream = call_etcd(address, "watch", &json!({"create_request": range}))?;
    for line in BufReader::new(stream).lines().skip_while(|line| line.as_ref().is_ok_and(|it| !it.starts_with('{'))) {
        let answer: Value = serde_json::from_str(&line?)?;
        ensure!(answer["error"].is_null(), "etcd answered {answer}");
        for event in answer["result"]["events"].as_array().into_iter().flatten() {
            let (entry, is_removal) = (&event["kv"], event["type"] == "DELETE");
            let key = String::from_utf8(STANDARD.decode(text(&entry["key"]))?)?;
            let number = text(&entry["mod_revision"]).parse()?;
            if OF_INTEREST.iter().any(|part| key.contains(part)) && !key.starts_with("/registry/events/") {
                let stored = STANDARD.decode(text(&entry["value"]))?;
                let object = (!is_removal).then(|| serde_json::from_slice(&stored)).transpose()?;
                see(Change { key, revision: number, object, seen_at: jiff::Timestamp::now().as_second() });
            }
            revision()?.store(number, Relaxed);
        }
    }
    Ok(())
}
