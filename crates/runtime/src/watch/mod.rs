//! Watches that deliver slim records and outlast every failure.

mod discovery;
mod failure;
mod guarded;
mod roster;

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use berth_api::Name;
use berth_api::meta::{Key, Kind, Object, Undecodable};
use berth_core::view::View;
use futures::StreamExt;
use kube::Client;
use kube::api::ApiResource;
use kube::runtime::watcher::{self, Event};
use tokio::sync::{mpsc, watch};

pub use self::discovery::Discovery;
pub(crate) use self::discovery::look_up;
use self::failure::{Failure, Failures, Reason};
use self::guarded::Guarded;
pub use self::roster::{Running, Watches};
use crate::metrics::Metrics;

/// A page is held several times over while it is read, which is what peak memory comes from.
const PAGE_SIZE: u32 = 250;
/// A little more than the API server gives one page. kube sets no limit of its own.
const PAGE_TIMEOUT: Duration = Duration::from_secs(75);

pub enum Update<R> {
    Stored(R),
    Removed(Key, Removal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Deleted,
    /// It still exists, and no longer makes a record.
    OfNoInterest,
}

/// How far the controller's view of one kind can be trusted, as of the messages that it has received.
#[derive(Clone)]
pub struct Watch(pub(crate) Rc<Cell<View>>);

impl Watch {
    /// The view holds every object, and was listed during this term.
    pub fn is_complete(&self) -> bool {
        matches!(self.0.get(), View::Following | View::Absent)
    }

    /// A list is under way, so the view will soon be better.
    pub fn is_listing(&self) -> bool {
        matches!(self.0.get(), View::Listing | View::Failing)
    }

    /// The first list of this term has neither ended nor failed.
    pub fn is_awaited(&self) -> bool {
        self.0.get() == View::Listing
    }

    /// The view is complete, and the kind exists.
    pub fn is_following(&self) -> bool {
        self.0.get() == View::Following
    }
}

/// What a watch sends.
pub(crate) enum Signal<M> {
    Message(M),
    /// `epoch` is the one in which the list began.
    View {
        watch: usize,
        epoch: u64,
        view: View,
    },
    /// A task that was started along the way has panicked.
    Broken(String),
}

pub struct Source {
    pub kind: Kind,
    /// Empty for all.
    pub namespace: Name,
    pub field_selector: Option<String>,
    pub label_selector: Option<String>,
    /// An API version to read where the kind's own is not served.
    pub fallback: Option<&'static str>,
}

impl Source {
    pub fn all(kind: Kind) -> Self {
        Self { kind, namespace: Name::default(), field_selector: None, label_selector: None, fallback: None }
    }

    pub(crate) fn stream<W: Object>(
        &self,
        client: &Client,
        api_version: &str,
    ) -> futures::stream::BoxStream<'static, watcher::Result<Event<Guarded<W>>>> {
        let Source { kind, namespace, field_selector, label_selector, .. } = self;
        let resource = ApiResource {
            group: kind.group().into(),
            version: api_version.rsplit('/').next().unwrap_or_default().into(),
            api_version: api_version.into(),
            kind: kind.name.into(),
            plural: kind.plural.into(),
        };
        let api = match namespace.as_str() {
            "" => kube::Api::all_with(client.clone(), &resource),
            namespace => kube::Api::namespaced_with(client.clone(), namespace, &resource),
        };
        let (field_selector, label_selector) = (field_selector.clone(), label_selector.clone());
        watcher::watcher(
            api,
            watcher::Config { field_selector, label_selector, ..Default::default() }.page_size(PAGE_SIZE),
        )
        .boxed()
    }
}

pub(crate) struct Watcher<M> {
    /// Makes the signal for an epoch and a view.
    pub viewed: Box<dyn Fn(u64, View) -> Signal<M> + Send + Sync>,
    pub source: Source,
    pub client: Client,
    pub metrics: Metrics,
    pub signals: mpsc::Sender<Signal<M>>,
    /// A change asks for a fresh list.
    pub epochs: watch::Receiver<u64>,
}

/// The version of each record that the controller holds, and the last list that showed it. With these a relist
/// delivers only differences, and never needs a second copy of the records.
type Delivered = HashMap<Key, (Arc<str>, u32)>;

