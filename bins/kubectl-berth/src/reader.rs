//! Fills a snapshot from the API server.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{CONFIG_MAP, DEPLOYMENT};
use berth_api::karmada::RESOURCE_BINDING;
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::conversion::{self, OLDER_API_VERSION};
use berth_api::meta::{Key, Kind, KindInfo, Scope};
use berth_api::{Name, Verbatim};
use berth_quota_rules::Input;
use berth_runtime::{ApiError, Client, Source};
use futures::future::join_all;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, interval_at};

use crate::mirror::Mirror;
use crate::snapshot::{FailedList, Snapshot};
use crate::{clean_up, installed, screen, tenant, work_kinds};

/// The time before the first progress report, and between two reports.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct ClusterReader {
    pub client: Client,
    pub snapshot: Snapshot,
    /// The namespace that the tenant API is asked about, if the caller may not list across the cluster.
    pub namespace: Name,
    /// Whether the cluster serves Kueue's kinds only as v1beta1. They are converted, so the snapshot holds v1beta2.
    serves_only_v1beta1: bool,
    /// What answers lists and discovery in place of the API server, for a command that reads again and again.
    mirror: Option<Arc<Mirror>>,
}

/// The source of all objects of a kind in `namespace`, or in all namespaces if that is empty.
pub(crate) fn within(kind: Kind, namespace: &Name) -> Source {
    Source {
        namespace: if kind.scope == Scope::Cluster { Name::default() } else { namespace.clone() },
        ..Source::all(kind)
    }
}

/// The source of the one object with this key.
pub(crate) fn named(kind: Kind, key: &Key) -> Source {
    Source { field_selector: Some(format!("metadata.name={}", key.name)), ..within(kind, &key.namespace) }
}

impl ClusterReader {
    /// Discovers the kinds that the cluster serves. It also loads the CleanupPolicies, since they may name more kinds
    /// of work.
    pub(crate) async fn open(client: Client, namespace: Name) -> Result<Self> {
        Self::open_mirrored(client, namespace, None).await
    }

    pub(crate) async fn open_mirrored(client: Client, namespace: Name, mirror: Option<Arc<Mirror>>) -> Result<Self> {
        let mut reader = Self { client, snapshot: Snapshot::default(), namespace, serves_only_v1beta1: false, mirror };
        let kinds = work_kinds::built_in().chain(Input::kinds()).chain([RESOURCE_BINDING]);
        reader.discover(kinds.map(|kind| kind.group().into()).collect()).await?;
        if !reader.snapshot.serves(WORKLOAD) {
            let resources = reader.snapshot.served.groups.get_mut(WORKLOAD.group()).into_iter().flatten();
            for resource in resources.filter(|it| it.api_version == OLDER_API_VERSION) {
                (resource.api_version, reader.serves_only_v1beta1) = (WORKLOAD.api_version.into(), true);
            }
        }
        reader.load([Source::all(CLEANUP_POLICY)]).await;
        if reader.snapshot.failed_list(CLEANUP_POLICY).is_some() {
            tenant::load_clean_up(&mut reader).await;
        }
        reader.discover(clean_up::groups(&reader.snapshot)).await?;
        Ok(reader)
    }

    pub(crate) async fn discover(&mut self, mut groups: BTreeSet<Name>) -> Result<()> {
        groups.retain(|group| !self.snapshot.served.groups.contains_key(group));
        if !groups.is_empty() {
            let served = match &self.mirror {
                Some(mirror) => mirror.discover(&groups).await,
                None => with_progress(&Cell::new(0), self.client.discover(&groups)).await,
            };
            self.snapshot.served.groups.extend(served.context("cannot discover the cluster's API resources")?.groups);
        }
        Ok(())
    }

    /// Lists the sources into the snapshot, concurrently. A kind that is not served is skipped, and a list that fails
    /// is recorded in the snapshot.
    pub(crate) async fn load(&mut self, sources: impl IntoIterator<Item = Source>) {
        let count = Cell::new(0);
        let list = async |source: Source| {
            let (kind, source) = (source.kind, self.as_served(source));
            let listed = match &self.mirror {
                Some(mirror) => mirror.list(&source).await,
                None => {
                    self.client.list_with(&source, |more| count.set(count.get() + more)).await.map_err(|it| cause(&it))
                }
            };
            (kind, listed, source.namespace)
        };
        let lists = join_all(sources.into_iter().filter(|source| self.snapshot.serves(source.kind)).map(list));
        let lists = if self.mirror.is_some() { lists.await } else { with_progress(&count, lists).await };
        for (kind, listed, namespace) in lists {
            match listed {
                Ok(objects) => objects.into_iter().for_each(|object| self.store(kind, object)),
                Err(cause) => self.snapshot.failed_lists.push(FailedList { kind, namespace, cause }),
            }
        }
    }

