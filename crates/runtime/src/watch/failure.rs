//! The failures of a watch: their classification, logging and backoff.

use std::time::{Duration, Instant};

use berth_core::delay_queue::backoff;
use http::StatusCode;

use super::Source;
use super::sender::VersionRegressed;
use crate::metrics::Metrics;
use crate::request::ApiError;

const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// The time without failures after which the backoff is reset.
const QUIET: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    Absent,
    Expired,
    Forbidden,
    Silent,
    /// resourceVersions have gone backwards, as when etcd is restored from a backup.
    Restored,
    Error,
}

pub(super) struct Failure {
    pub reason: Reason,
    message: String,
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let reason = match error {
            ApiError::Status { code: StatusCode::FORBIDDEN, .. } => Reason::Forbidden,
            ApiError::Status { code: StatusCode::NOT_FOUND, .. } => Reason::Absent,
            ApiError::Status { code: StatusCode::GONE, .. } => Reason::Expired,
            _ => Reason::Error,
        };
        Self { reason, message: error.to_string() }
    }
}

impl From<VersionRegressed> for Failure {
    fn from(_: VersionRegressed) -> Self {
        Self::restored()
    }
}

impl Failure {
    pub(super) fn silent() -> Self {
        Self { reason: Reason::Silent, message: "the API server has stopped answering on this connection".into() }
    }

    fn restored() -> Self {
        Self {
            reason: Reason::Restored,
            message: "resourceVersions have gone backwards, as after a restore of etcd".into(),
        }
    }
}

#[derive(Default)]
pub(super) struct Failures {
    in_a_row: u32,
    last: Option<(Reason, Instant)>,
}

impl Failures {
    /// Counts and logs a failure, and returns how long to wait.
    pub(super) fn record(&mut self, failure: &Failure, source: &Source, metrics: &Metrics) -> Duration {
        let recent = self.last.replace((failure.reason, Instant::now())).filter(|(_, at)| at.elapsed() < QUIET);
        self.in_a_row = if recent.is_some() { self.in_a_row.saturating_add(1) } else { 1 };
        let (kind, error) = (source.kind.name, &failure.message);
        let label = match failure.reason {
            Reason::Absent => "absent",
            Reason::Expired => "expired",
            Reason::Forbidden => "forbidden",
            Reason::Silent => "silent",
            Reason::Restored => "restored",
            Reason::Error => "error",
        };
        metrics.watch_restarts.with_label_values(&[kind, label]).inc();
        match failure.reason {
            same if recent.is_some_and(|(reason, _)| reason == same) => tracing::debug!(kind, error, "cannot watch"),
            Reason::Absent => {
                tracing::info!(kind, api = source.kind.api_version, "the kind is not served; waiting for its CRD");
            }
            Reason::Expired => tracing::info!(kind, "the watch has expired; listing again"),
            _ => tracing::warn!(kind, error, "cannot watch; trying again"),
        }
        backoff(self.in_a_row).unsigned_abs().min(LONGEST_BACKOFF)
    }
}
