//! Work that must not hold up the main thread.

use berth_runtime::StatusError;

/// The error when the task or thread that had a question has gone.
pub(super) fn unanswered() -> StatusError {
    StatusError::unavailable("the answer could not be worked out")
}

/// Runs work on a thread of its own. The main thread also serves the Lease and the webhook.
pub(super) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, StatusError> {
    tokio::task::spawn_blocking(work).await.map_err(|_| unanswered())
}
