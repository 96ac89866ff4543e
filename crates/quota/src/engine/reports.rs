//! The writes that only tell: the status of queues, and why Workloads wait.

use berth_api::meta::Key;
use berth_core::after;
use jiff::{SignedDuration, Timestamp};

use super::standing::Standing;
use super::{Engine, Step};
use crate::action::{Action, News};
use crate::wait::Wait;
use crate::workload::Draft;

/// Changes of usage within this time make one write of a queue's status.
const STATUS_DELAY: SignedDuration = SignedDuration::from_secs(1);

impl Engine {
    /// The next write that can wait for every decision.
    pub fn next_report(&mut self, now: Timestamp) -> Option<Action> {
        self.catch_up(now);
        if let Some(posting) = self.meter.next_posting() {
            return Some(posting);
        }
        while let Some(key) = self.budgets.to_report.pop() {
            if let Some(Step::Act(action)) = self.report_budget(&key, now) {
                return Some(self.issue(*action));
            }
        }
        loop {
            let step = match self.to_report.pop() {
                Some((kind, key)) => {
                    self.catalog.header(kind, &key).filter(|it| !it.lock.is_held(now)).and_then(|header| {
                        Some(Step::write(
                            kind,
                            &header.revision,
                            self.accounts().change(kind, header, now)?,
                            News::default(),
                        ))
                    })
                }
                None => {
                    let key = self.to_explain.pop()?;
                    self.explain(&key, now)
                }
            };
            if let Some(Step::Act(action)) = step {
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
        let entry = self.workloads.get(key).filter(|entry| !entry.lock.is_held(now) && !entry.is_unreadable)?;
        let record = &entry.record;
        if record.is_reserved || record.finish.is_some() {
            return None;
        }
        let status = record.status();
        let mut draft = Draft::new(record, &status, now);
        match &entry.standing {
            Standing::InLine { applicant, .. } => {
                draft.explain(&self.ledger.wait(applicant)?);
                draft.state_requests(&applicant.demand);
                draft.list_checks(&self.ledger.queues.by_name.get(&applicant.queue)?.checks(None));
            }
            Standing::Aside(_, wait) => draft.explain(wait.as_deref()?),
            Standing::Nowhere if !record.is_active => draft.explain(&Wait::Deactivated),
            _ => return None,
        }
        draft.is_changed().then(|| entry.store(draft))
    }
}
