//! Watches that come and go while the controller runs.

use berth_api::cluster::Served;
use berth_api::meta::{Key, Kind, Object, Undecodable};
use berth_core::view::View;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

use super::{Context, Discovery, Epoch, Signal, Source, Update, Watcher, discovery};
use crate::setup::Inbound;

pub struct Watches<M> {
    pub(crate) context: Context,
    pub(crate) signals: mpsc::Sender<Signal<Inbound<M>>>,
    pub(crate) epochs: watch::Receiver<Epoch>,
}

/// Stops when dropped. What it has sent by then still arrives.
pub struct Running(AbortHandle);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<M: Send + 'static> Watches<M> {
    /// `slim` makes the record to keep, or `None` for an object of no interest. The view starts as `Listing`.
    pub fn start<W: Object, R: Send + 'static>(
        &self,
        source: Source,
        slim: impl Fn(Result<W, Undecodable>) -> Option<R> + Send + Sync + 'static,
        updated: impl Fn(Update<R>) -> M + Send + Sync + 'static,
        viewed: impl Fn(View) -> M + Send + Sync + 'static,
    ) -> Running {
        let watcher = Watcher {
            viewed: Box::new(move |_, view| Signal::Message(Inbound::Controller(viewed(view)))),
            source,
            context: self.context.clone(),
            signals: self.signals.clone(),
            epochs: self.epochs.clone(),
        };
        self.supervise(watcher.run(slim, move |update| Inbound::Controller(updated(update))))
    }

    /// Reports what some API groups serve, whenever that changes.
    pub fn discover(&self, changed: impl Fn(Served) -> M + Send + Sync + 'static) -> Discovery {
        let (groups, wanted) = watch::channel(Default::default());
        let wrap = move |served| Signal::Message(Inbound::Controller(changed(served)));
        let running =
            self.supervise(discovery::run(self.context.transport.clone(), wanted, self.signals.clone(), wrap));
        Discovery { groups, _running: running }
    }

    /// For an object that fits its wire type, and not what the controller then reads from it.
    pub fn note_undecodable(&self, kind: Kind, key: &Key, error: &str) {
        self.context.metrics.note_undecodable(kind, key, error);
    }

    fn supervise(&self, task: impl Future<Output = ()> + Send + 'static) -> Running {
        let (task, signals) = (tokio::spawn(task), self.signals.clone());
        let running = Running(task.abort_handle());
        tokio::spawn(async move {
            if let Err(error) = task.await
                && error.is_panic()
            {
                let _ = signals.send(Signal::Broken(error.to_string())).await;
            }
        });
        running
    }
}
