//! An answer that is read piece by piece.

use http_body_util::BodyExt;
use kube::client::Body;

use crate::logging::one_line;
use crate::request::ApiError;

/// A buffer that one large object has grown past this is given back when it runs empty.
const KEPT_CAPACITY: usize = 64 << 10;

pub(super) struct BufferedBody {
    body: Body,
    bytes: Vec<u8>,
    consumed: usize,
}

impl BufferedBody {
    pub(super) fn new(body: Body) -> Self {
        Self { body, bytes: Vec::new(), consumed: 0 }
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// Waits for more bytes, and returns `false` at the end. Cancelling it loses nothing.
    pub(super) async fn fill(&mut self) -> Result<bool, ApiError> {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        if self.bytes.is_empty() && self.bytes.capacity() > KEPT_CAPACITY {
            self.bytes = Vec::new();
        }
        let Some(frame) = self.body.frame().await else { return Ok(false) };
        let frame = frame.map_err(|error| ApiError::NoAnswer(one_line(&error)))?;
        self.bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| &data[..]));
        Ok(true)
    }
}
