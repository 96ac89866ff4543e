//! Which kinds the server has. Discovery cannot be watched, and watching CRDs would take a right across the cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_api::Name;
use berth_api::cluster::{Served, ServedResource};
use http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};

use super::Running;
use crate::api::{ApiError, Call, call, decode};

const INTERVAL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// Short, because a dead aggregated API must not hold up the other groups.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Discovery {
    pub(super) groups: watch::Sender<BTreeSet<Name>>,
    pub(super) _running: Running,
}

impl Discovery {
    /// A change is looked up at once. The core group is the empty name.
    pub fn ask_about(&self, groups: BTreeSet<Name>) {
        if *self.groups.borrow() != groups {
            self.groups.send_replace(groups);
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    groups: Vec<Group>,
    resources: Vec<ServedResource>,
}

#[derive(Deserialize)]
struct Group {
    name: Name,
    /// In order of preference.
    versions: Vec<Version>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    group_version: Name,
}

pub(super) async fn run<S>(
    client: kube::Client,
    mut wanted: watch::Receiver<BTreeSet<Name>>,
    signals: mpsc::Sender<S>,
    wrap: impl Fn(Served) -> S,
) {
    let (mut known, mut is_failing) = (Served::default(), false);
    loop {
        let groups = wanted.borrow_and_update().clone();
        let found = look_up(&client, &groups, &known).await;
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

/// A version that does not answer keeps what was `known` of it.
pub(crate) async fn look_up(
    client: &kube::Client,
    groups: &BTreeSet<Name>,
    known: &Served,
) -> Result<Served, ApiError> {
    let mut all = get::<Listing>(client, "/apis".into()).await?.groups;
    all.push(Group { name: Name::default(), versions: vec![Version { group_version: "v1".into() }] });
    let mut served = Served { groups: groups.iter().map(|group| (group.clone(), Vec::new())).collect() };
    for Group { name, versions } in all {
        let Some(resources) = served.groups.get_mut(&name) else { continue };
        for Version { group_version: api_version } in versions {
            let root = if name.is_empty() { "api" } else { "apis" };
            match get::<Listing>(client, format!("/{root}/{api_version}")).await {
                Ok(listing) => {
                    let whole = listing.resources.into_iter().filter(|resource| !resource.plural.contains('/'));
                    resources.extend(whole.map(|it| ServedResource { api_version: api_version.clone(), ..it }));
                }
                Err(error) if error.is(StatusCode::NOT_FOUND) => {}
                Err(error) => {
                    tracing::warn!(%api_version, %error, "cannot discover the kinds of a version");
                    let before = known.groups.get(&name).into_iter().flatten();
                    resources.extend(before.filter(|resource| resource.api_version == api_version).cloned());
                }
            }
        }
    }
    Ok(served)
}

async fn get<T: DeserializeOwned>(client: &kube::Client, path: String) -> Result<T, ApiError> {
    decode(&call(client, &Call::get(path), TIMEOUT).await?)
}
