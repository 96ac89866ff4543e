//! A response body that is read incrementally.

use http_body_util::BodyExt;
use kube::client::Body;

use crate::logging::one_line;
use crate::request::ApiError;

/// The capacity above which the buffer is freed once it is empty, as after one large object.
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

    /// Waits for more bytes, and returns `false` at the end of the body. It is safe to cancel.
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
