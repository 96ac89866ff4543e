//! The task that provides the webhook's certificate, and keeps the `caBundle` of its callers up to date.
//!
//! Every replica runs it, leader or not. The replicas agree, because their writes are conditional and follow from
//! stored state.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::Name;
use berth_api::cluster::{DEFINITION, MUTATING_WEBHOOKS, SECRET, Secret, VALIDATING_WEBHOOKS, WebhookCaller};
use berth_api::meta::{Key, Kind, Object};
use berth_core::view::View;
use berth_core::write::{Change, Outcome};
use futures::future::{BoxFuture, join_all};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc;

use super::ca_bundle::{self, UnknownAuthorities};
use super::keyring::Keyring;
use crate::direct::Client;
use crate::logging::one_line;
use crate::request::ApiError;
use crate::server::Readiness;
use crate::setup::Setup;
use crate::tls::{CertificateResolver, Credentials, FILE_INTERVAL};
use crate::watch::{self, Epoch, Signal, Source, Update, Watcher};

const KEYRING_FIELD: &str = "keyring.json";
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

enum WatchedObject {
    Caller(Kind, Update<WebhookCaller>),
    Secret(Update<Secret>),
}

enum CertificateSource {
    Mounted(PathBuf),
    Own { key: Key, secret: Option<Box<Secret>> },
}

pub(super) struct CertificateManager {
    client: Client,
    name: Name,
    source: CertificateSource,
    callers: BTreeMap<(Kind, Key), WebhookCaller>,
    signals: mpsc::Receiver<Signal<WatchedObject>>,
}

pub(super) type WatchTasks = Vec<BoxFuture<'static, ()>>;

impl CertificateManager {
    pub(super) fn new<M>(
        setup: &Setup<M>,
        name: &str,
        converted: &[Kind],
        directory: Option<PathBuf>,
    ) -> anyhow::Result<(Self, WatchTasks)> {
        if let Some(directory) = &directory {
            // Fail at start-up if the mounted certificate is unusable.
            Credentials::read(directory)?;
        }
        let (sender, signals) = mpsc::channel(16);
        let mut watches = Vec::new();
        let configurations = [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS].map(|kind| (kind, name.to_owned()));
        for (kind, name) in
            configurations.into_iter().chain(converted.iter().map(|it| (DEFINITION, it.definition_name())))
        {
            let key = Key::new("", &name);
            watches
                .push(watch_one(setup, &sender, watches.len(), kind, &key, move |it| WatchedObject::Caller(kind, it)));
        }
        let source = directory.map(CertificateSource::Mounted).unwrap_or_else(|| {
            let key = Key::new(setup.background_client.inner.default_namespace(), name);
            watches.push(watch_one(setup, &sender, watches.len(), SECRET, &key, WatchedObject::Secret));
            CertificateSource::Own { key, secret: None }
        });
        Ok((
            Self {
                client: setup.background_client.clone(),
                name: name.into(),
                source,
                callers: BTreeMap::new(),
                signals,
            },
            watches,
        ))
    }

    pub(super) async fn run(
        mut self,
        watches: WatchTasks,
        resolver: Arc<CertificateResolver>,
        readiness: Arc<Readiness>,
    ) {
        let mut unlisted: BTreeSet<usize> = (0..watches.len()).collect();
        let watches = join_all(watches);
        let keep = async {
            let (mut sleep, mut last_error) = (LONGEST_SLEEP, String::new());
            loop {
                let mut signal = tokio::time::timeout(sleep, self.signals.recv()).await.ok().flatten();
                while let Some(next) = signal {
                    self.handle_signal(next, &mut unlisted);
                    signal = self.signals.try_recv().ok();
                }
                if !unlisted.is_empty() {
                    continue;
                }
                sleep = self.reconcile(&resolver, &readiness).await.unwrap_or_else(|error| {
                    // A conflict means that another replica wrote first, and the watch will bring its version.
                    let is_race = error.downcast_ref().is_some_and(|it: &ApiError| it.outcome() == Outcome::Superseded);
                    let error = one_line(error.as_ref());
                    if !is_race && std::mem::replace(&mut last_error, error.clone()) != error {
                        tracing::warn!(error, "cannot update the webhook's certificate or caBundle");
                    }
                    RETRY_INTERVAL
                });
            }
        };
        tokio::select! {
            _ = watches => {}
            () = keep => {}
        }
    }

