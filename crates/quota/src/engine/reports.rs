//! The writes that only tell: the status of queues, and why Workloads wait.

use berth_api::Name;
use berth_api::meta::Key;
use berth_core::after;
use jiff::{SignedDuration, Timestamp};

use super::queue_state::QueueState;
use super::{Engine, HasRoom, Step};
use crate::action::{Action, Effects};
use crate::pending_reason::PendingReason;
use crate::workload::Draft;

/// Changes of usage within this time make one write of a queue's status.
const STATUS_DELAY: SignedDuration = SignedDuration::from_secs(1);

impl Engine {
    /// The next write of the ledger.
    pub fn next_posting(&mut self, now: Timestamp) -> Option<Action> {
        self.catch_up(now);
        self.meter.next_posting()
    }

    /// The next write of the status or finalizer of a Budget, a queue or the like.
    pub fn next_report(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        self.catch_up(now);
        while has_room(&Name::default())
            && let Some(key) = self.budgets.to_report.pop()
        {
            if let Some(Step::Act(action)) = self.report_budget(&key, now) {
                return Some(self.issue(*action));
            }
        }
        loop {
            let (kind, key) = self.to_report.pop(has_room)?;
            let Some(header) = self.catalog.header(kind, &key) else { continue };
            if header.pending_write.is_held(now) {
                // An earlier timer has taken the place of the retry's.
                if let Some(time) = header.pending_write.retry_at().filter(|_| !header.pending_write.had_no_effect) {
                    self.report_timers.schedule((kind, key), time);
                }
                continue;
            }
            let step = self.accounts().change(kind, header, now);
            if let Some(Step::Act(action)) = step.map(|it| Step::write(kind, &header.revision, it, Effects::default()))
            {
                return Some(self.issue(*action));
            }
        }
    }

    /// The next write that says why a Workload waits.
    pub fn next_explanation(&mut self, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        self.catch_up(now);
        loop {
            let key = self.to_explain.pop(has_room)?;
            if let Some(Step::Act(action)) = self.explain(&key, now) {
                return Some(self.issue(*action));
            }
        }
    }

    pub(super) fn schedule_reports(&mut self, now: Timestamp) {
        for subject in std::mem::take(&mut self.to_report_soon) {
            self.report_timers.schedule(subject, after(now, STATUS_DELAY));
        }
    }

    fn explain(&self, key: &Key, now: Timestamp) -> Option<Step> {
        let entry =
            self.workloads.get(key).filter(|entry| !entry.pending_write.is_held(now) && !entry.is_unreadable)?;
        let record = &entry.record;
        if record.is_reserved || record.finish.is_some() {
            return None;
        }
        let status = record.status();
        let mut draft = Draft::new(record, &status, now);
        match &entry.queue_state {
            QueueState::InLine { pending, .. } => {
                draft.explain(&self.cache.wait(pending)?);
                draft.state_requests(&pending.requests);
                draft.list_checks(&self.cache.queues.by_name.get(&pending.queue)?.checks(None));
            }
            QueueState::Aside(_, wait) => draft.explain(wait.as_deref()?),
            QueueState::Nowhere if !record.is_active => draft.explain(&PendingReason::Deactivated),
            _ => return None,
        }
        draft.is_changed().then(|| entry.store(draft))
    }
}
