//! When the status and finalizer of queues, cohorts, flavors and checks are written.

use berth_api::meta::{Key, Kind};
use berth_core::action::WriteHandle;
use berth_core::after;
use berth_core::delay_queue::DelayQueue;
use berth_core::work_queue::FairWorkQueue;
use berth_core::write::Outcome;
use berth_workload::action::{Action, Effects, HasRoom, Subject};
use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};

use super::metrics::{ObjectMetrics, object_metrics};
use super::status::QueueStatusView;
use crate::catalog::{Catalog, ReportDue};
use crate::queue_states::QueueStates;

/// How long a queue's status write is delayed, so that several changes of usage make one write.
const STATUS_DELAY: SignedDuration = SignedDuration::from_secs(1);

/// The objects whose status or finalizer may be out of date.
#[derive(Default)]
pub struct StatusReports {
    /// Those that are to be reported after [`STATUS_DELAY`], and have yet to get a timer.
    delayed: HashSet<Subject>,
    timers: DelayQueue<Subject>,
    due: FairWorkQueue<Subject>,
}

impl StatusReports {
    pub fn schedule(&mut self, subject: Subject, due: ReportDue) {
        match due {
            ReportDue::Now => self.timers.schedule_now(subject),
            ReportDue::Soon => _ = self.delayed.insert(subject),
        }
    }

    /// Queues the reports whose time has come, and returns the present metrics of those objects.
    pub fn refresh(
        &mut self,
        catalog: &Catalog,
        states: &QueueStates,
        now: Timestamp,
    ) -> Vec<(Kind, Key, ObjectMetrics)> {
        for subject in std::mem::take(&mut self.delayed) {
            self.timers.schedule(subject, after(now, STATUS_DELAY));
        }
        let (view, mut metrics) = (QueueStatusView::new(catalog, states), Vec::new());
        while let Some((kind, key)) = self.timers.pop_due(now) {
            metrics.extend(object_metrics(&view, kind, &key).map(|metrics| (kind, key.clone(), metrics)));
            self.due.push((kind, key));
        }
        metrics
    }

    /// The next write of a status or a finalizer.
    pub fn next_action(
        &mut self,
        catalog: &mut Catalog,
        states: &QueueStates,
        now: Timestamp,
        has_room: HasRoom,
    ) -> Option<Action> {
        loop {
            let (kind, key) = self.due.pop(has_room)?;
            let Some(object_state) = catalog.object_state(kind, &key) else { continue };
            if object_state.pending_write.blocks_writes(now) {
                // An object has one timer, and an earlier one has replaced that of the retry. So it is set again.
                if let Some(time) =
                    object_state.pending_write.retry_at().filter(|_| !object_state.pending_write.had_no_effect)
                {
                    self.timers.schedule((kind, key), time);
                }
            } else if let Some(change) = QueueStatusView::new(catalog, states).change(kind, object_state, now) {
                let object_state = catalog.object_state_mut(kind, &key)?;
                object_state.pending_write.mark_sent();
                return Some(Action::write(kind, &object_state.revision, change, Effects::default()));
            }
        }
    }

    /// Takes in how one of its writes has ended.
    pub fn complete(&mut self, catalog: &mut Catalog, handle: &WriteHandle, outcome: Outcome, now: Timestamp) {
        let WriteHandle { kind, target, .. } = handle;
        let Some(object_state) = catalog.object_state_mut(kind, &target.key).filter(|it| it.revision == *target) else {
            return;
        };
        let retry_at = object_state.pending_write.complete(outcome, now);
        // A status that the CRD cannot hold is not sent over and over.
        if outcome != Outcome::Unchanged {
            self.timers.schedule((kind, target.key.clone()), retry_at);
        }
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.timers.next_time()
    }
}
