//! The record of no queue, which says how far all the others are booked.

use berth_api::Time;
use berth_api::ledger::UsageRecordSpec;
use berth_api::meta::Revision;
use berth_workload::record::Second;
use serde_json::{Value, json};

use crate::archive::WriteTarget;
use crate::estimated_intervals::EstimatedIntervals;
use crate::units::to_timestamp;

#[derive(Default)]
pub(crate) struct SummaryRecord {
    pub write_target: WriteTarget,
    pub booked_through: Second,
    /// As it is stored. `None` if it does not say.
    pub is_idle: Option<bool>,
    /// The furthest that it has been seen to reach. If it is short of that, it has been restored.
    pub max_booked_through: Second,
    stored_estimated: EstimatedIntervals,
    /// Those that have yet to be stored. They bear on every account.
    estimated: EstimatedIntervals,
}

impl SummaryRecord {
    pub(crate) fn store(&mut self, revision: Revision, spec: &UsageRecordSpec, booked_through: Second) {
        (self.write_target, self.booked_through, self.is_idle) = (WriteTarget::at(revision), booked_through, spec.idle);
        self.max_booked_through = self.max_booked_through.max(booked_through);
        self.stored_estimated = EstimatedIntervals::read(&spec.estimated);
        self.estimated.drop_within(&self.stored_estimated);
    }

    pub(crate) fn note_deleted(&mut self) {
        (self.write_target, self.is_idle, self.stored_estimated) = Default::default();
    }

    pub(crate) fn forget_unstored(&mut self) {
        (self.write_target.pending_write, self.estimated) = Default::default();
    }

    pub(crate) fn exists(&self) -> bool {
        self.write_target.revision.is_some()
    }

    pub(crate) fn mark_estimated(&mut self, from: Second, to: Second) {
        self.estimated.add(from.min(to), from.max(to));
        self.estimated.drop_within(&self.stored_estimated);
    }

    pub(crate) fn has_unstored_estimates(&self) -> bool {
        !self.estimated.is_empty()
    }

    pub(crate) fn next_version(&self, booked_through: Second, is_idle: bool) -> Value {
        let estimated = self.stored_estimated.with(&self.estimated).into_intervals();
        json!({"bookedThrough": Time::from(to_timestamp(booked_through)), "estimated": estimated, "idle": is_idle})
    }
}
