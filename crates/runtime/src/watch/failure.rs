//! Why a watch failed, and how long to wait before the next try.

use std::time::{Duration, Instant};

use berth_core::agenda::backoff;
use kube::runtime::watcher;

use super::{PAGE_TIMEOUT, Source};
use crate::logging::one_line;
use crate::metrics::Metrics;

const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A failure after this much quiet starts the backoff anew.
const QUIET: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    Absent,
    Expired,
    Forbidden,
    Error,
}

pub(super) struct Failure {
    pub reason: Reason,
    /// The watch can go on from where it was.
    pub resumable: bool,
    message: String,
}

impl Failure {
    pub(super) fn of(error: &watcher::Error) -> Self {
        use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
        let status = match error {
            InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) => Some(status),
            WatchFailed(kube::Error::Api(status)) | WatchError(status) => Some(status),
            _ => None,
        };
        let reason = match status.map(|status| status.code) {
            Some(403) => Reason::Forbidden,
            Some(404) => Reason::Absent,
            Some(410) => Reason::Expired,
            _ => Reason::Error,
        };
        // A line that could not be parsed is a lost event, and only a list makes up for that.
        let resumable =
            reason == Reason::Error && matches!(error, WatchStartFailed(_) | WatchFailed(kube::Error::ReadEvents(_)));
        Self { reason, resumable, message: status.map_or_else(|| one_line(error), |status| status.message.clone()) }
    }

    pub(super) fn timeout() -> Self {
        Self { reason: Reason::Error, resumable: false, message: format!("no page within {PAGE_TIMEOUT:?}") }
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
            Reason::Error => "error",
        };
        metrics.watch_restarts.with_label_values(&[kind, label]).inc();
        match failure.reason {
            same if recent.is_some_and(|(reason, _)| reason == same) => tracing::debug!(kind, error, "cannot watch"),
            Reason::Absent => tracing::info!(kind, api = source.kind.api_version, "not served; waiting for its CRD"),
            Reason::Expired => tracing::info!(kind, "the watch has expired; listing again"),
            Reason::Forbidden | Reason::Error => tracing::warn!(kind, error, "cannot watch; trying again"),
        }
        backoff(self.in_a_row).unsigned_abs().min(LONGEST_BACKOFF)
    }
}
