//! Polling of API discovery, to learn which kinds are served. Discovery cannot be watched, and watching CRDs would need
//! a cluster-wide permission.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_api::Name;
use berth_api::cluster::{Served, ServedResource};
use http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, mpsc, watch};

use super::{Source, WatchHandle};
use crate::request::{ApiError, Call, call_with_retries, decode};
use crate::transport::Transport;

const INTERVAL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// The timeout of a discovery request. It is short, so that a dead aggregated API does not hold up the other groups.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A handle to the task that polls discovery, which stops when this is dropped.
pub struct Discovery {
    pub(super) groups: watch::Sender<BTreeSet<Name>>,
    pub(super) _handle: WatchHandle,
}

impl Discovery {
    /// Sets the API groups to poll, and polls at once if they have changed. The core group has the empty name.
    pub fn ask_about(&self, groups: BTreeSet<Name>) {
        if *self.groups.borrow() != groups {
            self.groups.send_replace(groups);
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DiscoveryResponse {
    groups: Vec<Group>,
    resources: Vec<ServedResource>,
}

#[derive(Deserialize)]
struct Group {
    name: Name,
    /// The group's versions, the preferred one first.
    versions: Vec<Version>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    group_version: Name,
}

pub(super) async fn run<S>(
    transport: Transport,
    mut wanted: watch::Receiver<BTreeSet<Name>>,
    signals: mpsc::Sender<S>,
    wrap: impl Fn(Served) -> S,
) {
    let (mut known, mut is_failing) = (Served::default(), false);
    loop {
        let groups = wanted.borrow_and_update().clone();
        let found = look_up(&transport, &groups, &known).await;
        if let Some(error) = found.as_ref().err().filter(|_| !is_failing) {
            tracing::warn!(%error, "cannot discover kinds; trying again");
        }
        is_failing = found.is_err();
        if let Some(served) = found.ok().filter(|served| *served != known) {
            known = served.clone();
            let _ = signals.send(wrap(served)).await;
        }
        if let Ok(Err(_)) = tokio::time::timeout(if is_failing { RETRY } else { INTERVAL }, wanted.changed()).await {
            return;
        }
    }
}

/// Asks discovery for the resources of some groups. A version that does not answer keeps its resources from `known`.
pub(crate) async fn look_up(
    transport: &Transport,
    groups: &BTreeSet<Name>,
    known: &Served,
) -> Result<Served, ApiError> {
    let mut all = get::<DiscoveryResponse>(transport, "/apis".into()).await?.groups;
    all.push(Group { name: Name::default(), versions: vec![Version { group_version: "v1".into() }] });
    let mut served = Served { groups: groups.iter().map(|group| (group.clone(), Vec::new())).collect() };
    let wanted = all.into_iter().filter(|group| groups.contains(&group.name));
    let versions = wanted
        .flat_map(|Group { name, versions }| versions.into_iter().map(move |it| (name.clone(), it.group_version)));
    // All at once, so that the time does not grow with the number of frameworks that are installed.
    let requests = versions.map(|(name, api_version)| async move {
        (get::<DiscoveryResponse>(transport, path_of(&api_version)).await, name, api_version)
    });
    let requests: Vec<_> = requests.collect();
    for (response, name, api_version) in futures::future::join_all(requests).await {
        let resources = served.groups.entry(name.clone()).or_default();
        match response {
            Ok(response) => {
                let whole = response.resources.into_iter().filter(|resource| !resource.plural.contains('/'));
                resources.extend(whole.map(|it| ServedResource { api_version: api_version.clone(), ..it }));
            }
            Err(error) if error.is(StatusCode::NOT_FOUND) => {}
            Err(error) => {
                tracing::warn!(%api_version, %error, "cannot discover the kinds of an API version");
                let before = known.groups.get(&name).into_iter().flatten();
                resources.extend(before.filter(|resource| resource.api_version == api_version).cloned());
            }
        }
    }
    Ok(served)
}

/// A cache of each API version's resources, so that the watches of absent kinds share their discovery requests.
#[derive(Clone, Default)]
pub(super) struct ServedKinds(Arc<Mutex<HashMap<&'static str, CachedResources>>>);

type CachedResources = (Instant, Vec<ServedResource>);

impl ServedKinds {
    /// Waits until the source's kind is served, or discovery fails. It polls often at first, since CRDs tend to arrive
    /// soon after an installation.
    pub(super) async fn await_served(&self, transport: &Transport, source: &Source) {
        let absent_since = Instant::now();
        loop {
            let interval = (absent_since.elapsed() / 4).clamp(RETRY, INTERVAL);
            for api_version in [source.kind.api_version].into_iter().chain(source.fallback) {
                if self.serves(transport, api_version, source.kind.plural, interval / 2).await.unwrap_or(true) {
                    return;
                }
            }
            tokio::time::sleep(interval).await;
        }
    }

    async fn serves(
        &self,
        transport: &Transport,
        api_version: &'static str,
        plural: &str,
        most_age: Duration,
    ) -> Result<bool, ApiError> {
        let mut seen = self.0.lock().await;
        if seen.get(api_version).is_none_or(|(time, _)| time.elapsed() > most_age) {
            let response = match get::<DiscoveryResponse>(transport, path_of(api_version)).await {
                Err(error) if error.is(StatusCode::NOT_FOUND) => DiscoveryResponse::default(),
                other => other?,
            };
            seen.insert(api_version, (Instant::now(), response.resources));
        }
        Ok(seen.get(api_version).is_some_and(|(_, resources)| resources.iter().any(|it| *it.plural == *plural)))
    }
}

fn path_of(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

async fn get<T: DeserializeOwned>(transport: &Transport, path: String) -> Result<T, ApiError> {
    decode(&call_with_retries(transport, &Call::get(path), TIMEOUT).await?)
}
