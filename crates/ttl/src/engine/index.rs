//! The indexes that are derived from the decision on each object: counts, history groups, timers and the queues of due
//! objects.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::meta::Kind;
use berth_core::delay_queue::DelayQueue;
use jiff::Timestamp;

use super::ObjectId;
use super::due_queues::{DueQueueKind, DueQueues};
use super::history::{Histories, HistoryPosition};
use crate::decision::CleanupState;

/// The key by which objects are counted, for metrics and policy status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CountKey {
    /// The policy that applies. `None` for an object with a TTL of its own.
    pub policy: Option<Name>,
    pub is_dry_run: bool,
    pub kind: Kind,
    pub state: CleanupState,
}

/// The result of evaluating one object under one rule: its entries in the [`Index`].
pub(super) struct Evaluation {
    pub count_key: CountKey,
    pub position: Option<Box<HistoryPosition>>,
    pub queued: Option<(DueQueueKind, Timestamp)>,
}

#[derive(Default)]
pub(super) struct Index {
    /// When to evaluate each object again.
    pub delay_queue: DelayQueue<ObjectId>,
    pub counts: BTreeMap<CountKey, u32>,
    histories: Histories,
    pub due_queues: DueQueues,
}

impl Index {
    /// Moves an object within the history groups, and requeues the objects that this pushes over a limit or brings back
    /// under one. Returns whether the new position is over its limit.
    pub(super) fn move_in_history(&mut self, old: Option<&HistoryPosition>, new: Option<&HistoryPosition>) -> bool {
        if old != new {
            let spared = old.and_then(|position| self.histories.leave(position));
            let displaced = new.and_then(|position| self.histories.join(position));
            spared.into_iter().chain(displaced).for_each(|id| self.delay_queue.schedule_now(id));
        }
        new.is_some_and(|position| self.is_surplus(position))
    }

    pub(super) fn is_surplus(&self, position: &HistoryPosition) -> bool {
        self.histories.is_surplus(position)
    }

    pub(super) fn insert(&mut self, id: ObjectId, namespace: &Name, evaluation: &Evaluation) {
        *self.counts.entry(evaluation.count_key.clone()).or_default() += 1;
        if let Some((queue_kind, time)) = evaluation.queued {
            self.due_queues.join(queue_kind, namespace, time, id);
        }
    }

    /// Removes an evaluation from the counts and queues. Returns its history position, which stays occupied until
    /// [`Self::move_in_history`] is called.
    pub(super) fn remove(
        &mut self,
        id: ObjectId,
        namespace: &Name,
        evaluation: Evaluation,
    ) -> Option<Box<HistoryPosition>> {
        match self.counts.get_mut(&evaluation.count_key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(&evaluation.count_key)),
        }
        if let Some((queue_kind, time)) = evaluation.queued {
            self.due_queues.leave(queue_kind, namespace, time, id);
        }
        evaluation.position
    }
}
