//! Keeps a snapshot current, for the commands that go on running.

use std::time::Duration;

use berth_runtime::{ApiError, Source, WatchEvent};
use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll, select_all};
use tokio::time::{Instant, timeout_at};

use crate::reader::ClusterReader;
use crate::screen;

/// The watches of some sources.
pub(crate) struct Following {
    sources: Vec<Source>,
    events: SelectAll<BoxStream<'static, (usize, Result<WatchEvent, ApiError>)>>,
    /// How long to wait for more changes after one has come.
    debounce: Duration,
    last_error: String,
}

impl Following {
    /// Watches those of the sources that could be listed.
    pub(crate) fn new(reader: &ClusterReader, mut sources: Vec<Source>, debounce: Duration) -> Self {
        sources.retain(|source| reader.snapshot.serves(source.kind) && !reader.snapshot.has_failed(source));
        let follow = |(index, source): (usize, &Source)| {
            reader.client.watch(&reader.as_served(source.clone())).map(move |event| (index, event)).boxed()
        };
        let events = select_all(sources.iter().enumerate().map(follow).collect::<Vec<_>>());
        Self { sources, events, debounce, last_error: String::new() }
    }

    /// Applies changes to the snapshot, and returns shortly after the first, or after `longest` if none comes.
    pub(crate) async fn catch_up(&mut self, reader: &mut ClusterReader, longest: Duration) {
        let mut deadline = Instant::now() + longest;
        while let Ok(next) = timeout_at(deadline, self.events.next()).await {
            let Some((index, event)) = next else { return tokio::time::sleep_until(deadline).await };
            deadline = deadline.min(Instant::now() + self.debounce);
            let kind = self.sources[index].kind;
            match event.map_err(|error| error.to_string()) {
                Ok(WatchEvent::All(objects)) => {
                    reader.snapshot.remove_listed(&self.sources[index]);
                    objects.into_iter().for_each(|object| reader.store(kind, object));
                }
                Ok(WatchEvent::Stored(object)) => reader.store(kind, *object),
                Ok(WatchEvent::Removed(key)) => reader.snapshot.remove(kind, &key),
                Err(error) if error == self.last_error => {}
                Err(error) => {
                    screen::eprint_line(&format!("warning: {} may be out of date: {error}", kind.definition_name()));
                    self.last_error = error;
                }
            }
        }
    }
}
