//! Requests that need no Lease: those of a command, and of a webhook, which every replica serves.

use berth_api::meta::{Key, Kind, Revision};
use berth_core::write::{Change, Write};
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{ApiError, Call, REQUEST_TIMEOUT, call, decode};
use crate::client;
use crate::flags::ClusterFlags;

#[derive(Clone)]
pub struct Client {
    pub(crate) program: &'static str,
    pub(crate) inner: kube::Client,
}

impl Client {
    pub async fn connect(program: &'static str, flags: &ClusterFlags) -> anyhow::Result<Self> {
        Ok(Self { program, inner: client::connect(flags, None).await? })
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

    /// Every object of a kind that has the given labels, a page at a time.
    pub async fn list<T: DeserializeOwned>(&self, kind: Kind, labels: &str) -> Result<Vec<T>, ApiError> {
        #[derive(serde::Deserialize)]
        struct Page<T> {
            metadata: Value,
            items: Vec<T>,
        }
        let (mut all, mut next) = (Vec::new(), String::new());
        loop {
            let query = [("limit", "500"), ("labelSelector", labels), ("continue", &next)];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
            let page: Page<T> = self.send(&Call::get(format!("{}?{query}", kind.collection_path("")))).await?;
            all.extend(page.items);
            next = page.metadata["continue"].as_str().unwrap_or_default().to_owned();
            if next.is_empty() {
                return Ok(all);
            }
        }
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
