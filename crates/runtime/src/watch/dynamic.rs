//! Watches that are started and stopped while the controller runs.

use berth_api::cluster::Served;
use berth_api::meta::{Key, Kind, Object, Undecodable};
use berth_core::view::View;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

use super::{Context, Discovery, Epoch, Signal, Source, Update, Watcher, discovery};
use crate::setup::Inbound;

/// A handle for starting watches while the controller runs.
pub struct Watches<M> {
    pub(crate) context: Context,
    pub(crate) signals: mpsc::Sender<Signal<Inbound<M>>>,
    pub(crate) epochs: watch::Receiver<Epoch>,
}

/// A handle that stops its watch when dropped. Messages that were already sent still arrive.
pub struct WatchHandle(AbortHandle);

impl Drop for WatchHandle {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<M: Send + 'static> Watches<M> {
    /// Starts a watch, whose state is `Listing` at first. `to_record` makes the record to keep, or `None` for an object
    /// of no interest.
    pub fn start<W: Object, R: Send + 'static>(
        &self,
        source: Source,
        to_record: impl Fn(Result<W, Undecodable>) -> Option<R> + Send + Sync + 'static,
        updated: impl Fn(Update<R>) -> M + Send + Sync + 'static,
        on_view: impl Fn(View) -> M + Send + Sync + 'static,
    ) -> WatchHandle {
        let watcher = Watcher {
            on_view: Box::new(move |_, view| Signal::Message(Inbound::Controller(on_view(view)))),
            source,
            context: self.context.clone(),
            signals: self.signals.clone(),
            epochs: self.epochs.clone(),
        };
        self.supervise(watcher.run(to_record, move |update| Inbound::Controller(updated(update))))
    }

    /// Starts polling discovery, and sends a message whenever the resources of the wanted API groups change.
    pub fn discover(&self, changed: impl Fn(Served) -> M + Send + Sync + 'static) -> Discovery {
        let (groups, wanted) = watch::channel(Default::default());
        let wrap = move |served| Signal::Message(Inbound::Controller(changed(served)));
        let handle = self.supervise(discovery::run(self.context.transport.clone(), wanted, self.signals.clone(), wrap));
        Discovery { groups, _handle: handle }
    }

    /// Logs and counts an object that fits its wire type, but has a field that the controller cannot read.
    pub fn note_undecodable(&self, kind: Kind, key: &Key, error: &str) {
        self.context.metrics.note_undecodable(kind, key, error);
    }

    fn supervise(&self, task: impl Future<Output = ()> + Send + 'static) -> WatchHandle {
        let (task, signals) = (tokio::spawn(task), self.signals.clone());
        let handle = WatchHandle(task.abort_handle());
        tokio::spawn(async move {
            if let Err(error) = task.await
                && error.is_panic()
            {
                let _ = signals.send(Signal::Broken(error.to_string())).await;
            }
        });
        handle
    }
}
