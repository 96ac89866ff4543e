//! A paginated list that yields one object at a time and retries a failed page, like client-go's `ListPager`.

use std::time::Duration;

use berth_core::delay_queue::backoff;
use serde::de::DeserializeOwned;

use super::Source;
use super::body::BufferedBody;
use super::page::{ListMetadata, PageParser, PagePart};
use crate::request::{ApiError, Call, REQUEST_TIMEOUT, call, decode, open, within};
use crate::transport::{PoolGeneration, Transport};

const PAGE_SIZE: &str = "250";
/// The timeout for a page after a request went unanswered, a little longer than the API server's own. The first try
/// gets less, since it may be on a dead connection.
const LONG_PAGE_TIMEOUT: Duration = Duration::from_secs(75);
/// The least that is read between two attempts to parse, because an incomplete object is parsed again from its start.
const MIN_READ: usize = 256 << 10;
/// How often one page is retried, not counting 429s.
const MAX_RETRIES: u32 = 3;

pub(crate) struct Pager<'a> {
    transport: &'a Transport,
    source: &'a Source,
    /// The list metadata of the last complete page.
    metadata: Option<ListMetadata>,
    page: Option<Page>,
    /// How many objects of the present page have been returned, so that a retry can skip them.
    given: usize,
    retries: u32,
    has_gone_unanswered: bool,
}

struct Page {
    body: BufferedBody,
    generation: PoolGeneration,
    parser: PageParser,
    parsed: usize,
    has_arrived: bool,
}

impl<'a> Pager<'a> {
    pub(crate) fn new(transport: &'a Transport, source: &'a Source) -> Self {
        Self { transport, source, metadata: None, page: None, given: 0, retries: 0, has_gone_unanswered: false }
    }

    /// The next object, or `None` at the end of the list. After an error, see [`Self::pause_before_retry`].
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, ApiError> {
        loop {
            let mut page = match (self.page.take(), &self.metadata) {
                (Some(page), _) => page,
                (None, Some(last)) if last.r#continue.is_empty() => return Ok(None),
                (None, _) => self.ask().await?,
            };
            match page.next(self.transport).await? {
                Some(_) if page.parsed <= self.given => self.page = Some(page),
                Some(object) => {
                    (self.given, self.page) = (page.parsed, Some(page));
                    return Ok(Some(object));
                }
                None => (self.metadata, self.given, self.retries) = (Some(page.parser.metadata), 0, 0),
            }
        }
    }

    /// How long to wait before [`Self::next`] retries the same page, or `None` if the list must be abandoned.
    pub(crate) fn pause_before_retry(&mut self, error: &ApiError) -> Option<Duration> {
        // A partly read first page cannot be resumed, because asking for it again gives a newer snapshot.
        if self.metadata.is_none() && self.given > 0 {
            return None;
        }
        self.has_gone_unanswered |= matches!(error, ApiError::NoAnswer(_));
        error.throttled_for().or_else(|| {
            self.retries += 1;
            // Whoever has set a limit wants to hear of a failure within it.
            let may_retry = self.retries <= MAX_RETRIES && self.transport.request_timeout.is_none();
            (error.is_transient() && may_retry).then(|| backoff(self.retries).unsigned_abs())
        })
    }

    /// Whether a request went unanswered, so that the API server may have restarted during this list.
    pub(super) fn was_interrupted(&self) -> bool {
        self.has_gone_unanswered
    }

    /// The list's resourceVersion, from which to watch once the list has ended.
    pub(crate) fn version(&self) -> &str {
        self.metadata.as_ref().map_or("", |metadata| &metadata.resource_version)
    }

    async fn ask(&mut self) -> Result<Page, ApiError> {
        let token = self.metadata.as_ref().map_or("", |metadata| &metadata.r#continue);
        let request = Call::get(self.source.path(&[("limit", PAGE_SIZE), ("continue", token)]));
        let timeout = if self.has_gone_unanswered { LONG_PAGE_TIMEOUT } else { REQUEST_TIMEOUT };
        let (body, generation) = open(self.transport, &request, timeout).await?;
        Ok(Page {
            body: BufferedBody::new(body),
            generation,
            parser: PageParser::default(),
            parsed: 0,
            has_arrived: false,
        })
    }
}

impl Page {
    async fn next<T: DeserializeOwned>(&mut self, transport: &Transport) -> Result<Option<T>, ApiError> {
        loop {
            match self.parser.parse(self.body.unread()) {
                Ok((PagePart::Item(object), length)) => {
                    self.body.consume(length);
                    self.parsed += 1;
                    return Ok(Some(object));
                }
                Ok((PagePart::Other, length)) => {
                    self.body.consume(length);
                    continue;
                }
                Ok((PagePart::End, _)) => return Ok(None),
                Err(error) if self.has_arrived => return Err(ApiError::unreadable(error)),
                Err(_) => {}
            }
            let wanted = MIN_READ.max(4 * self.body.unread().len());
            while !self.has_arrived && self.body.unread().len() < wanted {
                self.has_arrived = !within(REQUEST_TIMEOUT, transport, self.generation, self.body.fill()).await?;
            }
        }
    }
}

/// The API server's current resourceVersion, read with a list of one object.
pub(super) async fn current_version(
    transport: &Transport,
    source: &Source,
    timeout: Duration,
) -> Result<String, ApiError> {
    #[derive(serde::Deserialize)]
    struct ListHeader {
        metadata: ListMetadata,
    }
    // Drop the label selector, or the server would scan until one object matched.
    let request = Call::get(Source { label_selector: None, ..source.clone() }.path(&[("limit", "1")]));
    Ok(decode::<ListHeader>(&call(transport, &request, timeout).await?)?.metadata.resource_version)
}
