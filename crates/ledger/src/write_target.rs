//! One UsageRecord as the target of conditional writes.

use berth_api::ledger::USAGE_RECORD;
use berth_api::meta::{Key, Revision};
use berth_core::action::{Request, WriteHandle};
use berth_core::pending_write::PendingWrite;
use berth_core::write::{Change, Outcome, Write};
use berth_workload::action::{Action, Effects};
use berth_workload::record::Second;
use serde_json::{Value, json};

use crate::units::to_timestamp;

/// The stored version of a UsageRecord, if it exists, and the write that has been sent for that version.
#[derive(Clone, Default)]
pub(crate) struct WriteTarget {
    revision: Option<Revision>,
    pending_write: PendingWrite,
}

impl WriteTarget {
    pub(crate) fn at(revision: Revision) -> Self {
        Self { revision: Some(revision), pending_write: PendingWrite::default() }
    }

    pub(crate) fn exists(&self) -> bool {
        self.revision.is_some()
    }

    /// Whether this record was written after another, as far as their resourceVersions tell.
    pub(crate) fn is_later_than(&self, other: &Self) -> bool {
        let version = |target: &Self| target.revision.as_ref()?.version.parse::<u64>().ok();
        version(self).zip(version(other)).is_some_and(|(own, other)| own > other)
    }

    /// Whether no write may be sent now, because one is in flight, awaited from the watch or backing off.
    pub(crate) fn is_blocked(&self, now: Second) -> bool {
        self.pending_write.blocks_writes(to_timestamp(now))
    }

    /// The first second from `now` on in which a write may be sent. It is unknown while a write is in flight.
    pub(crate) fn writable_at(&self, now: Second) -> Option<Second> {
        if self.is_blocked(now) { Some(self.pending_write.retry_at()?.as_second() + 1) } else { Some(now) }
    }

    /// Notes a write of `spec` as sent, and returns it: a patch of the stored version, or a creation if there is none.
    pub(crate) fn begin_write(&mut self, name: Key, spec: Value) -> Action {
        self.pending_write.mark_sent();
        let (kind, stored) = (USAGE_RECORD, self.revision.clone());
        let target = stored.clone().unwrap_or(Revision { key: name, uid: "".into(), version: "".into() });
        let request = match stored {
            Some(target) => Request::Write(Write { kind, target, change: Change::Merge(json!({"spec": spec})) }),
            None => {
                let metadata = json!({"name": target.key.name});
                let object =
                    json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec});
                Request::Create(kind, object)
            }
        };
        Action { request, handle: WriteHandle { kind, target, is_creation: false }, effects: Effects::default() }
    }

    /// Takes in the outcome of a write, unless the record has changed since that write was sent.
    pub(crate) fn complete_write(&mut self, target: &Revision, outcome: Outcome, now: Second) {
        if self.revision.as_ref().map_or(target.uid.is_empty(), |revision| revision == target) {
            self.pending_write.complete(outcome, to_timestamp(now));
        }
    }

    pub(crate) fn forget_pending_write(&mut self) {
        self.pending_write = PendingWrite::default();
    }
}
