//! The order in which Workloads and jobs are reconciled.

use berth_admission::Reservations;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;
use berth_core::work_queue::FairWorkQueue;
use berth_workload::action::{HasRoom, Subject};

/// After this many reservations and preemptions in a row one other write goes first, so that a flood of them does not keep
/// jobs from being started and finished.
const LONGEST_DECIDED_STREAK: u8 = 3;

/// Two work queues: the scheduler's decisions, which go first and in the order of deciding, and everything else.
#[derive(Default)]
pub(super) struct WriteOrder {
    decided: FairWorkQueue<Key>,
    others: FairWorkQueue<Subject>,
    /// How many writes in a row have come from `decided`.
    decided_streak: u8,
    /// Whether the latest subject came from `decided`.
    is_latest_decided: bool,
}

impl WriteOrder {
    pub(super) fn push_decided(&mut self, workload: Key) {
        self.decided.push(workload);
    }

    pub(super) fn push(&mut self, subject: Subject) {
        self.others.push(subject);
    }

    /// The next Workload or job to reconcile.
    pub(super) fn pop(&mut self, reservations: &Reservations, has_room: HasRoom) -> Option<Subject> {
        self.is_latest_decided = true;
        if self.decided_streak < LONGEST_DECIDED_STREAK
            && let Some(key) = self.decided.pop(has_room)
        {
            return Some((WORKLOAD, key));
        }
        while let Some((kind, key)) = self.others.pop(has_room) {
            // Reservations are written in the order of deciding, so this one waits for its turn there.
            if kind == WORKLOAD && reservations.is_unsent(&key) {
                self.decided.push(key);
            } else {
                self.is_latest_decided = false;
                return Some((kind, key));
            }
        }
        self.decided.pop(has_room).map(|key| (WORKLOAD, key))
    }

    /// Notes that the latest subject has led to a write.
    pub(super) fn note_write(&mut self) {
        self.decided_streak = if self.is_latest_decided { self.decided_streak.saturating_add(1) } else { 0 };
    }
}