    fn handle_signal(&mut self, signal: Signal<WatchedObject>, unlisted: &mut BTreeSet<usize>) {
        match (signal, &mut self.source) {
            (Signal::View { watch, view: View::Following | View::Absent | View::Forbidden, .. }, _) => {
                unlisted.remove(&watch);
            }
            (Signal::Message(WatchedObject::Caller(kind, Update::Stored(caller))), _) => {
                self.callers.insert((kind, caller.metadata.key()), caller);
            }
            (Signal::Message(WatchedObject::Caller(kind, Update::Removed(key, _))), _) => {
                self.callers.remove(&(kind, key));
            }
            (Signal::Message(WatchedObject::Secret(Update::Stored(stored))), CertificateSource::Own { secret, .. }) => {
                *secret = Some(stored.into());
            }
            (Signal::Message(WatchedObject::Secret(Update::Removed(..))), CertificateSource::Own { secret, .. }) => {
                *secret = None;
            }
            _ => {}
        }
    }

    /// Loads or renews the certificate, and patches each `caBundle` that needs it. Returns how long to sleep.
    async fn reconcile(&self, resolver: &CertificateResolver, readiness: &Readiness) -> anyhow::Result<Duration> {
        let configurations = self.callers.iter().filter(|((kind, _), _)| *kind != DEFINITION);
        let own: BTreeSet<_> = configurations.flat_map(|(_, caller)| ca_bundle::endpoints(caller)).collect();
        let (credentials, unknown, sleep) = match &self.source {
            CertificateSource::Mounted(directory) => {
                (Credentials::read(directory)?, UnknownAuthorities::FirstKept, FILE_INTERVAL)
            }
            CertificateSource::Own { key, secret } => {
                let secret =
                    secret.as_ref().with_context(|| format!("the Secret {key} does not exist, or may not be read"))?;
                let (credentials, sleep) =
                    self.own_credentials(secret, own.iter().map(|(host, _)| host.clone()).collect()).await?;
                (credentials, UnknownAuthorities::Dropped, sleep)
            }
        };
        resolver.set_certificate(&credentials);
        for ((kind, key), caller) in &self.callers {
            // Patch only callers that point at this webhook. A CRD that Kueue's webhook converts is not berth's to
            // change.
            if ca_bundle::endpoints(caller).any(|endpoint| own.contains(&endpoint))
                && let Some(patch) = ca_bundle::patch(kind, caller, &credentials.authorities, unknown)
            {
                (self.client.write(kind, caller.metadata.revision(), Change::Merge(patch)).await)
                    .with_context(|| format!("cannot set the caBundle of {} {key}", kind.name))?;
                tracing::info!(kind = kind.name, object = %key, "set its caBundle");
            }
        }
        readiness.set_certified();
        Ok(sleep)
    }

    async fn own_credentials(
        &self,
        secret: &Secret,
        hosts: BTreeSet<String>,
    ) -> anyhow::Result<(Credentials, Duration)> {
        let bytes = secret.data.get(KEYRING_FIELD).and_then(|text| STANDARD.decode(text).ok()).unwrap_or_default();
        let stored: Keyring = serde_json::from_slice(&bytes).unwrap_or_default();
        let now = Timestamp::now().as_second();
        let keyring = if hosts.is_empty() { stored.clone() } else { stored.rotated(&hosts, now)? };
        if keyring != stored {
            let patch = json!({"data": {KEYRING_FIELD: STANDARD.encode(serde_json::to_vec(&keyring)?)}});
            (self.client.write(SECRET, secret.metadata.revision(), Change::Merge(patch)).await)
                .context("cannot store a certificate in its Secret")?;
        }
        let credentials = (keyring.credentials(now)).with_context(|| {
            format!("cannot make a certificate: no webhook configuration named {} gives the webhook's host", self.name)
        })?;
        let seconds = keyring.next_change(now).and_then(|time| u64::try_from(time - now).ok());
        Ok((credentials, seconds.map_or(LONGEST_SLEEP, Duration::from_secs).min(LONGEST_SLEEP)))
    }
}

/// Watches one object by name, so that RBAC can be limited to that name.
fn watch_one<M, W: Object>(
    setup: &Setup<M>,
    signals: &mpsc::Sender<Signal<WatchedObject>>,
    index: usize,
    kind: Kind,
    key: &Key,
    wrap: impl Fn(Update<W>) -> WatchedObject + Send + Sync + 'static,
) -> BoxFuture<'static, ()> {
    let field_selector = Some(format!("metadata.name={}", key.name));
    let watcher = Watcher {
        on_view: Box::new(move |epoch, view| Signal::View { watch: index, epoch, view }),
        source: Source { namespace: key.namespace.clone(), field_selector, ..Source::all(kind) },
        context: watch::Context::new(setup.background_client.inner.clone(), setup.context.metrics.clone()),
        signals: signals.clone(),
        epochs: tokio::sync::watch::channel(Epoch::default()).1,
    };
    Box::pin(watcher.run(Result::ok, wrap))
}
