//! Requests that need no Lease: those of a command, and of a webhook, which every replica serves.

use std::collections::BTreeSet;

use berth_api::cluster::Served;
use berth_api::meta::{Key, Kind, Revision};
use berth_api::{Name, Verbatim};
use berth_core::write::{Change, Write};
use futures::{Stream, StreamExt};
use http::{Method, StatusCode};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::Event;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{ApiError, Call, REQUEST_TIMEOUT, call, decode};
use crate::client::Connector;
use crate::flags::ClusterFlags;
use crate::logging::one_line;
use crate::watch::{Source, look_up};

/// What [`Client::watch`] sees.
pub enum Sight {
    All(Vec<Verbatim>),
    Stored(Box<Verbatim>),
    Removed(Key),
}

#[derive(Clone)]
pub struct Client {
    pub(crate) program: &'static str,
    pub(crate) inner: kube::Client,
}

impl Client {
    pub async fn connect(program: &'static str, flags: &ClusterFlags) -> anyhow::Result<Self> {
        Ok(Self { program, inner: Connector::new(flags, None).await?.connect().await? })
    }

    /// That of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.inner.default_namespace()
    }

    pub async fn get<T: DeserializeOwned>(&self, kind: Kind, key: &Key) -> Result<Option<T>, ApiError> {
        match self.send(&Call::get(kind.object_path(key))).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Every object of a kind that has the given labels.
    pub async fn list<T: DeserializeOwned>(&self, kind: Kind, labels: &str) -> Result<Vec<T>, ApiError> {
        self.list_with(&Source { label_selector: Some(labels.into()), ..Source::all(kind) }, |_| {}).await
    }

    /// `progress` is told the length of each page.
    pub async fn list_with<T: DeserializeOwned>(
        &self,
        source: &Source,
        progress: impl Fn(usize),
    ) -> Result<Vec<T>, ApiError> {
        #[derive(serde::Deserialize)]
        struct Page<T> {
            metadata: Value,
            items: Vec<T>,
        }
        let (mut all, mut next) = (Vec::new(), String::new());
        let [labels, fields] = [&source.label_selector, &source.field_selector].map(|it| it.as_deref().unwrap_or(""));
        let path = source.kind.collection_path(&source.namespace);
        loop {
            let query = [("limit", "500"), ("labelSelector", labels), ("fieldSelector", fields), ("continue", &next)];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
            let page: Page<T> = self.send(&Call::get(format!("{path}?{query}"))).await?;
            progress(page.items.len());
            all.extend(page.items);
            next = page.metadata["continue"].as_str().unwrap_or_default().to_owned();
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    /// Lists, and then follows. After an error it goes on, listing again if it must.
    pub fn watch(&self, source: &Source) -> impl Stream<Item = Result<Sight, String>> + use<> {
        let mut listed = Vec::new();
        let events = source.stream::<Verbatim>(&self.inner, source.kind.api_version).default_backoff();
        events.filter_map(move |event| {
            std::future::ready(match event {
                Ok(Event::Init) => {
                    listed.clear();
                    None
                }
                Ok(Event::InitApply(object)) => {
                    listed.extend(object.parsed);
                    None
                }
                Ok(Event::InitDone) => Some(Ok(Sight::All(std::mem::take(&mut listed)))),
                Ok(Event::Apply(object)) => object.parsed.ok().map(|it| Ok(Sight::Stored(Box::new(it)))),
                Ok(Event::Delete(object)) => object.parsed.ok().map(|it| Ok(Sight::Removed(it.metadata.key()))),
                Err(error) => Some(Err(one_line(&error))),
            })
        })
    }

    /// What these API groups serve. The core group is the empty name.
    pub async fn discover(&self, groups: &BTreeSet<Name>) -> Result<Served, ApiError> {
        look_up(&self.inner, groups, &Served::default()).await
    }

    /// Has the server answer a review, or check a new object. Nothing is stored.
    pub async fn rehearse(&self, kind: Kind, namespace: &str, object: &Value) -> Result<Value, ApiError> {
        self.send(&Call::json(Method::POST, format!("{}?dryRun=All", kind.collection_path(namespace)), object)).await
    }

    /// Does nothing if an object of that name exists.
    pub async fn create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<(), ApiError> {
        let path = format!("{}?fieldManager={}", kind.collection_path(namespace), self.program);
        match self.send::<Value>(&Call::json(Method::POST, path, object)).await {
            Err(error) if !error.is(StatusCode::CONFLICT) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn write(&self, kind: Kind, target: Revision, change: Change) -> Result<(), ApiError> {
        call(&self.inner, &Call::write(Write { kind, target, change }, self.program), REQUEST_TIMEOUT).await.map(drop)
    }

    /// The name by which the API server knows this client.
    pub async fn user(&self) -> Result<String, ApiError> {
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews".into();
        let review: Value = self.send(&Call::json(Method::POST, path, &json!({}))).await?;
        Ok(review["status"]["userInfo"]["username"].as_str().unwrap_or_default().to_owned())
    }

    async fn send<T: DeserializeOwned>(&self, request: &Call) -> Result<T, ApiError> {
        decode(&call(&self.inner, request, REQUEST_TIMEOUT).await?)
    }
}
