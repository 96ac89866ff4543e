//! Single requests, each with a deadline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_api::meta::{Key, Kind, MetadataOnly};
use berth_core::write::{Change, Notice, Outcome, Propagation, Write};
use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::events::{EventQueue, Repeat};
use crate::lease::Mandate;
use crate::logging::one_line;
use crate::metrics::Metrics;
use crate::pacer::Pacer;

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_THROTTLED_ATTEMPTS: u32 = 10;
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{code}: {message}")]
    Status { code: StatusCode, message: String, retry_after: Option<Duration> },
    #[error("{0}")]
    NoAnswer(String),
    #[error("not sent: {0}")]
    NotSent(String),
}

impl ApiError {
    pub(crate) fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Status { code, .. } if *code == status)
    }

    pub fn is_forbidden(&self) -> bool {
        self.is(StatusCode::FORBIDDEN)
    }

    /// The object itself is at fault, so trying again will not help.
    pub fn is_invalid(&self) -> bool {
        self.is(StatusCode::UNPROCESSABLE_ENTITY) || self.is(StatusCode::BAD_REQUEST)
    }

    /// What this says of the object that was to be written.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Status { code: StatusCode::CONFLICT | StatusCode::NOT_FOUND, .. } => Outcome::Superseded,
            Self::Status { code, .. } if code.is_client_error() => Outcome::Refused,
            Self::NotSent(_) => Outcome::Refused,
            _ => Outcome::Unknown,
        }
    }
}

pub(crate) struct Call {
    method: Method,
    path: String,
    content_type: &'static str,
    body: Bytes,
}

impl Call {
    pub(crate) fn get(path: String) -> Self {
        Self { method: Method::GET, path, content_type: JSON, body: Bytes::new() }
    }

    pub(crate) fn json(method: Method, path: String, body: &Value) -> Self {
        Self { method, path, content_type: JSON, body: body.to_string().into() }
    }

    /// Every write gets its preconditions here, so none can be sent without them.
    pub(crate) fn write(Write { kind, target, change }: Write, program: &str) -> Self {
        let path = kind.object_path(&target.key);
        let patch = |path, content_type, mut body: Value| {
            body["metadata"]["uid"] = json!(target.uid);
            body["metadata"]["resourceVersion"] = json!(target.version);
            Self { content_type, ..Self::json(Method::PATCH, path, &body) }
        };
        match change {
            Change::Merge(body) => patch(format!("{path}?fieldManager={program}"), MERGE_PATCH, body),
            Change::MergeStatus(status) => {
                patch(format!("{path}/status?fieldManager={program}"), MERGE_PATCH, json!({"status": status}))
            }
            Change::ApplyStatus { manager, status } => {
                let metadata = json!({"name": target.key.name, "namespace": target.key.namespace});
                let body =
                    json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "status": status});
                patch(format!("{path}/status?fieldManager={manager}&force=true"), APPLY_PATCH, body)
            }
            Change::Delete(propagation) => {
                let policy = if propagation == Propagation::Foreground { "Foreground" } else { "Background" };
                let preconditions = json!({"uid": target.uid, "resourceVersion": target.version});
                Self::json(Method::DELETE, path, &json!({"propagationPolicy": policy, "preconditions": preconditions}))
            }
        }
    }
}

/// Sends one request, once.
pub(crate) async fn call(client: &Client, call: &Call, timeout: Duration) -> Result<Bytes, ApiError> {
    let request = (Request::builder().method(&call.method).uri(&call.path))
        .header(header::CONTENT_TYPE, call.content_type)
        .body(call.body.clone().into())
        .map_err(|error| ApiError::NotSent(one_line(&error)))?;
    let exchange = async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok::<_, kube::Error>((head, body.collect_bytes().await?))
    };
    let (head, body) = (tokio::time::timeout(timeout, exchange).await)
        .map_err(|_| ApiError::NoAnswer(format!("no answer within {timeout:?}")))?
        .map_err(|error| ApiError::NoAnswer(one_line(&error)))?;
    if head.status.is_success() {
        return Ok(body);
    }
    let status: Value = serde_json::from_slice(&body).unwrap_or_default();
    let retry_after = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(ApiError::Status {
        code: head.status,
        message: status["message"].as_str().unwrap_or("no reason given").to_owned(),
        retry_after: retry_after.map(Duration::from_secs),
    })
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| ApiError::NoAnswer(format!("the answer cannot be read: {error}")))
}

