//! A client whose requests need no leadership, for the kubectl plugin and for webhooks, which every replica serves.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use berth_api::cluster::Served;
use berth_api::meta::{Key, Kind, Revision};
use berth_api::{Name, Verbatim};
use berth_core::write::{Change, Write};
use futures::Stream;
use http::{HeaderValue, Method, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::client::Connector;
use crate::flags::ClientFlags;
use crate::request::{
    ApiError, Call, MAX_THROTTLED_ATTEMPTS, REQUEST_TIMEOUT, call_with_retries, decode, respond_with_retries,
};
use crate::transport::Transport;
use crate::watch::{self, Changes, Decoded, Pager, Source, WatchEnd, look_up, usual_length};

/// The pause between a failed watch and the next list.
const RELIST_PAUSE: Duration = Duration::from_secs(2);

/// An event of [`Client::watch`]: a complete list, or one change after it.
pub enum WatchEvent {
    All(Vec<Verbatim>),
    Stored(Box<Verbatim>),
    Removed(Key),
}

enum WatchState {
    Unlisted { pause: Duration },
    Listed { position: Arc<str>, changes: Option<Box<Changes>> },
}

/// An API client that retries after a 429, and needs no leadership.
#[derive(Clone)]
pub struct Client {
    pub(crate) program: &'static str,
    pub(crate) inner: Transport,
}

impl Client {
    pub async fn connect(program: &'static str, flags: &ClientFlags) -> anyhow::Result<Self> {
        Ok(Self { program, inner: Connector::for_person(flags)?.connect().await? })
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.inner.default_namespace()
    }

    pub async fn get<T: DeserializeOwned>(&self, kind: Kind, key: &Key) -> Result<Option<T>, ApiError> {
        match self.send(&Call::get(kind.object_path(key))).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Lists the objects of a kind that match a label selector.
    pub async fn list<T: DeserializeOwned>(&self, kind: Kind, labels: &str) -> Result<Vec<T>, ApiError> {
        self.list_with(&Source { label_selector: Some(labels.into()), ..Source::all(kind) }, |_| {}).await
    }

    /// Lists a source page by page, and calls `progress` with the number of objects newly read.
    pub async fn list_with<T: DeserializeOwned>(
        &self,
        source: &Source,
        progress: impl Fn(usize),
    ) -> Result<Vec<T>, ApiError> {
        Ok(self.list_with_version(source, progress).await?.0)
    }

    async fn list_with_version<T: DeserializeOwned>(
        &self,
        source: &Source,
        progress: impl Fn(usize),
    ) -> Result<(Vec<T>, Arc<str>), ApiError> {
        let (mut pager, mut all, mut attempts) = (Pager::new(&self.inner, source), Vec::new(), 1);
        loop {
            let pause = match pager.next().await {
                Ok(Some(object)) => {
                    all.push(object);
                    progress(1);
                    attempts = 1;
                    continue;
                }
                Ok(None) => return Ok((all, pager.version().into())),
                Err(error) => {
                    pager.pause_before_retry(&error).filter(|_| attempts < MAX_THROTTLED_ATTEMPTS).ok_or(error)?
                }
            };
            attempts += 1;
            tokio::time::sleep(pause).await;
        }
    }

    /// Lists a source and then watches it. After an error it lists again.
    pub fn watch(&self, source: &Source) -> impl Stream<Item = Result<WatchEvent, ApiError>> + use<> {
        let start = (self.clone(), source.clone(), WatchState::Unlisted { pause: Duration::ZERO });
        futures::stream::unfold(start, |(client, source, mut progress)| async move {
            let event = client.next_event(&source, &mut progress).await;
            if event.is_err() {
                progress = WatchState::Unlisted { pause: RELIST_PAUSE };
            }
            Some((event, (client, source, progress)))
        })
    }

    async fn next_event(&self, source: &Source, progress: &mut WatchState) -> Result<WatchEvent, ApiError> {
        loop {
            let (position, open) = match progress {
                WatchState::Listed { position, changes } => (position, changes),
                WatchState::Unlisted { pause } => {
                    tokio::time::sleep(*pause).await;
                    let (all, position) = self.list_with_version(source, |_| {}).await?;
                    *progress = WatchState::Listed { position, changes: None };
                    return Ok(WatchEvent::All(all));
                }
            };
            let changes = match open {
                Some(changes) => changes,
                None => open.insert(Changes::open(&self.inner, source, position, usual_length()).await?.into()),
            };
            match changes.next::<Verbatim>().await.inspect(|change| *position = change.version()) {
                Ok(watch::Change::Stored(Decoded(Ok(object)))) => return Ok(WatchEvent::Stored(object.into())),
                Ok(watch::Change::Deleted(object)) => return Ok(WatchEvent::Removed(object.metadata().key())),
                Ok(_) => {}
                Err(WatchEnd::AsAsked) => *open = None,
                Err(WatchEnd::Cut) => *progress = WatchState::Unlisted { pause: RELIST_PAUSE },
                Err(WatchEnd::Silent) => {
                    return Err(ApiError::NoAnswer("the API server has stopped answering on this connection".into()));
                }
                Err(WatchEnd::Lost(error)) => return Err(error),
            }
        }
    }

    /// The resources that these API groups serve. The core group has the empty name.
    pub async fn discover(&self, groups: &BTreeSet<Name>) -> Result<Served, ApiError> {
        look_up(&self.inner, groups, &Served::default()).await
    }

    /// Creates an object with `dryRun=All`, to validate it or to have an access review answered. Nothing is stored.
    pub async fn dry_run_create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<Value, ApiError> {
        self.send(&Call::json(Method::POST, format!("{}?dryRun=All", kind.collection_path(namespace)), object)).await
    }

    /// Creates an object, unless one of that name exists already.
    pub async fn create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<(), ApiError> {
        let path = format!("{}?fieldManager={}", kind.collection_path(namespace), self.program);
        match self.send::<Value>(&Call::json(Method::POST, path, object)).await {
            Err(error) if !error.is(StatusCode::CONFLICT) => Err(error),
            _ => Ok(()),
        }
    }

    /// Creates an object by server-side apply, the only way of creating that RBAC can limit to a name. It is not forced,
    /// so it fails with a conflict if someone else has made the object with other values.
    pub(crate) async fn create_by_name(&self, kind: Kind, key: &Key, object: &Value) -> Result<(), ApiError> {
        let path = format!("{}?fieldManager={}", kind.object_path(key), self.program);
        self.send::<Value>(&Call::apply(path, object)).await.map(drop)
    }

    pub async fn write(&self, kind: Kind, target: Revision, change: Change) -> Result<(), ApiError> {
        call_with_retries(&self.inner, &Call::write(Write { kind, target, change }, self.program), REQUEST_TIMEOUT)
            .await
            .map(drop)
    }

    /// Sends a merge patch for one version of an object, and returns the API server's warnings about it. A dry run is
    /// checked like any other write, and stores nothing.
    pub async fn patch(
        &self,
        kind: Kind,
        target: Revision,
        patch: Value,
        is_dry_run: bool,
    ) -> Result<Vec<String>, ApiError> {
        let mut request = Call::write(Write { kind, target, change: Change::Merge(patch) }, self.program);
        request.path += if is_dry_run { "&dryRun=All" } else { "" };
        let response = respond_with_retries(&self.inner, &request, REQUEST_TIMEOUT).await?;
        // The header is a code, an agent and a quoted text, as in `299 - "text"`.
        let text = |header: &HeaderValue| {
            let header = String::from_utf8_lossy(header.as_bytes());
            serde_json::from_str(header.splitn(3, ' ').nth(2)?).ok()
        };
        Ok(response.headers().get_all(header::WARNING).iter().filter_map(text).collect())
    }

    /// The version of Kubernetes that the API server reports, such as `v1.34.1`.
    pub async fn server_version(&self) -> Result<String, ApiError> {
        let version: Value = self.send(&Call::get("/version".into())).await?;
        Ok(version["gitVersion"].as_str().unwrap_or_default().to_owned())
    }

    /// The user name under which the API server knows this client.
    pub async fn user(&self) -> Result<String, ApiError> {
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews".into();
        let review: Value = self.send(&Call::json(Method::POST, path, &json!({}))).await?;
        Ok(review["status"]["userInfo"]["username"].as_str().unwrap_or_default().to_owned())
    }

    async fn send<T: DeserializeOwned>(&self, request: &Call) -> Result<T, ApiError> {
        decode(&call_with_retries(&self.inner, request, REQUEST_TIMEOUT).await?)
    }
}
