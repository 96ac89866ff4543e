use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

/// The API server's time, taken from the `Date` header of its latest response.
#[derive(Clone, Default)]
pub struct ServerClock(Arc<Mutex<Option<(Timestamp, Instant)>>>);

impl ServerClock {
    pub(crate) fn observe(&self, headers: &http::HeaderMap) {
        let date = headers.get(http::header::DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        if let Some(date) = date {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((date, Instant::now()));
        }
    }

    /// How far the local clock is ahead, to about a second. The server's time is carried forward on the monotonic
    /// clock, so a step of the local one shows at once. `None` if the server has never sent a date.
    pub fn skew(&self) -> Option<SignedDuration> {
        let (date, received) = (*self.0.lock().unwrap_or_else(PoisonError::into_inner))?;
        Some(Timestamp::now().duration_since(date.checked_add(received.elapsed()).ok()?))
    }
}