impl<M> Watcher<M> {
    pub(crate) async fn run<W: Object, R>(
        mut self,
        slim: impl Fn(Result<W, Undecodable>) -> Option<R>,
        wrap: impl Fn(Update<R>) -> M,
    ) {
        let mut delivered = Delivered::new();
        let mut failures = Failures::default();
        for list in (0..=u32::MAX).cycle() {
            let epoch = *self.epochs.borrow_and_update();
            let mut epochs = self.epochs.clone();
            let pass = Pass { watcher: &self, delivered: &mut delivered, list, epoch, slim: &slim, wrap: &wrap };
            tokio::select! {
                () = pass.follow(&mut failures) => {}
                Ok(()) = epochs.changed() => {}
                () = self.signals.closed() => return,
            }
        }
    }
}

/// One list, and the watch that follows it.
struct Pass<'a, M, S, F> {
    watcher: &'a Watcher<M>,
    delivered: &'a mut Delivered,
    list: u32,
    epoch: u64,
    slim: &'a S,
    wrap: &'a F,
}

impl<M, S, F> Pass<'_, M, S, F> {
    /// Returns when only a new list will help. May be cancelled at any await.
    async fn follow<W: Object, R>(mut self, failures: &mut Failures)
    where
        S: Fn(Result<W, Undecodable>) -> Option<R>,
        F: Fn(Update<R>) -> M,
    {
        let Source { kind, mut fallback, .. } = self.watcher.source;
        let mut stream = self.watcher.source.stream::<W>(&self.watcher.client, kind.api_version);
        let mut listing = true;
        loop {
            let next = tokio::select! {
                Some(next) = stream.next() => next.map_err(|error| Failure::of(&error)),
                () = tokio::time::sleep(PAGE_TIMEOUT), if listing => Err(Failure::timeout()),
                else => return,
            };
            match next {
                Ok(Event::Init) => {}
                Ok(Event::InitApply(object) | Event::Apply(object)) => self.store(object).await,
                Ok(Event::Delete(object)) => self.remove(object.metadata().key(), Removal::Deleted).await,
                Ok(Event::InitDone) => {
                    listing = false;
                    self.conclude(View::Following).await;
                }
                Err(Failure { reason: Reason::Absent, .. }) if listing && let Some(older) = fallback.take() => {
                    stream = self.watcher.source.stream::<W>(&self.watcher.client, older);
                }
                Err(failure) => {
                    match failure.reason {
                        Reason::Absent if listing => self.conclude(View::Absent).await,
                        Reason::Forbidden => self.report(View::Forbidden).await,
                        _ if !failure.resumable => self.report(View::Failing).await,
                        _ => {}
                    }
                    tokio::time::sleep(failures.record(&failure, &self.watcher.source, &self.watcher.metrics)).await;
                    if !failure.resumable {
                        return;
                    }
                }
            }
        }
    }

    async fn store<W: Object, R>(&mut self, object: Guarded<W>)
    where
        S: Fn(Result<W, Undecodable>) -> Option<R>,
        F: Fn(Update<R>) -> M,
    {
        let (key, version) = (object.metadata().key(), object.metadata().resource_version.clone());
        if let Some((_, list)) = self.delivered.get_mut(&key).filter(|(known, _)| *known == version) {
            *list = self.list;
            return;
        }
        if let Err(Undecodable { error, .. }) = &object.parsed {
            self.watcher.metrics.note_undecodable(self.watcher.source.kind, &key, error);
        }
        match (self.slim)(object.parsed) {
            Some(record) => {
                self.send(Signal::Message((self.wrap)(Update::Stored(record)))).await;
                self.delivered.insert(key, (version, self.list));
            }
            None => self.remove(key, Removal::OfNoInterest).await,
        }
    }

    async fn remove<R>(&mut self, key: Key, why: Removal)
    where
        F: Fn(Update<R>) -> M,
    {
        if self.delivered.contains_key(&key) {
            self.send(Signal::Message((self.wrap)(Update::Removed(key.clone(), why)))).await;
            self.delivered.remove(&key);
            berth_core::deflate(self.delivered);
        }
    }

    /// Removes what this list did not show.
    async fn conclude<R>(&mut self, view: View)
    where
        F: Fn(Update<R>) -> M,
    {
        let unlisted = self.delivered.iter().filter(|(_, (_, list))| *list != self.list);
        for key in unlisted.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove(key, Removal::Deleted).await;
        }
        self.report(view).await;
    }

    async fn report(&self, view: View) {
        self.send((self.watcher.viewed)(self.epoch, view)).await;
    }

    async fn send(&self, signal: Signal<M>) {
        // This fails only when the program is ending, which `run` notices.
        let _ = self.watcher.signals.send(signal).await;
    }
}