/// What outlives a term.
pub(crate) struct Connection {
    pub program: &'static str,
    pub client: Client,
    pub mandate: Mandate,
    pub pacer: Pacer,
    pub metrics: Metrics,
    pub events: EventQueue,
}

/// The API server, for one term: once that has ended, nothing more is sent.
#[derive(Clone)]
pub struct Api {
    pub(crate) connection: Arc<Connection>,
    pub(crate) term: u64,
}

impl Api {
    /// The object as it is on the server now, if it exists.
    pub async fn get<T: DeserializeOwned>(&self, kind: Kind, key: &Key) -> Result<Option<T>, ApiError> {
        match self.send(&Call::get(kind.object_path(key))).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            other => decode(&other?).map(Some),
        }
    }

    /// Every object of a kind that has few, as they are on the server now.
    pub async fn list<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, ApiError> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        Ok(decode::<List<T>>(&self.send(&Call::get(kind.collection_path(""))).await?)?.items)
    }

    pub async fn create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<(), ApiError> {
        let path = format!("{}?fieldManager={}", kind.collection_path(namespace), self.connection.program);
        self.send(&Call::json(Method::POST, path, object)).await.map(drop)
    }

    /// Has the server check a new object, and store nothing.
    pub async fn rehearse(&self, kind: Kind, namespace: &str, object: &Value) -> Result<(), ApiError> {
        let path = format!("{}?dryRun=All", kind.collection_path(namespace));
        self.send(&Call::json(Method::POST, path, object)).await.map(drop)
    }

    /// Succeeds with `Stored` or `Unchanged`.
    pub async fn write(&self, write: Write) -> Result<Outcome, ApiError> {
        // The patch that lets an object go is answered with its old version, too.
        let may_end_it = matches!(&write.change, Change::Merge(patch) if patch["metadata"].get("finalizers").is_some());
        let before = (!may_end_it && !matches!(write.change, Change::Delete(_))).then(|| write.target.version.clone());
        let answer = self.send(&Call::write(write, self.connection.program)).await?;
        match before {
            Some(before) if decode::<MetadataOnly>(&answer)?.metadata.resource_version == before => {
                Ok(Outcome::Unchanged)
            }
            _ => Ok(Outcome::Stored),
        }
    }

    /// Makes the cheapest request there is, for the sake of its `Date` header.
    pub async fn refresh_clock(&self) -> Result<(), ApiError> {
        self.send(&Call::get("/version".into())).await.map(drop)
    }

    /// Queues an Event.
    pub fn announce(&self, notice: Notice) {
        self.connection.events.push(notice, Repeat::Always);
    }

    /// Queues an Event about a lasting state, unless the server still has one for this object and reason.
    pub fn announce_once(&self, notice: Notice) {
        self.connection.events.push(notice, Repeat::Never);
    }

    /// Counts a decision that took effect.
    pub fn count(&self, decision: &'static str, kind: Kind) {
        self.connection.metrics.decisions.with_label_values(&[decision, kind.name]).inc();
    }

    async fn send(&self, request: &Call) -> Result<Bytes, ApiError> {
        let mut attempts = 0;
        let result = loop {
            let wait = self.connection.pacer.reserve(Instant::now());
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            // Checked after every wait, and as the last thing before sending.
            if self.connection.mandate.term() != Some(self.term) {
                return Err(ApiError::NotSent("this replica no longer leads".into()));
            }
            attempts += 1;
            match call(&self.connection.client, request, REQUEST_TIMEOUT).await {
                Err(ApiError::Status { code: StatusCode::TOO_MANY_REQUESTS, retry_after, .. })
                    if attempts < MOST_THROTTLED_ATTEMPTS =>
                {
                    tokio::time::sleep(retry_after.unwrap_or(Duration::from_secs(1)).min(REQUEST_TIMEOUT)).await;
                }
                result => break result,
            }
        };
        if let Err(error) = &result {
            let (method, path) = (&request.method, &request.path);
            match error.outcome() {
                Outcome::Superseded => tracing::debug!(%method, path, %error, "the object has changed or gone"),
                _ => tracing::warn!(%method, path, %error, "a request failed"),
            }
        }
        result
    }
}
