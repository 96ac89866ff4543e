//! The API server as the writer's jobs see it.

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

/// What outlives a term.
pub(crate) struct Connection {
    pub program: &'static str,
    pub transport: Transport,
    pub leadership: Leadership,
    pub rate_limiter: RateLimiter,
    pub metrics: Metrics,
    pub events: EventQueue,
    pub watch_liveness: LivenessRegistry,
}

/// The API server, for one term: once that has ended, nothing more is sent.
#[derive(Clone)]
pub struct Api {
    pub(crate) connection: Arc<Connection>,
    term: u64,
    task: Arc<TaskState>,
}

/// What the requests of one of the writer's jobs have in common.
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

    /// Whether the last request was refused or got no answer. A conflict is no failure.
    pub(crate) fn has_failed(&self) -> bool {
        self.task.has_failed.load(Ordering::Relaxed)
    }

    /// Succeeds once the watches have shown that they were alive when this job was submitted. To be called before a
    /// write that stops or deletes on the strength of other objects, which its precondition does not cover.
    /// Views that the controller knew to be incomplete are not asked.
    pub async fn confirm_view(&self) -> Result<(), ApiError> {
        self.connection.watch_liveness.confirm(&self.task.namespace, |_| true, self.task.decided_at).await
    }

    /// As [`Self::confirm_view`], for a decision that rests only on these kinds.
    pub async fn confirm_view_of(&self, kinds: &[Kind]) -> Result<(), ApiError> {
        self.connection
            .watch_liveness
            .confirm(&self.task.namespace, |kind| kinds.contains(&kind), self.task.decided_at)
            .await
    }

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
    pub async fn dry_run_create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<(), ApiError> {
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
    pub fn announce(&self, event: Event) {
        self.connection.events.push(event, Repeat::Always);
    }

    /// Queues an Event about a lasting state, unless the server still has one for this object and reason.
    pub fn announce_once(&self, event: Event) {
        self.connection.events.push(event, Repeat::Never);
    }

    /// Counts a decision that took effect.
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
            // Checked after every wait, and as the last thing before sending.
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
