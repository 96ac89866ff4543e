//! The summary record: the UsageRecord named `ledger`, which says how far all other records are booked.

use berth_api::Time;
use berth_api::ledger::{SUMMARY_RECORD, UsageRecordSpec};
use berth_api::meta::{Key, Revision};
use berth_core::write::Outcome;
use berth_workload::action::Action;
use berth_workload::record::Second;
use serde_json::json;

use crate::estimated_intervals::EstimatedIntervals;
use crate::settings::MAX_FINALIZER_WAIT;
use crate::units::to_timestamp;
use crate::write_target::WriteTarget;

/// The summary record as the watch last showed it, and what its next version has to add.
#[derive(Clone, Default)]
pub(crate) struct SummaryRecord {
    write_target: WriteTarget,
    booked_through: Second,
    /// The stored `idle`, which says that no account has anything left to book.
    idle: Option<bool>,
    /// The latest `bookedThrough` that has been seen. A record that is behind this has been restored.
    max_booked_through: Second,
    /// The latest finish of a job whose clean-up may be waiting for `bookedThrough` to pass it.
    awaited_through: Second,
    /// The stored intervals that are estimated for every account.
    stored_estimated: EstimatedIntervals,
    unstored_estimated: EstimatedIntervals,
}

impl SummaryRecord {
    pub(crate) fn store(&mut self, revision: Revision, spec: &UsageRecordSpec, booked_through: Second) {
        (self.write_target, self.booked_through, self.idle) = (WriteTarget::at(revision), booked_through, spec.idle);
        self.max_booked_through = self.max_booked_through.max(booked_through);
        self.stored_estimated = EstimatedIntervals::read(&spec.estimated);
        self.unstored_estimated.drop_within(&self.stored_estimated);
    }

    /// Notes that the record has been deleted. Its `bookedThrough` is remembered, and its next version starts from
    /// that.
    pub(crate) fn note_deleted(&mut self) {
        (self.write_target, self.idle, self.stored_estimated) = Default::default();
    }

    /// Forgets what this replica meant to write, at the end of its term.
    pub(crate) fn forget_unstored(&mut self) {
        self.write_target.forget_pending_write();
        self.unstored_estimated = EstimatedIntervals::default();
    }

    pub(crate) fn write_target(&self) -> &WriteTarget {
        &self.write_target
    }

    /// The last `bookedThrough` that was seen, even if the record has been deleted since. It is 0 before the first.
    pub(crate) fn booked_through(&self) -> Second {
        self.booked_through
    }

    /// The `bookedThrough` of the record, if that exists.
    pub(crate) fn stored_booked_through(&self) -> Option<Second> {
        self.write_target.exists().then_some(self.booked_through)
    }

    /// Whether the stored `idle` has this value. A record that lacks the field has neither value.
    pub(crate) fn has_idle(&self, is_idle: bool) -> bool {
        self.idle == Some(is_idle)
    }

    /// Whether the record needs a write even if no account does: its `idle` is wrong, or clean-up waits for it.
    pub(crate) fn is_outdated(&self, is_idle: bool) -> bool {
        !self.has_idle(is_idle) || self.booked_through < self.awaited_through
    }

    /// Notes that clean-up waits for `bookedThrough` to reach a time.
    pub(crate) fn await_through(&mut self, time: Second) {
        self.awaited_through = self.awaited_through.max(time);
    }

    pub(crate) fn is_restored(&self) -> bool {
        self.booked_through < self.max_booked_through
    }

    /// If the record has been restored, marks the time that was lost as estimated, and goes on from the restored state.
    pub(crate) fn accept_restore(&mut self, now: Second) {
        if self.is_restored() {
            self.mark_estimated(self.booked_through, now);
        }
        self.max_booked_through = self.booked_through;
    }

    /// Marks the time since the last round as estimated, if quota was held and finalizers do not wait for that long.
    /// Workloads may then have been deleted unbooked.
    pub(crate) fn mark_long_standstill_estimated(&mut self, now: Second) {
        if self.has_idle(false) && self.booked_through + MAX_FINALIZER_WAIT < now {
            self.mark_estimated(self.booked_through, now);
        }
    }

    /// Marks the interval between two times, given in either order, as estimated for every account.
    pub(crate) fn mark_estimated(&mut self, from: Second, to: Second) {
        self.unstored_estimated.add(from.min(to), from.max(to));
        self.unstored_estimated.drop_within(&self.stored_estimated);
    }

    pub(crate) fn has_unstored_estimates(&self) -> bool {
        !self.unstored_estimated.is_empty()
    }

    /// Notes the write of the next version as sent, and returns it.
    pub(crate) fn begin_write(&mut self, booked_through: Second, is_idle: bool) -> Action {
        let estimated = self.stored_estimated.with(&self.unstored_estimated).into_intervals();
        let booked_through = Time::from(to_timestamp(booked_through));
        let spec = json!({"bookedThrough": booked_through, "estimated": estimated, "idle": is_idle});
        self.write_target.begin_write(Key::new("", SUMMARY_RECORD), spec)
    }

    pub(crate) fn complete_write(&mut self, target: &Revision, outcome: Outcome, now: Second) {
        self.write_target.complete_write(target, outcome, now);
    }
}
