//! The API client that the writer's tasks use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use berth_api::Name;
use berth_api::meta::{Key, Kind, MetadataOnly};
use berth_core::write::{Change, Event, Outcome, Write};
use bytes::Bytes;
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::events::{EventQueue, Repeat};
use crate::lease::Leadership;
use crate::metrics::Metrics;
use crate::rate_limiter::RateLimiter;
use crate::request::{ApiError, Call, MAX_THROTTLED_ATTEMPTS, REQUEST_TIMEOUT, call, decode};
use crate::transport::Transport;
use crate::watch::LivenessRegistry;

/// The client and the state that all terms of leadership share.
pub(crate) struct Connection {
    pub program: &'static str,
    pub transport: Transport,
    pub leadership: Leadership,
    pub rate_limiter: RateLimiter,
    pub metrics: Metrics,
    pub events: EventQueue,
    pub watch_liveness: LivenessRegistry,
}

/// An API client for one task of the writer. It sends nothing once the task's term of leadership has ended.
#[derive(Clone)]
pub struct Api {
    pub(crate) connection: Arc<Connection>,
    term: u64,
    task: Arc<TaskState>,
}

/// The state that the requests of one task share.
struct TaskState {
    namespace: Name,
    decided_at: Instant,
    has_failed: AtomicBool,
}

impl Api {
    pub(crate) fn for_task(connection: Arc<Connection>, term: u64, namespace: Name) -> Self {
        let task = TaskState { namespace, decided_at: Instant::now(), has_failed: AtomicBool::new(false) };
        Self { connection, term, task: Arc::new(task) }
    }

    /// Whether the last request was refused or got no answer. A conflict does not count as a failure.
    pub(crate) fn has_failed(&self) -> bool {
        self.task.has_failed.load(Ordering::Relaxed)
    }

    /// Succeeds once the watches have shown that they were up to date when this task was submitted. Call it before a
    /// write that stops or deletes something because of other objects, which the write's preconditions do not cover.
    /// Watches that the controller knew to be incomplete are not checked.
    pub async fn confirm_view(&self) -> Result<(), ApiError> {
        self.connection.watch_liveness.confirm(&self.task.namespace, |_| true, self.task.decided_at).await
    }

    /// Like [`Self::confirm_view`], for a decision that depends only on these kinds.
    pub async fn confirm_view_of(&self, kinds: &[Kind]) -> Result<(), ApiError> {
        self.connection
            .watch_liveness
            .confirm(&self.task.namespace, |kind| kinds.contains(&kind), self.task.decided_at)
            .await
    }

    /// Reads an object from the API server, bypassing the cache. `None` if it does not exist.
    pub async fn get<T: DeserializeOwned>(&self, kind: Kind, key: &Key) -> Result<Option<T>, ApiError> {
        match self.send(&Call::get(kind.object_path(key))).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            other => decode(&other?).map(Some),
        }
    }

    /// Lists a kind from the API server in one request, so use it only for kinds with few objects.
    pub async fn list<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, ApiError> {
        #[derive(serde::Deserialize)]
        struct ListItems<T> {
            items: Vec<T>,
        }
        Ok(decode::<ListItems<T>>(&self.send(&Call::get(kind.collection_path(""))).await?)?.items)
    }

    pub async fn create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<(), ApiError> {
        let path = format!("{}?fieldManager={}", kind.collection_path(namespace), self.connection.program);
        self.send(&Call::json(Method::POST, path, object)).await.map(drop)
    }

    /// Creates an object with `dryRun=All`, so that the API server validates it and stores nothing.
    pub async fn dry_run_create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<(), ApiError> {
        let path = format!("{}?dryRun=All", kind.collection_path(namespace));
        self.send(&Call::json(Method::POST, path, object)).await.map(drop)
    }

    /// Sends a write with its preconditions. On success the outcome is `Stored` or `Unchanged`.
    pub async fn write(&self, write: Write) -> Result<Outcome, ApiError> {
        // A patch that removes the last finalizer deletes the object and is answered with the old resourceVersion, so
        // it must not be taken for `Unchanged`.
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

    /// Updates the API server's time, from the `Date` header of the cheapest request there is.
    pub async fn refresh_clock(&self) -> Result<(), ApiError> {
        self.send(&Call::get("/version".into())).await.map(drop)
    }

    /// Queues an Event.
    pub fn emit_event(&self, event: Event) {
        self.connection.events.push(event, Repeat::Always);
    }

    /// Queues an Event about a lasting state, unless the server still has one for this object and reason.
    pub fn emit_event_once(&self, event: Event) {
        self.connection.events.push(event, Repeat::Never);
    }

    /// Counts a decision that took effect, in `berth_decisions_total`.
    pub fn count(&self, decision: &'static str, kind: Kind) {
        self.connection.metrics.decisions.with_label_values(&[decision, kind.name]).inc();
    }

    async fn send(&self, request: &Call) -> Result<Bytes, ApiError> {
        let mut attempts = 0;
        let result = loop {
            let wait = self.connection.rate_limiter.reserve(Instant::now());
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            // Check leadership after every wait, as the last thing before sending.
            if self.connection.leadership.term() != Some(self.term) {
                return Err(ApiError::NotSent("this replica no longer leads".into()));
            }
            attempts += 1;
            match call(&self.connection.transport, request, REQUEST_TIMEOUT).await {
                Err(error)
                    if attempts < MAX_THROTTLED_ATTEMPTS
                        && let Some(pause) = error.throttled_for() =>
                {
                    tokio::time::sleep(pause).await;
                }
                result => break result,
            }
        };
        let has_failed = result.as_ref().is_err_and(|error| error.outcome() != Outcome::Superseded);
        self.task.has_failed.store(has_failed, Ordering::Relaxed);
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
