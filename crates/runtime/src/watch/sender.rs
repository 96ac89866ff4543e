//! Conversion of watched objects into updates for the controller, and the record of which versions it has been sent.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use berth_api::meta::{Key, Kind, Object, Undecodable};
use tokio::sync::mpsc;

use super::decoded::Decoded;
use super::{Removal, Signal, Update};
use crate::metrics::Metrics;
use crate::version::{is_older, number};

type ToRecord<W, R> = Box<dyn Fn(Result<W, Undecodable>) -> Option<R> + Send + Sync>;

/// The sender of one watch's updates. Every method is safe to cancel at any await.
pub(super) struct UpdateSender<W, R, M> {
    pub kind: Kind,
    pub to_record: ToRecord<W, R>,
    pub wrap: Box<dyn Fn(Update<R>) -> M + Send + Sync>,
    pub signals: mpsc::Sender<Signal<M>>,
    pub metrics: Metrics,
    pub known: KnownVersions,
}

/// The versions of the objects that the controller has. With these a relist sends only differences, and never needs a
/// second copy of the records.
#[derive(Default)]
pub(super) struct KnownVersions {
    /// Each object's resourceVersion, and the number of the last list that included it. An object whose version is not
    /// known as a number is sent again with each list.
    versions: HashMap<Key, (Option<NonZeroU64>, u32)>,
    list: u32,
    /// The resourceVersion up to which every change has been sent. Empty if there is no such version.
    pub position: Arc<str>,
}

impl KnownVersions {
    pub(super) fn begin_list(&mut self) {
        self.list = self.list.wrapping_add(1);
    }

    /// Forgets all versions after a restore of etcd, when a resourceVersion may be reused for different content.
    pub(super) fn forget_versions(&mut self) {
        self.position = Arc::default();
        self.versions.values_mut().for_each(|(version, _)| *version = None);
    }
}

/// The error for a list that is older than changes already seen, as after a restore of etcd.
pub(super) struct VersionRegressed;

impl<W: Object, R, M> UpdateSender<W, R, M> {
    pub(super) async fn store_listed(&mut self, object: Decoded<W>) -> Result<(), VersionRegressed> {
        let (key, version) = (object.metadata().key(), object.metadata().resource_version.clone());
        if let Some((Some(stored), list)) = self.known.versions.get_mut(&key)
            && number(&version) == Some(*stored)
        {
            *list = self.known.list;
            return Ok(());
        }
        let record = self.record(&key, object);
        // An object stored before `position` would be known at this version already, unless etcd was restored.
        if record.is_some() && is_older(&version, &self.known.position) {
            return Err(VersionRegressed);
        }
        self.deliver(key, version, record).await;
        Ok(())
    }

    /// Ends a list, and removes the objects that it did not include.
    pub(super) async fn end_list(&mut self, version: &str) -> Result<(), VersionRegressed> {
        if is_older(version, &self.known.position) {
            return Err(VersionRegressed);
        }
        let unlisted = self.known.versions.iter().filter(|(_, (_, list))| *list != self.known.list);
        for key in unlisted.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove(key, Removal::Deleted).await;
        }
        self.known.position = version.into();
        Ok(())
    }

    pub(super) async fn store(&mut self, object: Decoded<W>) {
        let (key, version) = (object.metadata().key(), object.metadata().resource_version.clone());
        let record = self.record(&key, object);
        self.deliver(key, version, record).await;
    }

    pub(super) async fn remove(&mut self, key: Key, why: Removal) {
        if self.known.versions.contains_key(&key) {
            self.send(Signal::Message((self.wrap)(Update::Removed(key.clone(), why)))).await;
            self.known.versions.remove(&key);
            berth_core::shrink_if_sparse(&mut self.known.versions);
        }
    }

    pub(super) async fn send(&self, signal: Signal<M>) {
        // This fails only at shutdown, which the watcher notices by itself.
        let _ = self.signals.send(signal).await;
    }

    fn record(&self, key: &Key, Decoded(object): Decoded<W>) -> Option<R> {
        if let Err(Undecodable { error, .. }) = &object {
            self.metrics.note_undecodable(self.kind, key, error);
        }
        (self.to_record)(object)
    }

    async fn deliver(&mut self, key: Key, version: Arc<str>, record: Option<R>) {
        let Some(record) = record else { return self.remove(key, Removal::OfNoInterest).await };
        self.send(Signal::Message((self.wrap)(Update::Stored(record)))).await;
        self.known.versions.insert(key, (number(&version), self.known.list));
    }
}

#[cfg(test)]
mod tests {
    use berth_api::frameworks::POD;
    use berth_api::meta::{Metadata, MetadataOnly};

    use super::*;

    #[tokio::test]
    async fn nothing_is_kept_or_sent_of_an_object_without_a_record() {
        let (signals, inbox) = mpsc::channel(8);
        let mut sender = UpdateSender {
            kind: POD,
            to_record: Box::new(|pod: Result<MetadataOnly, _>| pod.ok().filter(|it| it.metadata.generation == 1)),
            wrap: Box::new(drop),
            signals,
            metrics: Metrics::register("test").unwrap(),
            known: KnownVersions::default(),
        };
        let pod = |index: u32, generation| {
            let metadata = Metadata { name: index.to_string().into(), generation, ..Metadata::default() };
            Decoded(Ok(MetadataOnly { metadata }))
        };
        for index in 0..1000 {
            assert!(sender.store_listed(pod(index, 0)).await.is_ok());
            sender.store(pod(index, 0)).await;
        }
        assert_eq!((sender.known.versions.capacity(), inbox.len()), (0, 0));
        sender.store(pod(0, 1)).await;
        assert_eq!((sender.known.versions.len(), inbox.len()), (1, 1));
        sender.store(pod(0, 2)).await;
        assert_eq!((sender.known.versions.len(), inbox.len()), (0, 2));
    }
}
