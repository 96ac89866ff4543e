//! Single API requests with deadlines, and their errors.

use std::time::Duration;

use berth_core::write::{Change, Outcome, Propagation, Write};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::logging::one_line;
use crate::transport::{PoolGeneration, Transport};

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How much longer a request may take once another connection has stopped answering.
const TIMEOUT_AFTER_SILENCE: Duration = Duration::from_secs(5);
pub(crate) const MAX_THROTTLED_ATTEMPTS: u32 = 10;
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";

/// The failure of an API request.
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

    pub(crate) fn unreadable(error: impl std::fmt::Display) -> Self {
        Self::NoAnswer(format!("the answer cannot be read: {error}"))
    }

    /// How long to wait before retrying, if the API server answered 429.
    pub(crate) fn throttled_for(&self) -> Option<Duration> {
        let Self::Status { code: StatusCode::TOO_MANY_REQUESTS, retry_after, .. } = self else { return None };
        Some(retry_after.unwrap_or_default().clamp(Duration::from_secs(1), REQUEST_TIMEOUT))
    }

    /// Whether the fault lies with the API server or the network, and not with the request.
    pub(crate) fn is_transient(&self) -> bool {
        self.outcome() == Outcome::Unknown
    }

    pub fn is_forbidden(&self) -> bool {
        self.is(StatusCode::FORBIDDEN)
    }

    /// Whether the object was refused as invalid, so that retrying will not help.
    pub fn is_invalid(&self) -> bool {
        self.is(StatusCode::UNPROCESSABLE_ENTITY) || self.is(StatusCode::BAD_REQUEST)
    }

    /// The outcome of a write that failed with this error.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Status { code: StatusCode::CONFLICT | StatusCode::NOT_FOUND, .. } => Outcome::Superseded,
            Self::Status { code, .. } if code.is_client_error() => Outcome::Refused,
            // Admission webhooks run before storage, so this 500 stored nothing. Only the message tells it from other
            // 500s.
            Self::Status { message, .. } if message.contains("failed calling webhook") => Outcome::Refused,
            Self::NotSent(_) => Outcome::Refused,
            _ => Outcome::Unknown,
        }
    }
}

/// A request that can be sent more than once.
pub(crate) struct Call {
    pub method: Method,
    pub path: String,
    content_type: &'static str,
    body: Bytes,
    is_watch: bool,
}

impl Call {
    pub(crate) fn get(path: String) -> Self {
        Self { method: Method::GET, path, content_type: JSON, body: Bytes::new(), is_watch: false }
    }

    pub(crate) fn watch(path: String) -> Self {
        Self { is_watch: true, ..Self::get(path) }
    }

    pub(crate) fn json(method: Method, path: String, body: &Value) -> Self {
        Self { method, path, content_type: JSON, body: body.to_string().into(), is_watch: false }
    }

    pub(crate) fn apply(path: String, object: &Value) -> Self {
        Self { content_type: APPLY_PATCH, ..Self::json(Method::PATCH, path, object) }
    }

    /// Builds the request for a write. Every write gets its UID and resourceVersion preconditions here, so none can be
    /// sent without them.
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

/// Sends a request once, and reads the whole response.
pub(crate) async fn call(transport: &Transport, call: &Call, timeout: Duration) -> Result<Bytes, ApiError> {
    Ok(respond(transport, call, timeout).await?.into_body())
}

async fn respond(transport: &Transport, call: &Call, timeout: Duration) -> Result<Response<Bytes>, ApiError> {
    let pool = transport.pool();
    let answer = async {
        let (head, body) = exchange(&pool.client, call).await?.into_parts();
        Ok(Response::from_parts(head, whole(body).await?))
    };
    let given_up = async {
        transport.await_reconnect_signal(pool.generation).await;
        tokio::time::sleep(TIMEOUT_AFTER_SILENCE).await;
    };
    tokio::select! {
        biased;
        answer = within(timeout, transport, pool.generation, answer) => answer,
        () = given_up => Err(ApiError::NoAnswer("no answer, and another connection to the API server has stopped answering too".into())),
    }
}

/// The body of the response that [`respond_with_retries`] gets.
pub(crate) async fn call_with_retries(
    transport: &Transport,
    request: &Call,
    timeout: Duration,
) -> Result<Bytes, ApiError> {
    Ok(respond_with_retries(transport, request, timeout).await?.into_body())
}

/// Sends a request, and retries it a limited number of times after a 429. That is safe, because a 429 means that
/// nothing was done.
pub(crate) async fn respond_with_retries(
    transport: &Transport,
    request: &Call,
    timeout: Duration,
) -> Result<Response<Bytes>, ApiError> {
    for _ in 1..MAX_THROTTLED_ATTEMPTS {
        match respond(transport, request, timeout).await {
            Err(error) if let Some(pause) = error.throttled_for() => tokio::time::sleep(pause).await,
            result => return result,
        }
    }
    respond(transport, request, timeout).await
}

/// Sends a request once, and returns as soon as the response begins, for lists and watches.
pub(crate) async fn open(
    transport: &Transport,
    call: &Call,
    timeout: Duration,
) -> Result<(Body, PoolGeneration), ApiError> {
    let pool = transport.pool();
    Ok((within(timeout, transport, pool.generation, exchange(&pool.client, call)).await?.into_body(), pool.generation))
}

/// Awaits `waiting` with a timeout. If the time runs out, no connection of that pool generation is used again.
pub(crate) async fn within<T>(
    timeout: Duration,
    transport: &Transport,
    generation: PoolGeneration,
    waiting: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let timeout = transport.request_timeout.unwrap_or(timeout);
    tokio::time::timeout(timeout, waiting).await.unwrap_or_else(|_| {
        transport.note_silence(generation);
        Err(ApiError::NoAnswer(format!("no answer within {timeout:?}")))
    })
}

async fn exchange(client: &kube::Client, call: &Call) -> Result<Response<Body>, ApiError> {
    let mut request =
        Request::builder().method(&call.method).uri(&call.path).header(header::CONTENT_TYPE, call.content_type);
    if call.is_watch {
        // Ask for no compression, because decompressing would delay watch events.
        request = request.header(header::ACCEPT_ENCODING, "identity");
    }
    let request = request.body(call.body.clone().into()).map_err(|error| ApiError::NotSent(one_line(&error)))?;
    let (head, body) = client.send(request).await.map_err(|error| ApiError::NoAnswer(one_line(&error)))?.into_parts();
    tracing::debug!(method = %call.method, path = call.path, code = head.status.as_u16(), "the API server answered");
    if head.status.is_success() {
        return Ok(Response::from_parts(head, body));
    }
    let status: Value = serde_json::from_slice(&whole(body).await?).unwrap_or_default();
    let retry_after = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(ApiError::Status {
        code: head.status,
        message: status["message"].as_str().unwrap_or("no reason given").to_owned(),
        retry_after: retry_after.map(Duration::from_secs),
    })
}

async fn whole(body: Body) -> Result<Bytes, ApiError> {
    body.collect_bytes().await.map_err(|error| ApiError::NoAnswer(one_line(&error)))
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(ApiError::unreadable)
}