    /// Lists a source whose objects are too many to keep whole in the snapshot. The error is the cause of the failure.
    pub(crate) async fn list<T: DeserializeOwned>(&self, source: &Source) -> Result<Vec<T>, String> {
        if let Some(mirror) = &self.mirror {
            let decode = |object: &Verbatim| serde_json::from_str(&object.text).map_err(|error| error.to_string());
            return mirror.list(source).await?.iter().map(decode).collect();
        }
        let count = Cell::new(0);
        let list = self.client.list_with(source, |more| count.set(count.get() + more));
        with_progress(&count, list).await.map_err(|error| cause(&error))
    }

    /// Fails if `kind` could not be listed.
    pub(crate) fn require(&self, kind: Kind) -> Result<()> {
        match self.snapshot.failed_list(kind) {
            Some(FailedList { cause, .. }) => bail!("cannot list {}: {cause}", kind.definition_name()),
            None => Ok(()),
        }
    }

    /// Loads the controllers' Deployments, and the ConfigMap with the admission settings.
    pub(crate) async fn load_installed(&mut self) {
        self.load([Source { label_selector: Some(installed::SELECTOR.into()), ..Source::all(DEPLOYMENT) }]).await;
        let config = installed::admitting_controller(&self.snapshot)
            .and_then(|admitting_controller| admitting_controller.config());
        self.load(config.map(|(key, _)| named(CONFIG_MAP, &key))).await;
    }

    /// The same source, in the API version that the cluster serves.
    pub(crate) fn as_served(&self, source: Source) -> Source {
        let KindInfo { name, plural, .. } = source.kind;
        match self.serves_only_v1beta1 && source.kind.api_version == WORKLOAD.api_version {
            true => Source { kind: KindInfo::discovered(OLDER_API_VERSION, name, plural), ..source },
            false => source,
        }
    }

    /// Adds a listed object to the snapshot, converting it from v1beta1 if need be.
    pub(crate) fn store(&mut self, kind: Kind, object: Verbatim) {
        if !self.serves_only_v1beta1 || !conversion::KINDS.contains(&kind) {
            return self.snapshot.insert(kind, object);
        }
        let converted = (object.read().map_err(|bad| bad.error))
            .and_then(|older| conversion::convert(older, kind.api_version))
            .and_then(|newer| Verbatim::new(&newer.to_string()).map_err(|error| error.to_string()));
        match converted {
            Ok(object) => self.snapshot.insert(kind, object),
            Err(why) => {
                _ = self.snapshot.extra_warnings.insert(format!(
                    "{} {} is ignored, as it cannot be converted from v1beta1: {why}",
                    kind.name,
                    object.metadata.key()
                ));
            }
        }
    }
}

pub(crate) fn cause(error: &ApiError) -> String {
    if error.is_forbidden() { "listing is forbidden".into() } else { error.to_string() }
}

/// Awaits `work`, and reports `count` on standard error if that takes long.
async fn with_progress<T>(count: &Cell<usize>, work: impl Future<Output = T>) -> T {
    let (mut work, mut ticks, mut reported) =
        (std::pin::pin!(work), interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL), None);
    let is_terminal = std::io::stderr().is_terminal();
    loop {
        tokio::select! {
            done = &mut work => {
                if is_terminal && reported.is_some() {
                    let _ = write!(std::io::stderr(), "\r{:40}\r", "");
                }
                return done;
            }
            _ = ticks.tick() => {}
        }
        let (message, is_new) =
            (format!("Reading: {} objects so far", count.get()), reported.replace(count.get()) != Some(count.get()));
        match is_terminal {
            true => _ = write!(std::io::stderr(), "\r{message}"),
            false if is_new => screen::eprint_line(&message),
            false => {}
        }
    }
}
