//! The stream of changes from one watch request.

use std::io::BufRead;
use std::time::Duration;

use berth_api::meta::{MetadataOnly, Object};
use http::StatusCode;
use serde::Deserialize;
use tokio::time::Instant;

use super::Source;
use super::body::BufferedBody;
use super::decoded::Decoded;
use crate::request::{ApiError, Call, open};
use crate::transport::{PoolGeneration, Transport};

/// The range of `timeoutSeconds` for a watch. When nothing changes, the server's ending the watch is the only prompt
/// sign that the connection is alive.
const USUAL_SECONDS: std::ops::RangeInclusive<u64> = 20..=25;
/// How long after its timeout a watch may stay open and quiet before it is taken for dead.
const GRACE: Duration = Duration::from_secs(5);
pub(super) const OPENING_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn usual_length() -> Duration {
    Duration::from_secs(fastrand::u64(USUAL_SECONDS))
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE", bound = "W: Object")]
enum WireEvent<W> {
    Added(Decoded<W>),
    Modified(Decoded<W>),
    Deleted(Decoded<W>),
    Bookmark(MetadataOnly),
    Error(Status),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    message: String,
}

pub(crate) enum Change<W> {
    Stored(Decoded<W>),
    Deleted(Decoded<W>),
    /// Nothing has changed up to this resourceVersion.
    Bookmark(MetadataOnly),
}

impl<W: Object> Change<W> {
    pub(crate) fn version(&self) -> std::sync::Arc<str> {
        match self {
            Self::Stored(object) | Self::Deleted(object) => object.metadata().resource_version.clone(),
            Self::Bookmark(bookmark) => bookmark.metadata.resource_version.clone(),
        }
    }
}

/// Why a watch request ended.
pub(crate) enum WatchEnd {
    /// The server ended it at its timeout.
    AsAsked,
    /// The connection broke, or ended before its timeout.
    Cut,
    /// The connection stayed open past its timeout, and is taken for dead.
    Silent,
    /// The watch cannot be resumed, so changes are lost and a new list is needed.
    Lost(ApiError),
}

pub(crate) struct Changes {
    transport: Transport,
    generation: PoolGeneration,
    body: BufferedBody,
    /// How many unread bytes are known to contain no line break.
    searched: usize,
    ends_at: Instant,
    silent_at: Instant,
}

impl Changes {
    /// Starts a watch of the changes after `version`, which the server is asked to end after `length`.
    pub(crate) async fn open(
        transport: &Transport,
        source: &Source,
        version: &str,
        length: Duration,
    ) -> Result<Self, ApiError> {
        let seconds = length.as_secs().to_string();
        let path = source.path(&[
            ("watch", "true"),
            ("timeoutSeconds", &seconds),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
        ]);
        let ends_at = Instant::now() + length;
        let (body, generation) = open(transport, &Call::watch(path), OPENING_TIMEOUT).await?;
        let (body, silent_at) = (BufferedBody::new(body), Instant::now() + length + GRACE);
        Ok(Self { transport: transport.clone(), generation, body, searched: 0, ends_at, silent_at })
    }

    /// Waits for the next change. It is safe to cancel.
    pub(crate) async fn next<W: Object>(&mut self) -> Result<Change<W>, WatchEnd> {
        loop {
            let unread = self.body.unread();
            let mut unsearched = &unread[self.searched..];
            self.searched += unsearched.skip_until(b'\n').unwrap_or_default();
            if unread[..self.searched].ends_with(b"\n") {
                let line = serde_json::from_slice(&unread[..self.searched]);
                self.body.consume(std::mem::take(&mut self.searched));
                return match line.map_err(|error| WatchEnd::Lost(ApiError::unreadable(error)))? {
                    WireEvent::Added(object) | WireEvent::Modified(object) => Ok(Change::Stored(object)),
                    WireEvent::Deleted(object) => Ok(Change::Deleted(object)),
                    WireEvent::Bookmark(bookmark) => Ok(Change::Bookmark(bookmark)),
                    WireEvent::Error(Status { code, message }) => {
                        let code = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                        Err(WatchEnd::Lost(ApiError::Status { code, message, retry_after: None }))
                    }
                };
            }
            match tokio::time::timeout_at(self.silent_at, self.body.fill()).await {
                Ok(Ok(true)) => self.silent_at = self.silent_at.max(Instant::now() + GRACE),
                Ok(Ok(false)) if Instant::now() >= self.ends_at => return Err(WatchEnd::AsAsked),
                Ok(Ok(false) | Err(_)) => return Err(WatchEnd::Cut),
                Err(_) => {
                    self.transport.note_silence(self.generation);
                    return Err(WatchEnd::Silent);
                }
            }
        }
    }
}
